package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

func byHand(n *rig.Namespace, o fixture.Operator) *csv {
	c := o.CSV()
	c.Namespace = n.Name
	return c
}

func awaitRequirements(n *rig.Namespace, name string, want ...v1alpha1.StatusReason) {
	n.Helper()
	rig.Await(n, name, func(c *csv) bool {
		return slices.EqualFunc(c.Status.RequirementStatus, want, func(r v1alpha1.RequirementStatus, s v1alpha1.StatusReason) bool { return r.Status == s })
	})
}

func TestCSVWaitsForItsRequirements(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "needy", Version: "1.0.0", EditCSV: func(c *csv) { c.Spec.MinKubeVersion = "9.0.0" }}
	n := shared.namespace(t)
	n.Create(byHand(n, o))
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonNoOperatorGroup)
	n.Group("own", n.Name)
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet)
	awaitRequirements(n, o.Name(), "PresentNotSatisfied", "NotPresent", "NotPresent")

	rig.Edit(n, o.Name(), func(c *csv) { c.Spec.MinKubeVersion = "1.20.0" })
	n.Create(o.CRD())
	n.Create(&corev1.ServiceAccount{ObjectMeta: n.Meta("needy")})
	awaitRequirements(n, o.Name(), "Present", "Present", "PresentNotSatisfied")
	var deployments appsv1.DeploymentList
	n.List(&deployments)
	want(t, "Deployments while a rule is missing", len(deployments.Items), 0)

	grant(n, "needy", o.CSV().Spec.InstallStrategy.StrategySpec.Permissions[0].Rules...)
	n.AwaitSucceeded(o.Name())
	n.Delete(o.CRD())
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet)
	rig.AwaitGone[crd](n, o.CRD().Name)
	n.Create(o.CRD())
	n.AwaitSucceeded(o.Name())

	rival := o
	rival.Version = "2.0.0"
	n.Create(byHand(n, rival))
	n.AwaitPhase(rival.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonOwnerConflict)
	want(t, "the Deployment's owners", owners(rig.Get[appsv1.Deployment](n, "needy")), []string{o.Name()})
}

func TestDeploymentFollowsTheLiveCSV(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "edited", Version: "1.0.0"}
	n := shared.tenant(t, o)
	n.Subscribe("edited")
	n.AwaitLatest("edited", o.Name())

	// A deleted Deployment returns.
	old := rig.Get[appsv1.Deployment](n, "edited")
	n.Delete(old)
	rig.Await(n, "edited", func(d *appsv1.Deployment) bool { return d.UID != old.UID && d.Status.AvailableReplicas == 1 })
	n.AwaitSucceeded(o.Name())

	// A hand edit survives a reconcile, which the second Deployment proves to have run.
	rig.Edit(n, "edited", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
	specs := func(c *csv) *[]v1alpha1.StrategyDeploymentSpec {
		return &c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs
	}
	rig.Edit(n, o.Name(), func(c *csv) {
		*specs(c) = append(*specs(c), fixture.Operator{Package: "second", Version: "1.0.0"}.CSV().Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0])
		(*specs(c))[1].Spec.Template.Spec.ServiceAccountName = "edited"
	})
	rig.Await[appsv1.Deployment](n, "second", nil)
	want(t, "replicas", *rig.Get[appsv1.Deployment](n, "edited").Spec.Replicas, 2)

	// It lasts until the desired spec changes.
	rig.Edit(n, o.Name(), func(c *csv) {
		*specs(c) = (*specs(c))[:1]
		(*specs(c))[0].Spec.Template.Spec.Containers[0].Image = "registry.invalid/edited:patched"
	})
	rig.AwaitGone[appsv1.Deployment](n, "second")
	want(t, "replicas", *rig.Get[appsv1.Deployment](n, "edited").Spec.Replicas, 1)
	n.AwaitSucceeded(o.Name())
}

func TestCSVRecoversFromLosingItsPods(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "sickly", Version: "1.0.0", EditCSV: func(c *csv) {
		c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	}}
	n := shared.tenant(t, o)
	n.Subscribe("sickly")
	n.AwaitLatest("sickly", o.Name())
	setImage := func(image string) {
		rig.Edit(n, "sickly", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = image })
	}
	setImage("registry.invalid/sickly:missing")
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonComponentUnhealthy)
	n.AwaitBlocked("sickly", finding.PodImageUnavailable, "registry.invalid/sickly:missing")
	setImage("registry.invalid/sickly:well")
	n.AwaitLatest("sickly", o.Name())
}

func TestMalformedCSVStopsNothingElse(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "bystander", Version: "1.0.0"}
	n := shared.tenant(t, o)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(byHand(n, fixture.Operator{Package: "odd", Version: "1.0.0"}))
	n.Must(err)
	n.Must(unstructured.SetNestedField(fields, "one", "spec", "version"))
	odd := &unstructured.Unstructured{Object: fields}
	n.Create(odd)
	rawPhase := func() string {
		n.Must(n.Client.Get(t.Context(), client.ObjectKeyFromObject(odd), odd))
		phase, _, _ := unstructured.NestedString(odd.Object, "status", "phase")
		return phase
	}
	sandboxtest.Eventually(t, "the CSV to fail", func() error {
		if phase := rawPhase(); phase != "Failed" {
			return fmt.Errorf("it is %q", phase)
		}
		return nil
	})
	n.Subscribe("bystander")
	n.AwaitLatest("bystander", o.Name())
	n.Delete(odd)
	rig.AwaitGone[csv](n, odd.GetName())
}
