package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// awaitUnmet returns a CSV once it is Pending for these requirements alone,
// each given as its kind and status.
func awaitUnmet(n *rig.Namespace, name string, want ...string) *csv {
	n.Helper()
	return rig.Await(n, name, func(c *csv) bool {
		var unmet []string
		for _, r := range c.Status.RequirementStatus {
			if r.Status != v1alpha1.RequirementStatusReasonPresent {
				unmet = append(unmet, r.Kind+" "+string(r.Status))
			}
		}
		return c.Status.Phase == v1alpha1.CSVPhasePending && c.Status.Reason == v1alpha1.CSVReasonRequirementsNotMet && slices.Equal(unmet, want)
	})
}

func deploymentNamesIn(n *rig.Namespace) []string {
	n.Helper()
	var list appsv1.DeploymentList
	n.List(&list)
	var names []string
	for _, d := range list.Items {
		names = append(names, d.Name)
	}
	return names
}

func declaredDeployment(c *csv, i int) *v1alpha1.StrategyDeploymentSpec {
	return &c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[i]
}

// declareAnother adds a Deployment that is like the first.
func declareAnother(c *csv, name string) {
	d := declaredDeployment(c, 0).DeepCopy()
	d.Name, d.Spec.Selector.MatchLabels["app"], d.Spec.Template.Labels["app"] = name, name, name
	strategy := &c.Spec.InstallStrategy.StrategySpec
	strategy.DeploymentSpecs = append(strategy.DeploymentSpecs, *d)
}

// markAlongside annotates a CRD as installed with a CSV.
func markAlongside(c *crd, namespace, name string) {
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, fmt.Sprint("operatorframework.io/installed-alongside-", len(c.Annotations)), namespace+"/"+name)
}

func Test99_100_101_102_103_104_UnmetRequirementHoldsTheCSV(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		edit  func(*csv)
		unmet string
	}{
		"minKubeVersion": {func(c *csv) { c.Spec.MinKubeVersion = "9.0.0" }, "ClusterServiceVersion PresentNotSatisfied"},
		"CRD": {func(c *csv) {
			c.Spec.CustomResourceDefinitions.Required = []v1alpha1.CRDDescription{{Name: "ghosts.absent.example.com", Version: "v1", Kind: "Ghost"}}
		}, "CustomResourceDefinition NotPresent"},
		"APIService": {func(c *csv) {
			c.Spec.APIServiceDefinitions.Required = []v1alpha1.APIServiceDescription{{Name: "ghosts", Group: "absent.example.com", Version: "v1", Kind: "Ghost"}}
		}, "APIService NotPresent"},
		"native API": {func(c *csv) {
			c.Spec.NativeAPIs = []metav1.GroupVersionKind{{Group: "apps", Version: "v1", Kind: "Ghost"}}
		}, "Ghost NotPresent"},
		"permissions": {func(c *csv) {
			strategy := &c.Spec.InstallStrategy.StrategySpec
			strategy.ClusterPermissions = strategy.Permissions
		}, "ServiceAccount PresentNotSatisfied"},
		"CRD version": {func(c *csv) { c.Spec.CustomResourceDefinitions.Owned[0].Version = "v2" }, "CustomResourceDefinition NotPresent"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := tenant(t)
			o := operator(n, "needy")
			o.EditCSV = tc.edit
			o.EditCRD = func(c *crd) {
				c.Spec.Versions = append(c.Spec.Versions, c.Spec.Versions[0])
				c.Spec.Versions[1].Name, c.Spec.Versions[1].Served, c.Spec.Versions[1].Storage = "v2", false, false
			}
			n.ByHand(o)
			awaitUnmet(n, o.Name(), tc.unmet)
			rig.Want(n, "Deployments", deploymentNamesIn(n), nil)
		})
	}
}

func Test105_107_108_CSVFollowsItsRequirements(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "needy")
	c := o.CSV()
	c.Namespace = n.Name
	n.Create(c)
	awaitUnmet(n, o.Name(), "CustomResourceDefinition NotPresent", "ServiceAccount NotPresent")

	n.Create(o.CRD())
	n.Create(&corev1.ServiceAccount{ObjectMeta: n.Meta(o.Package)})
	awaitUnmet(n, o.Name(), "ServiceAccount PresentNotSatisfied")
	n.Create(&rbacv1.Role{ObjectMeta: n.Meta("by-hand"), Rules: c.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules})
	n.Create(&rbacv1.RoleBinding{
		ObjectMeta: n.Meta("by-hand"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "by-hand"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: o.Package}},
	})
	n.AwaitSucceeded(o.Name())
	for _, reason := range []v1alpha1.ConditionReason{v1alpha1.CSVReasonRequirementsNotMet, v1alpha1.CSVReasonRequirementsMet} {
		sandboxtest.Eventually(t, "the Event "+string(reason), func() error {
			var events corev1.EventList
			if n.List(&events, client.MatchingFields{"involvedObject.uid": string(c.UID), "reason": string(reason)}); len(events.Items) == 0 {
				return fmt.Errorf("%s has none", c.Name)
			}
			return nil
		})
	}

	n.Delete(o.CRD())
	awaitUnmet(n, o.Name(), "CustomResourceDefinition NotPresent")
	rig.AwaitGone[crd](n, o.CRD().Name)
	n.Create(o.CRD())
	n.AwaitSucceeded(o.Name())
}

func Test106_RequiredAPIServiceIsAvailable(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "client")
	o.EditCSV = func(c *csv) {
		c.Spec.APIServiceDefinitions.Required = []v1alpha1.APIServiceDescription{
			{Name: "packagemanifests", Group: "packages.operators.coreos.com", Version: "v1", Kind: "PackageManifest"},
		}
	}
	n.ByHand(o)
	met := slices.ContainsFunc(n.AwaitSucceeded(o.Name()).Status.RequirementStatus, func(r v1alpha1.RequirementStatus) bool {
		return r.Kind == "APIService" && r.Name == "v1.packages.operators.coreos.com" && r.Status == v1alpha1.RequirementStatusReasonPresent
	})
	rig.Want(n, "the APIService is listed as present", met, true)
}

func Test109_AccountOwnedBySomethingElse(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "borrower")
	holder := &corev1.ConfigMap{ObjectMeta: n.Meta("holder")}
	n.Create(holder)
	account := &corev1.ServiceAccount{ObjectMeta: n.Meta(o.Package)}
	account.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: holder.Name, UID: holder.UID}}
	n.Create(account)
	n.ByHand(o)
	n.AwaitSucceeded(o.Name())
}

func Test110_SuccessorWaitsForItsCRD(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "marked", "1.0.0", "2.0.0")
	v[0].EditCRD = func(c *crd) { markAlongside(c, n.Name, v[0].Name()) }
	n.ByHand(v[0])
	n.AwaitSucceeded(v[0].Name())
	n.ByHand(v[1])
	awaitUnmet(n, v[1].Name(), "CustomResourceDefinition PresentNotSatisfied")

	rig.Edit(n, v[0].CRD().Name, func(c *crd) { markAlongside(c, n.Name, v[1].Name()) })
	n.AwaitSucceeded(v[1].Name())
}

func Test111_AnnotatedSuccessorReplacesUnannotatedOwner(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "marked", "1.0.0", "2.0.0")
	v[0].EditCRD = func(c *crd) { markAlongside(c, n.Name, v[1].Name()) }
	n.ByHand(v[0])
	n.AwaitSucceeded(v[0].Name())
	n.ByHand(v[1])
	n.AwaitSucceeded(v[1].Name())
	rig.AwaitGone[csv](n, v[0].Name())
}

func Test112_113_AnotherCSVsAnnotationBlocksNothing(t *testing.T) {
	t.Parallel()
	n, elsewhere := tenant(t), tenant(t)
	v := versions(n, "marked", "1.0.0", "2.0.0")
	v[0].EditCRD = func(c *crd) { markAlongside(c, n.Name, v[0].Name()) }
	n.ByHand(v[0])
	n.AwaitSucceeded(v[0].Name())

	// Its predecessor has the name in the annotation, but another namespace.
	for _, o := range v {
		elsewhere.ByHand(o)
		elsewhere.AwaitSucceeded(o.Name())
	}

	v[1].EditCSV = func(c *csv) {
		crds := &c.Spec.CustomResourceDefinitions
		crds.Owned, crds.Required = nil, crds.Owned
	}
	n.ByHand(v[1])
	n.AwaitSucceeded(v[1].Name())
}

func Test114_StaysSucceededWithinTheBudget(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "rolling")
	o.EditCSV = func(c *csv) {
		spec := &declaredDeployment(c, 0).Spec
		spec.Replicas = new(int32(2))
		spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1)), MaxSurge: new(intstr.FromInt32(0))}
	}
	n.ByHand(o)
	n.AwaitSucceeded(o.Name())
	rig.Await(n, o.Package, func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == 2 })
	before := n.AwaitSucceeded(o.Name())

	rig.Edit(n, o.Package, func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Containers[0].Image = "registry.invalid/rolling:missing"
	})
	rig.Await(n, o.Package, func(d *appsv1.Deployment) bool {
		return d.Status.UpdatedReplicas == 1 && d.Status.AvailableReplicas == 1
	})

	// A new requirement in the status shows that the CSV was judged again.
	rig.Edit(n, o.Name(), func(c *csv) { c.Spec.MinKubeVersion = "1.20.0" })
	after := rig.Await(n, o.Name(), func(c *csv) bool { return len(c.Status.RequirementStatus) > len(before.Status.RequirementStatus) })
	rig.Want(n, "phase", after.Status.Phase, v1alpha1.CSVPhaseSucceeded)
	rig.Want(n, "history", after.Status.Conditions, before.Status.Conditions)
}

func Test115_116_DeploymentMetadata(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "labelled")
	o.EditCSV = func(c *csv) {
		c.Annotations = map[string]string{"shared": "from the CSV"}
		d := declaredDeployment(c, 0)
		d.Label, d.Spec.Template.Annotations = map[string]string{"declared": "yes"}, map[string]string{"shared": "from the pod", "own": "kept"}
	}
	n.ByHand(o)
	d := rig.Await[appsv1.Deployment](n, o.Package, nil)
	rig.Want(n, "the shared annotation", d.Spec.Template.Annotations["shared"], "from the CSV")
	rig.Want(n, "the pod's own annotation", d.Spec.Template.Annotations["own"], "kept")
	rig.Want(n, "labels", []string{d.Labels["declared"], d.Labels["olm.owner"], d.Labels["olm.owner.namespace"]}, []string{"yes", o.Name(), n.Name})
}

func Test117_118_ReplacementTakesOverDeployments(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "heir", "1.0.0", "2.0.0", "3.0.0")
	v[1].EditCSV = func(c *csv) { declaredDeployment(c, 0).Spec.Template.Spec.Containers[0].Name = "second" }
	v[2].EditCSV = func(c *csv) { declaredDeployment(c, 0).Name = "renamed" }
	n.ByHand(v[0])
	n.AwaitSucceeded(v[0].Name())
	first := rig.Get[appsv1.Deployment](n, v[0].Package)

	n.ByHand(v[1])
	n.AwaitSucceeded(v[1].Name())
	rig.AwaitGone[csv](n, v[0].Name())
	second := rig.Get[appsv1.Deployment](n, v[0].Package)
	rig.Want(n, "the Deployment's UID", second.UID, first.UID)
	rig.Want(n, "its container", second.Spec.Template.Spec.Containers[0].Name, "second")

	n.ByHand(v[2])
	n.AwaitSucceeded(v[2].Name())
	rig.AwaitGone[csv](n, v[1].Name())
	rig.AwaitGone[appsv1.Deployment](n, v[0].Package)
	rig.Want(n, "Deployments", deploymentNamesIn(n), []string{"renamed"})
}

func Test119_ChainAcrossCRDVersions(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "chain", "1.0.0", "2.0.0", "3.0.0")
	for i := range v {
		v[i].EditCSV = func(c *csv) { c.Spec.CustomResourceDefinitions.Owned[0].Version = fmt.Sprint("v", i+1) }
	}
	n.ByHand(v[0])
	n.AwaitSucceeded(v[0].Name())
	// The second never runs: its version is served only once the third is there.
	n.ByHand(v[1])
	awaitUnmet(n, v[1].Name(), "CustomResourceDefinition NotPresent")
	n.ByHand(v[2])
	awaitUnmet(n, v[2].Name(), "CustomResourceDefinition NotPresent")
	rig.Edit(n, v[0].CRD().Name, func(c *crd) {
		for _, name := range []string{"v2", "v3"} {
			version := c.Spec.Versions[0]
			version.Name, version.Storage = name, false
			c.Spec.Versions = append(c.Spec.Versions, version)
		}
		c.Spec.Versions[0].Served = false
	})
	n.AwaitSucceeded(v[2].Name())
	rig.AwaitGone[csv](n, v[1].Name())
	n.WantCSVs(v[2].Name())
}

func Test120_121_DeploymentsFollowTheLiveCSV(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "edited")
	o.EditCSV = func(c *csv) { declareAnother(c, "second") }
	n.ByHand(o)
	n.AwaitSucceeded(o.Name())
	uid := rig.Get[appsv1.Deployment](n, o.Package).UID

	// A hand edit survives the renaming of another Deployment.
	rig.Edit(n, o.Package, func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
	untouched := rig.Get[appsv1.Deployment](n, o.Package)
	rig.Edit(n, o.Name(), func(c *csv) { declaredDeployment(c, 1).Name = "third" })
	rig.AwaitGone[appsv1.Deployment](n, "second")
	rig.Want(n, "Deployments", deploymentNamesIn(n), []string{o.Package, "third"})
	rig.Want(n, "the other's generation", rig.Get[appsv1.Deployment](n, o.Package).Generation, untouched.Generation)

	// It lasts until the desired spec changes.
	rig.Edit(n, o.Name(), func(c *csv) { declaredDeployment(c, 0).Spec.Template.Spec.Containers[0].Name = "patched" })
	d := rig.Await(n, o.Package, func(d *appsv1.Deployment) bool { return d.Spec.Template.Spec.Containers[0].Name == "patched" })
	rig.Want(n, "UID", d.UID, uid)
	rig.Want(n, "replicas", *d.Spec.Replicas, 1)
	n.AwaitSucceeded(o.Name())
}
