// Package bundle reads one version of an operator.
package bundle

import (
	"encoding/json"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Bundle is the manifests of one operator version. It is shared: callers copy
// what they change.
type Bundle struct {
	CSV *v1alpha1.ClusterServiceVersion
	// Manifests are all objects but the CSV, each once, in a stable order.
	Manifests []Manifest
}

// Manifest is one object as the bundle ships it.
type Manifest struct {
	// File is where it came from, for messages.
	File string
	GVK  schema.GroupVersionKind
	Name string
	// JSON is the whole object, compact and with sorted keys, so that the same
	// content gives the same bytes however it was saved. Its apiVersion and
	// kind agree with GVK.
	JSON json.RawMessage
}
