package resolve

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

const (
	// maxBranches is how many different reasons are told for the versions of a
	// Subscription. Each level below tells one less, down to one.
	maxBranches = 3
	// maxLinks is how many links of a chain are told before its first cause.
	maxLinks = 4
)

// because returns a finding that takes the code of its first cause.
func because(object, message string, causes ...*finding.Finding) *finding.Finding {
	return &finding.Finding{Code: causes[0].Code, Object: object, Message: message, Causes: causes}
}

// explainGoal tells why none of the candidates of sub works.
func (ns *namespace) explainGoal(f failure, sub *subscription, message string) *finding.Finding {
	if f == gaveUp {
		return because(ns.ref(sub), message, tooComplex())
	}
	return because(ns.ref(sub), message, project(ns.explainGroups(groupsOf(f, nil), maxBranches), shorten)...)
}

// explainUnmet tells why a repair fails.
func (ns *namespace) explainUnmet(f failure) *finding.Finding {
	if f == gaveUp {
		return tooComplex()
	}
	return shorten(ns.explainNeed(f.owner.repairs.Name, f, nil, maxBranches-1))
}

func tooComplex() *finding.Finding {
	return finding.New(finding.ResolutionTooComplex, "",
		"gave up at the limit of work for one Subscription: the requirements allow too many combinations, or a CEL rule costs too much").
		WithRemedy("subscribe to the dependencies that you want first, or have the catalog's requirements narrowed")
}

func (ns *namespace) explainGroups(groups []*group, branches int) []*finding.Finding {
	told := min(len(groups), max(branches, 1))
	causes := project(groups[:told], func(g *group) *finding.Finding { return ns.explainGroup(g, branches-1) })
	var rest []*operator
	for _, g := range groups[told:] {
		rest = append(rest, g.members...)
	}
	if len(rest) > 0 && branches > 0 {
		causes = append(causes, finding.New(causes[0].Code, "", "other causes rule out %s", describeAll(rest)))
	}
	return causes
}

func (ns *namespace) explainGroup(g *group, branches int) *finding.Finding {
	subject := describeAll(g.members)
	if subject != g.option.Name {
		subject = "each of " + subject
	}
	switch {
	case g.rival == nil && !g.failed():
		return finding.New(finding.BundleWithdrawn, "", "%s is withdrawn (it has the %s property)", subject, catalog.PropertyDeprecated).
			WithRemedy("choose another version or channel of package %s", g.option.Package)
	case g.rival == nil:
		return ns.explainNeed(subject, g.failure, g.trail, branches)
	case g.failed() && (g.option.Package == g.rival.Package || g.option.sub != nil && g.option.sub == g.rival.sub):
		return explainPin(subject, g.reason)
	}
	return explainConflict(subject, g.reason)
}

// explainNeed tells why the need of f fails. subject names those who have it.
func (ns *namespace) explainNeed(subject string, f failure, t *trail, branches int) *finding.Finding {
	if _, err := f.need.requirement.test(); err != nil {
		return finding.New(finding.InvalidConstraint, "", "%s has a malformed %s property: %s",
			subject, f.need.requirement.property.Type, clip(err.Error())).
			WithRemedy("have the bundle's author correct the property")
	}
	if groups := groupsOf(f, t); len(groups) > 0 {
		return because("", requires(subject, f.need), ns.explainGroups(groups, branches)...)
	}
	return because("", requires(subject, f.need), ns.explainAbsence(f.need))
}

func requires(subject string, n *need) string {
	text := subject + " requires an operator " + n.test().text
	if message := n.test().message; message != "" {
		text += fmt.Sprintf(" (%q)", message)
	}
	return text
}

func explainConflict(subject string, r reason) *finding.Finding {
	if r.option.sub != nil && r.option.sub == r.rival.sub {
		return finding.New(finding.OperatorConflict, "", "%s cannot stand beside %s, the version for Subscription %s",
			subject, r.rival.Name, r.rival.sub.Name).
			WithRemedy("choose versions that agree on the version of package %s", r.rival.sub.Package)
	}
	f := finding.New(finding.OperatorConflict, "", "%s conflicts with %s: %s", subject, introduce(r.rival, r.trail), overlap(r.option, r.rival))
	sub, sponsor := r.trail.sponsor(r.rival)
	switch {
	case sub == r.trail.first().owner.sub && sub != nil:
		return f.WithRemedy("choose another version or channel, or have the bundles' authors settle the conflict")
	case sub != nil && sub.installed != nil:
		return f.WithRemedy("uninstall %s (Subscription %s), or use another namespace", sub.installed.Name, sub.Name)
	case sub != nil:
		return f.WithRemedy("delete Subscription %s, or use another namespace", sub.Name)
	case sponsor.kind == installedCSV:
		return f.WithRemedy("delete CSV %s, or use another namespace", sponsor.Name)
	}
	return f
}

// explainPin tells who requires another version of an option's operator.
func explainPin(subject string, r reason) *finding.Finding {
	owner := cmp.Or(r.owner.repairs, r.owner)
	f := finding.New(finding.RequiredByDependant, "", "%s is ruled out, because %s", subject, requires(introduce(owner, r.trail)+",", r.need))
	if owner.kind == installedCSV {
		return f.WithRemedy("upgrade %s to a version that allows it, or uninstall it", owner.Name)
	}
	return f.WithRemedy("choose versions that agree on the version of package %s", r.option.Package)
}

// introduce names an operator and says what brings it into the namespace.
func introduce(op *operator, t *trail) string {
	sub, sponsor := t.sponsor(op)
	switch {
	case op.kind == installedCSV && sub == nil:
		return op.Name + ", which exists and is not referenced by a subscription"
	case op.kind == installedCSV:
		return op.Name + ", which Subscription " + sub.Name + " has installed"
	case op.kind == candidate && sub != t.first().owner.sub:
		return op.Name + ", which Subscription " + sub.Name + " installs first"
	case op.kind == candidate:
		return op.Name + ", the version to install"
	case sub != nil:
		return name(op) + ", a dependency of " + sponsor.Name + " (Subscription " + sub.Name + ")"
	}
	return name(op) + ", a dependency of " + name(sponsor)
}

func (t *trail) first() *trail {
	for t.earlier != nil {
		t = t.earlier
	}
	return t
}

func name(op *operator) string {
	if op.kind == unseen {
		return "any provider from catalog " + op.home.Key.String()
	}
	return op.Name
}

func overlap(a, b *operator) string {
	shared := sharedTrait(a, b)
	if shared == noTrait {
		return "both have the same CSV name"
	}
	if pkg, ok := packageOf(shared); ok {
		return "both originate from package " + pkg
	}
	return "both provide API " + describeAPI(shared.Value().api)
}

func describeAll(ops []*operator) string {
	return describeBundles(project(ops, func(op *operator) *catalog.Bundle { return op.Bundle }))
}

// describeBundles folds the versions of each package into a range.
func describeBundles(bundles []*catalog.Bundle) string {
	var packages []string
	byPackage := map[string][]*catalog.Bundle{}
	named := map[string]bool{}
	for _, b := range bundles {
		if named[b.Name] {
			continue
		}
		if named[b.Name] = true; byPackage[b.Package] == nil {
			packages = append(packages, b.Package)
		}
		byPackage[b.Package] = append(byPackage[b.Package], b)
	}
	byVersion := func(a, b *catalog.Bundle) int { return a.Version.Compare(b.Version) }
	return finding.List(project(packages, func(pkg string) string {
		versions := byPackage[pkg]
		if len(versions) == 1 || pkg == "" {
			return finding.List(project(versions, func(b *catalog.Bundle) string { return b.Name }))
		}
		return fmt.Sprintf("%d versions of %s (%s to %s)", len(versions), pkg,
			slices.MinFunc(versions, byVersion).Version, slices.MaxFunc(versions, byVersion).Version)
	}))
}

// shorten cuts the middle out of a long chain of dependencies.
func shorten(f *finding.Finding) *finding.Finding {
	var chain []*finding.Finding
	for link := f; link.Object == "" && link.Code == f.Code; link = link.Causes[0] {
		chain = append(chain, link)
		if len(link.Causes) == 0 {
			break
		}
	}
	// The last two are a requirement and its first cause.
	cut := len(chain) - maxLinks - 2
	if cut < 2 {
		return f
	}
	f = because("", fmt.Sprintf("%d dependencies further down", cut), chain[maxLinks+cut])
	for _, link := range slices.Backward(chain[:maxLinks]) {
		f = because("", link.Message, f)
	}
	return f
}
