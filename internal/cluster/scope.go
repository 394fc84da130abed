package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// The API server labels the APIServices of its own groups so. Those of CRDs have another value.
const (
	labelAutoManaged = "kube-aggregator.kubernetes.io/automanaged"
	builtIn          = "onstart"
)

// gatherScope fills in in.Facts.Scope, once the other facts are there.
func (i *Inspector) gatherScope(ctx context.Context, in *check.Input) (err error) {
	scope := &in.Facts.Scope
	if scope.Reserved, err = i.reservedGroups(ctx, in.Group.Namespace); err != nil {
		return err
	}
	key := client.ObjectKey{Namespace: in.Group.Namespace, Name: in.Group.Account}
	account, err := ReadAccount(ctx, i.Cached, key)
	if scope.NoAccount = account == nil; account == nil {
		return err
	}
	reach, err := Reach(ctx, i.Cached, in.Group)
	if err != nil {
		return err
	}
	writes, answers := in.Writes(reach), newAuthority(ctx, i, account)
	if scope.Lacks = check.Lacking(writes, answers); answers.err != nil {
		return answers.err
	}
	// What is refused already is looked at again and again, and is spared the requests.
	if len(finding.Blocking(slices.Concat(check.Run(*in)...))) == 0 {
		scope.DryRuns = i.dryRun(apply.As(ctx, in.Group), writes, answers)
	}
	return cmp.Or(answers.err, ctx.Err())
}

// Reach returns the group with only those targets that take new objects.
func Reach(ctx context.Context, cached client.Reader, group tenancy.Group) (tenancy.Group, error) {
	if group.Global() {
		return group, nil
	}
	targets := group.Targets
	group.Targets = nil
	for _, target := range targets {
		var namespace corev1.Namespace
		if err := cached.Get(ctx, client.ObjectKey{Name: target}, &namespace, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return group, err
		} else if err == nil && namespace.DeletionTimestamp == nil {
			group.Targets = append(group.Targets, target)
		}
	}
	return group, nil
}

func (i *Inspector) reservedGroups(ctx context.Context, namespace string) ([]string, error) {
	var services apiregistrationv1.APIServiceList
	err := i.Cached.List(ctx, &services, client.UnsafeDisableDeepCopy)
	var groups []string
	for _, s := range services.Items {
		if s.Labels[labelAutoManaged] == builtIn || s.Spec.Service != nil && s.Spec.Service.Namespace != namespace {
			groups = append(groups, s.Spec.Group)
		}
	}
	return groups, err
}

// ForeignCRD reports whether a CRD is anything but installed for that namespace
// alone. The marks of CSVs that are gone count, since their objects may remain.
func ForeignCRD(ctx context.Context, cached client.Reader, crd *apiextensionsv1.CustomResourceDefinition, namespace string) (bool, error) {
	marks := render.Alongside(crd)
	for _, owner := range marks {
		if owner.Namespace != namespace {
			return true, nil
		}
	}
	var csvs v1alpha1.ClusterServiceVersionList
	err := cached.List(ctx, &csvs, client.UnsafeDisableDeepCopy)
	return len(marks) == 0 || slices.ContainsFunc(csvs.Items, func(csv v1alpha1.ClusterServiceVersion) bool {
		return csv.Namespace != namespace && !csv.IsCopied() && csv.OwnsCRD(crd.Name)
	}), err
}

// dryRun tries the plan's objects and new Deployments, and so finds what
// admission and quotas hold against them. The rest depends on certificates.
func (i *Inspector) dryRun(ctx context.Context, writes []check.Write, answers check.Authority) map[string][]*finding.Finding {
	dry := client.NewDryRunClient(i.Direct)
	out := map[string][]*finding.Finding{}
	for _, w := range writes {
		var err error
		object := w.DeepCopyObject().(client.Object)
		object.SetOwnerReferences(nil) // The CSV has no UID yet.
		switch _, isDeployment := object.(*appsv1.Deployment); {
		case w.How == check.Applied:
			err = apply.Writer{Cached: dry, Direct: dry}.Apply(ctx, object)
		case w.How == check.Created || isDeployment && !answers.Exists(w.Resource):
			err = dry.Create(ctx, object)
		}
		if f := dryRunFinding(w, err); f != nil {
			out[w.CSV] = append(out[w.CSV], f)
		}
	}
	return out
}

func dryRunFinding(w check.Write, err error) *finding.Finding {
	ref := finding.Ref(w.GetObjectKind().GroupVersionKind().Kind, w.GetNamespace(), w.GetName())
	_, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil, apierrors.IsAlreadyExists(err):
		return nil
	case apierrors.IsNotFound(err), meta.IsNoMatchError(err):
		return nil // Its role or its kind comes with the plan.
	case !answered || apply.Passing(err):
		return finding.New(finding.CheckSkipped, w.CSV, "has %s, whose dry run got no verdict", ref).AsWarning()
	}
	return finding.New(finding.DryRunRefused, w.CSV, "has %s, which fails a dry run: %v", ref, err).
		WithRemedy("remove the cause, and the install goes on")
}
