package planner

import (
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
)

// Links pairs governing Subscriptions with installs, by Subscription name. One
// that would have to guess gets a doubt instead, which spec.startingCSV settles.
func (s *State) Links() (links map[string]*installed.Operator, doubts map[string]*finding.Finding) {
	governing := installed.Governing(s.Subscriptions)
	links, doubts = s.Operators.Link(governing, s.knows), map[string]*finding.Finding{}
	for _, pkg := range slices.Sorted(maps.Keys(governing)) {
		sub := governing[pkg]
		if op := links[sub.Name]; op != nil && op.Has(sub.Status.InstalledCSV) {
			continue
		}
		delete(links, sub.Name)
		taken := slices.Collect(maps.Values(links))
		free := slices.DeleteFunc(slices.Clone(s.Operators), func(op *installed.Operator) bool { return slices.Contains(taken, op) })
		if op, doubt := s.adoptable(sub, free); op != nil {
			links[sub.Name] = op
		} else if doubt != nil {
			doubts[sub.Name] = doubt
		}
	}
	return links, doubts
}

// knows reports whether a CSV that names no package is of the Subscription's.
// An edge may name a version that the catalog has dropped.
func (s *State) knows(sub *v1alpha1.Subscription, csv string) bool {
	pkg := s.Subscribed(sub)
	if csv == sub.Spec.StartingCSV || pkg == nil {
		return csv == sub.Spec.StartingCSV
	}
	return pkg.Bundle(csv) != nil || namedAlike(pkg, csv) && slices.ContainsFunc(pkg.Channels, func(c *catalog.Channel) bool {
		return slices.ContainsFunc(c.Entries, func(e *catalog.Entry) bool { return e.Replaces == csv || slices.Contains(e.Skips, csv) })
	})
}

// namedAlike reports whether a CSV's name starts as those of the package's bundles do.
func namedAlike(pkg *catalog.Package, csv string) bool {
	stem, _, _ := strings.Cut(csv, ".")
	return slices.ContainsFunc(pkg.Bundles, func(b *catalog.Bundle) bool { return strings.HasPrefix(b.Name, stem+".") })
}

// adoptable returns the one install among free that is sub's, or why there is no telling, or neither.
func (s *State) adoptable(sub *v1alpha1.Subscription, free installed.Operators) (*installed.Operator, *finding.Finding) {
	pkg := s.Subscribed(sub)
	var fitting, alike installed.Operators
	for _, op := range free {
		switch own := op.Package(); {
		case own != "" && own != sub.Spec.Package:
		case op.Has(sub.Spec.StartingCSV):
			return op, nil
		case own != "" || s.knows(sub, op.CSV.Name):
			fitting = append(fitting, op)
		case pkg != nil && namedAlike(pkg, op.CSV.Name) && op.CSV.DeletionTimestamp == nil:
			alike = append(alike, op)
		}
	}
	doubt := func(op *installed.Operator, format string, args ...any) *finding.Finding {
		return finding.New(finding.AdoptionDoubtful, finding.Ref(v1alpha1.ClusterServiceVersionKind, s.Namespace, op.CSV.Name), format, args...).
			WithRemedy("set spec.startingCSV to %s to adopt it, or delete it", op.CSV.Name)
	}
	switch {
	case len(fitting) > 1:
		return nil, doubt(fitting[0], "is of package %s, but so is %s, and neither replaces the other", sub.Spec.Package, fitting[1].CSV.Name)
	case len(fitting) == 0 && len(alike) > 0:
		return nil, doubt(alike[0], "is named like a version of package %s, but names no package, and the catalog does not know it", sub.Spec.Package)
	case len(fitting) == 0:
		return nil, nil
	}
	op := fitting[0]
	if op.Package() == "" {
		if listed := pkg.Bundle(op.CSV.Name); listed != nil && !listed.Version.EQ(op.CSV.Spec.Version.Version) {
			return nil, doubt(op, "has the version %s, but the catalog's bundle of that name has %s", op.CSV.Spec.Version, listed.Version)
		}
	}
	return op, nil
}
