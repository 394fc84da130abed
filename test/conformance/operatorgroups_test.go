package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

var everyInstallMode = []v1alpha1.InstallModeType{
	v1alpha1.InstallModeTypeOwnNamespace, v1alpha1.InstallModeTypeSingleNamespace, v1alpha1.InstallModeTypeMultiNamespace, v1alpha1.InstallModeTypeAllNamespaces,
}

func supportOnly(c *csv, modes ...v1alpha1.InstallModeType) {
	c.Spec.InstallModes = nil
	for _, mode := range everyInstallMode {
		c.Spec.InstallModes = append(c.Spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: slices.Contains(modes, mode)})
	}
}

// anyModeOperator supports every install mode, and is changed further by edits.
func anyModeOperator(n *rig.Namespace, name string, edits ...func(*csv)) fixture.Operator {
	o := operator(n, name)
	o.EditCSV = func(c *csv) {
		supportOnly(c, everyInstallMode...)
		for _, edit := range edits {
			edit(c)
		}
	}
	return o
}

func retargetGroup(n *rig.Namespace, targets ...string) {
	n.Helper()
	rig.Edit(n, "group", func(g *operatorGroup) { g.Spec.TargetNamespaces = targets })
}

func awaitGroupTargets(n *rig.Namespace, targets ...string) {
	n.Helper()
	slices.Sort(targets)
	rig.Await(n, "group", func(g *operatorGroup) bool {
		return g.Status.LastUpdated != nil && slices.Equal(slices.Sorted(slices.Values(g.Status.Namespaces)), targets)
	})
}

func awaitProvidedAPIs(n *rig.Namespace, operators ...fixture.Operator) {
	n.Helper()
	rig.Await(n, "group", func(g *operatorGroup) bool { return g.Annotations["olm.providedAPIs"] == providedAPIList(operators...) })
}

func providedAPIList(operators ...fixture.Operator) string {
	var apis []string
	for _, o := range operators {
		apis = append(apis, "Widget.v1."+o.Group())
	}
	slices.Sort(apis)
	return strings.Join(apis, ",")
}

// userAccess is a question for the API server's authorizer.
type userAccess struct{ user, verb, group, resource, namespace string }

func (a userAccess) allowed(n *rig.Namespace) bool {
	n.Helper()
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: a.user, ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: a.verb, Group: a.group, Resource: a.resource, Namespace: a.namespace},
	}}
	n.Create(review)
	return review.Status.Allowed
}

func (a userAccess) await(n *rig.Namespace, allowed bool) {
	n.Helper()
	sandboxtest.Eventually(n.TB, fmt.Sprintf("%+v to be %t", a, allowed), func() error {
		if a.allowed(n) != allowed {
			return fmt.Errorf("it is %t", !allowed)
		}
		return nil
	})
}

// listsWidgets asks about the account of an operator that is installed in n.
func listsWidgets(n *rig.Namespace, o fixture.Operator, namespace string) userAccess {
	return userAccess{"system:serviceaccount:" + n.Name + ":" + o.Package, "list", o.Group(), "widgets", namespace}
}

// userWithRole binds a new user to a ClusterRole in the namespace.
func userWithRole(n *rig.Namespace, role string) string {
	n.Helper()
	binding := &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, GenerateName: "user-"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: n.Name + "-" + role}},
	}
	n.Create(binding)
	return binding.Subjects[0].Name
}

// awaitGroupRoles returns the names of the group's ClusterRoles once there are that many. They sort as admin, edit, view.
func awaitGroupRoles(n *rig.Namespace, count int) (names []string) {
	n.Helper()
	sandboxtest.Eventually(n.TB, "the group's ClusterRoles", func() error {
		var roles rbacv1.ClusterRoleList
		n.Must(n.Client.List(n.Context(), &roles, client.MatchingLabels{"olm.owner": "group", "olm.owner.namespace": n.Name, "olm.owner.kind": "OperatorGroup"}))
		names = nil
		for _, role := range roles.Items {
			names = append(names, role.Name)
		}
		if len(names) != count {
			return fmt.Errorf("they are %v", names)
		}
		return nil
	})
	slices.Sort(names)
	return names
}

func pickNamespace(n *rig.Namespace, value string) {
	n.Helper()
	rig.Edit(n, n.Name, func(ns *corev1.Namespace) { ns.Labels["picked-by"] = value })
}

func awaitTargetLabel(n *rig.Namespace, group *operatorGroup, wanted bool) {
	n.Helper()
	rig.Await(n, n.Name, func(ns *corev1.Namespace) bool {
		_, has := ns.Labels["olm.operatorgroup.uid/"+string(group.UID)]
		return has == wanted
	})
}

func Test149_161_GroupBySelector(t *testing.T) {
	t.Parallel()
	n, a, b := namespace(t), namespace(t), namespace(t)
	pickNamespace(a, n.Name)
	group := &operatorGroup{ObjectMeta: n.Meta("group"), Spec: operatorsv1.OperatorGroupSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"picked-by": n.Name}},
	}}
	n.Create(group)
	awaitGroupTargets(n, a.Name)
	awaitTargetLabel(a, group, true)

	pickNamespace(b, n.Name)
	awaitGroupTargets(n, a.Name, b.Name)
	awaitTargetLabel(b, group, true)

	pickNamespace(a, "nobody")
	pickNamespace(b, "nobody")
	awaitGroupTargets(n)
	awaitTargetLabel(a, group, false)
	o := anyModeOperator(n, "idle")
	n.ByHand(o)
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonNoTargetNamespaces)
	pickNamespace(a, n.Name)
	n.AwaitSucceeded(o.Name())
}

func Test150_151_152_AnnotationsAndPromotion(t *testing.T) {
	t.Parallel()
	n, a, b := namespace(t), namespace(t), namespace(t)
	n.Group("group", a.Name, b.Name)
	o := anyModeOperator(n, "promoted")
	install(n, o)
	annotated := func(targets ...string) {
		t.Helper()
		slices.Sort(targets)
		has := func(got map[string]string) bool {
			list, present := got["olm.targetNamespaces"]
			return present && list == strings.Join(targets, ",") && got["olm.operatorGroup"] == "group" && got["olm.operatorNamespace"] == n.Name
		}
		rig.Await(n, o.Name(), func(c *csv) bool { return has(c.Annotations) })
		rig.Await(n, o.Package, func(d *appsv1.Deployment) bool { return has(d.Spec.Template.Annotations) })
	}
	everywhere := listsWidgets(n, o, "")
	readsNamespaces := userAccess{everywhere.user, "watch", "", "namespaces", ""}
	annotated(a.Name, b.Name)
	listsWidgets(n, o, a.Name).await(n, true)
	listsWidgets(n, o, b.Name).await(n, true)
	rig.Want(n, "access to all namespaces", everywhere.allowed(n) || readsNamespaces.allowed(n), false)

	retargetGroup(n)
	annotated()
	everywhere.await(n, true)
	readsNamespaces.await(n, true)

	// OLM would leave the ClusterRoles in place.
	retargetGroup(n, a.Name)
	annotated(a.Name)
	readsNamespaces.await(n, false)
	listsWidgets(n, o, b.Name).await(n, false)
	listsWidgets(n, o, a.Name).await(n, true)

	n.Delete(rig.Get[subscription](n, o.Package))
	n.Delete(rig.Get[csv](n, o.Name()))
	listsWidgets(n, o, a.Name).await(n, false)
}

func TestPromotedRolesGoWithACSVThatSkipsItsFinalizer(t *testing.T) {
	t.Parallel()
	n, a := namespace(t), namespace(t)
	n.Group("group", a.Name)
	o := anyModeOperator(n, "forced")
	n.ByHand(o)
	listsWidgets(n, o, a.Name).await(n, true)
	// With this label it is no longer an install, and is never finalized as one.
	rig.Edit(n, o.Name(), func(c *csv) { metav1.SetMetaDataLabel(&c.ObjectMeta, "olm.copiedFrom", "nowhere") })
	rig.AwaitGone[csv](n, o.Name())
	listsWidgets(n, o, a.Name).await(n, false)
}

// Kubernetes' aggregation makes this request for a role that has just been deleted.
func TestGroupRoleThatAggregationBringsBackGoes(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	for _, manager := range []string{"kubectl", "clusterrole-aggregation-controller"} {
		role := rbacapply.ClusterRole("olm.og.gone.view-" + manager).WithRules(rbacapply.PolicyRule().WithAPIGroups("example.com").WithResources("widgets").WithVerbs("get"))
		n.Must(n.Client.Apply(n.Context(), role, client.FieldOwner(manager)))
	}
	rig.AwaitGone[rbacv1.ClusterRole](n, "olm.og.gone.view-clusterrole-aggregation-controller")
	n.Must(n.Client.Get(n.Context(), client.ObjectKey{Name: "olm.og.gone.view-kubectl"}, &rbacv1.ClusterRole{}))
}

func Test153_154_RolesForUsers(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	planned, manual := operator(n, "planned"), operator(n, "manual")
	install(n, planned)
	n.ByHand(manual)
	for i, groupRole := range awaitGroupRoles(n, 3) {
		level := []string{"admin", "edit", "view"}[i]
		rig.Want(n, groupRole+" is named for its level", strings.HasPrefix(groupRole, "olm.og.group."+level+"-"), true)
		for _, user := range []string{userWithRole(n, groupRole), userWithRole(n, level)} {
			for _, o := range []fixture.Operator{planned, manual} {
				userAccess{user, []string{"deletecollection", "create", "list"}[i], o.Group(), "widgets", n.Name}.await(n, true)
				if level == "view" {
					rig.Want(n, user+" may create", userAccess{user, "create", o.Group(), "widgets", n.Name}.allowed(n), false)
				}
			}
		}
	}
	userAccess{n.Name + "-edit", "create", "operators.coreos.com", "subscriptions", n.Name}.await(n, true)
	rig.Want(n, "an admin may approve", userAccess{n.Name + "-admin", "update", "operators.coreos.com", "installplans", n.Name}.allowed(n), false)

	name := planned.CRD().Name + "-v1-crdview"
	role := rig.Await[rbacv1.ClusterRole](n, name, nil)
	rig.Want(n, "the CRDs that viewers see", role.Rules[0].ResourceNames, []string{planned.CRD().Name})
	rig.Edit(n, name, func(r *rbacv1.ClusterRole) { r.Rules[0].ResourceNames = nil })
	rig.Await(n, name, func(r *rbacv1.ClusterRole) bool { return len(r.Rules[0].ResourceNames) == 1 })
	n.Delete(role)
	rig.Await(n, name, func(r *rbacv1.ClusterRole) bool { return r.UID != role.UID })

	// A group's roles go with the group, and an API's with its CRD.
	n.Delete(rig.Get[subscription](n, planned.Package))
	n.Delete(rig.Get[csv](n, planned.Name()))
	userAccess{n.Name + "-" + awaitGroupRoles(n, 3)[2], "list", planned.Group(), "widgets", n.Name}.await(n, false)
	n.Delete(rig.Get[operatorGroup](n, "group"))
	awaitGroupRoles(n, 0)
	rig.Get[rbacv1.ClusterRole](n, name)
	n.Delete(planned.CRD())
	rig.AwaitGone[rbacv1.ClusterRole](n, name)
}

func TestAClaimToAnAPIGrantsNothing(t *testing.T) {
	t.Parallel()
	n, neighbour := tenant(t), tenant(t)
	theirs, unrelated := operator(neighbour, "theirs"), operator(n, "unrelated")
	install(neighbour, theirs)
	n.Create(unrelated.CRD())
	claimant := anyModeOperator(n, "claimant", func(c *csv) {
		c.Spec.CustomResourceDefinitions.Owned = append(c.Spec.CustomResourceDefinitions.Owned,
			v1alpha1.CRDDescription{Name: "operatorgroups.operators.coreos.com", Version: "v1", Kind: "OperatorGroup"},
			v1alpha1.CRDDescription{Name: theirs.CRD().Name, Version: "v1", Kind: "Widget"},
			v1alpha1.CRDDescription{Name: unrelated.CRD().Name, Version: "v1", Kind: "Widget"},
		)
		// A namespace's admin may pass on these rights.
		rules := &c.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules
		*rules = append(*rules, rbacv1.PolicyRule{APIGroups: []string{"operators.coreos.com", theirs.Group()}, Resources: []string{"operatorgroups", "widgets"}, Verbs: []string{"list"}})
	})
	n.ByHand(claimant)
	n.AwaitSucceeded(claimant.Name())
	namespaceAdmin, groupAdmin := userWithRole(n, "admin"), userWithRole(n, awaitGroupRoles(n, 3)[0])
	// Roles are written in the order of their names, and this one's is the last that is not a group's.
	marker := operator(n, "zz")
	n.ByHand(marker)
	for _, user := range []string{namespaceAdmin, groupAdmin} {
		userAccess{user, "deletecollection", claimant.Group(), "widgets", n.Name}.await(n, true)
		userAccess{user, "deletecollection", marker.Group(), "widgets", n.Name}.await(n, true)
		rig.Want(n, user+" may edit groups", userAccess{user, "update", "operators.coreos.com", "operatorgroups", n.Name}.allowed(n), false)
		rig.Want(n, user+" may use an unrelated CRD", userAccess{user, "list", unrelated.Group(), "widgets", n.Name}.allowed(n), false)
	}
	rig.Want(n, "the group's admin may use the neighbour's API", userAccess{groupAdmin, "list", theirs.Group(), "widgets", n.Name}.allowed(n), false)
}

func Test155_InstallModes(t *testing.T) {
	t.Parallel()
	n, a, b := tenant(t), namespace(t), namespace(t)
	o := anyModeOperator(n, "modes", func(c *csv) { supportOnly(c) })
	n.ByHand(o)
	own, single, multi, all := everyInstallMode[0], everyInstallMode[1], everyInstallMode[2], everyInstallMode[3]
	// Each step's targets ask for a mode that the step before does not support.
	for _, step := range []struct {
		targets []string
		modes   []v1alpha1.InstallModeType
	}{
		{[]string{n.Name}, []v1alpha1.InstallModeType{own}},
		{[]string{a.Name}, []v1alpha1.InstallModeType{single}},
		{[]string{a.Name, b.Name}, []v1alpha1.InstallModeType{multi}},
		{[]string{a.Name, n.Name}, []v1alpha1.InstallModeType{multi, own}},
		{nil, []v1alpha1.InstallModeType{all}},
	} {
		retargetGroup(n, step.targets...)
		n.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonUnsupportedOperatorGroup)
		rig.Edit(n, o.Name(), func(c *csv) { supportOnly(c, step.modes...) })
		n.AwaitSucceeded(o.Name())
	}
}

func Test156_157_ProvidedAPIs(t *testing.T) {
	t.Parallel()
	first, second, target := namespace(t), namespace(t), namespace(t)
	first.Group("group", target.Name)
	second.Group("group", target.Name)
	shared, other := anyModeOperator(first, "shared"), anyModeOperator(first, "other")
	holder := first.ByHand(shared)
	first.ByHand(other)
	awaitProvidedAPIs(first, shared, other)
	first.AwaitSucceeded(shared.Name())

	second.ByHand(shared)
	second.AwaitPhase(shared.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInterOperatorGroupOwnerConflict)
	awaitProvidedAPIs(second)
	awaitCopyOf(target, first, shared.Name())

	first.Delete(holder)
	awaitProvidedAPIs(first, other)
	second.AwaitSucceeded(shared.Name())
	awaitProvidedAPIs(second, shared)
	awaitCopyOf(target, second, shared.Name())
}

func Test158_StaticGroup(t *testing.T) {
	t.Parallel()
	static, n, elsewhere := namespace(t), namespace(t), namespace(t)
	reserved, unlisted := anyModeOperator(n, "reserved"), anyModeOperator(n, "unlisted")
	group := &operatorGroup{ObjectMeta: static.Meta("group"), Spec: operatorsv1.OperatorGroupSpec{TargetNamespaces: []string{n.Name}, StaticProvidedAPIs: true}}
	group.Annotations = map[string]string{"olm.providedAPIs": providedAPIList(reserved)}
	static.Create(group)
	awaitGroupTargets(static, n.Name)
	n.Group("group", n.Name)
	n.ByHand(reserved)
	n.AwaitPhase(reserved.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInterOperatorGroupOwnerConflict)
	static.ByHand(unlisted)
	static.AwaitPhase(unlisted.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonCannotModifyStaticOperatorGroupProvidedAPIs)

	retargetGroup(static, elsewhere.Name)
	n.AwaitSucceeded(reserved.Name())
	rig.Want(n, "the static list", rig.Get[operatorGroup](static, "group").Annotations, group.Annotations)
}

func Test159_WideningIntoAConflict(t *testing.T) {
	t.Parallel()
	widened, steady := tenant(t), tenant(t)
	o := anyModeOperator(widened, "widened")
	for _, n := range []*rig.Namespace{widened, steady} {
		n.ByHand(o)
		n.AwaitSucceeded(o.Name())
	}
	running := rig.Get[appsv1.Deployment](steady, o.Package)
	retargetGroup(widened)
	widened.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInterOperatorGroupOwnerConflict)
	awaitProvidedAPIs(widened)
	rig.AwaitGone[appsv1.Deployment](widened, o.Package)
	awaitProvidedAPIs(steady, o)
	rig.Want(steady, "the other Deployment", rig.Get[appsv1.Deployment](steady, o.Package).UID, running.UID)

	retargetGroup(widened, widened.Name)
	widened.AwaitSucceeded(o.Name())
}

func Test160_162_TargetLabels(t *testing.T) {
	t.Parallel()
	n, a, b := namespace(t), namespace(t), namespace(t)
	group := n.Group("group", a.Name, "no-such-namespace")
	awaitGroupTargets(n, a.Name, "no-such-namespace")
	awaitTargetLabel(a, group, true)
	retargetGroup(n, b.Name)
	awaitTargetLabel(b, group, true)
	awaitTargetLabel(a, group, false)
	retargetGroup(n)
	awaitGroupTargets(n, "")
	awaitTargetLabel(b, group, false)
	retargetGroup(n, a.Name)
	awaitTargetLabel(a, group, true)
	n.Delete(group)
	awaitTargetLabel(a, group, false)
}
