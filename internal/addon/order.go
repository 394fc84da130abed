package addon

import (
	"cmp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Stage is objects that can be written at once, when all before them are.
type Stage struct {
	Objects []*Object
	// Healthy are those of earlier stages that must be healthy as well.
	Healthy []*Object
}

// Rank is the place of a kind in the order of writing. Pruning goes the other way.
type Rank int

// The ranks.
const (
	// RankDefinition is namespaces and CRDs.
	RankDefinition Rank = iota
	// RankSetting is what others refer to, or are admitted by.
	RankSetting
	// RankBinding is what refers to those.
	RankBinding
	// RankWorkload is what makes pods.
	RankWorkload
	// RankHook is what has the API server call pods, or refuse objects.
	RankHook
	// RankCustom is all else. It may need a hook to be admitted.
	RankCustom
)

var (
	accountKind     = schema.GroupKind{Kind: "ServiceAccount"}
	clusterRoleKind = schema.GroupKind{Group: rbacv1.GroupName, Kind: "ClusterRole"}
)

// RankOf returns that of a kind.
func RankOf(kind schema.GroupKind) Rank {
	switch kind.String() {
	case NamespaceKind.String(), CRDKind.String():
		return RankDefinition
	case "Service", "PersistentVolumeClaim", "RoleBinding." + rbacv1.GroupName, "ClusterRoleBinding." + rbacv1.GroupName:
		return RankBinding
	case "Pod", "ReplicationController":
		return RankWorkload
	}
	switch kind.Group {
	case "", rbacv1.GroupName, "scheduling.k8s.io", "storage.k8s.io", "node.k8s.io":
		return RankSetting
	case "networking.k8s.io":
		if kind.Kind == "Ingress" {
			return RankCustom
		}
		return RankSetting
	case "apps", "batch", "autoscaling", "policy":
		return RankWorkload
	case "admissionregistration.k8s.io", APIServiceKind.Group:
		return RankHook
	}
	return RankCustom
}

func (o *Object) rank() Rank {
	switch kind := o.Key().GroupKind; {
	case kind == schema.GroupKind{Kind: "Service"} && strings.ContainsAny(o.text("spec", "clusterIP"), ".:"):
		return RankSetting // Another Service could be given its address.
	case kind == SecretKind && o.text("type") == string(corev1.SecretTypeServiceAccountToken):
		return RankBinding // Without its account, it is deleted.
	default:
		return RankOf(kind)
	}
}

// order cuts the list at each gate, and sorts each part by rank. Namespaces and
// CRDs go before all, and what a gate's pods need goes before that gate.
func order(objects []*Object) []Stage {
	var stages []Stage
	var awaited []*Object
	placed := map[*Object]bool{}
	add := func(part []*Object) (workloads []*Object) {
		for rank := range RankCustom + 1 {
			var stage Stage
			for _, o := range part {
				if !placed[o] && o.rank() == rank {
					placed[o], stage.Objects = true, append(stage.Objects, o)
				}
			}
			if len(stage.Objects) > 0 {
				stage.Healthy, awaited = awaited, nil
				stages = append(stages, stage)
			}
			if rank == RankWorkload {
				workloads = stage.Objects
			}
		}
		return workloads
	}
	definitions := slices.DeleteFunc(slices.Clone(objects), func(o *Object) bool { return o.rank() != RankDefinition })
	add(definitions)
	awaited = definitions
	for i, o := range objects {
		if o.Gate {
			before := add(slices.Concat(objects[:i], needs(o, objects)))
			stages = append(stages, Stage{Objects: []*Object{o}, Healthy: slices.Concat(awaited, before)})
			placed[o], awaited = true, []*Object{o}
		}
	}
	add(objects)
	return stages
}

// needs returns the objects that the pods of a Job name, and their account's rights.
func needs(o *Object, objects []*Object) []*Object {
	var job batchv1.Job
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &job) // The dry run tells what is malformed.
	pod := job.Spec.Template.Spec
	account := cmp.Or(pod.ServiceAccountName, "default")
	named := namedBy(pod)
	named[Key{accountKind, job.Namespace, account}] = true
	for _, other := range objects {
		if role, binds := other.Binds(job.Namespace, account); binds {
			named[other.Key()], named[role] = true, true
		}
	}
	return slices.DeleteFunc(slices.Clone(objects), func(other *Object) bool {
		key := other.Key()
		local := key.Namespace == job.Namespace || key.Namespace == ""
		return !named[key] && (!local || !named[Key{GroupKind: schema.GroupKind{Kind: key.Kind}, Name: key.Name}])
	})
}

// namedBy returns keys that have only a kind and a name.
func namedBy(pod corev1.PodSpec) map[Key]bool {
	named := map[Key]bool{}
	note := func(kind, name string) { named[Key{GroupKind: schema.GroupKind{Kind: kind}, Name: name}] = true }
	note("PriorityClass", pod.PriorityClassName)
	for _, secret := range pod.ImagePullSecrets {
		note("Secret", secret.Name)
	}
	for _, v := range pod.Volumes {
		note("ConfigMap", or(v.ConfigMap).Name)
		note("Secret", or(v.Secret).SecretName)
		note("PersistentVolumeClaim", or(v.PersistentVolumeClaim).ClaimName)
		for _, source := range or(v.Projected).Sources {
			note("ConfigMap", or(source.ConfigMap).Name)
			note("Secret", or(source.Secret).Name)
		}
	}
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, source := range c.EnvFrom {
			note("ConfigMap", or(source.ConfigMapRef).Name)
			note("Secret", or(source.SecretRef).Name)
		}
		for _, variable := range c.Env {
			note("ConfigMap", or(or(variable.ValueFrom).ConfigMapKeyRef).Name)
			note("Secret", or(or(variable.ValueFrom).SecretKeyRef).Name)
		}
	}
	return named
}

func or[T any](pointer *T) *T { return cmp.Or(pointer, new(T)) }

// Binds reports whether the object binds a role to an account, and which.
func (o *Object) Binds(namespace, account string) (role Key, binds bool) {
	if key := o.Key(); key.Group != rbacv1.GroupName || RankOf(key.GroupKind) != RankBinding {
		return Key{}, false
	}
	var binding rbacv1.RoleBinding
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &binding) // The dry run tells what is malformed.
	role = Key{GroupKind: schema.GroupKind{Group: rbacv1.GroupName, Kind: binding.RoleRef.Kind}, Name: binding.RoleRef.Name}
	if role.GroupKind != clusterRoleKind {
		role.Namespace = binding.Namespace
	}
	return role, slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool {
		return s.Kind == rbacv1.ServiceAccountKind && s.Name == account && cmp.Or(s.Namespace, binding.Namespace) == namespace
	})
}
