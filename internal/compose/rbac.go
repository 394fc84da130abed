package compose

import (
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/rbac"
	"github.com/davit/davit/internal/render"
)

type permission = v1alpha1.StrategyDeploymentPermissions

// role is a Role or a ClusterRole.
type role struct {
	object *object
	rbacv1.ClusterRole
	// folded is set if the CSV has its rules, and needed if it must be shipped all the same.
	folded, needed bool
}

// binding is a RoleBinding or a ClusterRoleBinding.
type binding struct {
	object *object
	rbacv1.RoleBinding
}

func (f *folder) bindings() []*binding {
	var out []*binding
	for _, o := range f.of(bindingKind, clusterBinding) {
		if b := (&binding{object: o}); o.decode(&b.RoleBinding, f.report) {
			out = append(out, b)
		}
	}
	return out
}

// roles returns those that a binding in the operator's namespace can name, by KIND/NAME.
func (f *folder) roles() map[string]*role {
	roles := map[string]*role{}
	for _, o := range f.of(roleKind, clusterRoleKind) {
		r, key := &role{object: o}, o.GVK.Kind+"/"+o.Name
		if !o.decode(&r.ClusterRole, f.report) || o.is(roleKind) && !f.isHome(r.Namespace) {
			continue
		}
		if other := roles[key]; other != nil && !same(other.Rules, r.Rules) {
			f.conflict(o.File, "%s is in two namespaces with different rules, and a bundle has one namespace", o).WithRemedy("rename one of the two")
		}
		roles[key] = r
	}
	return roles
}

// foldRBAC turns each binding of the operator's accounts into an entry of the CSV.
func (f *folder) foldRBAC() {
	shipped := map[string]bool{}
	for _, o := range f.of(accountKind) {
		shipped[o.Name] = shipped[o.Name] || f.isHome(o.fields.GetNamespace())
	}
	roles, granted := f.roles(), map[bool][]permission{}
	for _, b := range f.bindings() {
		clusterWide, r := b.object.is(clusterBinding), roles[b.RoleRef.Kind+"/"+b.RoleRef.Name]
		if !clusterWide && !f.isHome(b.Namespace) {
			continue
		}
		var rest []rbacv1.Subject
		for _, s := range b.Subjects {
			own := s.Kind == accountKind.Kind && f.isHome(s.Namespace) &&
				(f.accounts[s.Name] || shipped[s.Name] || b.object.labelled(render.LabelPermissionsHash))
			if own && r != nil && r.AggregationRule == nil && f.folds(b, s.Name) {
				granted[clusterWide] = append(granted[clusterWide], permission{ServiceAccountName: s.Name, Rules: append([]rbacv1.PolicyRule{}, r.Rules...)})
				r.folded = true
				continue
			}
			if own {
				s.Namespace = "" // An install fills in its own.
			}
			rest = append(rest, s)
		}
		if b.object.taken = len(rest) == 0 && len(b.Subjects) > 0; b.object.taken {
			continue
		}
		if r != nil {
			r.needed = true
		}
		if len(rest) > 0 {
			b.object.fields.Object["subjects"] = untyped(rest)
		}
	}
	f.grant(granted[false], granted[true])
	takeRoles(roles)
}

// folds reports whether the CSV is to say that b binds an account of the operator.
func (f *folder) folds(b *binding, account string) bool {
	if b.object.labelled(render.LabelManaged) {
		// It was installed from a bundle, and goes back to where that had it.
		return b.object.labelled(render.LabelPermissionsHash)
	}
	// A CSV's permissions reach every namespace that the operator watches, which
	// an operand's account must not gain.
	return f.accounts[account] || b.object.is(clusterBinding)
}

// grant puts the entries in place of those that the base has for the same
// accounts in the same list.
func (f *folder) grant(namespaced, clusterWide []permission) {
	s := f.strategy()
	s.ClusterPermissions = f.replaceGrants("clusterPermissions", s.ClusterPermissions, clusterWide, nil)
	s.Permissions = f.replaceGrants("permissions", s.Permissions, namespaced, s.ClusterPermissions)
}

// replaceGrants warns of each old rule that neither the entries nor wider allow.
func (f *folder) replaceGrants(list string, old, entries, wider []permission) []permission {
	var kept []permission
	for _, p := range old {
		if !slices.ContainsFunc(entries, func(e permission) bool { return e.ServiceAccountName == p.ServiceAccountName }) {
			kept = append(kept, p)
			continue
		}
		var held []rbacv1.PolicyRule
		for _, e := range slices.Concat(entries, wider) {
			if e.ServiceAccountName == p.ServiceAccountName {
				held = append(held, e.Rules...)
			}
		}
		for _, rule := range p.Rules {
			if !rbac.Covers(held, rule) {
				f.leftOut(f.source.baseOrigin, "the manifests replace the %s of the account %s, and lack the rule %s", list, p.ServiceAccountName, encode(rule)).
					WithRemedy("add it to a role in the manifests, or take it out of the base")
			}
		}
	}
	return append(kept, distinct(entries, func(p permission) string { return string(encode(p)) })...)
}

// takeRoles leaves a folded role to be shipped only if something else refers to it.
func takeRoles(roles map[string]*role) {
	var selectors []labels.Selector
	named := map[string]bool{}
	for _, r := range roles {
		for _, rule := range r.Rules {
			for _, name := range rule.ResourceNames {
				named[name] = named[name] || slices.Contains(rule.APIGroups, rbacGroup)
			}
		}
		if r.AggregationRule == nil {
			continue
		}
		for _, s := range r.AggregationRule.ClusterRoleSelectors {
			if selector, err := metav1.LabelSelectorAsSelector(&s); err == nil {
				selectors = append(selectors, selector)
			}
		}
	}
	for _, r := range roles {
		aggregated := slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(labels.Set(r.Labels)) }) ||
			slices.ContainsFunc(slices.Collect(maps.Keys(r.Labels)), func(key string) bool { return strings.Contains(key, "aggregate-to-") })
		r.object.taken = r.folded && !r.needed && !named[r.Name] && !aggregated
	}
}

// foldAccounts leaves the accounts of Deployments to the CSV: validators refuse
// a bundle that ships one.
func (f *folder) foldAccounts() {
	listed, known := map[string]bool{}, map[string]bool{render.DefaultAccount: true}
	for _, name := range render.Accounts(f.CSV) {
		listed[name], known[name] = true, true
	}
	for _, o := range f.of(accountKind) {
		var account corev1.ServiceAccount
		if !o.decode(&account, f.report) || !f.isHome(account.Namespace) {
			continue
		}
		annotations := authored(account.Annotations)
		if !f.accounts[o.Name] {
			o.taken = listed[o.Name] && annotations == nil && authored(account.Labels) == nil &&
				len(account.ImagePullSecrets)+len(account.Secrets) == 0 && account.AutomountServiceAccountToken == nil
			continue
		}
		o.taken = true
		if !known[o.Name] {
			// Only an entry makes an install create the account.
			f.strategy().Permissions = append(f.strategy().Permissions, permission{ServiceAccountName: o.Name, Rules: []rbacv1.PolicyRule{}})
			known[o.Name] = true
		}
		var secrets []string
		for _, secret := range account.Secrets {
			secrets = append(secrets, secret.Name)
		}
		f.loses(o, "annotations", slices.Sorted(maps.Keys(annotations)))
		f.loses(o, "labels", slices.Sorted(maps.Keys(authored(account.Labels))))
		f.loses(o, "secrets", secrets)
		f.inherit(&account)
	}
	for _, d := range f.deployments() {
		if !known[accountOf(d)] {
			f.doubtful(f.label(), "the Deployment %s runs as the account %s, which no manifest creates", d.Name, accountOf(d))
		}
	}
}

// inherit writes into the pods of an account what admission would take from it.
func (f *folder) inherit(account *corev1.ServiceAccount) {
	for _, d := range f.deployments() {
		if accountOf(d) != account.Name {
			continue
		}
		pod := &d.Spec.Template.Spec
		if len(pod.ImagePullSecrets) == 0 {
			pod.ImagePullSecrets = slices.Clone(account.ImagePullSecrets)
		}
		if pod.AutomountServiceAccountToken == nil && !ptr.Deref(account.AutomountServiceAccountToken, true) {
			pod.AutomountServiceAccountToken = account.AutomountServiceAccountToken
		}
	}
}
