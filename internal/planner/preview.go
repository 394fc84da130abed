package planner

import (
	"cmp"
	"context"
	"maps"
	"slices"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/fetch"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/inventory"
	"github.com/davit/davit/internal/source"
)

// Preview tells what a Subscription would do next. It waits for bundles.
func (p *Planner) Preview(ctx context.Context, preview *catalogs.Preview) (catalogs.PreviewStatus, error) {
	s, err := p.Observe(ctx, preview.Namespace)
	if err != nil {
		return catalogs.PreviewStatus{}, err
	}
	name, manifests := cmp.Or(preview.Name, preview.Spec.Package), preview.Spec.Manifests
	s.Subscriptions = withSubscription(s.Subscriptions, preview.Namespace, name, preview.Spec)
	if len(s.Groups) > 0 {
		return p.preview(ctx, s, name, manifests)
	}
	scopes := []catalogs.Scope{catalogs.ScopeAllNamespaces, catalogs.ScopeOwnNamespace}
	if preview.Spec.Scope != "" {
		scopes = []catalogs.Scope{preview.Spec.Scope}
	}
	var first catalogs.PreviewStatus
	for i, scope := range scopes {
		group := operatorsv1.OperatorGroup{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Namespace}}
		if scope == catalogs.ScopeOwnNamespace {
			group.Spec.TargetNamespaces = []string{s.Namespace}
		}
		s.Groups = []operatorsv1.OperatorGroup{group}
		status, err := p.preview(ctx, s, name, manifests)
		status.Scope = scope
		if err != nil || !mentions(status.Findings, finding.UnsupportedInstallMode) {
			return status, err
		}
		if i == 0 {
			first = status
		}
	}
	return first, nil
}

// withSubscription returns subs with one of that name changed, or added as the newest.
func withSubscription(subs []v1alpha1.Subscription, namespace, name string, spec catalogs.PreviewSpec) []v1alpha1.Subscription {
	subs = slices.Clone(subs)
	i := slices.IndexFunc(subs, func(sub v1alpha1.Subscription) bool { return sub.Name == name })
	if i < 0 {
		i = len(subs)
		subs = append(subs, v1alpha1.Subscription{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, CreationTimestamp: metav1.Now()}})
	}
	annotations := labels.Merge(subs[i].Annotations, spec.Annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		value, given := spec.Annotations[key]
		return given && value == ""
	})
	var config *v1alpha1.SubscriptionConfig
	if subs[i].Spec != nil {
		config = subs[i].Spec.Config
	}
	subs[i].Annotations, subs[i].Spec = annotations, &v1alpha1.SubscriptionSpec{
		Config:                 config,
		Package:                spec.Package,
		Channel:                spec.Channel,
		CatalogSource:          spec.Catalog,
		CatalogSourceNamespace: spec.CatalogNamespace,
		StartingCSV:            spec.StartingCSV,
		InstallPlanApproval:    spec.Approval,
	}
	return subs
}

func (p *Planner) preview(ctx context.Context, s *State, name string, manifests bool) (catalogs.PreviewStatus, error) {
	r := newRound(p, s)
	r.recheck = true
	r.fetch = func(from source.Content, b *catalog.Bundle) (fetch.Result, error) {
		return p.Fetcher.Wait(ctx, from, b)
	}
	var status catalogs.PreviewStatus
	decision, err := r.decide(ctx)
	if err != nil {
		return status, err
	}
	v := decision.Verdicts[name]
	if v == nil {
		return status, nil // It is being deleted, or displaced.
	}
	var findings []*finding.Finding
	switch {
	case v.Blocked != nil && v.Blocked.Code == finding.RolledBack:
		undone := *v.Blocked // It refuses no plan.
		findings = append(findings, undone.AsWarning())
	case v.Blocked != nil:
		findings = append(findings, v.Blocked)
	case v.Awaits != nil && v.Awaits.Loading:
		findings = append(findings, finding.New(finding.CatalogLoading, "", "%s", v.Awaits.Message))
	case v.Awaits != nil:
		findings = append(findings, finding.New(finding.CheckSkipped, "", "%s", v.Awaits.Message).AsWarning())
	case v.Offer == nil && (v.Plan != nil && !v.Plan.unstarted() || v.Operator != nil && !s.AtRest(v.Operator)):
		findings = append(findings, finding.New(finding.CheckSkipped, subscriptionRef(v.Subscription), "is still installing, and its next hop is known only after that").AsWarning())
	case v.Held != nil:
		held := *v.Held
		findings = append(findings, held.AsWarning())
	}
	if v.Offer != nil {
		if status.Changes, err = r.changes(ctx, v.Offer, manifests); err != nil {
			return status, err
		}
		if status.Approval = v.Offer.Approval; v.Subscription.UID != "" {
			status.Plan = v.Offer.Name()
		}
		findings = append(findings, v.Offer.Warnings...)
	}
	status.Findings = published(findings)
	return status, nil
}

func (r *round) changes(ctx context.Context, offer *Offer, manifests bool) ([]catalogs.Change, error) {
	var out []catalogs.Change
	for i, item := range offer.Items {
		var config *v1alpha1.SubscriptionConfig
		if v := r.Verdicts[item.Subscription]; v != nil {
			config = v.Subscription.Spec.Config
		}
		var previous inventory.Inventory
		if op := r.state.Operators.Find(item.From); op != nil {
			var err error
			if previous, err = r.liveInventory(ctx, op.CSV, r.group, config); err != nil {
				return nil, err
			}
		}
		next := inventory.Of(offer.Operators[i], r.group, config)
		change := catalogs.Change{
			Package:          item.Package,
			Version:          item.Version,
			CSV:              item.CSV,
			Channel:          item.Channel,
			Catalog:          item.Catalog,
			CatalogNamespace: item.CatalogNamespace,
			Replaces:         item.From,
			Rollback:         item.Rollback != nil,
			RequiredBy:       item.RequiredBy,
			Permissions:      inventory.Added(previous, next),
		}
		change.Objects, change.Removed = inventory.Compare(previous, next, manifests)
		out = append(out, change)
	}
	return out, nil
}

func published(findings []*finding.Finding) []catalogs.Finding {
	var out []catalogs.Finding
	for _, f := range findings {
		out = append(out, catalogs.Finding{
			Code: string(f.Code), Object: f.Object, Message: f.Message, Remedy: f.Remedy, Warning: f.Warning, Causes: published(f.Causes),
		})
	}
	return out
}

func mentions(findings []catalogs.Finding, code finding.Code) bool {
	return slices.ContainsFunc(findings, func(f catalogs.Finding) bool { return f.Code == string(code) || mentions(f.Causes, code) })
}
