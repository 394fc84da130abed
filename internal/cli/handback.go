package cli

import (
	"context"
	"slices"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/cli/gather"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/takeover"
)

// bequest is what handing a cluster back concerns.
type bequest struct {
	olm    takeover.OLM
	ledger takeover.Ledger
	subs   []*subscription
	// abandoned are davit's unfinished plans, and plans the others.
	abandoned, plans []*v1alpha1.InstallPlan
	sources          []*v1alpha1.CatalogSource
}

func (t *teardown) readBequest(ctx context.Context) (b bequest, err error) {
	if b.olm, err = gather.OLM(ctx, t.client); err != nil {
		return b, err
	}
	if _, b.ledger, err = t.readLedger(ctx, t.home); err != nil {
		return b, err
	}
	if served, err := t.serves(ctx, v1alpha1.SchemeGroupVersion); !served {
		return b, err
	}
	if b.subs, err = t.client.Subscriptions.List(ctx, kube.Query{}); err != nil {
		return b, err
	}
	if b.sources, err = t.client.CatalogSources.List(ctx, kube.Query{}); err != nil {
		return b, err
	}
	plans, err := t.client.InstallPlans.List(ctx, kube.Query{})
	for _, ip := range plans {
		if takeover.Abandoned(ip) {
			b.abandoned = append(b.abandoned, ip)
		} else {
			b.plans = append(b.plans, ip)
		}
	}
	return b, err
}

func (t *teardown) describeHandBack(ctx context.Context) error {
	if !t.handBack {
		olm, err := gather.OLM(ctx, t.client)
		if t.olmRuns = olm.Live(); len(olm) > 0 && !t.olmRuns {
			t.say("OLM stays stopped. To have it run the cluster again, pass --hand-back.")
		}
		return err
	}
	b, err := t.readBequest(ctx)
	if err != nil {
		return err
	}
	t.say("To hand the cluster back to OLM, davit will:")
	t.say("  remove its conditions")
	for _, sub := range b.subs {
		if restraint := takeover.Restraint(sub); restraint != "" {
			t.say("  make Subscription %s/%s Manual, since only %s holds it", sub.Namespace, sub.Name, restraint)
		}
	}
	for _, ip := range b.abandoned {
		t.say("  delete the unfinished InstallPlan %s/%s", ip.Namespace, ip.Name)
	}
	if server := b.ledger.PackageServer; server != nil {
		t.say("  create OLM's package server, the CSV %s/%s", server.Namespace, server.Name)
	}
	for _, c := range b.olm {
		if c.Replicas() == 0 {
			t.say("  scale %s to %d", c.Ref(), c.FormerReplicas())
		}
	}
	t.warn(slices.Concat(collect(b.sources, takeover.Unreadable), collect(b.abandoned, takeover.HalfDone), collect(b.subs, takeover.Unchecked)))
	return nil
}

// giveBack follows the manager's end, and reads anew what that may have written last.
func (t *teardown) giveBack(ctx context.Context) error {
	if !t.handBack {
		return nil
	}
	b, err := t.readBequest(ctx)
	if err != nil {
		return err
	}
	for _, step := range []func(context.Context, bequest) error{t.releaseSubscriptions, t.dropPlans, t.dropConditions, t.startOLM} {
		if err := step(ctx, b); err != nil {
			return refusal("the cluster is not handed back yet").Because(finding.From(err, "", "")).WithRemedy("run `davit teardown --hand-back` again; operators run on meanwhile")
		}
	}
	t.olmRuns = len(b.olm) > 0
	return nil
}

// releaseSubscriptions writes the status last, because it may be what shows the need for Manual.
func (t *teardown) releaseSubscriptions(ctx context.Context, b bequest) error {
	for _, sub := range b.subs {
		patch := kube.Patch{Annotations: map[string]*string{}}
		for _, key := range takeover.StaleAnnotations(sub, b.plans) {
			patch.Annotations[key] = nil
		}
		if takeover.Restraint(sub) != "" {
			patch.Spec = map[string]v1alpha1.Approval{"installPlanApproval": v1alpha1.ApprovalManual}
		}
		var err error
		if len(patch.Annotations) > 0 || patch.Spec != nil {
			_, err = t.client.Subscriptions.Patch(ctx, sub, patch)
		}
		if err == nil && takeover.Marked(sub) {
			err = t.client.Subscriptions.SetStatus(ctx, sub, "", takeover.StatusForOLM(sub, b.plans))
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func (t *teardown) dropPlans(ctx context.Context, b bequest) error {
	for _, ip := range b.abandoned {
		if err := ignoreMissing(t.client.InstallPlans.Delete(ctx, ip)); err != nil {
			return err
		}
	}
	return nil
}

// conditioned is an object of any kind. Its conditions are written back as they are.
type conditioned struct {
	metav1.ObjectMeta `json:"metadata"`

	Status struct{ Conditions []map[string]any }
}

func (t *teardown) dropConditions(ctx context.Context, _ bequest) error {
	for _, kind := range []catalogs.Object{
		{Group: v1alpha1.GroupName, Version: v1alpha1.GroupVersion, Kind: v1alpha1.CatalogSourceKind},
		{Group: v1alpha1.GroupName, Version: v1alpha1.GroupVersion, Kind: v1alpha1.InstallPlanKind},
		{Group: v1alpha1.GroupName, Version: operatorsv1.GroupVersion.Version, Kind: operatorsv1.OperatorGroupKind},
		{Group: "apiextensions.k8s.io", Version: "v1", Kind: crdKind},
	} {
		client := kube.Holding[conditioned](t.client, kind)
		all, err := listIfServed(ctx, t.app, client)
		if err != nil {
			return err
		}
		for _, o := range all {
			kept := slices.DeleteFunc(slices.Clone(o.Status.Conditions), func(c map[string]any) bool {
				conditionType, _ := c["type"].(string)
				return slices.Contains(takeover.AddedConditions(kind.Kind), conditionType)
			})
			if len(kept) == len(o.Status.Conditions) {
				continue
			}
			if err := client.SetStatus(ctx, o, "/conditions", kept); err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
	}
	return nil
}

func (t *teardown) startOLM(ctx context.Context, b bequest) error {
	for _, c := range b.olm {
		patch := kube.Patch{Annotations: map[string]*string{takeover.AnnotationReplicas: nil}, Spec: replicas{c.FormerReplicas()}}
		if _, err := t.managerDeployments().Patch(ctx, c.Deployment, patch); err != nil {
			return err
		}
	}
	server := b.ledger.PackageServer
	if server == nil {
		return nil
	}
	csvs := kube.Of[v1alpha1.ClusterServiceVersion](t.client, v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind), "clusterserviceversions")
	// If the manager was stopped as it deleted the old one, that goes only now that OLM runs.
	err := t.patiently(ctx, func(ctx context.Context) (bool, error) {
		old, err := csvs.Find(ctx, server.Namespace, server.Name)
		return old == nil || old.DeletionTimestamp == nil, err
	})
	if err == nil {
		err = csvs.Create(ctx, server)
	}
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// removeTakeover keeps the ledger only while it has something to hand back.
func (t *teardown) removeTakeover(ctx context.Context) error {
	if cm, ledger, err := t.readLedger(ctx, t.home); cm != nil && err == nil && (t.handBack || ledger.PackageServer == nil) {
		if err := ignoreMissing(t.client.ConfigMaps.Delete(ctx, cm)); err != nil {
			return err
		}
	} else if cm == nil && err != nil {
		return err
	}
	return t.deleteObject(ctx, catalogs.Object{Group: "networking.k8s.io", Version: "v1", Kind: "NetworkPolicy", Namespace: t.home, Name: chart.Manager})
}
