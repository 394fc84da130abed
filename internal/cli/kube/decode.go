package kube

import (
	"encoding/json"
	"fmt"
)

// tolerant decodes an object, without its spec if need be. OLM's CRDs admit
// specs that its Go types cannot hold, and one of those must not fail a whole
// list. Its status says what is wrong with it.
type tolerant[T any] struct{ object *T }

func (t *tolerant[T]) UnmarshalJSON(data []byte) error {
	if t.decode(data) == nil {
		return nil
	}
	var rest struct {
		Metadata json.RawMessage `json:"metadata"`
		Status   json.RawMessage `json:"status"`
	}
	if err := json.Unmarshal(data, &rest); err != nil {
		return err
	}
	data, err := json.Marshal(rest)
	if err != nil {
		return err
	}
	return t.decode(data)
}

func (t *tolerant[T]) decode(data []byte) (err error) {
	// The Go type of a CatalogSource panics on an empty updateStrategy.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	t.object = new(T)
	return json.Unmarshal(data, t.object)
}
