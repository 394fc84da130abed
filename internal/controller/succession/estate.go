package succession

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/takeover"
)

// succeed lets the controllers start once OLM has stopped and its estate is
// settled. It runs at each start, and writes only where it finds OLM's traces,
// so it needs no setup and may be cut short anywhere.
func (g *Guard) succeed(ctx context.Context) error {
	select {
	case <-g.clear:
	case <-ctx.Done():
		return nil
	}
	for pause := poll; ; pause = min(2*pause, suspicion) {
		err := g.settle(ctx)
		if err == nil {
			close(g.open)
			return nil
		}
		g.note(ctx, err, "Cannot take over from OLM yet, and nothing is installed until then")
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}

// estate is what OLM may have left. It shares memory with the cache.
type estate struct {
	subs    v1alpha1.SubscriptionList
	plans   v1alpha1.InstallPlanList
	csvs    v1alpha1.ClusterServiceVersionList
	sources v1alpha1.CatalogSourceList
}

func (g *Guard) settle(ctx context.Context) error {
	var e estate
	for _, list := range []client.ObjectList{&e.subs, &e.plans, &e.csvs, &e.sources} {
		if err := g.cached.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
	}
	cm, ledger, err := g.ledger(ctx)
	problem, unreadable := errors.AsType[*finding.Finding](err)
	if err != nil && !unreadable {
		return err
	}
	// The holds come first, because the plans are their evidence.
	if err := g.hold(ctx, &e, ledger.Trial != ""); err != nil {
		return err
	}
	for _, ip := range pointers(e.plans.Items) {
		if takeover.MadeByOLM(ip) && takeover.Unfinished(ip) {
			if err := g.remove(ctx, g.cached, v1alpha1.InstallPlanKind, ip); err != nil {
				return err
			}
		}
	}
	// These only use memory, so they stop no install.
	g.note(ctx, g.stopCatalogs(ctx, e.sources.Items), "Cannot remove OLM's catalog pods")
	if unreadable {
		g.note(ctx, problem, "Cannot look for OLM's package server")
		return nil
	}
	return g.retirePackageServer(ctx, &e, cm, ledger)
}

func byNamespace[T any, P interface {
	*T
	client.Object
}](items []T) map[string][]P {
	out := map[string][]P{}
	for i := range items {
		o := P(&items[i])
		out[o.GetNamespace()] = append(out[o.GetNamespace()], o)
	}
	return out
}

// hold has each Automatic Subscription that OLM was holding up ask for approval
// once. After a trial, any condition of davit's dates from before OLM's last turn.
func (g *Guard) hold(ctx context.Context, e *estate, tried bool) error {
	plans, csvs := byNamespace(e.plans.Items), byNamespace(e.csvs.Items)
	for namespace, subs := range byNamespace(e.subs.Items) {
		if !tried && !takeover.LeftByOLM(subs) || takeover.Holdup(subs, plans[namespace]) == "" {
			continue
		}
		for _, sub := range subs {
			at := takeover.HoldAt(sub, csvs[namespace])
			if at == "" || sub.Annotations[davit.AnnotationHeldAt] == at {
				continue
			}
			next := sub.DeepCopy()
			metav1.SetMetaDataAnnotation(&next.ObjectMeta, davit.AnnotationHeldAt, at)
			if err := g.cached.Patch(ctx, next, client.MergeFrom(sub)); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("annotating %s: %w", finding.Ref(v1alpha1.SubscriptionKind, namespace, sub.Name), err)
			}
		}
	}
	return nil
}

func (g *Guard) remove(ctx context.Context, c client.Writer, kind string, o client.Object) error {
	if o.GetDeletionTimestamp() != nil {
		return nil
	}
	ref := finding.Ref(kind, o.GetNamespace(), o.GetName())
	if err := c.Delete(ctx, o.DeepCopyObject().(client.Object), client.Preconditions{UID: new(o.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", ref, err)
	}
	g.Log.Info("Deleted what OLM left", "object", ref)
	return nil
}

// stopCatalogs deletes the pods and Services of the sources whose status still names OLM's.
func (g *Guard) stopCatalogs(ctx context.Context, sources []v1alpha1.CatalogSource) error {
	var errs []error
	for _, cs := range pointers(sources) {
		if served := cs.Status.RegistryServiceStatus; served != nil && served.ServiceName != "" {
			errs = append(errs, g.stopCatalog(ctx, cs, sources))
		}
	}
	return errors.Join(errs...)
}

func (g *Guard) stopCatalog(ctx context.Context, cs *v1alpha1.CatalogSource, all []v1alpha1.CatalogSource) error {
	var (
		candidates corev1.PodList
		pods       []corev1.Pod
		service    corev1.Service
	)
	// A pod that polls for a new image has this label too, but empty.
	if err := g.Direct.List(ctx, &candidates, client.InNamespace(cs.Namespace), client.HasLabels{"olm.catalogSource"}); err != nil {
		return err
	}
	for _, pod := range candidates.Items {
		if takeover.ServesCatalog(&pod, cs) {
			pods = append(pods, pod)
		}
	}
	err := client.IgnoreNotFound(g.Direct.Get(ctx, client.ObjectKey{Namespace: cs.Namespace, Name: cs.Status.RegistryServiceStatus.ServiceName}, &service))
	if err != nil || takeover.Dialled(cs, &service, pods, all) {
		return err
	}
	var errs []error
	if takeover.ServesCatalog(&service, cs) {
		errs = append(errs, g.remove(ctx, g.Direct, "Service", &service))
	}
	for _, pod := range pointers(pods) {
		errs = append(errs, g.remove(ctx, g.Direct, "Pod", pod))
	}
	return errors.Join(errs...)
}

// retirePackageServer ends the trial, and frees the API of PackageManifests. The
// CSV is saved first, since OLM does not make it again.
func (g *Guard) retirePackageServer(ctx context.Context, e *estate, cm *corev1.ConfigMap, ledger takeover.Ledger) error {
	olm, _, err := g.find(ctx)
	if err != nil {
		return err
	}
	var server *v1alpha1.ClusterServiceVersion
	for _, csv := range pointers(e.csvs.Items) {
		if csv.DeletionTimestamp == nil && olm.IsPackageServer(csv, g.Namespace, g.GlobalNamespace) {
			server, ledger.PackageServer = csv, takeover.Restorable(csv)
		}
	}
	if server == nil && ledger.Trial == "" {
		return nil
	}
	ledger.Trial, ledger.Report = "", nil
	if err := g.save(ctx, cm, ledger); err != nil || server == nil {
		return err
	}
	// The APIService goes before its pods do, or discovery would fail meanwhile.
	for _, owned := range server.Spec.APIServiceDefinitions.Owned {
		var api apiregistrationv1.APIService
		if err := g.cached.Get(ctx, client.ObjectKey{Name: owned.GetName()}, &api); client.IgnoreNotFound(err) != nil {
			return err
		}
		if owner, labelled := render.LabelledOwner(&api); labelled && owner == client.ObjectKeyFromObject(server) {
			if err := g.remove(ctx, g.cached, "APIService", &api); err != nil {
				return err
			}
		}
	}
	return g.remove(ctx, g.cached, v1alpha1.ClusterServiceVersionKind, server)
}
