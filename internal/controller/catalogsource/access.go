package catalogsource

import (
	"encoding/json"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/source/image"
)

// access is how a source's images are fetched. Its lists are JSON, so that origins can be compared.
type access struct {
	secrets string
}

func accessOf(cs *v1alpha1.CatalogSource) (a access) {
	if len(cs.Spec.Secrets) > 0 {
		a.secrets = encode(cs.Spec.Secrets)
	}
	return a
}

func encode[T any](value T) string {
	data, _ := json.Marshal(value) // It came from JSON.
	return string(data)
}

func decode[T any](text string) (value T) {
	_ = json.Unmarshal([]byte(text), &value) // Only the empty text fails, and stands for the zero value.
	return value
}

// pullerFor returns the only Puller that a source may use.
func (r *reader) pullerFor(o origin) *image.Puller {
	return r.puller.For(image.Access{Namespace: o.key.Namespace, Source: string(o.uid), Secrets: decode[[]string](o.access.secrets)})
}
