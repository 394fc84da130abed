package cli

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/upload"
	"github.com/davit/davit/internal/trial"
)

func (r *trialRun) catalog() types.NamespacedName {
	return types.NamespacedName{Namespace: r.namespace, Name: trial.CatalogName(r.bundle.Package)}
}

// ownCatalog returns the source of that name, or nil. It fails for one that is not the trial's.
func (r *trialRun) ownCatalog(ctx context.Context, name string) (*v1alpha1.CatalogSource, error) {
	source, err := r.client.CatalogSources.Find(ctx, r.namespace, name)
	if source != nil && !trial.Made(source, r.bundle.Package) {
		return nil, refusal("catalog %s/%s exists, and was not made by `run bundle`; nothing was changed", r.namespace, name).
			WithRemedy("choose another namespace with -n, or remove it with `davit catalog remove %s -n %s`", name, r.namespace)
	}
	return source, err
}

// checkCatalogUsers fails if an upload would change the catalog of another Subscription.
func (r *trialRun) checkCatalogUsers(ctx context.Context) error {
	subs, err := r.possibleUsers(ctx)
	others := slices.DeleteFunc(subs, func(s *subscription) bool {
		return s.Spec.Package == r.bundle.Package && s.Namespace == r.namespace || sourceOf(s) != r.catalog()
	})
	if len(others) == 0 {
		return err
	}
	return refusal("catalog %s also serves %s; nothing was changed", r.catalog(), subscriptionList(others)).
		WithRemedy("give each another with `davit upgrade PACKAGE -n NAMESPACE --catalog NAME`")
}

// publish makes the catalog hold the bundle, as the successor of replaces, and waits until it has loaded.
func (r *trialRun) publish(ctx context.Context, replaces string) error {
	dir, err := r.reader.TempDir()
	if err != nil {
		return err
	}
	if err := r.bundle.Stage(dir, replaces); err != nil {
		return err
	}
	want, chunks, err := upload.Pack(dir, r.namespace, r.catalog().Name)
	if err != nil {
		return err
	}
	want.Annotations = r.bundle.Mark()
	s, err := r.load(ctx, want, chunks)
	if err == nil && len(s.Dropped) > 0 {
		return refusal("the manager cannot use the bundle").Because(collect(s.Dropped, func(line string) *finding.Finding { return refusal("%s", line) })...)
	}
	return err
}

// addIndex adds the catalog of --index-image.
func (r *trialRun) addIndex(ctx context.Context) error {
	s, err := r.load(ctx, &v1alpha1.CatalogSource{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: trial.IndexName(r.bundle.Package), Annotations: trial.Mark(r.bundle.Package, "")},
		Spec:       v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: r.indexImage},
	}, nil)
	r.showFaults(s)
	return err
}

// load is catalog add, for a source that also gets want's annotations and the pull secret.
func (r *trialRun) load(ctx context.Context, want *v1alpha1.CatalogSource, chunks []*corev1.ConfigMap) (catalogSummary, error) {
	want.Spec.DisplayName = r.bundle.Package
	patch := kube.Patch{Annotations: map[string]*string{}}
	for key, value := range want.Annotations {
		patch.Annotations[key] = &value
	}
	if r.pullSecret != "" {
		want.Spec.Secrets = []string{r.pullSecret}
		patch.Spec = struct {
			Secrets []string `json:"secrets"`
		}{want.Spec.Secrets}
	}
	source, err := r.putCatalog(ctx, want, chunks, nil)
	if err != nil {
		return catalogSummary{}, err
	}
	if source, err = r.client.CatalogSources.Patch(ctx, source, patch); err != nil {
		return catalogSummary{}, err
	}
	return r.awaitCatalog(ctx, source)
}

// removeTrialCatalogs deletes those that were made for pkg, and keeps those that one of subs uses.
func (a *app) removeTrialCatalogs(ctx context.Context, pkg string, subs []*subscription) (removed []string, kept []staying, _ error) {
	for _, name := range []string{trial.CatalogName(pkg), trial.IndexName(pkg)} {
		source, err := a.client.CatalogSources.Find(ctx, a.namespace, name)
		if err != nil {
			return nil, nil, err
		}
		if source == nil || !trial.Made(source, pkg) {
			continue
		}
		key := types.NamespacedName{Namespace: a.namespace, Name: name}
		if users := slices.DeleteFunc(slices.Clone(subs), func(s *subscription) bool { return sourceOf(s) != key }); len(users) > 0 {
			object := catalogs.Object{Group: v1alpha1.GroupName, Version: v1alpha1.GroupVersion, Kind: v1alpha1.CatalogSourceKind, Namespace: a.namespace, Name: name}
			kept = append(kept, staying{object, "it serves " + subscriptionList(users)})
			continue
		}
		// The garbage collector takes its uploaded ConfigMaps.
		if err := ignoreMissing(a.client.CatalogSources.Delete(ctx, source)); err != nil {
			return nil, nil, err
		}
		removed = append(removed, name)
	}
	return removed, kept, nil
}

func subscriptionList(subs []*subscription) string {
	return finding.List(collect(subs, func(s *subscription) string { return finding.Ref(v1alpha1.SubscriptionKind, s.Namespace, s.Name) }))
}

// possibleUsers lists the Subscriptions that may use a catalog of a.namespace. The global one serves all.
func (a *app) possibleUsers(ctx context.Context) ([]*subscription, error) {
	subs, err := a.subscriptionsIn(ctx, "")
	if apierrors.IsForbidden(err) && a.namespace != a.globalNamespace(ctx) {
		return a.subscriptionsIn(ctx, a.namespace)
	}
	return subs, err
}
