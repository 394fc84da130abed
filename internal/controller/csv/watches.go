package csv

import (
	"context"
	"errors"
	"slices"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/render"
)

// The cache's indexes, which keep the cost of a reconcile apart from the size of the cluster.
const (
	// byCRD finds the CSVs that own or require a CRD.
	byCRD = "crd"
	// byOwner finds ClusterRoles and their bindings by the CSV in their owner labels.
	byOwner = "owner"
	// bySubject finds ClusterRoleBindings by subjectKey.
	bySubject = "subject"
)

const recordedBundles = 1024

// Setup adds the controller to mgr.
func (c *Controller) Setup(ctx context.Context, mgr manager.Manager) error {
	c.recorded = lru.New(recordedBundles)
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return err
	}
	inNamespace := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
		return c.matching(ctx, nil, client.InNamespace(o.GetNamespace()))
	})
	ownerOrNeedy := handler.EnqueueRequestsFromMapFunc(c.ownerOrNeedy)
	return builder.ControllerManagedBy(mgr).Named("csv").WithOptions(wake.Backoff()).
		For(&v1alpha1.ClusterServiceVersion{}).
		Watches(&v1alpha1.ClusterServiceVersion{}, inNamespace).
		Watches(&v1alpha1.InstallPlan{}, inNamespace).
		Watches(&v1alpha1.Subscription{}, inNamespace, builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, linkChanged))).
		Watches(&operatorsv1.OperatorGroup{}, inNamespace).
		Watches(&corev1.ServiceAccount{}, inNamespace).
		Watches(&appsv1.Deployment{}, ownerOrNeedy).
		Watches(&rbacv1.Role{}, inNamespace).
		Watches(&rbacv1.RoleBinding{}, inNamespace).
		Watches(&rbacv1.ClusterRole{}, ownerOrNeedy).
		Watches(&rbacv1.ClusterRoleBinding{}, ownerOrNeedy).
		Watches(&apiextensionsv1.CustomResourceDefinition{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
			return c.matching(ctx, nil, client.MatchingFields{byCRD: o.GetName()})
		})).
		Complete(c)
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
	if owner, labelled := render.LabelledOwner(o); labelled {
		return []reconcile.Request{{NamespacedName: owner}}
	}
	return c.matching(ctx, func(csv *v1alpha1.ClusterServiceVersion) bool {
		return csv.Status.Reason == v1alpha1.CSVReasonRequirementsNotMet || csv.Annotations[render.AnnotationProperties] == ""
	}, client.InNamespace(o.GetNamespace()))
}

// matching returns the original CSVs in scope that pass match, which may be nil.
func (c *Controller) matching(ctx context.Context, match func(*v1alpha1.ClusterServiceVersion) bool, scope client.ListOption) []reconcile.Request {
	var csvs v1alpha1.ClusterServiceVersionList
	if c.Cached.List(ctx, &csvs, scope, client.UnsafeDisableDeepCopy, client.DisableReadYourWritesConsistency) != nil {
		return nil // The cache has not started, and will bring every CSV when it does.
	}
	var requests []reconcile.Request
	for i := range csvs.Items {
		if csv := &csvs.Items[i]; !csv.IsCopied() && (match == nil || match(csv)) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(csv)})
		}
	}
	return requests
}

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	owner := func(o client.Object) []string {
		if csv, labelled := render.LabelledOwner(o); labelled {
			return []string{csv.String()}
		}
		return nil
	}
	return errors.Join(
		indexer.IndexField(ctx, &rbacv1.ClusterRole{}, byOwner, owner),
		indexer.IndexField(ctx, &rbacv1.ClusterRoleBinding{}, byOwner, owner),
		indexer.IndexField(ctx, &rbacv1.ClusterRoleBinding{}, bySubject, func(o client.Object) (keys []string) {
			for _, subject := range o.(*rbacv1.ClusterRoleBinding).Subjects {
				keys = append(keys, subjectKey(subject, ""))
			}
			return keys
		}),
		indexer.IndexField(ctx, &v1alpha1.ClusterServiceVersion{}, byCRD, func(o client.Object) (names []string) {
			crds := o.(*v1alpha1.ClusterServiceVersion).Spec.CustomResourceDefinitions
			for _, crd := range slices.Concat(crds.Owned, crds.Required) {
				names = append(names, crd.Name)
			}
			return names
		}),
	)
}
