package fit

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/api/validation"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

const (
	// requestLimit is the API server's, and etcdLimit is etcd's default. No API tells either.
	requestLimit = 3 << 20
	etcdLimit    = 3 << 19
	// StoredLimit leaves room for a status, and for what the API server adds.
	StoredLimit = etcdLimit - 16<<10
)

// Oversize says which limit an object is past, or returns "". encoded is its JSON.
func Oversize(object render.Resource, encoded []byte) string {
	past := func(size int, what, limit string, allowed int) string {
		return fmt.Sprintf("%d bytes %s, and %s is %d", size, what, limit, allowed)
	}
	annotations := 0
	for key, value := range object.GetAnnotations() {
		annotations += len(key) + len(value)
	}
	switch {
	case len(encoded) > requestLimit:
		return past(len(encoded), "as JSON", "the limit of a request", requestLimit)
	case annotations > validation.TotalAnnotationSizeLimitB:
		return past(annotations, "of annotations", "their limit", validation.TotalAnnotationSizeLimitB)
	case len(encoded) <= corev1.MaxSecretSize:
		return ""
	}
	// Kubernetes' own kinds are stored as protocol buffers, and others as JSON.
	stored := len(encoded)
	if typed, err := clientgoscheme.Scheme.New(object.GetObjectKind().GroupVersionKind()); err == nil && json.Unmarshal(encoded, typed) == nil {
		if data := dataSize(typed); data > corev1.MaxSecretSize {
			return past(data, "of data", "its limit", corev1.MaxSecretSize)
		}
		if message, is := typed.(interface{ Size() int }); is {
			stored = message.Size()
		}
	} else if crd, is := object.(*apiextensionsv1.CustomResourceDefinition); is && stored > StoredLimit {
		stored = storedCRD(crd, stored)
	}
	if stored > StoredLimit {
		return past(stored, "when stored", "the most that fits etcd", StoredLimit)
	}
	return ""
}

func dataSize(object any) int {
	switch o := object.(type) {
	case *corev1.ConfigMap:
		return total(o.Data) + total(o.BinaryData)
	case *corev1.Secret:
		return total(o.Data) + total(o.StringData)
	}
	return 0
}

func total[T string | []byte](values map[string]T) (sum int) {
	for _, value := range values {
		sum += len(value)
	}
	return sum
}

// storedCRD is its size as v1beta1, in which etcd holds it, and which has a
// schema that all versions share only once.
func storedCRD(crd *apiextensionsv1.CustomResourceDefinition, otherwise int) int {
	var internal apiextensions.CustomResourceDefinition
	var stored apiextensionsv1beta1.CustomResourceDefinition
	if apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(crd.DeepCopy(), &internal, nil) != nil ||
		apiextensionsv1beta1.Convert_apiextensions_CustomResourceDefinition_To_v1beta1_CustomResourceDefinition(&internal, &stored, nil) != nil {
		return otherwise
	}
	encoded, _ := json.Marshal(stored) // API types always encode.
	return len(encoded)
}

func withinSize(_ *Facts, t *Trial) []*finding.Finding {
	if t.Oversize == "" {
		return nil
	}
	return one(t.about(finding.ObjectTooLarge, "which has %s", t.Oversize).WithRemedy("ask its authors to shrink it, or choose another version"))
}
