package planner

import (
	"slices"

	"github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/resolve"
)

// input describes the namespace as it will be once its running plans are done.
func (r *round) input() resolve.Input {
	in := resolve.Input{Namespace: r.state.Namespace, Installed: r.installed()}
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
		}
		switch {
		case v.Plan != nil:
			sub.Installed, sub.Hold = v.Plan.Item(pkg).CSV, true
		case v.Operator != nil && !r.inFlight(v.Operator):
			sub.Installed, sub.Hold = v.Operator.CSV.Name, v.Blocked != nil || v.Gated() || !r.state.AtRest(v.Operator)
		case v.Operator != nil || v.Blocked != nil:
			continue
		}
		in.Subscriptions = append(in.Subscriptions, sub)
	}
	return in
}

func (r *round) installed() []resolve.Installed {
	packages := map[*installed.Operator]string{}
	for pkg, v := range r.governing {
		packages[v.Operator] = pkg
	}
	var out []resolve.Installed
	for _, op := range r.state.Operators {
		if !r.inFlight(op) {
			properties, _ := op.Properties(packages[op]) // survey has told the Subscription.
			out = append(out, resolve.Installed{Name: op.CSV.Name, Version: op.CSV.Spec.Version.Version, Properties: properties})
		}
	}
	for _, item := range r.runningItems() {
		version, _ := semver.Parse(item.Version) // It was printed from a version.
		out = append(out, resolve.Installed{Name: item.CSV, Version: version, Properties: r.propertiesOf(item)})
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
