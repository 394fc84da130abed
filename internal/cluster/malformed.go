package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

// OLM's CRDs admit objects that its Go types cannot hold, such as a CSV whose
// version is not semver. One of those would fail every list of its kind, and so
// stop the manager for the whole cluster. The cache therefore keeps such an
// object without its spec, and with this annotation, which is never written.
const annotationMalformed = davit.Prefix + "malformed"

// Malformed says why a cached object has lost its spec, or returns nil.
func Malformed(object metav1.Object) *finding.Finding {
	cause, marked := object.GetAnnotations()[annotationMalformed]
	if !marked {
		return nil
	}
	return finding.New(finding.InvalidManifest, "", "the spec cannot be read: %s", cause).WithRemedy("correct it")
}

// PatchMalformed sends a merge patch for an object whose reply would not decode.
func PatchMalformed(ctx context.Context, direct client.Client, object client.Object, subresource string, patch client.Patch) error {
	data, err := patch.Data(object)
	if err != nil {
		return err
	}
	gvk, err := direct.GroupVersionKindFor(object)
	if err != nil {
		return err
	}
	reply := &unstructured.Unstructured{}
	reply.SetGroupVersionKind(gvk)
	reply.SetNamespace(object.GetNamespace())
	reply.SetName(object.GetName())
	raw := client.RawPatch(types.MergePatchType, data)
	if subresource == "" {
		return direct.Patch(ctx, reply, raw)
	}
	return direct.SubResource(subresource).Patch(ctx, reply, raw)
}

// NewInformerFunc is the type of controller-runtime's hook for making informers.
type NewInformerFunc = func(cache.ListerWatcher, runtime.Object, time.Duration, cache.Indexers) cache.SharedIndexInformer

// TolerantInformers makes informers that survive malformed objects of the
// kinds that can be malformed. Of CSVs they hold only the Originals.
func TolerantInformers(cfg *rest.Config, scheme *runtime.Scheme) (NewInformerFunc, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.APIPath, cfg.GroupVersion, cfg.ContentType = "/apis", &v1alpha1.SchemeGroupVersion, runtime.ContentTypeJSON
	cfg.NegotiatedSerializer = tolerantCodecs{serializer.NewCodecFactory(scheme).WithoutConversion()}
	restClient, err := rest.RESTClientFor(cfg)
	if err != nil {
		return nil, err
	}
	return func(lw cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
		all := func(resource string) cache.ListerWatcher {
			return cache.NewListWatchFromClient(restClient, resource, metav1.NamespaceAll, fields.Everything())
		}
		switch example.(type) {
		case *v1alpha1.ClusterServiceVersion:
			lw = cache.NewFilteredListWatchFromClient(restClient, "clusterserviceversions", metav1.NamespaceAll, func(o *metav1.ListOptions) {
				o.LabelSelector = Originals().String()
			})
		case *v1alpha1.Subscription:
			lw = all("subscriptions")
		case *v1alpha1.CatalogSource:
			lw = all("catalogsources")
		}
		return cache.NewSharedIndexInformer(lw, example, resync, indexers)
	}, nil
}

type tolerantCodecs struct{ runtime.NegotiatedSerializer }

func (c tolerantCodecs) DecoderToVersion(d runtime.Decoder, gv runtime.GroupVersioner) runtime.Decoder {
	return tolerantDecoder{c.NegotiatedSerializer.DecoderToVersion(d, gv)}
}

type tolerantDecoder struct{ strict runtime.Decoder }

// salvage is what is left of a malformed object, or of a list that has one.
type salvage struct {
	metav1.TypeMeta
	Metadata json.RawMessage   `json:"metadata"`
	Status   json.RawMessage   `json:"status,omitempty"`
	Items    []json.RawMessage `json:"items,omitempty"`
}

func (d tolerantDecoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	object, gvk, err := d.decode(data, defaults, into)
	if err == nil {
		return object, gvk, nil
	}
	repaired, repairErr := d.repair(data, err)
	if repairErr != nil {
		return nil, nil, err
	}
	return d.decode(repaired, defaults, into)
}

// decode makes an error of a panic, as a CatalogSource with an empty
// updateStrategy causes in its Go type.
func (d tolerantDecoder) decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (_ runtime.Object, _ *schema.GroupVersionKind, err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("a part of it is incomplete, such as an updateStrategy without registryPoll")
		}
	}()
	return d.strict.Decode(data, defaults, into)
}

func (d tolerantDecoder) repair(data []byte, cause error) ([]byte, error) {
	var s salvage
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, err
	}
	if strings.HasSuffix(s.Kind, "List") {
		for i, item := range s.Items {
			if _, _, err := d.decode(item, nil, nil); err != nil {
				if s.Items[i], err = d.repair(item, err); err != nil {
					return nil, err
				}
			}
		}
		return json.Marshal(s)
	}
	var meta metav1.ObjectMeta
	err := json.Unmarshal(s.Metadata, &meta)
	if err != nil {
		return nil, err
	}
	metav1.SetMetaDataAnnotation(&meta, annotationMalformed, cause.Error())
	if s.Metadata, err = json.Marshal(meta); err != nil {
		return nil, err
	}
	return json.Marshal(s)
}
