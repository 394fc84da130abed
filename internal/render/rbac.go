package render

import (
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/tenancy"
)

// LabelPromoted marks the twin of a Role or RoleBinding for another namespace, or for all.
const LabelPromoted = davit.Prefix + "promoted"

// DefaultAccount is in every namespace, and never belongs to an operator.
const DefaultAccount = "default"

// Accounts returns the sorted names of the ServiceAccounts that csv asks
// permissions for.
func Accounts(csv *v1alpha1.ClusterServiceVersion) []string {
	strategy := csv.Spec.InstallStrategy.StrategySpec
	var names []string
	for _, p := range slices.Concat(strategy.Permissions, strategy.ClusterPermissions) {
		names = append(names, p.ServiceAccountName)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (op *Operator) addAccounts() {
	for _, name := range Accounts(op.CSV) {
		if name == DefaultAccount {
			continue
		}
		shipped := slices.IndexFunc(op.Objects, func(o Object) bool {
			_, isAccount := o.Resource.(*corev1.ServiceAccount)
			return isAccount && o.GetName() == name
		})
		if shipped >= 0 {
			op.Objects[shipped].Owned = true
			continue
		}
		account := &corev1.ServiceAccount{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: rbacv1.ServiceAccountKind},
			ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: op.CSV.Namespace},
		}
		addLabels(account)
		op.Objects = append(op.Objects, Object{Resource: account, Owned: true})
	}
}

// permissions renders a role and a binding for each distinct entry of the CSV.
func permissions(csv *v1alpha1.ClusterServiceVersion) []Object {
	var objects []Object
	strategy := csv.Spec.InstallStrategy.StrategySpec
	for _, g := range grants(csv, "Role", strategy.Permissions) {
		objects = append(objects, g.within(csv.Namespace, g.meta())...)
	}
	for _, g := range grants(csv, "ClusterRole", strategy.ClusterPermissions) {
		objects = append(objects, g.clusterWide()...)
	}
	return objects
}

// Promoted returns the roles and bindings that extend namespaced permissions of
// csv to the other targets of its group.
func Promoted(csv *v1alpha1.ClusterServiceVersion, group tenancy.Group, permissions []v1alpha1.StrategyDeploymentPermissions) []Resource {
	readNamespaces := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"get", "list", "watch"}}
	var out []Resource
	for _, g := range grants(csv, "Role", permissions) {
		for _, target := range group.Targets {
			var objects []Object
			switch target {
			case csv.Namespace:
			case corev1.NamespaceAll:
				g.Rules = append(slices.Clone(g.Rules), readNamespaces)
				objects = g.clusterWide()
			default:
				// Their labels name the CSV's copy there.
				meta := g.meta()
				maps.DeleteFunc(meta.Labels, func(key, _ string) bool { return strings.HasPrefix(key, ComponentPrefix) })
				meta.Labels[LabelOwnerNamespace], meta.Labels[v1alpha1.CopiedLabelKey] = target, csv.Namespace
				objects = g.within(target, meta)
			}
			for _, o := range objects {
				addLabels(o, map[string]string{LabelPromoted: "true"})
				out = append(out, o.Resource)
			}
		}
	}
	return out
}

// grant is one entry of a CSV's permissions.
type grant struct {
	v1alpha1.StrategyDeploymentPermissions
	csv        *v1alpha1.ClusterServiceVersion
	name, hash string
}

func grants(csv *v1alpha1.ClusterServiceVersion, kind string, entries []v1alpha1.StrategyDeploymentPermissions) []grant {
	var out []grant
	seen := map[string]bool{}
	for _, entry := range entries {
		// With the namespace in the hash, cluster-scoped names differ between installs.
		g := grant{StrategyDeploymentPermissions: entry, csv: csv, hash: hash(kind, csv.Namespace, csv.Name, entry)}
		prefix := csv.Name
		if kind == "Role" {
			prefix += "-" + entry.ServiceAccountName
		}
		prefix = prefix[:min(len(prefix), validation.DNS1123LabelMaxLength-len(g.hash)-1)]
		g.name = strings.TrimRight(prefix, "-.") + "-" + g.hash
		if !seen[g.name] {
			seen[g.name] = true
			out = append(out, g)
		}
	}
	return out
}

func (g grant) meta() metav1.ObjectMeta {
	meta := labelled(g.csv, g.name)
	meta.Labels[LabelPermissionsHash] = g.hash
	return meta
}

func (g grant) ref(kind string) rbacv1.RoleRef {
	return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: g.name}
}

func (g grant) subjects() []rbacv1.Subject {
	return []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: g.ServiceAccountName, Namespace: g.csv.Namespace}}
}

func (g grant) within(namespace string, meta metav1.ObjectMeta) []Object {
	meta.Namespace = namespace
	return []Object{
		{Owned: true, Resource: &rbacv1.Role{TypeMeta: rbacType("Role"), ObjectMeta: meta, Rules: g.Rules}},
		{Owned: true, Resource: &rbacv1.RoleBinding{TypeMeta: rbacType("RoleBinding"), ObjectMeta: *meta.DeepCopy(), RoleRef: g.ref("Role"), Subjects: g.subjects()}},
	}
}

func (g grant) clusterWide() []Object {
	return []Object{
		{Resource: &rbacv1.ClusterRole{TypeMeta: rbacType("ClusterRole"), ObjectMeta: g.meta(), Rules: g.Rules}},
		{Resource: &rbacv1.ClusterRoleBinding{TypeMeta: rbacType("ClusterRoleBinding"), ObjectMeta: g.meta(), RoleRef: g.ref("ClusterRole"), Subjects: g.subjects()}},
	}
}

func rbacType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}
