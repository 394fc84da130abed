package userroles

import (
	"crypto/sha256"
	"fmt"
	"hash/fnv"
	"math/big"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

const (
	groupRolePrefix = "olm.og."
	crdKind         = "CustomResourceDefinition"
)

var levels = []struct {
	name  string
	verbs []string
}{
	{"admin", []string{rbacv1.VerbAll}},
	{"edit", []string{"create", "update", "patch", "delete"}},
	{"view", []string{"get", "list", "watch"}},
}

// api is one that a CSV has been found to provide.
type api struct {
	group, version, kind, resource string
	// name starts the names of its roles.
	name string
	// source is the CRD or APIService, with which the roles go.
	source metav1.OwnerReference
}

func (a api) key() string { return tenancy.API(a.group, a.version, a.kind) }

// roles returns those that join Kubernetes' admin, edit and view, and the groups' roles.
func (a api) roles() []*rbacv1.ClusterRole {
	role := func(suffix, level string, rule rbacv1.PolicyRule) *rbacv1.ClusterRole {
		return &rbacv1.ClusterRole{
			ObjectMeta: metav1.ObjectMeta{
				Name:            a.name + "-" + a.version + "-" + suffix,
				Labels:          map[string]string{render.LabelManaged: "true", rbacv1.GroupName + "/aggregate-to-" + level: "true", apiLabel(a.key(), level): "true"},
				OwnerReferences: []metav1.OwnerReference{a.source},
			},
			Rules: []rbacv1.PolicyRule{rule},
		}
	}
	var out []*rbacv1.ClusterRole
	for _, level := range levels {
		out = append(out, role(level.name, level.name, rbacv1.PolicyRule{APIGroups: []string{a.group}, Resources: []string{a.resource}, Verbs: level.verbs}))
	}
	if a.source.Kind == crdKind {
		out = append(out, role("crdview", "view", rbacv1.PolicyRule{
			APIGroups: []string{apiextensionsv1.GroupName}, Resources: []string{"customresourcedefinitions"}, ResourceNames: []string{a.name}, Verbs: []string{"get"},
		}))
	}
	return out
}

func apiLabel(key, level string) string {
	h := fnv.New64a()
	h.Write([]byte(key))
	return fmt.Sprintf("olm.opgroup.permissions/aggregate-to-%x-%s", h.Sum64(), level)
}

// groupRoles returns a group's roles, which gather those of apis.
func groupRoles(group tenancy.Group, apis []string) []*rbacv1.ClusterRole {
	// A name may be longer than a label's value.
	owner := strings.TrimRight(group.Name[:min(len(group.Name), validation.LabelValueMaxLength)], ".-")
	var out []*rbacv1.ClusterRole
	for _, level := range levels {
		sum := sha256.Sum224([]byte(group.Namespace + "/" + group.Name + "/" + level.name))
		role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{
			Name: groupRolePrefix + group.Name + "." + level.name + "-" + new(big.Int).SetBytes(sum[:]).Text(62),
			Labels: map[string]string{
				render.LabelManaged: "true", render.LabelOwner: owner,
				render.LabelOwnerNamespace: group.Namespace, render.LabelOwnerKind: operatorsv1.OperatorGroupKind,
			},
		}}
		// The API server refuses a rule without selectors.
		if len(apis) > 0 {
			role.AggregationRule = &rbacv1.AggregationRule{}
		}
		for _, key := range apis {
			role.AggregationRule.ClusterRoleSelectors = append(role.AggregationRule.ClusterRoleSelectors,
				metav1.LabelSelector{MatchLabels: map[string]string{apiLabel(key, level.name): "true"}})
		}
		out = append(out, role)
	}
	return out
}

// groupNamespace returns that of the group whose role this is, or "".
func groupNamespace(role metav1.Object) string {
	if labels := role.GetLabels(); strings.HasPrefix(role.GetName(), groupRolePrefix) && labels[render.LabelOwnerKind] == operatorsv1.OperatorGroupKind {
		return labels[render.LabelOwnerNamespace]
	}
	return ""
}
