package csv

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// The cache's indexes, which keep the cost of a reconcile apart from the size of the cluster.
const (
	// byAPI finds the CSVs that own or require a CRD or an APIService.
	byAPI = "api"
	// byOwner finds objects by render.Origin.
	byOwner = "owner"
	// byTarget finds CSVs by the namespaces that their group targets.
	byTarget = "target"
	// byProvided finds CSVs by the APIs that they own, as groups spell them.
	byProvided = "provided"
	// byConcern finds CSVs by their concerns.
	byConcern = "concern"
)

// The changes that a CSV must hear of although they do not name it.
const (
	anyGroup  = "groups"
	anyAPI    = "apis"
	anyObject = "objects"
)

func concerns(o client.Object) (out []string) {
	csv := o.(*v1alpha1.ClusterServiceVersion)
	reason := csv.Status.Reason
	if reason == "" || reason == v1alpha1.CSVReasonInterOperatorGroupOwnerConflict || reason == v1alpha1.CSVReasonCannotModifyStaticOperatorGroupProvidedAPIs {
		out = append(out, anyGroup)
	}
	if reason == v1alpha1.CSVReasonRequirementsNotMet && len(check.RequiredKinds(csv)) > 0 {
		out = append(out, anyAPI)
	}
	if reason == v1alpha1.CSVReasonRequirementsNotMet || reason == v1alpha1.CSVReasonComponentFailedNoRetry || csv.Annotations[render.AnnotationProperties] == "" {
		out = append(out, anyObject)
	}
	return out
}

const recordedBundles, releasedCSVs = 1024, 64

// Setup adds the controller to mgr.
func (c *Controller) Setup(ctx context.Context, mgr manager.Manager) error {
	c.recorded, c.released = lru.New(recordedBundles), lru.New(releasedCSVs)
	var err error
	if c.lookout, err = wake.NewLookout(mgr); err != nil {
		return err
	}
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return err
	}
	inNamespace := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
		return c.matching(ctx, client.InNamespace(o.GetNamespace()))
	})
	ownerOrNeedy, owner := handler.EnqueueRequestsFromMapFunc(c.ownerOrNeedy), handler.EnqueueRequestsFromMapFunc(origin)
	// A read waits for the cache, which must not hold up every other CSV for ever.
	options := wake.Backoff()
	options.ReconciliationTimeout = time.Minute
	built, err := builder.ControllerManagedBy(mgr).Named("csv").WithOptions(options).
		For(&v1alpha1.ClusterServiceVersion{}).
		Watches(&v1alpha1.ClusterServiceVersion{}, inNamespace).
		Watches(&v1alpha1.InstallPlan{}, inNamespace).
		Watches(&v1alpha1.Subscription{}, inNamespace, builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, linkChanged))).
		Watches(&operatorsv1.OperatorGroup{}, handler.EnqueueRequestsFromMapFunc(c.membersOrRivals)).
		Watches(&operatorsv2.OperatorCondition{}, inNamespace).
		Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(c.inOrTargeting)).
		Watches(&corev1.ServiceAccount{}, inNamespace).
		Watches(&corev1.Service{}, owner).
		Watches(&corev1.Secret{}, owner).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(c.onRecord)).
		Watches(&appsv1.Deployment{}, ownerOrNeedy).
		Watches(&rbacv1.Role{}, inNamespace).
		Watches(&rbacv1.Role{}, owner).
		Watches(&rbacv1.RoleBinding{}, inNamespace).
		Watches(&rbacv1.RoleBinding{}, owner).
		Watches(&rbacv1.ClusterRole{}, ownerOrNeedy).
		Watches(&rbacv1.ClusterRoleBinding{}, ownerOrNeedy).
		Watches(&admissionv1.ValidatingWebhookConfiguration{}, owner).
		Watches(&admissionv1.MutatingWebhookConfiguration{}, owner).
		Watches(&apiregistrationv1.APIService{}, handler.EnqueueRequestsFromMapFunc(c.concerned)).
		Watches(&apiextensionsv1.CustomResourceDefinition{}, handler.EnqueueRequestsFromMapFunc(c.concerned)).
		Watches(&apiregistrationv1.APIService{}, c.lookout.Stirring(c.lackingAPIs)).
		Watches(&apiextensionsv1.CustomResourceDefinition{}, c.lookout.Stirring(c.lackingAPIs)).
		WatchesRawSource(c.lookout).
		WatchesRawSource(c.Healer.Lookout).
		Build(c)
	c.proxy.cache = mgr.GetCache()
	c.proxy.watch = func(kind client.Object) error {
		return built.Watch(source.Kind(mgr.GetCache(), kind, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
			return c.matching(ctx, everywhere)
		})))
	}
	return err
}

const everywhere = client.InNamespace(corev1.NamespaceAll)

func origin(_ context.Context, o client.Object) []reconcile.Request {
	if owner, labelled := render.Origin(o); labelled {
		return []reconcile.Request{{NamespacedName: owner}}
	}
	return nil
}

// concerned maps a CRD or an APIService to the CSVs that own or require it.
func (c *Controller) concerned(ctx context.Context, o client.Object) []reconcile.Request {
	if o.GetName() == proxyCRD {
		return c.matching(ctx, everywhere)
	}
	return append(origin(ctx, o), c.matching(ctx, client.MatchingFields{byAPI: o.GetName()})...)
}

// onRecord maps a record to the CSVs of its namespace.
func (c *Controller) onRecord(ctx context.Context, o client.Object) []reconcile.Request {
	if namespace, isRecord := c.Store.Concerns(o); isRecord {
		return c.matching(ctx, client.InNamespace(namespace))
	}
	return nil
}

// lackingAPIs maps a CRD or an APIService to the CSVs that may wait for one of its kinds.
func (c *Controller) lackingAPIs(ctx context.Context, _ client.Object) []reconcile.Request {
	return c.matching(ctx, client.MatchingFields{byConcern: anyAPI})
}

// interests are in what may lift the API server's refusal of one of the CSV's objects.
func (s *surroundings) interests() []wake.Interest {
	if reason := s.csv.Status.Reason; reason == v1alpha1.CSVReasonComponentFailed || reason == v1alpha1.CSVReasonComponentFailedNoRetry {
		return wake.Admission(s.csv.Namespace)
	}
	return nil
}

func (c *Controller) inOrTargeting(ctx context.Context, o client.Object) []reconcile.Request {
	return append(c.matching(ctx, client.InNamespace(o.GetName())), c.matching(ctx, client.MatchingFields{byTarget: o.GetName()})...)
}

// membersOrRivals maps a group to its CSVs, and to those whose APIs it may free or take.
func (c *Controller) membersOrRivals(ctx context.Context, o client.Object) []reconcile.Request {
	requests := append(c.matching(ctx, client.InNamespace(o.GetNamespace())), c.matching(ctx, client.MatchingFields{byConcern: anyGroup})...)
	for _, api := range tenancy.Published(o.(*operatorsv1.OperatorGroup)).Provided {
		requests = append(requests, c.matching(ctx, client.MatchingFields{byProvided: api})...)
	}
	return requests
}

// linkChanged lets a Subscription's config follow it to the CSV that it adopts.
var linkChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, _ := e.ObjectOld.(*v1alpha1.Subscription)
	after, _ := e.ObjectNew.(*v1alpha1.Subscription)
	return before.Status.InstalledCSV != after.Status.InstalledCSV
}}

// ownerOrNeedy maps an object to the CSV in its labels. One without may matter
// to CSVs that lack something, and to those whose roles no plan made.
func (c *Controller) ownerOrNeedy(ctx context.Context, o client.Object) []reconcile.Request {
	if owner := origin(ctx, o); owner != nil {
		return owner
	}
	return c.matching(ctx, client.MatchingFields{byConcern: anyObject}, client.InNamespace(o.GetNamespace()))
}

// matching returns the original CSVs in scope.
func (c *Controller) matching(ctx context.Context, scope ...client.ListOption) []reconcile.Request {
	var csvs v1alpha1.ClusterServiceVersionList
	if c.Cached.List(ctx, &csvs, append(scope, client.UnsafeDisableDeepCopy, client.DisableReadYourWritesConsistency)...) != nil {
		return nil // The cache has not started, and will bring every CSV when it does.
	}
	var requests []reconcile.Request
	for i := range csvs.Items {
		if csv := &csvs.Items[i]; !csv.IsCopied() {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(csv)})
		}
	}
	return requests
}

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	errs := []error{
		indexer.IndexField(ctx, &v1alpha1.ClusterServiceVersion{}, byConcern, concerns),
		indexer.IndexField(ctx, &v1alpha1.ClusterServiceVersion{}, byProvided, func(o client.Object) []string {
			return tenancy.APIs(o.(*v1alpha1.ClusterServiceVersion))
		}),
		indexer.IndexField(ctx, &v1alpha1.ClusterServiceVersion{}, byAPI, func(o client.Object) (names []string) {
			spec := &o.(*v1alpha1.ClusterServiceVersion).Spec
			for _, crd := range slices.Concat(spec.CustomResourceDefinitions.Owned, spec.CustomResourceDefinitions.Required) {
				names = append(names, crd.Name)
			}
			for _, api := range slices.Concat(spec.APIServiceDefinitions.Owned, spec.APIServiceDefinitions.Required) {
				names = append(names, api.GetName())
			}
			return names
		}),
		indexer.IndexField(ctx, &v1alpha1.ClusterServiceVersion{}, byTarget, func(o client.Object) []string {
			return strings.Split(o.GetAnnotations()[operatorsv1.OperatorGroupTargetsAnnotationKey], ",")
		}),
	}
	for _, kind := range []client.Object{
		&rbacv1.ClusterRole{}, &rbacv1.ClusterRoleBinding{}, &rbacv1.Role{}, &rbacv1.RoleBinding{}, &appsv1.Deployment{},
		&admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfiguration{}, &apiregistrationv1.APIService{},
	} {
		errs = append(errs, indexer.IndexField(ctx, kind, byOwner, func(o client.Object) []string {
			if csv, labelled := render.Origin(o); labelled {
				return []string{csv.String()}
			}
			return nil
		}))
	}
	return errors.Join(errs...)
}
