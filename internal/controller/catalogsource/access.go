package catalogsource

import (
	"encoding/json"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/source/image"
	"github.com/davit/davit/internal/source/pod"
)

// access is how a source's images are fetched. It holds JSON, so that origins can be compared.
type access struct {
	secrets, podConfig string
	// fetch is what davit.AnnotationFetch says.
	fetch string
}

func accessOf(cs *v1alpha1.CatalogSource) access {
	a := access{fetch: cs.Annotations[davit.AnnotationFetch]}
	if len(cs.Spec.Secrets) > 0 {
		a.secrets = encode(cs.Spec.Secrets)
	}
	if cs.Spec.GrpcPodConfig != nil {
		a.podConfig = encode(cs.Spec.GrpcPodConfig)
	}
	return a
}

// check refuses a mistyped annotation, since a direct pull would go round the nodes' signature policy.
func (a access) check() error {
	if a.fetch != "" && a.fetch != davit.FetchDirect && a.fetch != davit.FetchPods {
		return invalid("the annotation %s is %.100q", davit.AnnotationFetch, a.fetch).WithRemedy("set it to %s or %s", davit.FetchPods, davit.FetchDirect)
	}
	return nil
}

func encode[T any](value T) string {
	data, _ := json.Marshal(value) // It came from JSON.
	return string(data)
}

func decode[T any](text string) (value T) {
	_ = json.Unmarshal([]byte(text), &value) // Only the empty text fails, and stands for the zero value.
	return value
}

func (o origin) podSource() pod.Source {
	return pod.Source{Key: o.key, UID: o.uid, Secrets: decode[[]string](o.access.secrets), Config: decode[v1alpha1.GrpcPodConfig](o.access.podConfig)}
}

// throughPods reports whether nodes pull a source's images. No source can opt out of the manager's flag.
func (r *reader) throughPods(o origin) bool { return r.alwaysPods || o.access.fetch == davit.FetchPods }

// pullerFor returns the only Puller that a source may use.
func (r *reader) pullerFor(o origin) *image.Puller {
	s := o.podSource()
	a := image.Access{Namespace: o.key.Namespace, Source: string(o.uid), Secrets: s.Secrets}
	if r.throughPods(o) {
		a.Nodes = r.pods.Nodes(s)
	}
	return r.puller.For(a)
}
