package failures

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

// upgradedWithWidget installs 1.0.0, stores the Widget "kept" as v1, and publishes 2.0.0.
func upgradedWithWidget(w *host.World, n *rig.Namespace, old, next fixture.Operator) {
	n.Helper()
	w.Publish(n, old)
	subscribeAhead(n, old.Package)
	n.AwaitLatest(old.Package, old.Name())
	widgets{n, old, "v1"}.put("kept", "{spec: {size: s}}")
	w.Publish(n, next)
}

func askForFirstVersion(n *rig.Namespace, old fixture.Operator) {
	n.Helper()
	rig.Edit(n, old.Package, func(sub *subscription) {
		metav1.SetMetaDataAnnotation(&sub.ObjectMeta, davit.AnnotationMove, "2.0.0->1.0.0")
	})
}

// awaitFirstVersion requires the CRD to be as awaitCRD has it, with no move of its storage version pending.
func awaitFirstVersion(n *rig.Namespace, old, bad fixture.Operator, shape string) {
	n.Helper()
	rig.AwaitGone[csv](n, bad.Name())
	n.AwaitSucceeded(old.Name())
	rig.Want(n, "the deferred move", awaitCRD(n, old, shape).Annotations[render.AnnotationStorage], "")
}

func TestKind21_CRDInARollback(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		crashes         bool
		as, spec        string
		upgraded, after string
		warning         string
	}{
		"restored":       {true, "v1", "{size: m}", "v1* v2; stored v1; None", "v1*; stored v1; None", ""},
		"version-in-use": {true, "v2", "{size: m}", "v1* v2; stored v1; None", "v1* v2; stored v1; None", "/kept (v2)"},
		"field-in-use":   {true, "v1", "{size: m, colour: red}", "v1* v2; stored v1; None", "v1* v2; stored v1; None", "/kept (spec.colour)"},
		"stored-version": {false, "v2", "{size: m}", "v1 v2*; stored v1 v2; None", "v1 v2*; stored v1 v2; None", "lacks the stored version v2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := fixture.Chain("undone-crd-"+name, "1.0.0", "2.0.0")
			if v[1] = withWidgets(v[1], colouredWidgets, "v1", "v2"); tc.crashes {
				v[1].Image = "registry.invalid/undone:crash"
			}
			n := shared.Tenant(t)
			upgradedWithWidget(shared, n, v[0], v[1])
			if tc.crashes {
				n.AwaitBlocked(v[0].Package, finding.ContainerCrashing)
			}
			awaitCRD(n, v[0], tc.upgraded)
			widgets{n, v[0], tc.as}.put("kept", "{spec: "+tc.spec+"}")

			askForFirstVersion(n, v[0])
			awaitFirstVersion(n, v[0], v[1], tc.after)
			widgets{n, v[0], "v1"}.awaitSpec("kept", tc.spec)
			widgets{n, v[0], "v1"}.put("kept", "{spec: {size: l}}")
			if tc.warning == "" {
				wantCRDWarnings(n)
			} else {
				wantCRDWarnings(n, "keeps the newer CRD "+v[0].CRD().Name, tc.warning)
			}
		})
	}
}

func TestKind21_RollbackServesTheOldVersionAgain(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("served-again", "1.0.0", "2.0.0")
	v[1] = withWidgets(v[1], sizedWidgets, "v2")
	n := shared.Tenant(t)
	upgradedWithWidget(shared, n, v[0], v[1])
	askForMigration(n, v[0], "true")
	n.AwaitLatest(v[1].Package, v[1].Name())
	awaitCRD(n, v[0], "v2*; stored v2; None")

	askForFirstVersion(n, v[0])
	awaitFirstVersion(n, v[0], v[1], "v2* v1; stored v2; None")
	widgets{n, v[0], "v1"}.awaitSpec("kept", "{size: s}")
}

func TestKind21_ConversionInARollback(t *testing.T) {
	t.Parallel()
	w := host.OwnWorld(t)
	upgraded := func(t *testing.T, pkg, image string) (*rig.Namespace, []fixture.Operator) {
		v := fixture.Chain(pkg, "1.0.0", "2.0.0")
		v[1] = withWidgets(v[1], colouredWidgets, "v1", "v2").WithWebhooks(v1alpha1.ConversionWebhook)
		v[1].Image = image
		n := w.Namespace(t)
		n.Group("all")
		upgradedWithWidget(w, n, v[0], v[1])
		return n, v
	}

	t.Run("refused until the objects are converted back", func(t *testing.T) {
		t.Parallel()
		n, v := upgraded(t, "converted", "")
		n.AwaitLatest("converted", v[1].Name())
		awaitCRD(n, v[0], "v1 v2*; stored v1 v2; Webhook")
		widgets{n, v[0], "v2"}.put("kept", "{spec: {size: m}}")
		askForFirstVersion(n, v[0])
		n.AwaitBlocked("converted", finding.RollbackRefused, v[0].CRD().Name, "drops v2", "make v1 the CRD's storage version")
		n.WantCSVs(v[1].Name())
		awaitCRD(n, v[0], "v1 v2*; stored v1 v2; Webhook")

		askForMigration(n, v[0], "true")
		awaitFirstVersion(n, v[0], v[1], "v1*; stored v1; None")
		widgets{n, v[0], "v1"}.awaitSpec("kept", "{size: m}")
	})

	t.Run("the converter never ran", func(t *testing.T) {
		t.Parallel()
		n, v := upgraded(t, "unconverted", "registry.invalid/unconverted:crash")
		n.AwaitBlocked("unconverted", finding.ContainerCrashing)
		stored := widgets{n, v[0], "v1"}
		stored.put("kept", "{spec: {size: s, colour: red}}")
		askForFirstVersion(n, v[0])
		awaitFirstVersion(n, v[0], v[1], "v1* v2(unserved); stored v1; None")
		stored.awaitSpec("kept", "{size: s, colour: red}")
	})
}
