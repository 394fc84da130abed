package failures

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// The tests here intercept the shared manager's writes, and so run alone.

// answer is what an API server in trouble sends.
func answer(req *http.Request, code int32, reason metav1.StatusReason, message string) *http.Response {
	body, _ := json.Marshal(metav1.Status{ // It always encodes.
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message,
	})
	return &http.Response{StatusCode: int(code), Request: req, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(body))}
}

// failWrites answers those whose "METHOD PATH" has the fragment, and counts them.
func failWrites(t *testing.T, fragment string, code int32, reason metav1.StatusReason, message string) *atomic.Int64 {
	var count atomic.Int64
	shared.Writes.Intercept(func(req *http.Request) *http.Response {
		if !strings.Contains(req.Method+" "+req.URL.Path, fragment) {
			return nil
		}
		count.Add(1)
		return answer(req, code, reason, message)
	})
	t.Cleanup(func() { shared.Writes.Intercept(nil) })
	return &count
}

func awaitMessage(n *rig.Namespace, name string, condition v1alpha1.SubscriptionConditionType, fragment string) *subscription {
	n.Helper()
	return rig.Await(n, name, func(sub *subscription) bool {
		return strings.Contains(sub.Status.GetCondition(condition).Message, fragment)
	})
}

func TestKind20_PassingErrorsAreShownAndRetriedWithoutEnd(t *testing.T) {
	v := fixture.Chain("persistent", "1.0.0", "2.0.0")
	n := shared.Tenant(t, v[0])
	bindings := "/namespaces/" + n.Name + "/rolebindings/"

	failWrites(t, bindings, http.StatusGatewayTimeout, metav1.StatusReasonTimeout, "the request timed out")
	n.Subscribe("persistent")
	sub := awaitMessage(n, "persistent", davit.ConditionReady, "the request timed out")
	rig.Want(n, "Blocked", rig.Is(sub, davit.ConditionBlocked), false)

	// However long ago the plan began, it goes on and tells the latest error.
	ip := &n.Plans()[0]
	n.Must(n.Client.Status().Patch(n.Context(), ip, client.RawPatch(types.MergePatchType, []byte(`{"status": {"startTime": "2020-01-01T00:00:00Z"}}`))))
	failWrites(t, bindings, http.StatusConflict, metav1.StatusReasonConflict, "the object has been modified")
	awaitMessage(n, "persistent", davit.ConditionReady, "the object has been modified")
	rig.Want(n, "the plan's phase", rig.Get[installPlan](n, ip.Name).Status.Phase, v1alpha1.InstallPlanPhaseInstalling)
	shared.Writes.Intercept(nil)
	n.AwaitLatest("persistent", v[0].Name())

	// In an upgrade, first before there is a plan.
	failWrites(t, "POST /apis/operators.coreos.com/v1alpha1/namespaces/"+n.Name+"/installplans", http.StatusInternalServerError, metav1.StatusReasonInternalError, "etcd has no leader")
	shared.Publish(n, v[1])
	n.AwaitCondition("persistent", davit.ConditionRetrying, davit.ReasonAPIError, "etcd has no leader")
	failWrites(t, bindings, http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests, "slow down")
	sub = awaitMessage(n, "persistent", v1alpha1.SubscriptionInstallPlanPending, "slow down")
	rig.Want(n, "the old version runs on", n.AwaitSucceeded(v[0].Name()).Name, v[0].Name())
	rig.Want(n, "Retrying", rig.Is(sub, davit.ConditionRetrying), false)
	shared.Writes.Intercept(nil)
	n.AwaitLatest("persistent", v[1].Name())
	rig.Want(n, "plans", len(n.Plans()), 2)
}

func TestKind20_ErrorThatLeavesNoDecisionIsShown(t *testing.T) {
	o := fixture.Operator{Package: "undecided", Version: "1.0.0"}
	n := shared.Tenant(t, o)
	n.Subscribe(o.Package, rig.Manual)
	offer := n.AwaitOffer(o.Package, o.Name())
	count := failWrites(t, "DELETE /apis/operators.coreos.com/v1alpha1/namespaces/"+n.Name+"/installplans/"+offer.Name,
		http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "try later")
	rig.Edit(n, o.Package, func(sub *subscription) { sub.Spec.InstallPlanApproval = v1alpha1.ApprovalAutomatic })
	told := awaitMessage(n, o.Package, davit.ConditionRetrying, "try later")
	tries := count.Load()
	sandboxtest.Eventually(t, "more tries", func() error {
		if count.Load() < tries+3 {
			return errors.New("too few so far")
		}
		return nil
	})
	rig.Want(n, "the status after more of the same error", rig.Get[subscription](n, o.Package).Status, told.Status)

	shared.Writes.Intercept(nil)
	rig.Want(n, "Retrying", rig.Is(n.AwaitLatest(o.Package, o.Name()), davit.ConditionRetrying), false)
}

func TestKind20_EveryOtherWriteFails(t *testing.T) {
	v := fixture.Chain("flaky", "1.0.0", "2.0.0")
	n := shared.Namespace(t, v...)
	n.Group("all")
	var count atomic.Int64
	// Each request fails the first time, and every other time after that.
	var mu sync.Mutex
	failed := map[string]bool{}
	shared.Writes.Intercept(func(req *http.Request) *http.Response {
		mu.Lock()
		defer mu.Unlock()
		key := req.Method + req.URL.Path
		if failed[key] = !failed[key]; !failed[key] {
			return nil
		}
		count.Add(1)
		return answer(req, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "try later")
	})
	defer shared.Writes.Intercept(nil)
	n.Subscribe("flaky", rig.Starting(v[0].Name()))
	n.AwaitLatest("flaky", v[1].Name())
	n.WantCSVs(v[1].Name())
	rig.Want(n, "plans", len(n.Plans()), 2)
	rig.Want(n, "many writes failed", count.Load() > 20, true)
	n.Delete(&csv{ObjectMeta: n.Meta(v[1].Name())}) // It would be copied into every other test's namespace.
}
