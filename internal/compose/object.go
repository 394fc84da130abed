package compose

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	strictjson "sigs.k8s.io/json"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/render"
)

const (
	rbacGroup      = "rbac.authorization.k8s.io"
	admissionGroup = "admissionregistration.k8s.io"
)

var (
	crdKind           = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	deploymentKind    = schema.GroupKind{Group: "apps", Kind: "Deployment"}
	oldDeploymentKind = schema.GroupKind{Group: "extensions", Kind: "Deployment"}
	namespaceKind     = schema.GroupKind{Kind: "Namespace"}
	accountKind       = schema.GroupKind{Kind: "ServiceAccount"}
	serviceKind       = schema.GroupKind{Kind: "Service"}
	secretKind        = schema.GroupKind{Kind: "Secret"}
	roleKind          = schema.GroupKind{Group: rbacGroup, Kind: "Role"}
	clusterRoleKind   = schema.GroupKind{Group: rbacGroup, Kind: "ClusterRole"}
	bindingKind       = schema.GroupKind{Group: rbacGroup, Kind: "RoleBinding"}
	clusterBinding    = schema.GroupKind{Group: rbacGroup, Kind: "ClusterRoleBinding"}
	validatingKind    = schema.GroupKind{Group: admissionGroup, Kind: "ValidatingWebhookConfiguration"}
	mutatingKind      = schema.GroupKind{Group: admissionGroup, Kind: "MutatingWebhookConfiguration"}
	apiServiceKind    = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
	policyKind        = schema.GroupKind{Group: "networking.k8s.io", Kind: "NetworkPolicy"}
	certificateKind   = schema.GroupKind{Group: "cert-manager.io", Kind: "Certificate"}
	issuerKind        = schema.GroupKind{Group: "cert-manager.io", Kind: "Issuer"}
)

// object is one manifest on its way into a bundle.
type object struct {
	bundle.Manifest
	// fields is the form that is edited and shipped.
	fields unstructured.Unstructured
	// taken is set once the CSV stands for it, or it is left out.
	taken bool
}

func newObject(m bundle.Manifest) *object {
	o := &object{Manifest: m}
	_ = utiljson.Unmarshal(m.JSON, &o.fields.Object) // A Manifest is a JSON object.
	return o
}

func (o *object) String() string { return o.GVK.Kind + " " + o.Name }

func (o *object) is(kinds ...schema.GroupKind) bool { return slices.Contains(kinds, o.GVK.GroupKind()) }

func (o *object) labelled(key string) bool {
	_, has := o.fields.GetLabels()[key]
	return has
}

// decode fills a typed object, and reports a failure.
func (o *object) decode(into any, r *report) bool {
	if err := utiljson.Unmarshal(o.JSON, into); err != nil {
		r.invalid(o.File, "%s is malformed: %s", o, plainError(err))
		o.taken = true
		return false
	}
	return true
}

// decodeWhole is decode for an object that lives on in its typed form alone.
func (o *object) decodeWhole(into any, r *report) bool {
	if !o.decode(into, r) {
		return false
	}
	if unknown, _ := decodeStrictly(o.JSON, into); len(unknown) > 0 {
		r.leftOut(o.File, "%s: that kind has no %s", o, finding.List(unknown))
	}
	return true
}

// decodeStrictly returns the paths of the fields that into has no place for.
func decodeStrictly(data []byte, into any) (unknown []string, err error) {
	faults, err := strictjson.UnmarshalStrict(data, into, strictjson.DisallowUnknownFields)
	for _, fault := range faults {
		unknown = append(unknown, strings.TrimPrefix(fault.Error(), "unknown "))
	}
	return unknown, err
}

func plainError(err error) string {
	return strings.NewReplacer("json: cannot unmarshal", "unexpected", "into Go struct field", "in").Replace(err.Error())
}

// shipped returns the object without its namespace, and without what a cluster added to it.
func (o *object) shipped() bundle.Manifest {
	fields := o.fields.Object
	if ip, _, _ := unstructured.NestedString(fields, "spec", "clusterIP"); o.is(serviceKind) && o.fields.GetUID() != "" && ip != "None" {
		unstructured.RemoveNestedField(fields, "spec", "clusterIP")
		unstructured.RemoveNestedField(fields, "spec", "clusterIPs")
	}
	delete(fields, "status")
	for _, key := range []string{"namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields", "ownerReferences"} {
		unstructured.RemoveNestedField(fields, "metadata", key)
	}
	o.fields.SetLabels(authored(o.fields.GetLabels()))
	o.fields.SetAnnotations(authored(o.fields.GetAnnotations()))
	m := o.Manifest
	m.JSON = encode(fields)
	return m
}

// addedByClusters start the labels and annotations that no author writes.
var addedByClusters = []string{
	render.LabelManaged, render.LabelOwner, render.LabelDeploymentHash, render.LabelPermissionsHash, render.ComponentPrefix,
	render.AnnotationProperties, render.AnnotationCAHash, render.AnnotationStorage, davit.Prefix + "config-annotations",
	"olm.operatorGroup", "olm.operatorNamespace", "olm.targetNamespaces", "olm.copiedFrom", "operatorframework.io/installed-alongside-",
	"kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision", "meta.helm.sh/",
}

// authored returns the other labels or annotations, or nil if there are none.
func authored(values map[string]string) map[string]string {
	values = maps.Clone(values)
	maps.DeleteFunc(values, func(key, _ string) bool {
		return slices.ContainsFunc(addedByClusters, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	if len(values) == 0 {
		return nil
	}
	return values
}

// encode is for API types and for what was decoded from JSON, which always encode.
func encode(value any) json.RawMessage {
	data, _ := manifest.Encode(value)
	return data
}

// untyped returns the JSON form of an API type as maps and lists.
func untyped(value any) (out any) {
	_ = utiljson.Unmarshal(encode(value), &out) // It was just encoded.
	return out
}

func same(a, b any) bool { return equality.Semantic.DeepEqual(a, b) }
