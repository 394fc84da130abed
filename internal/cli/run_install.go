package cli

import (
	"context"
	"slices"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/trial"
)

// undoPatience bounds the tidying after a failure, which may itself have been a time-out.
const undoPatience = 10 * time.Second

func (r *trialRun) install(ctx context.Context) error {
	subs, err := r.subscriptionsIn(ctx, r.namespace)
	if err != nil {
		return err
	}
	sub, err := subscriptionTo(r.bundle.Package, subs)
	if err != nil {
		return err
	}
	source, err := r.ownCatalog(ctx, r.catalog().Name)
	if err != nil {
		return err
	}
	groups, err := r.client.OperatorGroups.List(ctx, kube.Query{Namespace: r.namespace})
	if err != nil {
		return err
	}
	if f := r.mode.Check(r.bundle.CSV, r.namespace, groups); f != nil {
		return refusal("%s cannot be installed in namespace %s; nothing was changed", r.bundle.CSV.Name, r.namespace).Because(f)
	}
	if sub != nil && (sub.Status.InstalledCSV != "" || sourceOf(sub) != r.catalog()) {
		return r.again(ctx, sub, source)
	}
	if err := r.checkCatalogUsers(ctx); err != nil {
		return err
	}
	if r.indexImage != "" {
		if _, err := r.ownCatalog(ctx, trial.IndexName(r.bundle.Package)); err != nil {
			return err
		}
	}
	if sub == nil {
		sub = &subscription{
			ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: r.bundle.SubscriptionName()},
			Spec:       &v1alpha1.SubscriptionSpec{Package: r.bundle.Package, InstallPlanApproval: v1alpha1.ApprovalManual},
		}
	}
	r.aim(sub)
	p, err := r.prepare(ctx, sub, len(groups) == 0)
	if err != nil {
		return err
	}
	return r.carry(ctx, sub, p)
}

// again deals with a package that is there already. Only the same bundle is no error.
func (r *trialRun) again(ctx context.Context, sub *subscription, source *v1alpha1.CatalogSource) error {
	pkg, installed := r.bundle.Package, sub.Status.InstalledCSV
	cleanup := "take it away with `davit cleanup " + pkg + " -n " + r.namespace + "`"
	switch {
	case installed != r.bundle.CSV.Name:
		return refusal("namespace %s has the Subscription %s to %s already; nothing was changed", r.namespace, sub.Name, pkg).
			WithRemedy("upgrade it with `davit run bundle-upgrade`, or %s", cleanup)
	case sourceOf(sub) != r.catalog() || !r.bundle.In(source):
		return refusal("%s is installed in namespace %s already, and these are not the files that were last uploaded for it; nothing was changed", installed, r.namespace).
			WithRemedy("give the bundle a new version and name for `davit run bundle-upgrade`, or %s", cleanup)
	}
	r.say("%s is installed from these files already.", installed)
	return r.finish(ctx, &goal{sub: sub, enough: installed})
}

// aim points sub at the bundle, without writing it.
func (r *trialRun) aim(sub *subscription) {
	sub.Spec.CatalogSource, sub.Spec.CatalogSourceNamespace = r.catalog().Name, r.namespace
	sub.Spec.Channel, sub.Spec.StartingCSV = trial.Channel, r.bundle.CSV.Name
}

// prepare writes what a preview needs, and returns one that can run. Otherwise it takes that away again.
func (r *trialRun) prepare(ctx context.Context, sub *subscription, needsGroup bool) (p *preview, err error) {
	if err := r.ensureNamespace(ctx); err != nil {
		return nil, err
	}
	var group *operatorsv1.OperatorGroup
	defer func() {
		if err != nil {
			r.undo(ctx, group)
		}
	}()
	r.warnOfAbsentTargets(ctx)
	if needsGroup && r.mode.Kind != "" {
		if group, err = r.createGroup(ctx, r.mode); err != nil {
			return nil, err
		}
	}
	if err := r.publish(ctx, ""); err != nil {
		return nil, err
	}
	if r.indexImage != "" {
		if err := r.addIndex(ctx); err != nil {
			return nil, err
		}
	}
	if p, err = r.preview(ctx, sub, ""); err != nil {
		return nil, err
	}
	if err := p.refused("%s cannot be installed in namespace %s", r.bundle.CSV.Name, r.namespace); err != nil {
		return nil, err
	}
	if p.Scope != "" && group == nil {
		group, err = r.createGroup(ctx, trial.Mode{Kind: v1alpha1.InstallModeType(p.Scope)})
	}
	return p, err
}

func (r *trialRun) ensureNamespace(ctx context.Context) error {
	// A tenant may not read even their own namespace. If it is missing, the next write says so.
	if _, err := r.client.Namespaces.Get(ctx, "", r.namespace); !apierrors.IsNotFound(err) {
		return nil
	}
	r.say("Creating namespace %s", r.namespace)
	return ignoreExists(r.client.Namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.namespace}}))
}

// warnOfAbsentTargets catches a slip in --install-mode: the CSV would succeed, and watch nothing.
func (r *trialRun) warnOfAbsentTargets(ctx context.Context) {
	for _, name := range r.mode.Targets(r.namespace) {
		if _, err := r.client.Namespaces.Get(ctx, "", name); apierrors.IsNotFound(err) {
			r.say("warning: --install-mode names the namespace %s, which does not exist", name)
		}
	}
}

// createGroup returns once the manager has seen it. The group is nil if another run was quicker.
func (r *trialRun) createGroup(ctx context.Context, mode trial.Mode) (*operatorsv1.OperatorGroup, error) {
	r.say("Creating OperatorGroup %s/%s, for %s", r.namespace, trial.GroupName, &mode)
	group := &operatorsv1.OperatorGroup{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: trial.GroupName}}
	group.Spec.TargetNamespaces = mode.Targets(r.namespace)
	if err := r.client.OperatorGroups.Create(ctx, group); err != nil {
		return nil, ignoreExists(err)
	}
	err := await(ctx, r.app, r.client.OperatorGroups, kube.Query{Namespace: r.namespace, Name: group.Name}, func(live map[types.UID]*operatorsv1.OperatorGroup) bool {
		now := live[group.UID]
		return now == nil || now.Status.LastUpdated != nil || len(now.Status.Conditions) > 0
	})
	if err != nil {
		return group, refusal("%v while waiting for davit-manager to read OperatorGroup %s/%s", err, r.namespace, group.Name)
	}
	return group, nil
}

// undo deletes a group that this run made, which may be nil, and the catalogs that no Subscription came to use.
func (r *trialRun) undo(ctx context.Context, group *operatorsv1.OperatorGroup) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoPatience)
	defer cancel()
	subs, err := r.possibleUsers(ctx)
	if err == nil {
		_, _, err = r.removeTrialCatalogs(ctx, r.bundle.Package, subs)
	}
	if err == nil && group != nil && !anyIn(subs, r.namespace) {
		err = ignoreMissing(r.client.OperatorGroups.Delete(ctx, group))
	}
	if err != nil {
		r.report("warning: ", refusal("what was made so far could not be taken away").Because(finding.From(err, "", "")).
			WithRemedy("run `davit cleanup %s -n %s`", r.bundle.Package, r.namespace))
	}
}

func anyIn(subs []*subscription, namespace string) bool {
	return slices.ContainsFunc(subs, func(s *subscription) bool { return s.Namespace == namespace })
}

// carry writes sub, approves the plan that p shows, and waits for the bundle's CSV.
func (r *trialRun) carry(ctx context.Context, sub *subscription, p *preview) error {
	r.say("In namespace %s, davit will:", r.namespace)
	r.showChanges(p)
	g := &goal{sub: sub, leave: new(sub.Status.InstalledCSV), enough: r.bundle.CSV.Name, shown: p, doubt: true}
	if sub.UID == "" {
		if err := r.client.Subscriptions.Create(ctx, sub); err != nil {
			return refusal("could not create Subscription %s", sub.Name).Because(finding.From(err, "", ""))
		}
		return r.finish(ctx, g)
	}
	spec := sub.Spec
	if _, err := r.client.Subscriptions.Patch(ctx, sub, kube.Patch{Spec: struct {
		Source          string `json:"source"`
		SourceNamespace string `json:"sourceNamespace"`
		Channel         string `json:"channel"`
		StartingCSV     string `json:"startingCSV"`
	}{spec.CatalogSource, spec.CatalogSourceNamespace, spec.Channel, spec.StartingCSV}}); err != nil {
		return err
	}
	g.reuploaded = true
	return r.finish(ctx, g)
}
