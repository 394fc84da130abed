package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
)

// subWith makes an observed Subscription. Each condition is "TYPE STATUS REASON", and has that as its message.
func subWith(installed string, olmState v1alpha1.SubscriptionState, conditions ...string) *subscription {
	sub := &subscription{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.SubscriptionCRDAPIVersion, Kind: v1alpha1.SubscriptionKind},
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "shop", UID: "1", Generation: 1},
		Spec:       &v1alpha1.SubscriptionSpec{Package: "shop"},
		Status:     v1alpha1.SubscriptionStatus{InstalledCSV: installed, State: olmState, InstallPlanRef: &corev1.ObjectReference{Name: "plan"}},
	}
	sub.Status.Conditions = []v1alpha1.SubscriptionCondition{{Type: davit.ConditionObserved, Status: corev1.ConditionTrue, Message: davit.ObservedMessage(sub)}}
	for _, c := range conditions {
		words := strings.Fields(c)
		sub.Status.Conditions = append(sub.Status.Conditions, v1alpha1.SubscriptionCondition{
			Type: v1alpha1.SubscriptionConditionType(words[0]), Status: corev1.ConditionStatus(words[1]), Reason: words[2], Message: c,
		})
	}
	return sub
}

const (
	atLatest = v1alpha1.SubscriptionStateAtLatest
	pending  = v1alpha1.SubscriptionStateUpgradePending
)

var (
	running    = subWith("v1", atLatest, "Ready True Running")
	installing = subWith("", pending, "Ready False Installing")
	unapproved = subWith("", pending, "Ready False RequiresApproval")
)

func TestJudge(t *testing.T) {
	edited := running.DeepCopy()
	edited.Generation++
	upgradeBlocked := subWith("v1", pending, "Ready True Running", "Blocked True Cause")
	held := subWith("v1", pending, "Ready True Running", "UpgradeHeld True RequiresApproval")
	for name, tc := range map[string]struct {
		goal  goal
		state state
		want  string
	}{
		"running":                   {goal{sub: running}, stateRunning, "met"},
		"status of an older spec":   {goal{sub: edited}, statePending, "waits"},
		"installing":                {goal{sub: installing}, stateInstalling, "waits"},
		"between hops":              {goal{sub: subWith("v1", pending, "Ready True Running")}, stateInstalling, "waits"},
		"held":                      {goal{sub: held}, stateUpgradeHeld, "met"},
		"held but not running":      {goal{sub: subWith("v1", pending, "Ready False Installing", "UpgradeHeld True Range")}, stateInstalling, "waits"},
		"not approved":              {goal{sub: unapproved}, stateRequiresApproval, "fails"},
		"blocked":                   {goal{sub: upgradeBlocked}, stateBlocked, "fails"},
		"blocked past the target":   {goal{sub: upgradeBlocked, enough: "v1"}, stateBlocked, "met"},
		"blocked, preview was fine": {goal{sub: upgradeBlocked, leave: new("v1"), doubt: true}, stateBlocked, "waits"},
		"blocked, just awaited":     {goal{sub: upgradeBlocked, doubt: true}, stateBlocked, "waits"},
		"blocked beyond doubt":      {goal{sub: upgradeBlocked, leave: new("v1")}, stateBlocked, "fails"},
		"blocked after the hop":     {goal{sub: upgradeBlocked, leave: new("v0"), doubt: true}, stateBlocked, "fails"},
		"status of an old catalog":  {goal{sub: running, leave: new("v1")}, stateRunning, "waits"},
	} {
		s := statusOf(tc.goal.sub)
		got := "waits"
		if met, _, err := tc.goal.judge(s); err != nil {
			got = "fails"
		} else if met {
			got = "met"
		}
		if s.state != tc.state || got != tc.want {
			t.Errorf("%s: %s and %s, want %s and %s", name, s.state, got, tc.state, tc.want)
		}
	}
}

// An exchange is a request that a test expects, and its answer. A real API
// server cannot be made to drop a watch or lose a race on cue.
type exchange struct {
	// request is "METHOD RESOURCE", or "WATCH".
	request string
	code    int
	body    any
}

func listOf(subs ...*subscription) exchange {
	return exchange{"GET subscriptions", http.StatusOK, list[*subscription]{subs}}
}

func event(kind string, object any) exchange {
	return exchange{"WATCH", http.StatusOK, map[string]any{"type": kind, "object": object}}
}

func failing(request string, code int) exchange {
	return exchange{request, code, metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(code), Message: http.StatusText(code), Details: &metav1.StatusDetails{Name: "x"},
	}}
}

func planFor(csvs ...string) exchange {
	return exchange{"GET installplans", http.StatusOK, v1alpha1.InstallPlan{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "plan", UID: "plan-uid"},
		Spec:       v1alpha1.InstallPlanSpec{ClusterServiceVersionNames: csvs},
	}}
}

func previewOf(csvs ...string) *preview {
	return &preview{Changes: collect(csvs, func(csv string) catalogs.Change { return catalogs.Change{Package: "shop", CSV: csv} })}
}

// followed follows g against a server that gives each answer once, and leaves other requests hanging.
func followed(ctx context.Context, t *testing.T, g *goal, exchanges ...exchange) (progress, patches string, err error) {
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request := r.Method + " " + strings.Split(r.URL.Path, "/")[6]
		if r.URL.Query().Has("watch") {
			request = "WATCH"
		}
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		if r.Method == http.MethodPatch {
			patches += string(body)
		}
		for i, e := range exchanges {
			if e.request == request {
				exchanges[i].request = ""
				mu.Unlock()
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(e.code)
				_ = json.NewEncoder(w).Encode(e.body)
				return
			}
		}
		mu.Unlock()
		if request != "WATCH" {
			t.Errorf("unexpected %s", request)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		<-r.Context().Done()
	}))
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	err = (&app{terminal: &terminal{err: &out}, client: client}).follow(ctx, g)
	mu.Lock()
	defer mu.Unlock()
	return out.String(), patches, err
}

func TestFollow(t *testing.T) {
	const approval = `{"metadata":{"uid":"plan-uid"},"spec":{"approved":true}}`
	recreated := running.DeepCopy()
	recreated.UID = "2"
	answer := func(p *preview) exchange {
		return exchange{"POST previews", http.StatusCreated, catalogs.Preview{Status: catalogs.PreviewStatus(*p)}}
	}
	for name, tc := range map[string]struct {
		shown                  *preview
		exchanges              []exchange
		progress, patches, err string
	}{
		"a dropped watch, an expired one and a failed list": {
			exchanges: []exchange{
				listOf(installing), event("MODIFIED", installing),
				listOf(installing), event("ERROR", failing("", http.StatusGone).body),
				failing("GET subscriptions", http.StatusInternalServerError), listOf(running),
			},
			progress: "shop: Ready False Installing\nLost sight of the cluster, and trying again: Internal Server Error\n",
		},
		"deleted": {
			exchanges: []exchange{listOf(installing), event("DELETED", installing)},
			err:       "was deleted while waiting",
		},
		"made anew while the watch was down": {
			exchanges: []exchange{listOf(installing), {"WATCH", http.StatusOK, nil}, listOf(recreated)},
			err:       "was deleted while waiting",
		},
		"no right to watch": {
			exchanges: []exchange{listOf(installing), failing("WATCH", http.StatusForbidden)},
			err:       "ask the cluster's administrator",
		},
		"a status that names a plan that is gone": {
			exchanges: []exchange{listOf(unapproved), failing("GET installplans", http.StatusNotFound), event("MODIFIED", running)},
		},
		"the plan that was shown": {
			shown:     previewOf("v1"),
			exchanges: []exchange{listOf(unapproved), planFor("v1"), {"PATCH installplans", http.StatusOK, struct{}{}}, event("MODIFIED", running)},
			patches:   approval,
		},
		"a plan with more than was shown": {
			shown:     previewOf("v1"),
			exchanges: []exchange{listOf(unapproved), planFor("v1", "extra"), answer(previewOf("v1", "extra"))},
			err:       "was not approved, because it holds v1, extra",
		},
		"a manager that is away for a moment": {
			shown:     previewOf("v1"),
			exchanges: []exchange{listOf(unapproved), planFor("v2"), failing("POST previews", http.StatusServiceUnavailable), answer(previewOf("v2"))},
			err:       "was not approved, because it holds v2",
		},
		"a stale plan, and then the one that was shown": {
			shown: previewOf("v1"),
			exchanges: []exchange{
				listOf(unapproved), planFor("v0"), answer(previewOf("v1")), event("MODIFIED", unapproved),
				planFor("v1"), {"PATCH installplans", http.StatusOK, struct{}{}}, listOf(running),
			},
			patches: approval,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := &goal{sub: installing, leave: new(""), shown: tc.shown}
			progress, patches, err := followed(t.Context(), t, g, tc.exchanges...)
			if got := fmt.Sprint(err); (err == nil) != (tc.err == "") || !strings.Contains(got, tc.err) {
				t.Errorf("error %s, want %q", got, tc.err)
			}
			if tc.progress != "" && progress != tc.progress {
				t.Errorf("progress %q, want %q", progress, tc.progress)
			}
			if patches != tc.patches {
				t.Errorf("patches %q, want %q", patches, tc.patches)
			}
		})
	}
}
