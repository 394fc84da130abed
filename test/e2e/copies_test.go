package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestARestartTouchesOnlyEditedCopies(t *testing.T) {
	t.Parallel()
	w := ownWorld(t, nil)
	o := fixture.Operator{Package: "copied", Version: "1.0.0"}
	n := w.Namespace(t)
	n.Group("global")
	n.ByHand(o)
	n.AwaitSucceeded(o.Name())
	whole := func(c *csv) bool {
		return c.Status.Phase == v1alpha1.CSVPhaseSucceeded && c.Status.Reason == v1alpha1.CSVReasonCopied && c.Status.Message != "" && c.Spec.DisplayName == o.Package
	}
	untouched, changed, emptied, renamed := w.Namespace(t), w.Namespace(t), w.Namespace(t), w.Namespace(t)
	for _, target := range []*rig.Namespace{untouched, changed, emptied, renamed} {
		rig.Await(target, o.Name(), whole)
	}
	want(t, "writes for a copy", len(w.Writes.Mentioning(0, untouched.Name)), 2)

	n.Must(w.StopManager())
	patch := func(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }
	n.Must(w.Client.Status().Patch(t.Context(), rig.Get[csv](changed, o.Name()), patch(`{"status":{"phase":"Failed"}}`)))
	n.Must(w.Client.Status().Patch(t.Context(), rig.Get[csv](emptied, o.Name()), patch(`{"status":{"message":null}}`)))
	n.Must(w.Client.Patch(t.Context(), rig.Get[csv](renamed, o.Name()), patch(`{"spec":{"displayName":"mine"}}`)))
	var (
		mu       sync.Mutex
		requests []string
	)
	w.ManagerConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(req *http.Request) (*http.Response, error) {
			mu.Lock()
			requests = append(requests, req.Method+" "+req.URL.Path)
			mu.Unlock()
			return next.RoundTrip(req)
		})
	})
	w.StartManager()
	for _, target := range []*rig.Namespace{changed, emptied, renamed, w.Namespace(t)} {
		rig.Await(target, o.Name(), whole)
	}
	n.Must(w.StopManager())
	methods := func(target *rig.Namespace) (out []string) {
		mu.Lock()
		defer mu.Unlock()
		for _, line := range slices.DeleteFunc(slices.Clone(requests), func(line string) bool { return !strings.Contains(line, target.Name) }) {
			out = append(out, strings.Fields(line)[0])
		}
		return out
	}
	want(t, "requests for an untouched copy", methods(untouched), nil)
	want(t, "requests for a changed status", methods(changed), []string{"GET", "PATCH"})
	want(t, "requests for a changed spec", methods(renamed), []string{"GET", "PUT"})
}

func TestProtectedNamespacesKeepTheirCopies(t *testing.T) {
	t.Parallel()
	w := ownWorld(t, nil)
	o := fixture.Operator{Package: "copied", Version: "1.0.0"}
	n, protected, other := w.Namespace(t), w.Namespace(t), w.Namespace(t)
	n.Group("global")
	n.ByHand(o)
	kept := protected.AwaitPhase(o.Name(), v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonCopied)
	other.AwaitPhase(o.Name(), v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonCopied)

	n.Must(w.StopManager())
	w.Options.ProtectedNamespaces = []string{protected.Name}
	w.StartManager()
	rig.Edit(n, "cluster", func(c *operatorsv1.OLMConfig) { c.Spec.Features = &operatorsv1.Features{DisableCopiedCSVs: new(true)} })
	rig.Await(n, "cluster", func(c *operatorsv1.OLMConfig) bool {
		return meta.IsStatusConditionTrue(c.Status.Conditions, operatorsv1.DisabledCopiedCSVsConditionType)
	})
	rig.AwaitGone[csv](other, o.Name())
	want(t, "the protected copy", rig.Get[csv](protected, o.Name()).UID, kept.UID)
}
