package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/check/fit"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

func (t *trial) readPods(from render.Resource) {
	t.Pods = nil
	if w := fit.ReadWorkload(t.Key().GroupKind, from); w != nil && w.Replicas > 0 {
		t.Pods = &fit.Pods{Workload: *w}
	}
}

// merges reports whether only a dry run tells what pods a workload will have. An add-on's manifest may be a mere part of one.
func (s *survey) merges(t *trial) bool {
	return s.Addon != "" && t.Live != nil && t.How == fit.Applied && !t.Whole && fit.MakesPods(t.Key().GroupKind)
}

// tryPods makes the dry run of one pod of a workload. It goes as the controller
// that will create it, since admission may treat an administrator otherwise,
// but as the group's account if there is one.
func (s *survey) tryPods(ctx context.Context, t *trial) {
	if t.Pods == nil {
		return
	}
	pods, pod := t.Pods, t.Pods.Pod()
	pods.Missing = nil
	pod.Namespace, pod.Name = t.GetNamespace(), "preflight"
	pod.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: pods.Owner.GroupVersion().String(), Kind: pods.Owner.Kind, Name: t.GetName(), UID: fit.StandInUID, Controller: new(true),
	}}
	borrowed := s.standIn(ctx, pod, pods)
	if ns := s.Namespaces[pod.Namespace]; ns == nil || ns.Absent || t.settled || t.Verdict.Refused != "" {
		return
	}
	writer := s.Group
	if writer.Account == "" {
		writer = tenancy.Group{Namespace: metav1.NamespaceSystem, Account: pods.Account}
	}
	ctx = apply.As(ctx, writer)
	may, err := s.writer().May(ctx, authorizationv1.ResourceAttributes{Verb: "create", Resource: "pods", Namespace: pod.Namespace})
	if err != nil || !may {
		pods.Verdict.Skipped = "the account " + writer.Account + " may not create pods, so only the namespace's Pod Security labels, LimitRanges and quotas are checked"
		return
	}
	if err = s.Direct.Create(ctx, pod, client.DryRunAll); err == nil {
		pods.Admitted = pod
	}
	pods.Verdict = answer(err)
	switch text := strings.ToLower(strings.ReplaceAll(pods.Verdict.Refused, " ", "")); {
	case !strings.Contains(text, "serviceaccount"):
	case borrowed:
		pods.Verdict = fit.Verdict{Skipped: "their account does not exist yet, and " + render.DefaultAccount + " cannot stand in"}
	case s.gainsRights(pod.Namespace, accountOf(&pod.Spec)):
		// OpenShift, for one, admits a pod by what its account may use.
		pods.Verdict = fit.Verdict{Skipped: "their account is refused, and does not have its new rights yet"}
	}
}

func accountOf(spec *corev1.PodSpec) string {
	return cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount, render.DefaultAccount)
}

// gainsRights reports whether the batch has a new binding for an account.
func (s *survey) gainsRights(namespace, account string) bool {
	wanted := subjectKey(rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: account}, namespace)
	return slices.ContainsFunc(s.trials, func(t *trial) bool {
		var subjects []rbacv1.Subject
		switch binding := t.Resource.(type) {
		case *rbacv1.RoleBinding:
			subjects = binding.Subjects
		case *rbacv1.ClusterRoleBinding:
			subjects = binding.Subjects
		}
		return t.Live == nil && slices.ContainsFunc(subjects, func(subject rbacv1.Subject) bool { return subjectKey(subject, t.GetNamespace()) == wanted })
	})
}

// standIn takes out of pod what does not exist yet, and notes what the batch does
// not bring either. It reports whether the pod now has another account.
func (s *survey) standIn(ctx context.Context, pod *corev1.Pod, pods *fit.Pods) (borrowed bool) {
	absent := func(err error, key fit.Key) bool {
		if apierrors.IsNotFound(err) && s.Find(key) == nil {
			pods.Missing = append(pods.Missing, key.String())
		}
		return apierrors.IsNotFound(err)
	}
	class := func(kind schema.GroupVersionKind, name string) bool {
		_, err := s.metadata(ctx, kind, client.ObjectKey{Name: name})
		return absent(err, fit.Key{GroupKind: kind.GroupKind(), Name: name})
	}
	spec := &pod.Spec
	account := accountOf(spec)
	err := s.Cached.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: account}, &corev1.ServiceAccount{})
	if borrowed = err != nil; account != render.DefaultAccount && absent(err, fit.Key{GroupKind: schema.GroupKind{Kind: "ServiceAccount"}, Namespace: pod.Namespace, Name: account}) {
		spec.ServiceAccountName, spec.DeprecatedServiceAccount = render.DefaultAccount, ""
	}
	if spec.PriorityClassName != "" && class(schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"), spec.PriorityClassName) {
		spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = "", nil, nil
	}
	if spec.RuntimeClassName != nil && *spec.RuntimeClassName != "" && class(nodev1.SchemeGroupVersion.WithKind("RuntimeClass"), *spec.RuntimeClassName) {
		spec.RuntimeClassName, spec.Overhead = nil, nil
	}
	return borrowed
}
