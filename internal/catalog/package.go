package catalog

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
)

// assembly turns the draft of one package into its part of the index.
type assembly struct {
	*draft
	name     string
	pool     *pool
	settled  map[string]declared[*Bundle]
	problems []Problem
	// whyLost has the first cause of each dropped bundle.
	whyLost map[string]Problem
}

func (a *assembly) report(about Problem, f *finding.Finding) {
	about.Package, about.Finding = a.name, f
	a.problems = append(a.problems, about)
	a.noteLoss(about)
}

func (a *assembly) noteLoss(p Problem) {
	if p.Bundle == "" || p.Finding.Warning {
		return
	}
	if first, ok := a.whyLost[p.Bundle]; !ok || compareProblems(p, first) < 0 {
		a.whyLost[p.Bundle] = p
	}
}

// assemble returns nil where nothing usable is left.
func (a *assembly) assemble() *Package {
	parts := len(a.defaults) + len(a.channels) + len(a.bundles)
	if parts+len(a.notices) == 0 {
		return nil
	}
	if len(validation.IsDNS1123Label(a.name)) > 0 {
		a.report(Problem{}, finding.New(finding.CatalogPackageInvalid, a.origin(),
			"package %q is dropped: a package name is at most 63 lower-case letters, digits and '-', with a letter or digit at each end", a.name))
		return nil
	}
	if parts == 0 {
		a.deprecate(nil)
		return nil
	}
	for _, p := range a.losses {
		a.noteLoss(p)
	}
	a.settleBundles()
	p := &Package{Name: a.name}
	for _, name := range slices.Sorted(maps.Keys(a.channels)) {
		if c := a.channel(name); c != nil {
			p.Channels = append(p.Channels, c)
		}
	}
	if len(p.Channels) == 0 {
		a.report(Problem{}, finding.New(finding.CatalogPackageInvalid, a.origin(),
			"package %q is dropped: it has no usable channel", a.name))
		return nil
	}
	p.Bundles = a.members(p.Channels)
	p.DefaultChannel = a.defaultChannel(p)
	a.checkVersions(p.Bundles)
	a.deprecate(p)
	return p
}

// origin is where the package is declared, or else where its parts are.
func (a *assembly) origin() string {
	switch {
	case len(a.defaults) > 0:
		return origins(a.defaults)
	case len(a.channels) > 0:
		return origins(slices.Concat(slices.Collect(maps.Values(a.channels))...))
	case len(a.bundles) > 0:
		return origins(slices.Concat(slices.Collect(maps.Values(a.bundles))...))
	}
	return origins(a.notices)
}

// defaultChannel falls back on the first channel by name, which a Subscription
// without a channel would try next in any case.
func (a *assembly) defaultChannel(p *Package) string {
	if len(a.defaults) > 1 {
		a.report(Problem{}, repeated(a.defaults, "package", a.name))
	}
	var named []string
	for _, d := range a.defaults {
		if d.value != "" {
			named = append(named, d.value)
		}
	}
	slices.Sort(named)
	named = slices.Compact(named)
	chosen := p.Channels[0].Name
	if i := slices.IndexFunc(named, func(name string) bool { return p.Channel(name) != nil }); i >= 0 {
		chosen = named[i]
	}
	if fault := a.defaultFault(named, chosen); fault != "" {
		a.report(Problem{}, finding.New(finding.CatalogDefaultChannelInvalid, a.origin(),
			"package %q %s, so channel %q is its default", a.name, fault, chosen).AsWarning())
	}
	return chosen
}

func (a *assembly) defaultFault(named []string, chosen string) string {
	switch {
	case len(a.defaults) == 0:
		return "has channels but is not declared itself"
	case len(named) > 1:
		return "names several default channels (" + finding.List(named) + ")"
	case len(named) == 0 && len(a.channels)+len(a.lostChannels) > 1:
		return "names no default channel"
	case len(named) == 0 || named[0] == chosen:
		return ""
	case a.channels[named[0]] != nil || a.lostChannels[named[0]]:
		return "has lost its default channel " + named[0]
	}
	return "lacks the channel " + named[0] + " that it names as default"
}

// notice is a deprecation of a bundle, or else a channel, or else the package.
type notice struct{ channel, bundle, message string }

// deprecate attaches the notices. p is nil where the package is unknown.
func (a *assembly) deprecate(p *Package) {
	messages := map[*string][]string{}
	for _, d := range a.notices {
		n := d.value
		field, known, subject := a.subjectOf(n, p)
		fault := ""
		switch {
		case !known:
			fault = "the catalog does not have it"
		case strings.TrimSpace(n.message) == "":
			fault = "it has no message"
		case field != nil:
			messages[field] = append(messages[field], n.message)
		}
		if fault != "" {
			a.report(Problem{Channel: n.channel, Bundle: n.bundle}, finding.New(finding.CatalogDeprecationInvalid, d.origin,
				"the deprecation of %s is ignored: %s", subject, fault).AsWarning())
		}
	}
	for field, all := range messages {
		slices.Sort(all)
		*field = strings.Join(slices.Compact(all), "; ")
	}
}

// subjectOf finds the field that a notice fills. A subject that is known but
// has no field was dropped, which is reported elsewhere.
func (a *assembly) subjectOf(n notice, p *Package) (field *string, known bool, subject string) {
	subject = "package " + a.name
	switch {
	case p == nil:
		return nil, len(a.lostBundles)+len(a.lostChannels) > 0, subject
	case n.bundle != "":
		if b := p.Bundle(n.bundle); b != nil {
			field = &b.Deprecation
		}
		return field, a.bundles[n.bundle] != nil || a.lostBundles[n.bundle], "bundle " + n.bundle + " of " + subject
	case n.channel != "":
		if c := p.Channel(n.channel); c != nil {
			field = &c.Deprecation
		}
		return field, a.channels[n.channel] != nil || a.lostChannels[n.channel], "channel " + n.channel + " of " + subject
	}
	return &p.Deprecation, true, subject
}
