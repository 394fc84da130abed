package diagnose

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/tenancy"
)

const (
	annotationProperties = "operatorframework.io/properties"
	kindCSV              = v1alpha1.ClusterServiceVersionKind
	kindSubscription     = v1alpha1.SubscriptionKind
)

// operator is a Subscription, an install, or both.
type operator struct {
	*Item
	sub *v1alpha1.Subscription
	// csv is the newest, and replaced are its predecessors that still exist.
	csv      *v1alpha1.ClusterServiceVersion
	replaced []*v1alpha1.ClusterServiceVersion
	// unlinked is set if only their package ties sub and csv.
	unlinked bool
}

func (op *operator) has(name string) bool {
	named := func(csv *v1alpha1.ClusterServiceVersion) bool { return csv.Name == name }
	return op.csv != nil && (named(op.csv) || slices.ContainsFunc(op.replaced, named))
}

func (op *operator) succeeded() bool {
	return op.csv != nil && op.csv.Status.Phase == v1alpha1.CSVPhaseSucceeded
}

// inquiry is the work on one namespace.
type inquiry struct {
	*Facts
	ns        *Namespace
	operators []*operator
	// group has no name unless it is known and usable.
	group   tenancy.Group
	noGroup *finding.Finding
}

func newInquiry(f *Facts, ns *Namespace) *inquiry {
	n := &inquiry{Facts: f, ns: ns, operators: survey(ns)}
	if !ns.Read.Groups {
		return n
	}
	group, noGroup := tenancy.Of(ns.Name, ns.Groups, f.Selectable)
	switch {
	case noGroup == nil:
		n.group = group
	case noGroup.Code != finding.NoTargetNamespaces || f.Selectable != nil:
		n.noGroup = noGroup
	}
	if noGroup != nil && noGroup.Code == finding.NoOperatorGroup && len(ns.CSVs) > 0 {
		if way := tenancy.Fitting(ns.Name, ns.CSVs...); way != "" {
			noGroup.Remedy = "create one there " + way
		}
	}
	return n
}

// survey pairs Subscriptions with installs: by their status as OLM does, and then by package.
func survey(ns *Namespace) []*operator {
	all := installs(ns)
	subs := slices.Clone(ns.Subscriptions)
	take := func(match func(*v1alpha1.Subscription, *operator) bool, unlinked bool) {
		subs = slices.DeleteFunc(subs, func(sub *v1alpha1.Subscription) bool {
			i := slices.IndexFunc(all, func(op *operator) bool { return op.sub == nil && sub.Spec != nil && match(sub, op) })
			if i >= 0 {
				all[i].sub, all[i].unlinked = sub, unlinked
			}
			return i >= 0
		})
	}
	take(func(sub *v1alpha1.Subscription, op *operator) bool {
		return op.has(sub.Status.InstalledCSV) || op.has(sub.Status.CurrentCSV)
	}, false)
	take(func(sub *v1alpha1.Subscription, op *operator) bool {
		if declared := declaredPackage(op.csv); declared != "" {
			return declared == sub.Spec.Package
		}
		pkg := ns.subscribed(sub)
		return pkg != nil && pkg.Bundle(op.csv.Name) != nil || pkg == nil && op.Package == sub.Spec.Package
	}, true)
	for _, sub := range subs {
		all = append(all, &operator{Item: &Item{Package: sub.Name, Namespace: ns.Name, State: Running}, sub: sub})
	}
	for _, op := range all {
		if op.sub != nil {
			op.Subscription = op.sub.Name
			if op.sub.Spec != nil {
				op.Package = op.sub.Spec.Package
			}
		}
	}
	return all
}

// installs returns one for each CSV that no other replaces. Each member of a
// circle of replacements is an install of its own.
func installs(ns *Namespace) []*operator {
	byName := map[string]*v1alpha1.ClusterServiceVersion{}
	for _, csv := range ns.CSVs {
		byName[csv.Name] = csv
	}
	var all []*operator
	replaced := map[*v1alpha1.ClusterServiceVersion]bool{}
	for _, csv := range ns.CSVs {
		guess, _, _ := strings.Cut(csv.Name, ".")
		op := &operator{Item: &Item{Package: cmp.Or(declaredPackage(csv), guess), Namespace: ns.Name, CSV: csv.Name, State: Running}, csv: csv}
		for old := byName[csv.Spec.Replaces]; old != nil && !slices.Contains(op.replaced, old); old = byName[old.Spec.Replaces] {
			op.replaced = append(op.replaced, old)
		}
		if slices.Contains(op.replaced, csv) {
			op.replaced = nil
		}
		for _, old := range op.replaced {
			replaced[old] = true
		}
		all = append(all, op)
	}
	return slices.DeleteFunc(all, func(op *operator) bool { return replaced[op.csv] })
}

// subscribed returns the package that sub asks for, if its catalog was read and has it.
func (ns *Namespace) subscribed(sub *v1alpha1.Subscription) *catalog.Package {
	for _, c := range ns.Catalogs {
		if c.Key == SourceOf(sub) && c.Index != nil {
			return c.Index.Package(sub.Spec.Package)
		}
	}
	return nil
}

func declaredProperties(csv *v1alpha1.ClusterServiceVersion) []catalog.Property {
	var list struct{ Properties []catalog.Property }
	_ = json.Unmarshal([]byte(csv.Annotations[annotationProperties]), &list) // Without them, the spec stands in.
	return list.Properties
}

func declaredPackage(csv *v1alpha1.ClusterServiceVersion) string {
	id, _ := catalog.Identify(declaredProperties(csv)) // It is empty where there is none.
	return id.PackageName
}

// properties returns what the catalog said of the CSV, or else what its spec says.
func (op *operator) properties() []catalog.Property {
	if declared := declaredProperties(op.csv); len(declared) > 0 {
		return declared
	}
	var out []catalog.Property
	add := func(typ string, crds []v1alpha1.CRDDescription, services []v1alpha1.APIServiceDescription) {
		for _, crd := range crds {
			_, group, _ := strings.Cut(crd.Name, ".")
			out = append(out, catalog.NewProperty(typ, catalog.GVK{Group: group, Version: crd.Version, Kind: crd.Kind}))
		}
		for _, s := range services {
			out = append(out, catalog.NewProperty(typ, catalog.GVK{Group: s.Group, Version: s.Version, Kind: s.Kind}))
		}
	}
	spec := &op.csv.Spec
	add(catalog.PropertyGVK, spec.CustomResourceDefinitions.Owned, spec.APIServiceDefinitions.Owned)
	add(catalog.PropertyGVKRequired, spec.CustomResourceDefinitions.Required, spec.APIServiceDefinitions.Required)
	if op.sub != nil {
		out = append(out, catalog.NewProperty(catalog.PropertyPackage, catalog.PackageValue{PackageName: op.Package, Version: spec.Version.String()}))
	}
	return out
}
