package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/api/marketplace"
	packages "github.com/davit/davit/api/packages/v1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/takeover"
)

// teardown is one run of the command.
type teardown struct {
	*app
	deployed

	handBack, olmRuns bool
}

func (t *teardown) run(ctx context.Context) error {
	if err := runSteps(ctx, t.find, t.describe, t.describeHandBack); err != nil || t.dryRun {
		return err
	}
	return runSteps(ctx, t.agree, t.stopManager, t.unregister, t.releaseMarketplace, t.releaseAddons, t.giveBack, t.removeTakeover, t.removeObjects, t.conclude)
}

func (a *app) teardownCommand() *cobra.Command {
	t := &teardown{app: a}
	cmd := &cobra.Command{
		Use:   "teardown",
		Short: "Remove davit from a cluster, and leave its operators running",
		Long: `Teardown removes the manager and its APIs. It keeps CRDs, namespaces,
OperatorGroups, catalogs, Subscriptions, operators and add-ons, and the records
with which a later setup carries on.

With --hand-back it also leaves them as OLM expects them, and starts the OLM
that setup stopped.`,
		Example: `  davit teardown --dry-run
  davit teardown
  davit teardown --hand-back`,
		Args:              arguments(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.connected(func(ctx context.Context, _ []string) error { return t.run(ctx) }),
	}
	a.namespaceFlag(cmd, "namespace of the manager (default: where it is, or "+chart.DefaultNamespace+")")
	a.yesFlag(cmd)
	cmd.Flags().BoolVar(&t.handBack, "hand-back", false, "give the cluster back to OLM")
	cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "show what would be done, and change nothing")
	return cmd
}

// find goes on where there is no davit, since parts of one may be left.
func (t *teardown) find(ctx context.Context) error {
	found, err := t.findDeployed(ctx)
	switch {
	case err != nil:
		return err
	case found != nil:
		t.deployed = *found
	default:
		t.home = cmp.Or(t.namespace, chart.DefaultNamespace)
		t.say("davit is not set up on this cluster, but parts of it may be left.")
	}
	return nil
}

func (t *teardown) describe(context.Context) error {
	t.say("Removing davit-manager from namespace %s, and its APIs.", t.home)
	t.say("CRDs, namespaces, OperatorGroups, catalogs, Subscriptions, operators and add-ons stay.")
	return nil
}

func (t *teardown) agree(ctx context.Context) error { return t.confirm(ctx, "Go on?") }

// stopManager waits for the pods, because a manager restores what the next steps remove.
func (t *teardown) stopManager(ctx context.Context) error {
	if err := t.deleteObject(ctx, catalogs.Object{Group: "apps", Version: "v1", Kind: "Deployment", Namespace: t.home, Name: chart.Manager}); err != nil {
		return err
	}
	err := await(ctx, t.app, t.managerPods(), kube.Query{Namespace: t.home, Labels: chart.ManagerPods}, func(pods map[types.UID]*corev1.Pod) bool { return len(pods) == 0 })
	if ctx.Err() != nil {
		return refusal("%v while waiting for the manager's pods to end", context.Cause(ctx)).
			WithRemedy("see `kubectl -n %s get pods`, and run `davit teardown` again: no namespace can finish being deleted until then", t.home)
	}
	return err
}

// unregister removes the APIServices that lead to the manager, and no others.
func (t *teardown) unregister(ctx context.Context) error {
	type apiService struct {
		metav1.PartialObjectMetadata
		Spec struct{ Service types.NamespacedName }
	}
	all := kube.Of[apiService](t.client, schema.GroupVersionKind{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"}, "apiservices")
	for _, gv := range []schema.GroupVersion{packages.GroupVersion, catalogs.GroupVersion} {
		api, err := all.Find(ctx, "", gv.Version+"."+gv.Group)
		if api != nil && api.Spec.Service == (types.NamespacedName{Namespace: t.home, Name: chart.Service}) {
			err = ignoreMissing(all.Delete(ctx, api))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listIfServed returns all objects of a kind, and none if the cluster lacks it.
func listIfServed[T any](ctx context.Context, a *app, client kube.Resource[T]) ([]*T, error) {
	kind := client.Type()
	served, err := a.client.Kinds(ctx, kind.GroupVersionKind().GroupVersion())
	if !slices.Contains(served, kind.Kind) {
		return nil, ignoreMissing(err)
	}
	return client.List(ctx, kube.Query{})
}

// releaseMarketplace removes the finalizers that would keep their objects and namespaces for ever.
func (t *teardown) releaseMarketplace(ctx context.Context) error {
	for kind, finalizer := range map[schema.GroupVersionKind]string{
		marketplace.OperatorSourceKind: marketplace.OperatorSourceFinalizer, marketplace.CatalogSourceConfigKind: marketplace.CatalogSourceConfigFinalizer,
	} {
		client := kube.Holding[metadata](t.client, catalogs.Object{Group: kind.Group, Version: kind.Version, Kind: kind.Kind})
		owners, err := listIfServed(ctx, t.app, client)
		if err != nil {
			return err
		}
		for _, o := range owners {
			if !takeover.Tended(o) {
				continue
			}
			if err := ignoreMissing(client.RemoveFinalizer(ctx, o, finalizer)); err != nil {
				return err
			}
		}
	}
	return nil
}

// releaseAddons lets Addons, and their CRD, be deleted without a manager. The next one puts the finalizers back.
func (t *teardown) releaseAddons(ctx context.Context) error {
	all, err := listIfServed(ctx, t.app, t.addons())
	if err != nil {
		return err
	}
	for _, x := range all {
		if x.DeletionTimestamp != nil {
			t.say("Add-on %s was being removed. What is left of it stays, with the label %s=%[1]s.", x.Name, davit.LabelAddon)
		}
		if err := ignoreMissing(t.addons().RemoveFinalizer(ctx, x, davit.AddonFinalizer)); err != nil {
			return err
		}
	}
	return nil
}

func (t *teardown) removeObjects(ctx context.Context) error {
	shipped, err := chart.Removable(t.home)
	if err != nil {
		return err
	}
	made := []catalogs.Object{
		{Group: "coordination.k8s.io", Version: "v1", Kind: "Lease", Namespace: t.home, Name: chart.Manager},
		{Version: "v1", Kind: "Secret", Namespace: t.home, Name: chart.CertificateSecret},
		{Version: "v1", Kind: "Secret", Namespace: t.home, Name: valuesSecret},
	}
	for _, object := range append(made, collect(shipped, identify)...) {
		if err := t.deleteObject(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

func (t *teardown) conclude(context.Context) error {
	switch {
	case t.olmRuns:
		t.say("davit is removed, and the cluster is OLM's.")
	case t.handBack:
		t.say("davit is removed. This cluster has no OLM to start: apply the manifests of an OLM release, and it carries on.")
	default:
		t.say("davit is removed. Operators run on, but davit no longer upgrades or heals them, renews their certificates, or lets their CSVs be deleted.")
	}
	if t.helmRelease != "" {
		t.say("Helm still lists it: run `helm -n %s uninstall %s`.", t.home, t.helmRelease)
	}
	return nil
}
