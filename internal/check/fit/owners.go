package fit

import (
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// Owner is something that an object says it belongs to.
type Owner struct {
	schema.GroupVersionKind
	Namespace, Name string
	// UID is empty where only labels name the owner.
	UID types.UID
}

// CSVKind is that of most owners.
var CSVKind = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind)

// Rivals returns the CSVs, the Addon and the controller that a live object belongs to, but
// for those related to the batch. They need not exist any more.
func (b *Batch) Rivals(live metav1.Object) []Owner {
	var owners []Owner
	ours := false
	addCSV := func(key types.NamespacedName, uid types.UID) {
		switch {
		case b.Related != nil && b.Related(key):
			ours = true
		case !slices.ContainsFunc(owners, func(o Owner) bool { return o.Namespace == key.Namespace && o.Name == key.Name }):
			owners = append(owners, Owner{CSVKind, key.Namespace, key.Name, uid})
		}
	}
	for _, ref := range live.GetOwnerReferences() {
		if ref.Kind == CSVKind.Kind && live.GetNamespace() != "" {
			addCSV(types.NamespacedName{Namespace: live.GetNamespace(), Name: ref.Name}, ref.UID)
		}
	}
	if key, labelled := render.Origin(live); labelled {
		addCSV(key, "")
	}
	if name := live.GetLabels()[davit.LabelAddon]; name != "" && b.Addon == "" {
		owners = append(owners, Owner{GroupVersionKind: davit.GroupVersion.WithKind(davit.AddonKind), Name: name})
	}
	// Operators take control of what their own bundles ship.
	if ref := metav1.GetControllerOfNoCopy(live); ref != nil && ref.Kind != CSVKind.Kind && !ours {
		kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
		if b.Defines(kind.GroupKind()) == nil && b.Find(Key{kind.GroupKind(), live.GetNamespace(), ref.Name}) == nil {
			owners = append(owners, Owner{kind, live.GetNamespace(), ref.Name, ref.UID})
		}
	}
	return owners
}

// Find returns the batch's object of that key, or nil.
func (b *Batch) Find(key Key) render.Resource {
	for _, o := range b.Objects {
		if o.GetName() == key.Name && o.Key() == key {
			return o.Resource
		}
	}
	return nil
}

// Defines returns the batch's CRD for a kind, or nil. CRDs must be typed.
func (b *Batch) Defines(kind schema.GroupKind) *apiextensionsv1.CustomResourceDefinition {
	for _, o := range b.Objects {
		if crd, is := o.Resource.(*apiextensionsv1.CustomResourceDefinition); is && crd.Spec.Group == kind.Group && crd.Spec.Names.Kind == kind.Kind {
			return crd
		}
	}
	return nil
}

func (t *Trial) builtIn() bool { return t.Live != nil && BuiltIn(t.Key(), t.Live) }

// BuiltIn reports whether Kubernetes itself keeps a live object.
func BuiltIn(key Key, live metav1.Object) bool {
	labels := live.GetLabels()
	return labels["kubernetes.io/bootstrapping"] != "" || labels["kube-aggregator.kubernetes.io/automanaged"] == "onstart" ||
		live.GetAnnotations()["apf.kubernetes.io/autoupdate-spec"] == "true" ||
		key.Kind == "PriorityClass" && strings.HasPrefix(key.Name, "system-") ||
		key.Kind == "ConfigMap" && (key.Name == "kube-root-ca.crt" || key.Namespace == metav1.NamespaceSystem && key.Name == "extension-apiserver-authentication") ||
		key.Kind == "Service" && key.Namespace == metav1.NamespaceDefault && key.Name == "kubernetes"
}

// Contested reports whether the live object is someone else's, so that it may be shared but not changed.
func (t *Trial) Contested() bool { return t.How != Created && (len(t.Owners) > 0 || t.builtIn()) }

func (t *Trial) foreign() bool { return t.Contested() && !t.Unchanged }

// SameContent compares two objects of one kind, but for metadata and status.
func SameContent(a, b runtime.Object) bool {
	content := func(object runtime.Object) map[string]any {
		fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject()) // API types always convert.
		for _, field := range []string{"apiVersion", "kind", "metadata", "status"} {
			delete(fields, field)
		}
		return fields
	}
	return equality.Semantic.DeepEqual(content(a), content(b))
}

func notAnothers(f *Facts, t *Trial) []*finding.Finding {
	// Without a dry run, there is no telling whether it would change.
	if !t.foreign() || f.Unauthorized || t.Verdict.Skipped != "" {
		return nil
	}
	if t.builtIn() {
		return one(t.about(finding.OwnerConflict, "which is one of Kubernetes' own, and would change").WithRemedy("ask its authors to use another name"))
	}
	var owners []string
	for _, o := range t.Owners {
		if o.Namespace == "" || o.Namespace == f.Group.Namespace || f.Group.Covers(o.Namespace) {
			owners = append(owners, finding.Ref(o.Kind, o.Namespace, o.Name))
		} else {
			owners = append(owners, "a "+o.Kind+" of another namespace")
		}
	}
	return one(t.about(finding.OwnerConflict, "which belongs to %s, and would change", finding.List(owners)).
		WithRemedy("remove one of the two, or hand the object over by removing its owner references and olm.owner labels, or its label %s", davit.LabelAddon))
}

// clashes finds what one part of the batch would own and another would change.
func (f *Facts) clashes() []*finding.Finding {
	var out []*finding.Finding
	owned := map[Key]*Trial{}
	for _, t := range f.Trials {
		switch first := owned[t.Key()]; {
		case !t.Owned:
		case first == nil:
			owned[t.Key()] = t
		case first.For != t.For && !SameContent(first.Resource, t.Resource):
			out = append(out, t.about(finding.OwnerConflict, "which %s has too, with other content", first.For).
				WithRemedy("ask the authors of either to rename it"))
		}
	}
	return out
}

// lingering is how long a deletion may take before it counts as stuck.
const lingering = 10 * time.Second

// notTerminating lets a deletion pass that is about to end: the write waits for that.
func notTerminating(f *Facts, t *Trial) []*finding.Finding {
	if t.Live == nil || t.Live.GetDeletionTimestamp() == nil || t.How == Created {
		return nil
	}
	prompt := []string{metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents, apiextensionsv1.CustomResourceCleanupFinalizer}
	finalizers := t.Live.GetFinalizers()
	if f.Now.Sub(t.Live.GetDeletionTimestamp().Time) < lingering && !slices.ContainsFunc(finalizers, func(name string) bool { return !slices.Contains(prompt, name) }) {
		return nil
	}
	return one(t.about(finding.ObjectTerminating, "and an earlier one of that name is still being deleted (finalizers: %s)", finding.List(finalizers)).
		WithRemedy("let the deletion finish, and the install goes on"))
}

// freeCRDNames finds what no dry run does: the API server stores a CRD whose
// names are taken in its group, and then does not serve it.
func freeCRDNames(f *Facts, t *Trial) []*finding.Finding {
	crd, is := t.Resource.(*apiextensionsv1.CustomResourceDefinition)
	if !is || t.Live != nil {
		return nil
	}
	wanted := crd.DeepCopy()
	apiextensionsv1.SetDefaults_CustomResourceDefinitionSpec(&wanted.Spec)
	var out []*finding.Finding
	for _, live := range f.CRDs {
		held := live.Status.AcceptedNames
		// A CRD that the batch rewrites may let go of a name.
		if next, rewritten := f.Find(Key{t.Key().GroupKind, "", live.Name}).(*apiextensionsv1.CustomResourceDefinition); rewritten {
			held = next.Spec.Names
		}
		if taken := sharedNames(wanted.Spec.Names, held); live.Spec.Group == crd.Spec.Group && live.Name != crd.Name && len(taken) > 0 {
			out = append(out, t.about(finding.OwnerConflict, "whose name %s is taken by the CRD %s", finding.List(taken), live.Name).
				WithRemedy("remove that CRD, or ask the authors of either for other names"))
		}
	}
	return out
}

func sharedNames(a, b apiextensionsv1.CustomResourceDefinitionNames) []string {
	var shared []string
	for _, pair := range [][2][]string{
		{{a.Kind, a.ListKind}, {b.Kind, b.ListKind}},
		{append([]string{a.Plural, a.Singular}, a.ShortNames...), append([]string{b.Plural, b.Singular}, b.ShortNames...)},
	} {
		shared = append(shared, slices.DeleteFunc(pair[0], func(name string) bool { return name == "" || !slices.Contains(pair[1], name) })...)
	}
	return shared
}
