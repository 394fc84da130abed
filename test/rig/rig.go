// Package rig drives a cluster through the Kubernetes API alone, for tests of
// the whole manager.
package rig

import (
	"fmt"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
)

// Global is the global catalog namespace, and the manager's own.
const Global = "olm"

// Namespace is one test's own namespace. Its methods fail the test on any error.
type Namespace struct {
	testing.TB
	Client client.Client
	Name   string
	// Catalog is the one that Subscribe uses. It is global unless CatalogNamespace is changed.
	Catalog, CatalogNamespace string
}

// NewClient returns an uncached client for every kind that the manager knows.
func NewClient(cfg *rest.Config) (client.Client, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS = -1
	return client.New(cfg, client.Options{Scheme: cluster.NewScheme()})
}

// NewNamespace creates a namespace without an OperatorGroup.
func NewNamespace(tb testing.TB, c client.Client, catalog string) *Namespace {
	tb.Helper()
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	n := &Namespace{TB: tb, Client: c, Catalog: catalog, CatalogNamespace: Global}
	n.Must(c.Create(tb.Context(), ns))
	n.Name = ns.Name
	return n
}

// Must fails the test on an error.
func (n *Namespace) Must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

// Meta names an object of this namespace.
func (n *Namespace) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: n.Name, Name: name}
}

// Create creates an object.
func (n *Namespace) Create(object client.Object) {
	n.Helper()
	n.Must(n.Client.Create(n.Context(), object))
}

// Delete deletes an object.
func (n *Namespace) Delete(object client.Object) {
	n.Helper()
	n.Must(n.Client.Delete(n.Context(), object))
}

// List fills list from this namespace.
func (n *Namespace) List(list client.ObjectList, options ...client.ListOption) {
	n.Helper()
	n.Must(n.Client.List(n.Context(), list, append(options, client.InNamespace(n.Name))...))
}

// Group creates an OperatorGroup. With no targets it is for all namespaces.
func (n *Namespace) Group(name string, targets ...string) *operatorsv1.OperatorGroup {
	n.Helper()
	group := &operatorsv1.OperatorGroup{ObjectMeta: n.Meta(name), Spec: operatorsv1.OperatorGroupSpec{TargetNamespaces: targets}}
	n.Create(group)
	return group
}

// Subscribe creates a Subscription that is named after its package.
func (n *Namespace) Subscribe(pkg string, edits ...func(*v1alpha1.SubscriptionSpec)) *v1alpha1.Subscription {
	n.Helper()
	sub := &v1alpha1.Subscription{
		ObjectMeta: n.Meta(pkg),
		Spec:       &v1alpha1.SubscriptionSpec{CatalogSource: n.Catalog, CatalogSourceNamespace: n.CatalogNamespace, Package: pkg},
	}
	for _, edit := range edits {
		edit(sub.Spec)
	}
	n.Create(sub)
	return sub
}

// Object is a pointer to an API type.
type Object[T any] interface {
	*T
	client.Object
}

// Get reads an object of the namespace, or a cluster-scoped one.
func Get[T any, P Object[T]](n *Namespace, name string) P {
	n.Helper()
	object := P(new(T))
	n.Must(n.Client.Get(n.Context(), client.ObjectKey{Namespace: n.Name, Name: name}, object))
	return object
}

// Edit changes an object.
func Edit[T any, P Object[T]](n *Namespace, name string, edit func(P)) {
	n.Helper()
	n.Must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object := Get[T, P](n, name)
		edit(object)
		return n.Client.Update(n.Context(), object)
	}))
}

// Await returns an object once it exists and passes ok, which may be nil.
func Await[T any, P Object[T]](n *Namespace, name string, ok func(P) bool) P {
	n.Helper()
	var object P
	sandboxtest.Eventually(n.TB, fmt.Sprintf("%T %s", object, name), func() error {
		object = new(T)
		if err := n.Client.Get(n.Context(), client.ObjectKey{Namespace: n.Name, Name: name}, object); err != nil {
			return unmet{n, err.Error()}
		}
		if ok != nil && !ok(object) {
			return unmet{n, "it is not as wanted"}
		}
		return nil
	})
	return object
}

// AwaitGone returns once an object does not exist.
func AwaitGone[T any, P Object[T]](n *Namespace, name string) {
	n.Helper()
	object := P(new(T))
	sandboxtest.Eventually(n.TB, fmt.Sprintf("%T %s to go", object, name), func() error {
		if err := n.Client.Get(n.Context(), client.ObjectKey{Namespace: n.Name, Name: name}, object); !apierrors.IsNotFound(err) {
			return unmet{n, fmt.Sprint("it is still there; error: ", err)}
		}
		return nil
	})
}

// unmet sums up the namespace, which it reads only if it is ever printed.
type unmet struct {
	n   *Namespace
	why string
}

func (u unmet) Error() string {
	var (
		out   strings.Builder
		subs  v1alpha1.SubscriptionList
		plans v1alpha1.InstallPlanList
		csvs  v1alpha1.ClusterServiceVersionList
	)
	fmt.Fprintln(&out, u.why)
	for _, list := range []client.ObjectList{&subs, &plans, &csvs} {
		if err := u.n.Client.List(u.n.Context(), list, client.InNamespace(u.n.Name)); err != nil {
			fmt.Fprintln(&out, err)
		}
	}
	for _, sub := range subs.Items {
		fmt.Fprintf(&out, "Subscription %s: %s, installed %q, current %q\n", sub.Name, sub.Status.State, sub.Status.InstalledCSV, sub.Status.CurrentCSV)
		for _, c := range sub.Status.Conditions {
			fmt.Fprintf(&out, "  %s=%s %s: %s\n", c.Type, c.Status, c.Reason, c.Message)
		}
	}
	for _, ip := range plans.Items {
		fmt.Fprintf(&out, "InstallPlan %s %v: %s %s\n", ip.Name, ip.Spec.ClusterServiceVersionNames, ip.Status.Phase, ip.Status.Message)
	}
	for _, csv := range csvs.Items {
		fmt.Fprintf(&out, "CSV %s: %s %s: %s\n", csv.Name, csv.Status.Phase, csv.Status.Reason, csv.Status.Message)
	}
	return out.String()
}
