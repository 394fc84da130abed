package e2e

import (
	"fmt"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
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

func TestYoungerOfTwoRivalCSVsFails(t *testing.T) {
	t.Parallel()
	o, rival := fixture.Operator{Package: "needy", Version: "1.0.0"}, fixture.Operator{Package: "needy", Version: "2.0.0"}
	n := shared.Namespace(t)
	n.ByHand(o)
	n.AwaitPhase(o.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonNoOperatorGroup)
	n.Group("own", n.Name)
	n.AwaitSucceeded(o.Name())

	n.ByHand(rival)
	n.AwaitPhase(rival.Name(), v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonOwnerConflict)
	want(t, "the Deployment's owners", owners(rig.Get[appsv1.Deployment](n, "needy")), []string{o.Name()})
}

func TestCSVRecoversFromLosingItsPods(t *testing.T) {
	t.Parallel()
	o := fixture.Operator{Package: "sickly", Version: "1.0.0", EditCSV: func(c *csv) {
		c.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	}}
	n := shared.Tenant(t, o)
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
	n := shared.Tenant(t, o)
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
