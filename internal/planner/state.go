package planner

import (
	"cmp"
	"context"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/source"
)

// excludeGlobal on an OperatorGroup hides the global catalogs from resolution.
const excludeGlobal = "olm.operatorframework.io/exclude-global-namespace-resolution"

// State is one namespace as the manager sees it. It shares memory with the
// cache, so none of it may be changed.
type State struct {
	Namespace     string
	Subscriptions []v1alpha1.Subscription
	Groups        []operatorsv1.OperatorGroup
	Operators     installed.Operators
	// Plans are davit's own, by rising generation.
	Plans []*Offered
	// Generation is the highest of any InstallPlan.
	Generation int
	// Catalogs are the local and the global ones, sorted.
	Catalogs []Catalog
}

// Offered is a plan and its InstallPlan.
type Offered struct {
	*plan.Plan
	Object *v1alpha1.InstallPlan
}

// State classifies the InstallPlan.
func (o *Offered) State() plan.State { return plan.StateOf(o.Object) }

// Catalog is a CatalogSource and its content.
type Catalog struct {
	source.State
	Source *v1alpha1.CatalogSource
}

// Key is the CatalogSource's namespace and name.
func (c *Catalog) Key() types.NamespacedName { return client.ObjectKeyFromObject(c.Source) }

// Observe reads a namespace from the cache.
func (p *Planner) Observe(ctx context.Context, namespace string) (*State, error) {
	var (
		plans  v1alpha1.InstallPlanList
		csvs   v1alpha1.ClusterServiceVersionList
		subs   v1alpha1.SubscriptionList
		groups operatorsv1.OperatorGroupList
	)
	// Plans come first: whatever a plan seen as complete has made is then seen too.
	for _, list := range []client.ObjectList{&plans, &csvs, &subs, &groups} {
		if err := p.Cached.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
	}
	s := &State{Namespace: namespace, Subscriptions: subs.Items, Groups: groups.Items, Operators: installed.Survey(csvs.Items)}
	for i := range plans.Items {
		ip := &plans.Items[i]
		s.Generation = max(s.Generation, ip.Spec.Generation)
		if content, invalid := plan.Read(ip); invalid == nil && ip.DeletionTimestamp == nil {
			s.Plans = append(s.Plans, &Offered{Plan: content, Object: ip})
		}
	}
	slices.SortFunc(s.Plans, func(a, b *Offered) int {
		return cmp.Or(cmp.Compare(a.Object.Spec.Generation, b.Object.Spec.Generation), installed.ByAge(a.Object, b.Object))
	})
	for _, ns := range slices.Compact([]string{namespace, p.GlobalNamespace}) {
		var sources v1alpha1.CatalogSourceList
		if err := p.Cached.List(ctx, &sources, client.InNamespace(ns), client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
		for i := range sources.Items {
			src := &sources.Items[i]
			s.Catalogs = append(s.Catalogs, Catalog{Source: src, State: p.Sources.Get(client.ObjectKeyFromObject(src))})
		}
	}
	slices.SortFunc(s.Catalogs, func(a, b Catalog) int { return strings.Compare(a.Key().String(), b.Key().String()) })
	return s, nil
}

// Catalog returns a local or global catalog, or nil.
func (s *State) Catalog(namespace, name string) *Catalog {
	for i := range s.Catalogs {
		if c := &s.Catalogs[i]; c.Source.Namespace == namespace && c.Source.Name == name {
			return c
		}
	}
	return nil
}

// Package returns a package as a catalog has it, or nil.
func (s *State) Package(catalogNamespace, catalogName, pkg string) *catalog.Package {
	if c := s.Catalog(catalogNamespace, catalogName); c != nil && c.Snapshot != nil {
		return c.Snapshot.Catalog.Package(pkg)
	}
	return nil
}

// Subscribed returns the package that sub asks for, or nil.
func (s *State) Subscribed(sub *v1alpha1.Subscription) *catalog.Package {
	return s.Package(sub.Spec.CatalogSourceNamespace, sub.Spec.CatalogSource, sub.Spec.Package)
}

// Plan returns the named plan, or nil.
func (s *State) Plan(name string) *Offered {
	for _, offered := range s.Plans {
		if offered.Object.Name == name {
			return offered
		}
	}
	return nil
}

// Referred returns the plan that the status of sub refers to, or nil.
func (s *State) Referred(sub *v1alpha1.Subscription) *Offered {
	if ref := sub.Status.InstallPlanRef; ref != nil {
		if offered := s.Plan(ref.Name); offered != nil && offered.Object.UID == ref.UID {
			return offered
		}
	}
	return nil
}

func (s *State) hidden(c *Catalog) bool {
	return c.Source.Namespace != s.Namespace && len(s.Groups) == 1 && s.Groups[0].Annotations[excludeGlobal] == "true"
}
