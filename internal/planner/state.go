package planner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/takeover"
	"github.com/davit/davit/internal/tenancy"
)

// excludeGlobal on an OperatorGroup hides the global catalogs from resolution.
const excludeGlobal = "olm.operatorframework.io/exclude-global-namespace-resolution"

// State is one namespace as the manager sees it. It shares memory with the
// cache, so none of it may be changed.
type State struct {
	Namespace     string
	Subscriptions []v1alpha1.Subscription
	Groups        []operatorsv1.OperatorGroup
	// Selectable are the cluster's namespaces, if a group has a selector.
	Selectable []corev1.Namespace
	Operators  installed.Operators
	// Conditions are the OperatorConditions, by CSV name.
	Conditions map[string]*operatorsv2.OperatorCondition
	// Trouble has why installed operators do not run, by CSV name, as far as that is known.
	Trouble map[string]*finding.Finding
	// Plans are davit's own, by rising generation.
	Plans []*Offered
	// Generation is the highest of any InstallPlan.
	Generation int
	// Catalogs are the local and the global ones, sorted.
	Catalogs []Catalog
	// Providers are the groups that hold some API and target the namespace.
	Providers []tenancy.Group
	Now       time.Time

	// inherited are the plans that OLM completed.
	inherited []types.UID
}

// Offered is a plan and its InstallPlan.
type Offered struct {
	*plan.Plan
	Object *v1alpha1.InstallPlan
}

// State classifies the InstallPlan.
func (o *Offered) State() plan.State { return plan.StateOf(o.Object) }

func (o *Offered) unstarted() bool { return o.State() == plan.Waiting || o.State() == plan.Refused }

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
		gates  operatorsv2.OperatorConditionList
	)
	// Plans come first: whatever a plan seen as complete has made is then seen too.
	for _, list := range []client.ObjectList{&plans, &csvs, &subs, &groups, &gates} {
		if err := p.Cached.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
	}
	s := &State{Namespace: namespace, Subscriptions: subs.Items, Groups: groups.Items, Operators: installed.Survey(csvs.Items), Now: time.Now()}
	s.Conditions = map[string]*operatorsv2.OperatorCondition{}
	for i := range gates.Items {
		s.Conditions[gates.Items[i].Name] = &gates.Items[i]
	}
	for i := range plans.Items {
		ip := &plans.Items[i]
		s.Generation = max(s.Generation, ip.Spec.Generation)
		if content, invalid := plan.Read(ip); invalid == nil && ip.DeletionTimestamp == nil {
			s.Plans = append(s.Plans, &Offered{Plan: content, Object: ip})
		} else if takeover.MadeByOLM(ip) && plan.StateOf(ip) == plan.Complete {
			s.inherited = append(s.inherited, ip.UID)
		}
	}
	slices.SortFunc(s.Plans, func(a, b *Offered) int {
		return cmp.Or(cmp.Compare(a.Object.Spec.Generation, b.Object.Spec.Generation), installed.ByAge(a.Object, b.Object))
	})
	var err error
	if s.Providers, err = cluster.Serving(ctx, p.Cached, namespace); err != nil {
		return nil, err
	}
	s.Selectable, err = cluster.Selectable(ctx, p.Cached, s.Groups)
	if err := errors.Join(err, p.observeCatalogs(ctx, s), p.observeTrouble(ctx, s)); err != nil {
		return nil, err
	}
	return s, nil
}

// Group returns the namespace's group, and why it is not usable.
func (s *State) Group() (tenancy.Group, *finding.Finding) {
	return tenancy.Of(s.Namespace, s.Groups, s.Selectable)
}

func (p *Planner) observeTrouble(ctx context.Context, s *State) (err error) {
	s.Trouble = map[string]*finding.Finding{}
	for _, op := range s.Operators {
		if s.Trouble[op.CSV.Name], err = p.Inspector.Trouble(ctx, op.CSV); err != nil {
			return err
		}
	}
	return nil
}

// AtRest reports whether an install runs or is known not to, so that its next
// hop may start. A first version that is broken must not keep its fix out.
// A failed upgrade does, unless the group fails forward.
func (s *State) AtRest(op *installed.Operator) bool {
	phase := op.CSV.Status.Phase
	return (len(op.Replaced) == 0 || phase == v1alpha1.CSVPhaseFailed && s.FailForward()) && op.CSV.DeletionTimestamp == nil &&
		(phase == v1alpha1.CSVPhaseSucceeded || phase == v1alpha1.CSVPhaseFailed || s.Trouble[op.CSV.Name] != nil)
}

func (p *Planner) observeCatalogs(ctx context.Context, s *State) error {
	for _, ns := range slices.Compact([]string{s.Namespace, p.GlobalNamespace}) {
		var sources v1alpha1.CatalogSourceList
		if err := p.Cached.List(ctx, &sources, client.InNamespace(ns), client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		for i := range sources.Items {
			src := &sources.Items[i]
			s.Catalogs = append(s.Catalogs, Catalog{Source: src, State: p.Sources.Get(client.ObjectKeyFromObject(src))})
		}
	}
	slices.SortFunc(s.Catalogs, func(a, b Catalog) int { return strings.Compare(a.Key().String(), b.Key().String()) })
	return nil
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

// served reports whether an operator of another namespace provides an API to
// this one. A static group's list says nothing of what runs.
func (s *State) served(gvk catalog.GVK) bool {
	return slices.ContainsFunc(s.Providers, func(g tenancy.Group) bool {
		return g.Namespace != s.Namespace && !g.Static && g.Covers(s.Namespace) && g.Provides(tenancy.API(gvk.Group, gvk.Version, gvk.Kind))
	})
}

func (s *State) hidden(c *Catalog) bool {
	return c.Source.Namespace != s.Namespace && len(s.Groups) == 1 && s.Groups[0].Annotations[excludeGlobal] == "true"
}
