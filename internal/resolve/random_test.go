package resolve_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/resolve"
)

var worlds = flag.Uint64("worlds", 3000, "how many random namespaces to check against the oracle")

var (
	packages = []string{"a", "b", "c", "d", "e"}
	apis     = []string{"S", "T", "U", "V", "W", "X", "Y", "Z"}
)

type dice struct{ *rand.Rand }

func (d dice) percent(p int) bool { return d.IntN(100) < p }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func (d dice) want(depth int) *want {
	switch kind := d.IntN(100); {
	case kind < 40:
		api := pick(d, apis...)
		return &want{func(t *thing) bool { return slices.Contains(t.apis, api) }, gvkJSON(api), needsAPI(api)}
	case kind < 75 || depth > 1:
		pkg, low := pick(d, packages...), pick(d, 1, 1, 2, 3)
		high := low + d.IntN(3)
		versions := fmt.Sprintf(">=%d.0.0 <=%d.0.0", low, high)
		return &want{func(t *thing) bool { return t.pkg == pkg && t.version >= low && t.version <= high }, packageJSON(pkg, versions), needs(pkg, versions)}
	case kind < 89 && depth == 0:
		name := pick(d, "l", "m")
		return &want{accepts: func(t *thing) bool { return slices.Contains(t.labels, name) }, property: needsLabel(name)}
	case kind < 91 && depth == 0:
		return &want{accepts: func(*thing) bool { return false }, property: constraint(`{}`)}
	}
	a, b, key := d.want(depth+1), d.want(depth+1), pick(d, "all", "any", "any", "not")
	json := compound(key, a.json, b.json)
	return &want{json: json, property: constraint(json), accepts: func(t *thing) bool {
		return map[string]bool{"all": a.accepts(t) && b.accepts(t), "any": a.accepts(t) || b.accepts(t), "not": !a.accepts(t) && !b.accepts(t)}[key]
	}}
}

func (d dice) thing(pkg string, version int) (*thing, []catalog.Property) {
	t := &thing{name: fmt.Sprintf("%s.v%d", pkg, version), pkg: pkg, version: version, withdrawn: d.percent(4)}
	var properties []catalog.Property
	for i, api := range apis {
		if d.percent(7) || i == slices.Index(packages, pkg) && d.percent(70) {
			t.apis, properties = append(t.apis, api), append(properties, provides(api))
		}
	}
	for _, name := range []string{"l", "m"} {
		if d.percent(25) {
			t.labels, properties = append(t.labels, name), append(properties, label(name))
		}
	}
	for range pick(d, 0, 0, 1, 1, 2, 3) {
		w := d.want(0)
		t.wants, properties = append(t.wants, w), append(properties, w.property)
	}
	if t.withdrawn {
		properties = append(properties, withdrawn)
	}
	return t, properties
}

func (d dice) catalog(name string, o *oracle, presence int) resolve.Catalog {
	var specs []spec
	for _, pkg := range packages {
		last := map[string]string{}
		for version := 1; version <= 3 && d.percent(presence); version++ {
			t, properties := d.thing(pkg, version)
			t.catalog = key(name).String()
			o.things[[2]string{t.catalog, t.name}] = t
			channel := pick(d, "stable", "stable", "stable", "alpha")
			edge := catalog.Edge{Replaces: last[channel]}
			if d.percent(10) && last[channel] != "" {
				edge.Skips = []string{last[channel]}
			}
			if d.percent(30) {
				edge.SkipRange = fmt.Sprintf("<%d.0.0", version)
			}
			specs, last[channel] = append(specs, op(t.name, properties...).in(channel).with(edge)), t.name
		}
	}
	return priority(d.IntN(2), cat(name, specs...))
}

func randomWorld(d dice) *oracle {
	o := &oracle{things: map[[2]string]*thing{}, installed: state{}}
	second := pick(d, "extra", "other", "ns/other")
	o.in = input(d.catalog("main", o, 90), d.catalog(second, o, 40))
	for _, pkg := range packages {
		s := sub(pkg, channel(pick(d, "stable", "stable", "", "", "", "alpha")), from(pick(d, "main", "main", "main", "main", "main", second)))
		if d.percent(30) {
			t, properties := d.thing(pkg, pick(d, 1, 1, 2))
			o.installed[pkg], s.Installed, s.Hold = t, t.name, d.percent(10)
			o.in.Installed = append(o.in.Installed, csv(t.name, properties...))
		}
		if d.percent(10) {
			s.StartingCSV = pkg + ".v2"
		}
		if d.percent(35) || s.Installed != "" && d.percent(70) {
			o.in.Subscriptions = append(o.in.Subscriptions, s)
		}
	}
	return o
}

func TestAgainstOracle(t *testing.T) {
	seen := map[string]int{}
	for seed := range *worlds {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		o := randomWorld(d)
		result := resolve.Resolve(o.in)
		for _, check := range []func(*oracle, resolve.Result) error{checkUnits, checkChoice, checkOutcomes} {
			if err := check(o, result); err != nil {
				t.Fatalf("seed %d: %v\n%s\n%s", seed, err, summary(result), messages(result))
			}
		}
		if again := resolve.Resolve(shuffled(d, o.in)); summary(again) != summary(result) || messages(again) != messages(result) {
			t.Fatalf("seed %d: the order of the input matters:\n%s\n%s", seed, summary(result), summary(again))
		}
		tally(seen, result)
	}
	for _, kind := range []string{"several units", "dependency", "upgrade", string(finding.OperatorConflict),
		string(finding.RequiredByDependant), string(finding.DependencyNotFound), string(finding.InvalidConstraint)} {
		if seen[kind] < int(*worlds/200) {
			t.Errorf("the random worlds have too few cases of %s: %v", kind, seen)
		}
	}
}

// With an unread catalog the changes are still valid, and a Subscription that
// does not wait for it is only ever refused for good reason.
func TestUnreadCatalogAgainstOracle(t *testing.T) {
	for seed := range *worlds {
		d := dice{rand.New(rand.NewPCG(seed, 1))}
		o := randomWorld(d)
		o.in.Catalogs = append(o.in.Catalogs, resolve.Catalog{Key: key(pick(d, "ahead", "unread")), Priority: d.IntN(2)})
		if len(o.in.Subscriptions) > 0 && d.percent(20) {
			o.in.Subscriptions[0].Catalog = o.in.Catalogs[2].Key
		}
		result := resolve.Resolve(o.in)
		if err := checkUnits(o, result); err != nil {
			t.Fatalf("seed %d: %v\n%s", seed, err, summary(result))
		}
		after := o.apply(slices.Values(result.Units))
		for name, outcome := range result.Outcomes {
			if after[name] == nil && outcome.Failure == nil {
				t.Fatalf("seed %d: %s gets nothing, and no failure\n%s", seed, name, summary(result))
			}
			if after[name] != nil || outcome.Failure.Code == finding.CatalogLoading {
				continue
			}
			for _, choice := range o.choices(name) {
				if choice != nil && o.valid(after.with(name, choice)) {
					t.Fatalf("seed %d: %s fails, but %s fits\n%s", seed, name, choice.name, messages(result))
				}
			}
		}
	}
}

func tally(seen map[string]int, result resolve.Result) {
	if len(result.Units) > 1 {
		seen["several units"]++
	}
	for _, unit := range result.Units {
		for _, c := range unit.Changes {
			if c.Subscription == "" {
				seen["dependency"]++
			} else if c.From != "" {
				seen["upgrade"]++
			}
		}
	}
	for _, outcome := range result.Outcomes {
		for _, f := range []*finding.Finding{outcome.Failure, outcome.Held} {
			if f != nil {
				seen[string(f.Code)]++
			}
		}
	}
}

func shuffled(d dice, in resolve.Input) resolve.Input {
	in.Catalogs, in.Subscriptions, in.Installed = shuffle(d, in.Catalogs), shuffle(d, in.Subscriptions), shuffle(d, in.Installed)
	return in
}

func shuffle[T any](d dice, all []T) []T {
	out := slices.Clone(all)
	d.Shuffle(len(out), func(i, j int) { out[i], out[j] = out[j], out[i] })
	return out
}

// checkUnits applies every subset of the units, and looks for members that
// nothing ties to the rest of their unit.
func checkUnits(o *oracle, result resolve.Result) error {
	for subset := range 1 << len(result.Units) {
		var units []resolve.Unit
		for i, unit := range result.Units {
			if subset&(1<<i) != 0 {
				units = append(units, unit)
			}
		}
		if !o.valid(o.apply(slices.Values(units))) {
			return fmt.Errorf("subset %b of the units is not valid", subset)
		}
	}
	after := o.apply(slices.Values(result.Units))
	var listed []string
	for _, unit := range result.Units {
		members := slices.Clone(unit.Subscriptions)
		for _, c := range unit.Changes {
			pkg := c.Entry.Bundle.Package
			if !slices.Contains(o.choices(pkg), after[pkg]) || (c.Subscription == "") != (o.subscription(pkg) == nil) {
				return fmt.Errorf("%s cannot be had in this way", after[pkg].name)
			}
			if c.Subscription == "" {
				members = append(members, pkg)
			} else if !slices.Contains(members, pkg) {
				return fmt.Errorf("the unit of %s does not list it", pkg)
			}
		}
		reached := []string{members[0]}
		for i := 0; i < len(reached); i++ {
			for _, pkg := range packages {
				if !slices.Contains(reached, pkg) && o.related(after, reached[i], pkg) {
					reached = append(reached, pkg)
				}
			}
		}
		for _, pkg := range members {
			if !slices.Contains(reached, pkg) || slices.Contains(listed, pkg) {
				return fmt.Errorf("%s does not belong in unit %v", pkg, members)
			}
		}
		listed = append(listed, members...)
	}
	return nil
}

// checkChoice wants one of the oracle's best states, with no dependency that
// could go, or give way to one that all its dependants prefer.
func checkChoice(o *oracle, result resolve.Result) error {
	after, best := o.apply(slices.Values(result.Units)), o.best()
	isBest := func(s state) bool { return slices.ContainsFunc(best, func(b state) bool { return maps.Equal(b, s) }) }
	if !isBest(after) {
		return fmt.Errorf("the oracle prefers %v", names(best[0]))
	}
	for _, s := range best {
		if len(s) < len(after) && !slices.ContainsFunc(packages, func(pkg string) bool { return s[pkg] != nil && s[pkg] != after[pkg] }) {
			return fmt.Errorf("%v would do", names(s))
		}
	}
	for pkg, t := range after {
		if o.subscription(pkg) != nil || t.catalog == "" {
			continue
		}
		rest := after.with(pkg, nil)
		for _, other := range o.providerOrder("") {
			if rest[other.pkg] == nil && isBest(rest.with(other.pkg, other)) && o.allPrefer(rest, other, t) {
				return fmt.Errorf("%s of %s is preferable to %s", other.name, other.catalog, t.name)
			}
		}
	}
	return nil
}

// allPrefer reports whether every requirement in s that t meets prefers other.
func (o *oracle) allPrefer(s state, other, t *thing) bool {
	for _, owner := range s {
		home := owner.catalog
		if sub := o.subscription(owner.pkg); sub != nil {
			home = sub.Catalog.String()
		}
		order := o.providerOrder(home)
		for _, w := range owner.wants {
			if w.accepts(t) && (!w.accepts(other) || slices.Index(order, other) >= slices.Index(order, t)) {
				return false
			}
		}
	}
	return true
}

// checkOutcomes wants a finding exactly where something is amiss.
func checkOutcomes(o *oracle, result resolve.Result) error {
	after := o.apply(slices.Values(result.Units))
	for _, s := range o.in.Subscriptions {
		outcome, t := result.Outcomes[s.Name], after[s.Package]
		stays := t != nil && t.catalog == ""
		fails := t == nil || len(o.followed(&s)) == 0 || stays && slices.ContainsFunc(t.wants, func(w *want) bool { return !after.meets(w) })
		if fails != (outcome.Failure != nil) {
			return fmt.Errorf("%s should fail: %v", s.Name, fails)
		}
		held := stays && len(o.choices(s.Package)) > 1
		if held != (outcome.Held != nil && outcome.Held.Code != finding.NoUpgradeEdge) {
			return fmt.Errorf("%s should be held: %v", s.Name, held)
		}
		for _, f := range []*finding.Finding{outcome.Failure, outcome.Held} {
			if f != nil && len(f.Remedies()) == 0 {
				return fmt.Errorf("%s has no remedy", s.Name)
			}
		}
	}
	return nil
}

func names(s state) []string {
	var out []string
	for _, pkg := range packages {
		if s[pkg] != nil {
			out = append(out, s[pkg].name+"@"+s[pkg].catalog)
		}
	}
	return out
}
