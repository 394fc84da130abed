package inventory

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
)

func rule(resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: verbs}
}

// granting gives one account local rules and global ones.
func granting(local, global []rbacv1.PolicyRule) Inventory {
	meta := metav1.ObjectMeta{Namespace: "ns", Name: "r"}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "ns", Name: "shop"}}
	return Inventory{
		{Resource: &rbacv1.Role{ObjectMeta: meta, Rules: local}},
		{Resource: &rbacv1.ClusterRole{ObjectMeta: meta, Rules: global}},
		{Resource: &rbacv1.RoleBinding{Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "r"}}},
		{Resource: &rbacv1.ClusterRoleBinding{Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "r"}}},
	}
}

func TestAdded(t *testing.T) {
	type rules = []rbacv1.PolicyRule
	const shop = "ServiceAccount shop"
	foreign := append(granting(nil, nil), Item{Resource: &rbacv1.ClusterRoleBinding{
		Subjects: []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "all"}}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "admin"},
	}})
	for name, c := range map[string]struct {
		previous, next Inventory
		want           []catalogs.Permission
	}{
		"narrower": {granting(nil, rules{rule("pods", "*")}), granting(rules{rule("pods", "get")}, nil), nil},
		"one more verb": {
			granting(rules{rule("pods", "get")}, nil), granting(rules{rule("pods", "get", "delete")}, nil),
			[]catalogs.Permission{{Subject: shop, Rules: rules{rule("pods", "delete")}}},
		},
		"wider reach": {
			granting(rules{rule("secrets", "get")}, nil), granting(nil, rules{rule("secrets", "get")}),
			[]catalogs.Permission{{Subject: shop, ClusterWide: true, Rules: rules{rule("secrets", "get")}}},
		},
		"a role of the cluster": {nil, foreign, []catalogs.Permission{{Subject: "Group all", ClusterWide: true, Roles: []string{"ClusterRole admin"}}}},
	} {
		if diff := cmp.Diff(c.want, Added(c.previous, c.next)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestSecretsAreMasked(t *testing.T) {
	secret := func(same, changed string) Inventory {
		return Inventory{{Resource: &corev1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Name: "keys", Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: same}},
			Data:       map[string][]byte{"same": []byte(same)}, StringData: map[string]string{"other": changed},
		}}}
	}
	written, _ := Compare(secret("hunter1", "hunter2"), secret("hunter1", "hunter3"), true)
	shown := written[0].Previous + written[0].Manifest
	if strings.Contains(shown, "hunter") || strings.Contains(shown, "aHVudGVy") || !strings.Contains(shown, `{"other":"(hidden, changed)","same":"(hidden)"}`) {
		t.Errorf("got %s", shown)
	}
}
