package standin

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// kindFinder returns the resources of an aggregated API.
type kindFinder func(context.Context, schema.GroupVersion) ([]metav1.APIResource, error)

// placeholder stands in an API whose kinds are unknown, since client-go takes an empty API for a broken one.
var placeholder = metav1.APIResource{Name: "standins", SingularName: "standin", Kind: "StandIn", Verbs: metav1.Verbs{}}

// handler is all that a simulated pod serves. It has no aggregated discovery
// and no OpenAPI: to the API server, 404 means just that.
func handler(find kindFinder) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", refuse)
	mux.HandleFunc("POST /", answerReview)
	mux.HandleFunc("GET /apis/{group}/{version}", find.serve(discover))
	mux.HandleFunc("GET /apis/{group}/{version}/{resource}", find.serve(list))
	mux.HandleFunc("GET /apis/{group}/{version}/namespaces/{namespace}/{resource}", find.serve(list))
	return mux
}

func (find kindFinder) serve(answer func(http.ResponseWriter, *http.Request, *metav1.APIResourceList)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		api := schema.GroupVersion{Group: r.PathValue("group"), Version: r.PathValue("version")}
		resources, err := find(r.Context(), api)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		answer(w, r, &metav1.APIResourceList{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: api.String(), APIResources: resources,
		})
	}
}

func discover(w http.ResponseWriter, _ *http.Request, api *metav1.APIResourceList) {
	if len(api.APIResources) == 0 {
		api.APIResources = []metav1.APIResource{placeholder}
	}
	reply(w, http.StatusOK, api)
}

func list(w http.ResponseWriter, r *http.Request, api *metav1.APIResourceList) {
	i := slices.IndexFunc(api.APIResources, func(resource metav1.APIResource) bool { return resource.Name == r.PathValue("resource") })
	if i < 0 || watches(r) {
		refuse(w, r)
		return
	}
	empty := &unstructured.UnstructuredList{}
	empty.SetAPIVersion(api.GroupVersion)
	empty.SetKind(api.APIResources[i].Kind + "List")
	reply(w, http.StatusOK, empty)
}

func watches(r *http.Request) bool {
	return slices.Contains([]string{"true", "1"}, r.URL.Query().Get("watch"))
}

func refuse(w http.ResponseWriter, r *http.Request) {
	status := &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: http.StatusMethodNotAllowed, Reason: metav1.StatusReasonMethodNotAllowed,
		Message: "this API is served by a simulated pod, which holds no objects",
	}
	if r.Method == http.MethodGet && !watches(r) {
		status.Code, status.Reason = http.StatusNotFound, metav1.StatusReasonNotFound
	}
	reply(w, int(status.Code), status)
}

func reply(w http.ResponseWriter, code int, body runtime.Object) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // The caller has gone.
}

var csvs = schema.GroupVersionResource{Group: "operators.coreos.com", Version: "v1alpha1", Resource: "clusterserviceversions"}

// csv is the part of a ClusterServiceVersion that names the kinds of its APIServices.
type csv struct {
	Spec struct {
		APIServices struct {
			Owned []struct {
				Group   string `json:"group"`
				Version string `json:"version"`
				Kind    string `json:"kind"`
				Name    string `json:"name"`
			} `json:"owned"`
		} `json:"apiservicedefinitions"`
	} `json:"spec"`
}

// ownedKinds finds the kinds that the CSVs in a namespace declare. They can be
// read but not watched or deleted, so the garbage collector and the namespace
// controller pass them by.
func ownedKinds(client dynamic.Interface, namespace string) kindFinder {
	return func(ctx context.Context, api schema.GroupVersion) (resources []metav1.APIResource, _ error) {
		all, err := client.Resource(csvs).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: "!olm.copiedFrom"})
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for _, item := range all.Items {
			var c csv
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &c); err != nil {
				return nil, err
			}
			for _, owned := range c.Spec.APIServices.Owned {
				known := slices.ContainsFunc(resources, func(r metav1.APIResource) bool { return r.Kind == owned.Kind })
				if !known && owned.Group == api.Group && owned.Version == api.Version {
					resources = append(resources, resourceOf(api.WithKind(owned.Kind), owned.Name))
				}
			}
		}
		return resources, nil
	}
}

// resourceOf takes the name from a CSV, where it is the plural with or without its group.
func resourceOf(kind schema.GroupVersionKind, name string) metav1.APIResource {
	plural, singular := meta.UnsafeGuessKindToResource(kind)
	if name, _, _ = strings.Cut(name, "."); name != "" {
		plural.Resource = strings.ToLower(name)
	}
	return metav1.APIResource{
		Name: plural.Resource, SingularName: singular.Resource, Kind: kind.Kind, Namespaced: true, Verbs: metav1.Verbs{"get", "list"},
	}
}
