package planner

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/resolve"
)

// input describes the namespace as it will be once its running plans are done.
func (r *round) input() resolve.Input {
	in := resolve.Input{Namespace: r.state.Namespace, Installed: r.installed(), Served: r.state.served}
	for i := range r.state.Catalogs {
		c := &r.state.Catalogs[i]
		if r.state.hidden(c) {
			continue
		}
		visible := resolve.Catalog{Key: c.Key(), Priority: c.Source.Spec.Priority, Problem: c.Problem}
		if c.Snapshot != nil {
			visible.Index, visible.Problem = c.Snapshot.Catalog, nil
		}
		in.Catalogs = append(in.Catalogs, visible)
	}
	for pkg, v := range r.governing {
		spec := v.Subscription.Spec
		sub := resolve.Subscription{
			Name:        v.Subscription.Name,
			Catalog:     types.NamespacedName{Namespace: spec.CatalogSourceNamespace, Name: spec.CatalogSource},
			Package:     pkg,
			Channel:     spec.Channel,
			StartingCSV: spec.StartingCSV,
			Range:       v.policy.Version,
		}
		switch {
		case v.Plan != nil:
			sub.Installed, sub.Hold = v.Plan.Item(pkg).CSV, true
		case v.Operator != nil && !r.inFlight(v.Operator):
			sub.Installed, sub.Hold = v.Operator.CSV.Name, v.Blocked != nil || v.Gated() || v.Paused() || v.course == nil && !r.state.AtRest(v.Operator)
			v.direct(&sub)
		case v.Operator != nil || v.Blocked != nil:
			continue
		}
		in.Subscriptions = append(in.Subscriptions, sub)
	}
	return in
}

// direct tells the resolver of an installed operator's history and course.
func (v *Verdict) direct(sub *resolve.Subscription) {
	for _, revision := range v.record.Revisions {
		sub.History = append(sub.History, version(revision.Version))
	}
	for _, r := range v.record.Rejected {
		sub.Rejected = append(sub.Rejected, resolve.Rejected{Name: r.CSV, Version: version(r.Version), Why: rejection(v.Subscription, r)})
	}
	switch c := v.course; {
	case c == nil:
	case c.content != nil:
		sub.Recorded = &catalog.Bundle{Name: c.revision.CSV, Package: sub.Package, Version: version(c.revision.Version), Properties: c.content.Properties}
	default:
		sub.Move = c.to
	}
}

func (r *round) installed() []resolve.Installed {
	out := resolvable(slices.DeleteFunc(slices.Clone(r.state.Operators), r.inFlight), r.packages())
	for _, item := range r.runningItems() {
		out = append(out, resolve.Installed{Name: item.CSV, Version: version(item.Version), Properties: r.propertiesOf(item)})
	}
	return out
}

func (r *round) runningItems() []plan.Item {
	var items []plan.Item
	for _, offered := range r.state.Plans {
		if offered.State() == plan.Running {
			items = append(items, offered.Items...)
		}
	}
	return items
}

// inFlight reports whether a running plan is creating or replacing op.
func (r *round) inFlight(op *installed.Operator) bool {
	return slices.ContainsFunc(r.runningItems(), func(item plan.Item) bool { return op.CSV.Name == item.CSV || op.CSV.Name == item.From })
}

// propertiesOf finds those of a running plan's bundle without reading the store.
func (r *round) propertiesOf(item plan.Item) []catalog.Property {
	if op := r.state.Operators.Find(item.CSV); op != nil && op.CSV.Name == item.CSV {
		properties, _ := op.Properties(item.Package)
		return properties
	}
	if pkg := r.state.Package(item.CatalogNamespace, item.Catalog, item.Package); pkg != nil && pkg.Bundle(item.CSV) != nil {
		return pkg.Bundle(item.CSV).Properties
	}
	return []catalog.Property{catalog.NewProperty(catalog.PropertyPackage, catalog.PackageValue{PackageName: item.Package, Version: item.Version})}
}
