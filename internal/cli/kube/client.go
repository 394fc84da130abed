// Package kube is the command line's client for the API server.
//
// It stands in for a clientset or controller-runtime's client, which register
// every Kubernetes type as the program starts and ask for discovery before the
// first request. The command line needs a few kinds and has to start at once.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	packages "github.com/davit/davit/api/packages/v1"
)

// fieldManager differs from the manager's, so that neither takes the other's fields for its own.
const fieldManager = "davit-cli"

// managerBackoff bridges the moment in which the API server has yet to notice a
// manager that has just started. No request to the manager changes anything, so
// each is safe to repeat.
var managerBackoff = wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Steps: 6}

// Client has the resources that the commands use.
type Client struct {
	Namespaces     Resource[corev1.Namespace]
	ConfigMaps     Resource[corev1.ConfigMap]
	CatalogSources Resource[v1alpha1.CatalogSource]
	Subscriptions  Resource[v1alpha1.Subscription]
	InstallPlans   Resource[v1alpha1.InstallPlan]
	CSVs           Resource[CSV]
	OperatorGroups Resource[operatorsv1.OperatorGroup]
	Packages       Resource[packages.PackageManifest]
	Previews       Resource[catalogs.Preview]
	Installs       Resource[catalogs.Install]
}

// Of returns a resource that Client has no field for.
func Of[T any](c *Client, kind schema.GroupVersionKind, plural string) Resource[T] {
	return Resource[T]{endpoint{rest: c.Namespaces.rest, host: c.Namespaces.host, kind: kind, plural: plural}}
}

// CSV is the little that the commands read of a ClusterServiceVersion.
type CSV struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Version string `json:"version"`
		CRDs    struct {
			Owned    []named `json:"owned"`
			Required []named `json:"required"`
		} `json:"customresourcedefinitions"`
	} `json:"spec"`
}

type named struct {
	Name string `json:"name"`
}

// New returns a client. It makes no request.
func New(config *rest.Config) (*Client, error) {
	config = dynamic.ConfigFor(config)
	config.QPS = -1 // Requests go one at a time, and the server has its own limits.
	c, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, problem("cannot use the kubeconfig: %v", err)
	}
	at := func(gv schema.GroupVersion, kind, plural string) endpoint {
		return endpoint{rest: c, host: config.Host, kind: gv.WithKind(kind), plural: plural}
	}
	core, olm := corev1.SchemeGroupVersion, v1alpha1.SchemeGroupVersion
	return &Client{
		Namespaces:     Resource[corev1.Namespace]{at(core, "Namespace", "namespaces")},
		ConfigMaps:     Resource[corev1.ConfigMap]{at(core, "ConfigMap", "configmaps")},
		CatalogSources: Resource[v1alpha1.CatalogSource]{at(olm, "CatalogSource", "catalogsources")},
		Subscriptions:  Resource[v1alpha1.Subscription]{at(olm, "Subscription", "subscriptions")},
		InstallPlans:   Resource[v1alpha1.InstallPlan]{at(olm, "InstallPlan", "installplans")},
		CSVs:           Resource[CSV]{at(olm, "ClusterServiceVersion", "clusterserviceversions")},
		OperatorGroups: Resource[operatorsv1.OperatorGroup]{at(operatorsv1.GroupVersion, "OperatorGroup", "operatorgroups")},
		Packages:       Resource[packages.PackageManifest]{at(packages.GroupVersion, "PackageManifest", "packagemanifests")},
		Previews:       Resource[catalogs.Preview]{at(catalogs.GroupVersion, "Preview", "previews")},
		Installs:       Resource[catalogs.Install]{at(catalogs.GroupVersion, "Install", "installs")},
	}, nil
}

// Query selects objects. Its zero value selects all, in every namespace.
type Query struct {
	Namespace, Name string
	// Labels is a label selector.
	Labels string
}

// Resource reads and writes the objects of one kind. Its errors say what to do
// next, and still answer to the tests of k8s.io/apimachinery/pkg/api/errors.
type Resource[T any] struct{ endpoint }

// Get returns one object.
func (r Resource[T]) Get(ctx context.Context, namespace, name string) (*T, error) {
	out := tolerant[T]{new(T)}
	err := r.do(ctx, r.request(http.MethodGet, namespace).Name(name), &out)
	return out.object, err
}

// List returns the objects that q selects.
func (r Resource[T]) List(ctx context.Context, q Query) ([]*T, error) {
	items, _, err := r.list(ctx, q)
	return items, err
}

func (r Resource[T]) list(ctx context.Context, q Query) (items []*T, resourceVersion string, err error) {
	var list struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []tolerant[T]   `json:"items"`
	}
	err = r.do(ctx, r.query(q), &list)
	for _, item := range list.Items {
		items = append(items, item.object)
	}
	return items, list.Metadata.ResourceVersion, err
}

// Create creates obj, and fills it with the server's answer.
func (r Resource[T]) Create(ctx context.Context, obj Object) error {
	obj.GetObjectKind().SetGroupVersionKind(r.kind)
	return r.write(ctx, r.request(http.MethodPost, obj.GetNamespace()), "application/json", asWritten(obj), obj)
}

// asWritten leaves out the empty icon that a CatalogSource's Go type always encodes.
func asWritten(obj Object) any {
	source, is := obj.(*v1alpha1.CatalogSource)
	if !is {
		return obj
	}
	type spec struct {
		v1alpha1.CatalogSourceSpec
		Icon v1alpha1.Icon `json:"icon,omitzero"`
	}
	return struct {
		*v1alpha1.CatalogSource
		Spec spec `json:"spec"`
	}{source, spec{source.Spec, source.Spec.Icon}}
}

// Patch is a JSON merge patch. Its parts may be left out.
type Patch struct {
	// Labels and Annotations are removed where they are nil.
	Labels, Annotations map[string]*string
	Spec                any
}

// Patch changes obj on the server, and returns the result. It fails if another
// object has taken the name since obj was read.
func (r Resource[T]) Patch(ctx context.Context, obj Object, p Patch) (*T, error) {
	type metadata struct {
		UID         types.UID          `json:"uid,omitempty"`
		Labels      map[string]*string `json:"labels,omitempty"`
		Annotations map[string]*string `json:"annotations,omitempty"`
	}
	patch := struct {
		Metadata metadata `json:"metadata"`
		Spec     any      `json:"spec,omitempty"`
	}{metadata{obj.GetUID(), p.Labels, p.Annotations}, p.Spec}
	var out tolerant[T]
	err := r.write(ctx, r.request(http.MethodPatch, obj.GetNamespace()).Name(obj.GetName()), string(types.MergePatchType), patch, &out)
	return out.object, err
}

// Delete deletes obj, but no later object of the same name.
func (r Resource[T]) Delete(ctx context.Context, obj Object) error {
	options := metav1.NewPreconditionDeleteOptions(string(obj.GetUID()))
	return r.write(ctx, r.request(http.MethodDelete, obj.GetNamespace()).Name(obj.GetName()), "application/json", options, &struct{}{})
}

// Object is an API object.
type Object interface {
	metav1.Object
	GetObjectKind() schema.ObjectKind
}

type endpoint struct {
	rest   *rest.RESTClient
	host   string
	kind   schema.GroupVersionKind
	plural string
}

func (e endpoint) request(method, namespace string) *rest.Request {
	prefix := "/apis/" + e.kind.Group
	if e.kind.Group == "" {
		prefix = "/api"
	}
	return e.rest.Verb(method).AbsPath(prefix, e.kind.Version).NamespaceIfScoped(namespace, namespace != "").Resource(e.plural)
}

func (e endpoint) query(q Query) *rest.Request {
	request := e.request(http.MethodGet, q.Namespace)
	if q.Name != "" {
		request.Param("fieldSelector", fields.OneTermEqualSelector(metav1.ObjectNameField, q.Name).String())
	}
	if q.Labels != "" {
		request.Param("labelSelector", q.Labels)
	}
	return request
}

func (e endpoint) write(ctx context.Context, request *rest.Request, contentType string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return fmt.Errorf("encoding a %s: %w", e.kind.Kind, err)
	}
	return e.do(ctx, request.Param("fieldManager", fieldManager).SetHeader("Content-Type", contentType).Body(body), out)
}

func (e endpoint) do(ctx context.Context, request *rest.Request, out any) error {
	var result rest.Result
	err := retry.OnError(managerBackoff, e.managerAway, func() error {
		result = request.Do(ctx)
		return result.Error()
	})
	if err != nil {
		return e.explain(ctx, err)
	}
	body, _ := result.Raw() // Its error is the one just checked.
	if err := json.Unmarshal(body, out); err != nil {
		return problem("%s did not answer as a Kubernetes API server does: %v", e.host, err).WithRemedy(checkCluster)
	}
	return nil
}
