package failures

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

// An object that is still stored in a dropped version cannot be read, so
// reading one after the upgrade shows that it was rewritten.
func TestKind18_StoredVersionRemoved(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		// installed are the CRD's versions in each release before the one that has v1 alone.
		installed    [][]string
		before, step string
	}{
		"once-stored":  {[][]string{{"v1alpha1"}, {"v1alpha1", "v1"}}, "v1alpha1 v1*; stored v1alpha1 v1; None", "will rewrite every object as v1"},
		"still-stored": {[][]string{{"v1alpha1*", "v1"}}, "v1alpha1* v1; stored v1alpha1; None", "make v1 the CRD's storage version"},
		"renamed":      {[][]string{{"v1alpha1"}}, "v1alpha1*; stored v1alpha1; None", "add v1 to the CRD"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pkg := "dropped-" + name
			v := fixture.Chain(pkg, []string{"1.0.0", "2.0.0", "3.0.0"}[:len(tc.installed)+1]...)
			n := shared.Tenant(t)
			subscribeAhead(n, pkg)
			for i, versions := range tc.installed {
				shared.Publish(n, withWidgets(v[i], sizedWidgets, versions...))
				if n.AwaitLatest(pkg, v[i].Name()); i == 0 {
					widgets{n, v[0], "v1alpha1"}.put("old", "{spec: {size: s}}")
				}
			}
			awaitCRD(n, v[0], tc.before)

			mark, last := shared.Writes.Mark(), withWidgets(v[len(v)-1], sizedWidgets, "v1")
			shared.Publish(n, last)
			n.AwaitBlocked(pkg, finding.StoredVersionRemoved, "drops v1alpha1", "kubectl annotate crd "+last.CRD().Name+" davit.dev/migrate=true", tc.step)
			askForMigration(n, last, "yes")
			awaitBlockedBy(n, pkg, `malformed annotation davit.dev/migrate: "yes"`)
			wantUpgradePrevented(n, mark, last)

			askForMigration(n, last, "true")
			n.AwaitLatest(pkg, last.Name())
			awaitCRD(n, last, "v1*; stored v1; None")
			now := widgets{n, last, "v1"}
			now.awaitSpec("old", "{size: s}")
			// Whoever applied it still can, and still owns its fields.
			now.put("old", "{}")
			now.awaitSpec("old", "null")
		})
	}
}

func TestKind18_VersionThatWasOnlyWrittenIsRemoved(t *testing.T) {
	t.Parallel()
	v := fixture.Chain("stranding", "1.0.0", "2.0.0")
	n := shared.Tenant(t, withWidgets(v[0], sizedWidgets, "v1alpha1", "v1"))
	n.Subscribe("stranding")
	n.AwaitLatest("stranding", v[0].Name())
	widgets{n, v[0], "v1alpha1"}.put("old", "{spec: {size: s}}")
	shared.Publish(n, v[1])
	n.AwaitLatest("stranding", v[1].Name())
	wantCRDWarnings(n, "server-side apply will fail", n.Name+"/old (v1alpha1)", davit.AnnotationMigrate)

	askForMigration(n, v[1], "true")
	widgets{n, v[1], "v1"}.put("old", "{spec: {size: m}}")
}

func TestKind18_MigrationLosesNoField(t *testing.T) {
	t.Parallel()
	o := withWidgets(fixture.Operator{Package: "lossy", Version: "1.0.0"}, colouredWidgets, "v1alpha1")
	n := shared.Namespace(t)
	n.Create(o.CRD())
	old := widgets{n, o, "v1alpha1"}
	old.put("lossy-red", "{spec: {size: s, colour: red}}")
	rig.Edit(n, o.CRD().Name, func(c *crd) {
		c.Spec.Versions[0].Storage = false
		c.Spec.Versions = append(c.Spec.Versions, withWidgets(o, sizedWidgets, "v1").CRD().Spec.Versions...)
	})
	askForMigration(n, o, "true")
	rig.Want(n, "the object's Event", awaitEventAbout(n, "lossy-red", string(finding.MigrationFailed)), "would lose spec.colour if it were rewritten as v1")
	old.awaitSpec("lossy-red", "{size: s, colour: red}")

	askForMigration(n, o, "false")
	rig.Await(n, o.CRD().Name, func(c *crd) bool { return apihelpers.FindCRDCondition(c, davit.ConditionMigrationFailed) == nil })
	awaitCRD(n, o, "v1alpha1 v1*; stored v1alpha1 v1; None")
}

func TestKind18_MigrationIsDisturbed(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	w := host.OwnWorld(t)
	v := fixture.Chain("disturbed", "1.0.0", "2.0.0")
	v[0], v[1] = withWidgets(v[0], sizedWidgets, "v1alpha1*", "v1"), withWidgets(v[1], sizedWidgets, "v1")
	n := w.Tenant(t, v...)
	n.Subscribe("disturbed", rig.Starting(v[0].Name()))
	n.AwaitBlocked("disturbed", finding.StoredVersionRemoved)
	old := widgets{n, v[0], "v1alpha1"}
	for i := range 210 {
		old.put(fmt.Sprintf("w%03d", i), "{spec: {size: s}}")
	}
	var allowed atomic.Bool
	var edit sync.Once
	w.Writes.Intercept(func(req *http.Request) *http.Response {
		var err error
		switch name := path.Base(req.URL.Path); {
		case name == "w010":
			err = client.IgnoreNotFound(n.Client.Delete(t.Context(), old.object(name, "{}")))
		case name == "w020":
			edit.Do(func() {
				err = n.Client.Patch(t.Context(), old.object(name, "{}"), client.RawPatch(types.MergePatchType, []byte(`{"spec": {"size": "edited"}}`)))
			})
		case name == "w150" && !allowed.Load():
			return &http.Response{StatusCode: http.StatusForbidden, Request: req, Header: http.Header{"Content-Type": {"text/plain"}}, Body: io.NopCloser(strings.NewReader("private"))}
		}
		if err != nil {
			t.Error(err)
		}
		return nil
	})

	askForMigration(n, v[0], "true")
	message := awaitBlockedBy(n, "disturbed", "1 objects cannot be rewritten as v1: Forbidden")
	wantUntold(n, message+awaitEventAbout(n, v[0].CRD().Name, string(finding.MigrationFailed)), "private", "w150")
	wantUntold(n, awaitEventAbout(n, "w150", string(finding.MigrationFailed)), "private")
	live := awaitCRD(n, v[0], "v1alpha1 v1*; stored v1alpha1 v1; None")

	n.Must(w.StopManager())
	allowed.Store(true)
	w.StartManager()
	n.AwaitLatest("disturbed", v[1].Name())
	awaitEventAbout(n, live.Name, "Migrated")
	rig.Want(n, "writes of an object on the first page", len(w.Writes.Mentioning(0, "/widgets/w000")), 1)
	rig.Want(n, "the condition", apihelpers.FindCRDCondition(awaitCRD(n, v[1], "v1*; stored v1; None"), davit.ConditionMigrationFailed), nil)
	askForMigration(n, v[0], "false")
	rig.AwaitGone[corev1.ConfigMap](&rig.Namespace{TB: t, Client: n.Client, Name: rig.Global}, "davit-migration-"+string(live.UID))
	widgets{n, v[1], "v1"}.awaitSpec("w020", "{size: edited}")
	all := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": v[1].Group() + "/v1", "kind": "WidgetList"}}
	n.List(all)
	rig.Want(n, "objects", len(all.Items), 209)
}
