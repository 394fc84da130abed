package planner

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/inventory"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/resolve"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/internal/tenancy"
)

// Describe tells what is known of a package in a namespace, or returns nil if nothing is.
func (p *Planner) Describe(ctx context.Context, namespace, pkg string) (*catalogs.InstallStatus, error) {
	record, err := p.Store.Record(ctx, namespace, pkg)
	if err != nil {
		return nil, err
	}
	s, err := p.Observe(ctx, namespace)
	if err != nil {
		return nil, err
	}
	r := newRound(p, s)
	status, packages := history(record), r.packages()
	i := slices.IndexFunc(s.Operators, func(op *installed.Operator) bool { return packages[op.CSV.Name] == pkg })
	if i < 0 {
		if len(status.Revisions) == 0 {
			return nil, nil
		}
		return status, nil
	}
	op := s.Operators[i]
	status.Targets = r.group.Targets
	for _, csv := range op.All() {
		status.CSVs = append(status.CSVs, csv.Name)
	}
	var all v1alpha1.ClusterServiceVersionList
	if err := p.Cached.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	providers := resolve.Providers(resolvable(s.Operators, packages))
	for _, name := range providers[op.CSV.Name] {
		if packages[name] != "" {
			status.Requires = append(status.Requires, packages[name])
		}
	}
	status.RequiredBy = append(dependants(namespace, op.CSV.Name, providers, packages), servedBy(op, r.group, all.Items)...)
	status.Parts, err = p.parts(ctx, op, record, pkg, r.group, status.RequiredBy, all.Items)
	return status, err
}

func history(record *store.Record) *catalogs.InstallStatus {
	status := &catalogs.InstallStatus{}
	for _, r := range record.Revisions {
		status.Revisions = append(status.Revisions, catalogs.Revision{
			Number: r.Number, Action: r.Action, Version: r.Version, CSV: r.CSV, Channel: r.Channel, Catalog: r.Catalog, CatalogNamespace: r.CatalogNamespace, Time: r.Time,
		})
	}
	for _, r := range record.Rejected {
		status.Rejected = append(status.Rejected, catalogs.Rejection{Version: r.Version, CSV: r.CSV, Automatic: r.Automatic, Cause: r.Cause})
	}
	return status
}

// packages names the package of each operator, by CSV name, as far as that is known.
func (r *round) packages() map[string]string {
	packages := packagesOf(r.state.Operators)
	for pkg, v := range r.governing {
		if v.Operator != nil {
			packages[v.Operator.CSV.Name] = pkg
		}
	}
	return packages
}

func packagesOf(operators installed.Operators) map[string]string {
	packages := map[string]string{}
	for _, op := range operators {
		packages[op.CSV.Name] = op.Package()
	}
	return packages
}

func resolvable(operators installed.Operators, packages map[string]string) []resolve.Installed {
	var out []resolve.Installed
	for _, op := range operators {
		properties, _ := op.Properties(packages[op.CSV.Name]) // Its Subscription tells of a malformed annotation.
		out = append(out, resolve.Installed{Name: op.CSV.Name, Version: op.CSV.Spec.Version.Version, Properties: properties})
	}
	return out
}

func dependants(namespace, provider string, providers map[string][]string, packages map[string]string) []catalogs.Dependant {
	var out []catalogs.Dependant
	for _, name := range slices.Sorted(maps.Keys(providers)) {
		if slices.Contains(providers[name], provider) {
			out = append(out, catalogs.Dependant{Namespace: namespace, CSV: name, Package: packages[name]})
		}
	}
	return out
}

// servedBy returns the operators in op's other target namespaces that need one of its APIs.
func servedBy(op *installed.Operator, group tenancy.Group, all []v1alpha1.ClusterServiceVersion) []catalogs.Dependant {
	byNamespace := map[string][]v1alpha1.ClusterServiceVersion{}
	for i := range all {
		if ns := all[i].Namespace; ns != op.CSV.Namespace && group.Covers(ns) {
			byNamespace[ns] = append(byNamespace[ns], all[i])
		}
	}
	// No CSV has a slash in its name.
	standIn := resolvable(installed.Operators{op}, nil)[0]
	standIn.Name = client.ObjectKeyFromObject(op.CSV).String()
	standIn.Properties = slices.DeleteFunc(standIn.Properties, func(p catalog.Property) bool { return p.Type != catalog.PropertyGVK })
	var out []catalogs.Dependant
	for _, ns := range slices.Sorted(maps.Keys(byNamespace)) {
		operators := installed.Survey(byNamespace[ns])
		packages := packagesOf(operators)
		out = append(out, dependants(ns, standIn.Name, resolve.Providers(append(resolvable(operators, packages), standIn)), packages)...)
	}
	return out
}

// inventoryOf lists what was written for csv. Without a record, that is what the CSV itself declares.
func (p *Planner) inventoryOf(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, group tenancy.Group, config *v1alpha1.SubscriptionConfig) (inventory.Inventory, error) {
	in := render.Input{Bundle: &bundle.Bundle{CSV: csv}, Group: group}
	installs, err := p.Store.Installs(ctx, csv.Namespace)
	if revision, recorded := installs[csv.UID]; recorded {
		var content *store.Content
		if content, err = p.Store.Get(ctx, revision.Digest); err == nil {
			in.Bundle = content.Bundle
		}
	}
	if _, lost := errors.AsType[*finding.Finding](err); err != nil && !lost {
		return nil, err
	}
	return inventory.Of(render.Bundle(in), group, config), nil
}

// leftovers returns what other versions on record have shipped, that outlived
// them, and that no other tool has taken over since.
func (p *Planner) leftovers(ctx context.Context, op *installed.Operator, record *store.Record, group tenancy.Group) (inventory.Inventory, error) {
	var left inventory.Inventory
	for _, revision := range record.Revisions {
		if op.Has(revision.CSV) {
			continue
		}
		content, err := p.Store.Get(ctx, revision.Digest)
		if _, lost := errors.AsType[*finding.Finding](err); lost {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, item := range inventory.Of(render.Bundle(render.Input{Bundle: content.Bundle, Group: group}), group, nil) {
			if !item.Lasting || item.IsCRD() || slices.ContainsFunc(left, func(known inventory.Item) bool { return known.Key() == item.Key() }) {
				continue
			}
			live := &metav1.PartialObjectMetadata{}
			live.SetGroupVersionKind(item.GetObjectKind().GroupVersionKind())
			if err := p.Inspector.Direct.Get(ctx, client.ObjectKeyFromObject(item), live); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
				return nil, err
			}
			if live.Labels[render.LabelManaged] == "true" && len(live.OwnerReferences) == 0 {
				left = append(left, item)
			}
		}
	}
	return left, nil
}

// parts lists the objects of every CSV of op, and says which of them others use.
// Those in requiredBy do not count, since they have to go first.
func (p *Planner) parts(ctx context.Context, op *installed.Operator, record *store.Record, pkg string, group tenancy.Group, requiredBy []catalogs.Dependant, all []v1alpha1.ClusterServiceVersion) ([]catalogs.Part, error) {
	group.Namespace = op.CSV.Namespace
	var items inventory.Inventory
	for _, csv := range op.All() {
		of, err := p.liveInventory(ctx, csv, group, nil)
		if err != nil {
			return nil, err
		}
		items = append(items, of...)
	}
	left, err := p.leftovers(ctx, op, record, group)
	if err != nil {
		return nil, err
	}
	items = append(items, left...)
	// The label finds CRDs that only earlier versions shipped.
	var crds apiextensionsv1.CustomResourceDefinitionList
	if err := p.Cached.List(ctx, &crds, client.HasLabels{render.ComponentLabel(pkg, group.Namespace)}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	for i := range crds.Items {
		items = append(items, inventory.CRD(crds.Items[i].Name))
	}
	for _, owned := range op.CSV.Spec.CustomResourceDefinitions.Owned {
		items = append(items, inventory.CRD(owned.Name))
	}

	used := sets.New[catalogs.Object]()
	for i := range all {
		csv := &all[i]
		if csv.Namespace == group.Namespace && op.Has(csv.Name) {
			continue
		}
		crds := csv.Spec.CustomResourceDefinitions.Owned
		if !slices.ContainsFunc(requiredBy, func(d catalogs.Dependant) bool { return d.Namespace == csv.Namespace && d.CSV == csv.Name }) {
			crds = csv.GetAllCRDDescriptions()
		}
		for _, crd := range crds {
			used.Insert(inventory.CRD(crd.Name).Key())
		}
		// Reading a bundle is dear, so it is done only where the two could share more than CRDs.
		if !slices.ContainsFunc(items, func(item inventory.Item) bool {
			return item.Lasting && !item.IsCRD() && (item.GetNamespace() == corev1.NamespaceAll || item.GetNamespace() == csv.Namespace)
		}) {
			continue
		}
		theirs, err := p.inventoryOf(ctx, csv, tenancy.Group{Namespace: csv.Namespace}, nil)
		if err != nil {
			return nil, err
		}
		for _, item := range theirs {
			used.Insert(item.Key())
		}
	}
	return items.Parts(used), nil
}
