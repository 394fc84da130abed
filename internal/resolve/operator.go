package resolve

import (
	"encoding/json"

	"github.com/blang/semver/v4"

	"github.com/davit/davit/internal/catalog"
)

// kind tells what an operator of the search stands for.
type kind int

const (
	// installedCSV exists in the namespace.
	installedCSV kind = iota
	// candidate is a bundle that a Subscription could install next.
	candidate
	// dependency is a bundle of a package that has no Subscription.
	dependency
	// unseen stands for a provider in a catalog that has not been read. A
	// Subscription whose best selection includes one has to wait.
	unseen
	// goal is no operator, only a demand: it is selected from the start, and has
	// one need. That lets a dead end name the demands that it depends on.
	goal
)

// operator is something that the search can select.
type operator struct {
	*facts
	kind kind
	// sub is the Subscription that it belongs to, if any.
	sub *subscription
	// home is where it comes from, if that is known.
	home    *Catalog
	channel string
	entry   *catalog.Entry
	// repairs is set on a goal to meet a requirement of this installed CSV.
	repairs *operator

	// needs is nil until needsOf has been called. An installed CSV has only
	// those that are met today.
	needs    []*need
	selected bool
	// spare rules out a dependency that the best selection did not need after all.
	spare bool
}

// coexists reports whether two operators may share a trait or a name. Installed
// ones do already, and two unseen ones may turn out to be the same.
func (op *operator) coexists(other *operator) bool {
	return op.kind == other.kind && (op.kind == installedCSV || op.kind == unseen)
}

// optional reports whether op is only ever selected for another operator's sake.
func (op *operator) optional() bool { return op.kind == dependency || op.kind == unseen }

func newGoal(sub *subscription, n *need) *operator {
	return &operator{facts: &facts{Bundle: &catalog.Bundle{}}, kind: goal, sub: sub, needs: []*need{n}}
}

// installedBundle presents a CSV as a bundle. One that does not state its
// package takes that of a bundle of the same name, so that a second version is
// not installed beside it.
func installedBundle(csv Installed, catalogs []*Catalog) *catalog.Bundle {
	b := &catalog.Bundle{Name: csv.Name, Version: csv.Version, Properties: csv.Properties}
	for _, p := range csv.Properties {
		var value catalog.PackageValue
		if p.Type != catalog.PropertyPackage || json.Unmarshal(p.Value, &value) != nil || value.PackageName == "" {
			continue
		}
		b.Package = value.PackageName
		if version, err := semver.Parse(value.Version); err == nil {
			b.Version = version
		}
		return b
	}
	for _, c := range catalogs {
		if c.Index == nil {
			continue
		}
		for _, p := range c.Index.Packages {
			if p.Bundle(csv.Name) != nil {
				b.Package = p.Name
				return b
			}
		}
	}
	return b
}
