package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

var deploymentKind = schema.GroupKind{Group: appsv1.GroupName, Kind: "Deployment"}

// recreatable kinds hold nothing that their manifests do not.
var recreatable = []schema.GroupKind{
	deploymentKind, configMapKind, secretKind,
	{Group: rbacv1.GroupName, Kind: "RoleBinding"},
	{Group: rbacv1.GroupName, Kind: "ClusterRoleBinding"},
	{Group: schedulingv1.GroupName, Kind: "PriorityClass"},
}

// olmManager is the field manager of what OLM's plans wrote.
const olmManager = "catalog"

// Obstacle is what keeps a live object from being changed into a valid one.
type Obstacle struct {
	// Fields cannot change. They are sorted.
	Fields []string
	// Unsafe says why the object is not recreated, if it is not, and Remedy what would change that.
	Unsafe, Remedy string
}

// Diagnose looks into the refusal of a change. If object could be created as it
// is, the fault lies in the change, and the fields named are immutable.
// Otherwise it returns why object is refused. It writes nothing.
func (w Writer) Diagnose(ctx context.Context, object client.Object, refusal error) (*Obstacle, error) {
	live, err := w.whole(ctx, object)
	if err != nil {
		return nil, err
	}
	if live == nil {
		return nil, refusal
	}
	return w.diagnose(ctx, object, live, refusal)
}

func (w Writer) diagnose(ctx context.Context, object client.Object, live *unstructured.Unstructured, refusal error) (*Obstacle, error) {
	o := &Obstacle{}
	o.Unsafe, o.Remedy = unsafe(live)
	for _, cause := range Causes(refusal) {
		o.Fields = append(o.Fields, cause.Field)
	}
	o.Fields = slices.Compact(o.Fields)
	// Validation and admission both come before the API server sees that the name is taken.
	err := w.Direct.Create(ctx, object.DeepCopyObject().(client.Object), client.DryRunAll)
	switch {
	case slices.ContainsFunc(Causes(err), func(c Cause) bool { return slices.Contains(o.Fields, c.Field) }):
		return nil, err
	case o.Unsafe != "":
		return o, nil
	case err == nil, apierrors.IsAlreadyExists(err), OverQuota(err): // Deleting frees the quota.
	case !apierrors.IsNotFound(err) || kindOf(object).Group != rbacv1.GroupName: // A binding's role may be yet to come.
		return nil, err
	}
	mapping, err := w.Direct.RESTMapper().RESTMapping(kindOf(live), live.GroupVersionKind().Version)
	if err != nil {
		return nil, err
	}
	resource := mapping.Resource
	may, err := w.May(ctx, authorizationv1.ResourceAttributes{
		Verb: "delete", Group: resource.Group, Resource: resource.Resource, Namespace: live.GetNamespace(), Name: live.GetName(),
	})
	if !may {
		o.Unsafe, o.Remedy = account(ctx)+" may not delete it", "grant that right"
	}
	return o, err
}

func unsafe(live *unstructured.Unstructured) (why, remedy string) {
	switch {
	case live.GetKind() == "CustomResourceDefinition":
		return "its objects would go with it", "choose a version that keeps that field"
	case len(live.GetFinalizers()) > 0:
		return "it has the finalizer " + finding.List(live.GetFinalizers()), "have its controller let go of it"
	case live.GetAnnotations()[davit.AnnotationRecreate] == "true" || loss(live) == "":
		return "", ""
	}
	// Deleting it by hand would not do: it is restored for the version that runs.
	return loss(live), fmt.Sprintf("to accept that, annotate %s with %s=true", finding.Ref(live.GetKind(), live.GetNamespace(), live.GetName()), davit.AnnotationRecreate)
}

// loss says what recreating an object would lose, if anything.
func loss(live *unstructured.Unstructured) string {
	switch kind := kindOf(live); {
	case kind == serviceKind:
		return "a new Service would not have its address"
	case !slices.Contains(recreatable, kind):
		return "it may hold state that its manifest does not"
	}
	for _, entry := range live.GetManagedFields() {
		var owned struct {
			Data   json.RawMessage `json:"f:data"`
			Binary json.RawMessage `json:"f:binaryData"`
		}
		if entry.Manager == FieldManager || entry.Manager == olmManager || entry.FieldsV1 == nil {
			continue
		}
		if json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) != nil || owned.Data != nil || owned.Binary != nil {
			return fmt.Sprintf("it holds data that %q wrote", entry.Manager)
		}
	}
	return ""
}

// Draining reports whether a Deployment has begun to make way.
func Draining(d *appsv1.Deployment) bool {
	return d.DeletionTimestamp != nil || ptr.Deref(d.Spec.Replicas, 1) == 0 && d.Labels[render.LabelDeploymentHash] == ""
}

// MakeWay takes the next step in removing the live namesake of object, once it
// is sure that object can then be created. Call it until the name is free.
// refusal, which may be nil, is the API server's answer to the change.
//
// Whatever the old object owns stays, since that may be custom resources. A
// Deployment's pods therefore end first, so that no crash can leave them running.
func (w Writer) MakeWay(ctx context.Context, object client.Object, refusal error) error {
	live, err := w.whole(ctx, object)
	if err != nil || live == nil || live.GetDeletionTimestamp() != nil {
		return err
	}
	var d *appsv1.Deployment
	if kindOf(object) == deploymentKind {
		d = &appsv1.Deployment{}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, d); err != nil {
			return err
		}
		if Draining(d) && (d.Status.ObservedGeneration < d.Generation || d.Status.Replicas > 0) {
			return nil
		}
	}
	obstacle, err := w.diagnose(ctx, object, live, refusal)
	switch {
	case err != nil:
		return err
	case obstacle.Unsafe != "":
		ref := finding.Ref(live.GetKind(), live.GetNamespace(), live.GetName())
		return finding.New(finding.ImmutableField, ref, "has an immutable field that must change, and is not recreated: %s", obstacle.Unsafe).
			WithRemedy("%s", obstacle.Remedy)
	case d == nil:
		return w.deleteAlone(ctx, live)
	case !Draining(d):
		// Without its hash, a version that comes back meanwhile scales it up again.
		delete(d.Labels, render.LabelDeploymentHash)
		d.Spec.Replicas = new(int32(0))
		return w.Direct.Update(ctx, d, client.FieldOwner(FieldManager))
	}
	return w.deleteDrained(ctx, d)
}

func (w Writer) deleteAlone(ctx context.Context, live client.Object) error {
	unchanged := client.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())}
	return client.IgnoreNotFound(w.Direct.Delete(ctx, live, unchanged, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
}

// deleteDrained also deletes the empty ReplicaSets, as the garbage collector would.
func (w Writer) deleteDrained(ctx context.Context, d *appsv1.Deployment) error {
	selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
	if err != nil {
		return err
	}
	var sets appsv1.ReplicaSetList
	if err := w.Direct.List(ctx, &sets, client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return err
	}
	if err := w.deleteAlone(ctx, d); err != nil {
		return err
	}
	for i := range sets.Items {
		if set := &sets.Items[i]; metav1.IsControlledBy(set, d) {
			if err := w.Direct.Delete(Own(ctx), set, client.Preconditions{UID: &set.UID}); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
