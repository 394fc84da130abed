package addon

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

// The label of Kubernetes' addon-manager, and its values.
const (
	labelMode        = "addonmanager.kubernetes.io/mode"
	modeReconcile    = "Reconcile"
	modeEnsureExists = "EnsureExists"
)

// The kinds that have rules of their own.
var (
	NamespaceKind  = schema.GroupKind{Kind: "Namespace"}
	SecretKind     = schema.GroupKind{Kind: "Secret"}
	CRDKind        = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	APIServiceKind = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
	JobKind        = schema.GroupKind{Group: "batch", Kind: "Job"}

	// holdData are the kinds whose deletion takes more with it than a manifest brings back.
	holdData = []schema.GroupKind{NamespaceKind, CRDKind, {Kind: "PersistentVolumeClaim"}, {Kind: "PersistentVolume"}}
)

// Key identifies an object, in whatever version.
type Key struct {
	schema.GroupKind
	Namespace, Name string
}

// KeyOf returns an object's.
func KeyOf(u *unstructured.Unstructured) Key {
	return Key{u.GroupVersionKind().GroupKind(), u.GetNamespace(), u.GetName()}
}

// Listed returns the key of an object in a status.
func Listed(o davit.AddonObject) Key {
	return Key{schema.FromAPIVersionAndKind(o.APIVersion, o.Kind).GroupKind(), o.Namespace, o.Name}
}

func (k Key) String() string { return finding.Ref(k.Kind, k.Namespace, k.Name) }

// named is empty for a key that lacks a part.
func (k Key) named() string {
	if k.Kind == "" || k.Name == "" {
		return ""
	}
	return k.String()
}

// Object is one manifest, with how it is to be written.
type Object struct {
	*unstructured.Unstructured
	Mode  davit.WriteMode
	Prune davit.PruneRule
	Gate  bool
	// Hash identifies the manifest as it is written.
	Hash string
	// HighestAddress is the highest N of its placeholders, or 0.
	HighestAddress int64
}

// Key is the object's.
func (o *Object) Key() Key { return KeyOf(o.Unstructured) }

// HoldsData reports whether deleting it loses more than its manifest brings back.
func (o *Object) HoldsData() bool { return slices.Contains(holdData, o.Key().GroupKind) }

// Entry is the object in a status, before anything is known of it.
func (o *Object) Entry() davit.AddonObject {
	return davit.AddonObject{
		APIVersion: o.GetAPIVersion(), Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName(), State: davit.ObjectWaiting, Prune: o.Prune,
	}
}

// parse checks a manifest, and takes out of it what only a live object has. Its
// errors follow the object's name.
func parse(u *unstructured.Unstructured) (*Object, error) {
	if err := checkIdentity(u); err != nil {
		return nil, err
	}
	dropLive(u.Object)
	metadata := u.Object["metadata"].(map[string]any) // It has a name.
	for field, own := range map[string][]string{"labels": {davit.LabelAddon}, "annotations": {davit.AnnotationManifestHash, corev1.LastAppliedConfigAnnotation}} {
		values, isMap := metadata[field].(map[string]any)
		if !isMap && metadata[field] != nil {
			return nil, fmt.Errorf("has a metadata.%s that is no mapping", field)
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if _, isText := values[key].(string); !isText && values[key] != nil {
				return nil, fmt.Errorf("has a value for %s in metadata.%s that is no text; put it in quotes", key, field)
			}
			if values[key] == nil || slices.Contains(own, key) {
				delete(values, key)
			}
		}
		if len(values) == 0 {
			delete(metadata, field)
		}
	}
	o := &Object{Unstructured: u}
	return o, cmp.Or(o.readMode(), o.readPrune(), o.readGate())
}

func dropLive(fields map[string]any) {
	delete(fields, "status")
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink"} {
		unstructured.RemoveNestedField(fields, "metadata", field)
	}
}

var kindName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]{0,62}$`)

// checkIdentity also keeps a manifest from steering a request to another path.
func checkIdentity(u *unstructured.Unstructured) error {
	version, err := schema.ParseGroupVersion(u.GetAPIVersion())
	namespace, _, _ := unstructured.NestedFieldNoCopy(u.Object, "metadata", "namespace")
	switch name := u.GetName(); {
	case u.GetAPIVersion() == "" || u.GetKind() == "":
		return errors.New("needs an apiVersion and a kind")
	case err != nil || len(validation.IsDNS1123Label(version.Version)) > 0 || version.Group != "" && len(validation.IsDNS1123Subdomain(version.Group)) > 0:
		return fmt.Errorf("has the apiVersion %.100q, which is not GROUP/VERSION", u.GetAPIVersion())
	case !kindName.MatchString(u.GetKind()):
		return errors.New("has a kind that is no valid name")
	case name == "":
		return errors.New("needs text as its metadata.name")
	case len(name) > validation.DNS1123SubdomainMaxLength || len(content.IsPathSegmentName(name)) > 0:
		return errors.New("has a metadata.name that no object can have")
	case namespace != nil && namespace != "" && len(validation.IsDNS1123Label(u.GetNamespace())) > 0:
		return errors.New("has a metadata.namespace that no namespace can have")
	}
	return nil
}

func (o *Object) readMode() error {
	modes := []davit.WriteMode{davit.WriteApply, davit.WriteCreateOnly, davit.WriteUpdateOnly, davit.WriteReplace, davit.WriteRecreate}
	given, label, kind := davit.WriteMode(o.GetAnnotations()[davit.AnnotationWrite]), o.GetLabels()[labelMode], o.Key().GroupKind
	switch {
	case given != "" && !slices.Contains(modes, given):
		return notOneOf(davit.AnnotationWrite, given, modes...)
	case label != "" && label != modeReconcile && label != modeEnsureExists:
		return notOneOf(labelMode, label, modeReconcile, modeEnsureExists)
	case given == davit.WriteRecreate && (kind == CRDKind || kind == NamespaceKind):
		return errors.New("asks to be recreated, which would delete all the objects that it holds")
	case given != "":
		o.Mode = given
	case label == modeEnsureExists:
		o.Mode = davit.WriteCreateOnly
	case kind == JobKind:
		o.Mode = davit.WriteRecreate // Its pods cannot change.
	default:
		o.Mode = davit.WriteApply
	}
	return nil
}

func (o *Object) readPrune() error {
	switch o.Prune = davit.PruneRule(o.GetAnnotations()[davit.AnnotationPrune]); {
	case o.Prune == davit.PruneAlways || o.Prune == davit.PruneNever:
	case o.Prune != "":
		return notOneOf(davit.AnnotationPrune, o.Prune, davit.PruneAlways, davit.PruneNever)
	case o.Mode == davit.WriteUpdateOnly:
		o.Prune = davit.PruneNever // Someone else made it.
	case o.Mode == davit.WriteCreateOnly || o.HoldsData():
		o.Prune = davit.PruneIfAsked
	}
	return nil
}

func (o *Object) readGate() error {
	switch gate := o.GetAnnotations()[davit.AnnotationGate]; {
	case gate == "" || gate == "false":
	case gate != "true":
		return notOneOf(davit.AnnotationGate, gate, "true", "false")
	case o.Key().GroupKind != JobKind:
		return fmt.Errorf("has %s, which only a Job can", davit.AnnotationGate)
	default:
		o.Gate = true
	}
	return nil
}

func notOneOf[T ~string](key string, value T, valid ...T) error {
	names := make([]string, len(valid))
	for i, v := range valid {
		names[i] = string(v)
	}
	return fmt.Errorf("has %s: %.100q, which is none of %s", key, value, strings.Join(names, ", "))
}

const (
	fieldJobLife = "ttlSecondsAfterFinished"
	// leastJobLife, in seconds, lets the manager record a Job's completion before the Job goes.
	leastJobLife = 300
)

// settle rewrites what would keep an object from ever being as its manifest says.
func (o *Object) settle() {
	switch o.Key().GroupKind {
	case SecretKind:
		// Apply tracks the keys of stringData, which no stored Secret has.
		plain, _, _ := unstructured.NestedStringMap(o.Object, "stringData") // The dry run tells what is malformed.
		data, isMap := o.Object["data"].(map[string]any)
		if len(plain) > 0 && (isMap || o.Object["data"] == nil) {
			encoded := map[string]any{}
			maps.Copy(encoded, data)
			for key, value := range plain {
				encoded[key] = base64.StdEncoding.EncodeToString([]byte(value))
			}
			o.Object["data"] = encoded
			delete(o.Object, "stringData")
		}
	case clusterRoleKind:
		if o.Object["aggregationRule"] != nil {
			delete(o.Object, "rules") // A controller writes them.
		}
	case JobKind:
		if life, set := JobLife(o.Unstructured); set && life >= 0 && life < leastJobLife {
			_ = unstructured.SetNestedField(o.Object, int64(leastJobLife), "spec", fieldJobLife) // It has a spec.
		}
	}
}

// JobLife returns the seconds for which a Job outlasts its end, if it is one and sets them.
func JobLife(u *unstructured.Unstructured) (seconds int64, set bool) {
	seconds, set, _ = unstructured.NestedInt64(u.Object, "spec", fieldJobLife)
	return seconds, set && KeyOf(u).GroupKind == JobKind
}

// ToWrite returns a copy to write. A Job lacks its time to live: Kubernetes
// deletes a failed one too, which would then be run again without end.
func (o *Object) ToWrite() *unstructured.Unstructured {
	object := o.DeepCopy()
	if _, set := JobLife(object); set {
		unstructured.RemoveNestedField(object.Object, "spec", fieldJobLife)
	}
	return object
}
