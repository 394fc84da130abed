package apply

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	serviceKind   = schema.GroupKind{Kind: "Service"}
	configMapKind = schema.GroupKind{Kind: "ConfigMap"}
	secretKind    = schema.GroupKind{Kind: "Secret"}
)

// errMakingWay passes: a later try finds the name free.
var errMakingWay = errors.New("it is being recreated, because an immutable field changes")

// Dry returns a Writer whose writes are server-side dry runs.
func (w Writer) Dry() Writer {
	dry := client.NewDryRunClient(w.Direct)
	return Writer{Cached: dry, Direct: dry, Exact: w.Exact}
}

// Change is Apply for an object that exists, in whatever form. A Service keeps
// its address. Where an immutable field differs, the live object makes way if
// that is safe, and a Passing error asks for another call.
func (w Writer) Change(ctx context.Context, object client.Object) error {
	if kindOf(object) == serviceKind {
		live, err := w.whole(ctx, object)
		if err != nil {
			return err
		}
		object, _ = KeepAddress(object, live)
	}
	_, err := w.Merge(ctx, object)
	if len(Causes(err)) == 0 {
		return err
	}
	if err := w.MakeWay(ctx, object, err); err != nil {
		return err
	}
	return errMakingWay
}

// Merge is Apply for an object that exists, and returns what comes of it. Fields
// that others own can make the result invalid, as a renumbered port does when
// OLM wrote the old one. The object is then replaced, unless it holds data.
func (w Writer) Merge(ctx context.Context, object client.Object) (client.Object, error) {
	result, err := w.apply(ctx, object)
	kind := kindOf(object)
	if len(Causes(err)) == 0 || kind == configMapKind || kind == secretKind || kind.Group == apiextensionsv1.GroupName {
		return result, err
	}
	if replaced, refusal := w.replace(ctx, object, err); !apierrors.IsForbidden(refusal) {
		return replaced, refusal
	}
	return nil, err
}

// KeepAddress returns object without the cluster IPs that it fixes, if it is a
// Service that has an address already. kept is that address, where it is not
// what object would get by itself. live may be nil.
func KeepAddress(object client.Object, live *unstructured.Unstructured) (_ client.Object, kept string) {
	service, untyped := object.(*unstructured.Unstructured)
	if !untyped || live == nil || kindOf(object) != serviceKind {
		return object, ""
	}
	has, _, _ := unstructured.NestedString(live.Object, "spec", "clusterIP")
	wants, _, _ := unstructured.NestedString(service.Object, "spec", "clusterIP")
	kind, _, _ := unstructured.NestedString(service.Object, "spec", "type")
	switch {
	case has == "" || kind == string(corev1.ServiceTypeExternalName):
		return object, ""
	case has == corev1.ClusterIPNone && wants == "":
		return object, has // The API server fills that in again.
	case wants == "" || wants == has || has == corev1.ClusterIPNone || wants == corev1.ClusterIPNone:
		return object, ""
	}
	return WithoutAddress(service), has
}

// WithoutAddress returns a copy of a Service that leaves its cluster IPs to the API server.
func WithoutAddress(service *unstructured.Unstructured) *unstructured.Unstructured {
	service = service.DeepCopy()
	unstructured.RemoveNestedField(service.Object, "spec", "clusterIP")
	unstructured.RemoveNestedField(service.Object, "spec", "clusterIPs")
	return service
}

// Cause is a field that the API server's validation refuses.
type Cause struct{ Field, Message string }

// Causes returns those of err, sorted. A refusal by admission has none.
func Causes(err error) []Cause {
	status, isStatus := errors.AsType[*apierrors.StatusError](err)
	if !isStatus || !apierrors.IsInvalid(err) || status.ErrStatus.Details == nil {
		return nil
	}
	var causes []Cause
	for _, c := range status.ErrStatus.Details.Causes {
		if c.Field != "" {
			causes = append(causes, Cause{c.Field, c.Message})
		}
	}
	slices.SortFunc(causes, func(a, b Cause) int { return strings.Compare(a.Field+" "+a.Message, b.Field+" "+b.Message) })
	return slices.Compact(causes)
}

// OverQuota reports whether a ResourceQuota is what refuses a request. Quota is
// the last admission plugin, and only its words tell it from the others.
func OverQuota(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota: ")
}

// whole reads the live object from the API server. It returns nil if there is none.
func (w Writer) whole(ctx context.Context, object client.Object) (*unstructured.Unstructured, error) {
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(object.GetObjectKind().GroupVersionKind())
	if err := w.Direct.Get(ctx, client.ObjectKeyFromObject(object), live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

func kindOf(object client.Object) schema.GroupKind {
	return object.GetObjectKind().GroupVersionKind().GroupKind()
}
