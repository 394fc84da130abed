package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/check/fit"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// standInNamespace is one that cannot be deleted.
const standInNamespace = metav1.NamespaceDefault

func (s *survey) writer() apply.Writer {
	return apply.Writer{Cached: s.Direct, Direct: s.Direct, Exact: s.Addon != ""}
}

// try makes the dry run of one object, with the request that will write it.
func (s *survey) try(ctx context.Context, t *trial) {
	if t.settled {
		return
	}
	if !t.Privileged {
		ctx = apply.As(ctx, s.Group)
	}
	object := t.DeepCopyObject().(client.Object)
	untyped, _ := object.(*unstructured.Unstructured)
	if crd := s.Defines(t.Key().GroupKind); crd != nil && untyped != nil {
		t.Verdict = fit.AgainstSchema(ctx, crd, untyped)
		return
	}
	if t.How == fit.Recreated && untyped != nil {
		t.Verdict = s.tryAnew(ctx, t, untyped)
		return
	}
	if untyped != nil && len(s.Ranges) > 0 && len(t.Addresses()) > 0 {
		object = apply.WithoutAddress(untyped) // The API server would try it in just one of the ranges.
	}
	if live, is := t.Live.(*unstructured.Unstructured); is {
		object, t.KeptAddress = apply.KeepAddress(object, live)
	}
	switch ns := s.Namespaces[t.GetNamespace()]; {
	case ns != nil && ns.Absent:
		t.Verdict = s.tryElsewhere(ctx, object)
	case t.Live != nil:
		t.Verdict = s.tryChange(ctx, t, object)
	case t.How == fit.Applied:
		t.Verdict = verdictOf(t, s.writer().Dry().Apply(ctx, object))
	default:
		t.Verdict = verdictOf(t, s.Direct.Create(ctx, object, client.DryRunAll, client.FieldOwner(apply.FieldManager)))
	}
	s.remember(t)
}

// tryAnew leaves aside the address and the quota that the live object will give up.
func (s *survey) tryAnew(ctx context.Context, t *trial, object *unstructured.Unstructured) fit.Verdict {
	if t.Key().GroupKind == (schema.GroupKind{Kind: "Service"}) {
		object = apply.WithoutAddress(object)
	}
	verdict := verdictOf(t, s.Direct.Create(ctx, object, client.DryRunAll))
	verdict.OverQuota = ""
	return verdict
}

// tryElsewhere validates an object whose namespace is yet to come. What admission says of the stand-in does not count.
func (s *survey) tryElsewhere(ctx context.Context, object client.Object) fit.Verdict {
	object.SetNamespace(standInNamespace)
	switch err := s.Direct.Create(ctx, object, client.DryRunAll); {
	case err == nil || apierrors.IsAlreadyExists(err):
		return fit.Verdict{}
	case len(apply.Causes(err)) > 0, s.Addon != "" && apierrors.IsBadRequest(err): // An add-on's manifests were never decoded.
		return fit.Verdict{Refused: words(err)}
	}
	return fit.Verdict{Skipped: "the namespace does not exist yet, and " + standInNamespace + " cannot stand in"}
}

func (s *survey) tryChange(ctx context.Context, t *trial, object client.Object) fit.Verdict {
	result, err := s.change(ctx, t, object)
	if err == nil && s.merges(t) {
		t.readPods(result)
	}
	if err == nil && t.Contested() {
		var live render.Resource
		if live, err = s.live(ctx, t.Resource, true); live != nil {
			t.Unchanged = fit.SameContent(live, result)
		}
	}
	if err = significant(t, err); len(apply.Causes(err)) == 0 {
		return verdictOf(t, err)
	}
	obstacle, err := s.writer().Diagnose(ctx, object, err)
	if err != nil {
		return verdictOf(t, err)
	}
	if _, isDeployment := object.(*appsv1.Deployment); t.How == fit.Kept && !isDeployment && obstacle.Unsafe == "" {
		obstacle.Unsafe, obstacle.Remedy = "davit did not make it", "delete it"
	}
	return fit.Verdict{Immutable: obstacle.Fields, Hazard: fit.Hazard{Why: obstacle.Unsafe, Remedy: obstacle.Remedy}}
}

func (s *survey) change(ctx context.Context, t *trial, object client.Object) (client.Object, error) {
	if t.Whole {
		return object, s.writer().Dry().Replace(ctx, object)
	}
	if t.How != fit.Kept {
		return s.writer().Dry().Merge(ctx, object)
	}
	next := render.Update(t.Live, object)
	if next == nil {
		return t.Live, nil
	}
	if _, isDeployment := next.(*appsv1.Deployment); isDeployment {
		next.SetResourceVersion("") // Its status may change at any moment.
	}
	return next, s.Direct.Update(ctx, next, client.DryRunAll, client.FieldOwner(apply.FieldManager))
}

// significant corrects the answer to a change for what the real write does otherwise.
func significant(t *trial, err error) error {
	if ref, isBinding := roleRef(t.Resource); isBinding && apierrors.IsNotFound(err) {
		// An account's binding is validated only once its role exists.
		if live, _ := roleRef(t.Live); live.Kind != ref.Kind || live.Name != ref.Name {
			return apierrors.NewInvalid(t.Key().GroupKind, t.GetName(), field.ErrorList{field.Forbidden(field.NewPath("roleRef"), "field is immutable")})
		}
	}
	if t.Key().Group != apiextensionsv1.GroupName || len(apply.Causes(err)) == 0 {
		return err
	}
	// The rules for CRDs judge stored versions, and the write follows them.
	status, _ := errors.AsType[*apierrors.StatusError](err)
	details := status.ErrStatus.Details
	details.Causes = slices.DeleteFunc(details.Causes, func(c metav1.StatusCause) bool {
		return strings.HasPrefix(c.Field, "status.")
	})
	if len(details.Causes) == 0 {
		return nil
	}
	return status
}

func roleRef(object render.Resource) (rbacv1.RoleRef, bool) {
	switch binding := object.(type) {
	case *rbacv1.RoleBinding:
		return binding.RoleRef, true
	case *rbacv1.ClusterRoleBinding:
		return binding.RoleRef, true
	case *unstructured.Unstructured:
		kind, _, _ := unstructured.NestedString(binding.Object, "roleRef", "kind")
		name, _, _ := unstructured.NestedString(binding.Object, "roleRef", "name")
		return rbacv1.RoleRef{Kind: kind, Name: name}, name != "" && binding.GroupVersionKind().Group == rbacv1.GroupName
	}
	return rbacv1.RoleRef{}, false
}

func verdictOf(t *trial, err error) fit.Verdict {
	// check.Lacking stands in for a binding whose role is only part of the plan.
	if _, isBinding := roleRef(t.Resource); isBinding && apierrors.IsNotFound(err) {
		return fit.Verdict{}
	}
	return answer(err)
}

// answer sorts an error into a verdict. Its text is the same for the same cause.
func answer(err error) fit.Verdict {
	switch {
	case err == nil || apierrors.IsAlreadyExists(err):
		return fit.Verdict{}
	case apply.OverQuota(err):
		return fit.Verdict{OverQuota: words(err)}
	case apply.Passing(err) || apierrors.IsUnexpectedServerError(err):
		return fit.Verdict{Skipped: noAnswer(err)}
	// Only their words tell these from refusals.
	case strings.Contains(err.Error(), "does not support dry run"):
		return fit.Verdict{Skipped: "an admission webhook does not support dry runs"}
	case strings.Contains(err.Error(), "status unknown for quota"):
		return fit.Verdict{Skipped: "a quota has not been counted yet"}
	}
	return fit.Verdict{Refused: words(err)}
}

// noAnswer leaves out the error's text, which may quote any server, and changes with each try.
func noAnswer(err error) string {
	status, isStatus := errors.AsType[*apierrors.StatusError](err)
	switch {
	case meta.IsNoMatchError(err):
		return "the cluster does not serve the kind"
	case !isStatus:
		return "the API server did not answer"
	case strings.Contains(status.ErrStatus.Message, "failed calling webhook"):
		return "an admission webhook does not answer"
	}
	return fmt.Sprintf("the API server answered %d %s", status.ErrStatus.Code, http.StatusText(int(status.ErrStatus.Code)))
}

// words gives a refusal in a fixed order, and without the bulk of any value that it repeats.
func words(err error) string {
	causes := apply.Causes(err)
	if len(causes) == 0 {
		return shortened(err.Error(), 1024)
	}
	var texts []string
	for _, cause := range causes {
		// This one only says that there are others.
		if len(causes) == 1 || !strings.Contains(cause.Message, "some validation rules were not checked") {
			texts = append(texts, cause.Field+": "+shortened(cause.Message, 400))
		}
	}
	return finding.List(texts)
}

func shortened(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit/2]+" [...] "+text[len(text)-limit/2:], "")
}
