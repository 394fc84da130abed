package faults

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/fixture"
)

// answering is a fault that gives a status in the API server's place.
func answering(code int32, reason metav1.StatusReason, message string) fault {
	body, _ := json.Marshal(metav1.Status{ // It always encodes.
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message,
	})
	return func(w http.ResponseWriter, _ *call, _ func(http.ResponseWriter)) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(int(code))
		_, _ = w.Write(body) // The caller may have gone.
	}
}

var (
	conflict    = answering(http.StatusConflict, metav1.StatusReasonConflict, "the object has been modified")
	throttled   = answering(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests, "too many requests")
	internal    = answering(http.StatusInternalServerError, metav1.StatusReasonInternalError, "Internal error occurred: out of order")
	unavailable = answering(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "the server is shutting down")
	timeout     = answering(http.StatusGatewayTimeout, metav1.StatusReasonTimeout, "request did not complete within the allotted timeout")
	// The API server passes on etcd's errors without a reason.
	leaderless = answering(http.StatusInternalServerError, metav1.StatusReasonUnknown, "etcdserver: leader changed")
)

// deferred is throttling that client-go waits out by itself.
func deferred(w http.ResponseWriter, c *call, pass func(http.ResponseWriter)) {
	w.Header().Set("Retry-After", "1")
	throttled(w, c, pass)
}

// badGateway comes from a load balancer.
func badGateway(w http.ResponseWriter, _ *call, _ func(http.ResponseWriter)) {
	http.Error(w, "no healthy upstream", http.StatusBadGateway)
}

func lost(_ http.ResponseWriter, _ *call, pass func(http.ResponseWriter)) {
	pass(httptest.NewRecorder())
	hangUp()
}

// late is the timeout of a request that took effect all the same.
func late(w http.ResponseWriter, c *call, pass func(http.ResponseWriter)) {
	pass(httptest.NewRecorder())
	timeout(w, c, pass)
}

func halved(w http.ResponseWriter, _ *call, pass func(http.ResponseWriter)) {
	reply := httptest.NewRecorder()
	pass(reply)
	sendPart(w, reply, reply.Body.Len()/2)
	hangUp()
}

// sendPart sends the start of a reply, whose headers announce all of it.
func sendPart(w http.ResponseWriter, reply *httptest.ResponseRecorder, size int) {
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes()[:size]) // The caller may have gone.
	_ = http.NewResponseController(w).Flush()
}

const (
	conflicts      = "conflicts"
	throttling     = "throttling"
	serverErrors   = "server-errors"
	lostReplies    = "lost-replies"
	cutWatches     = "cut-watches"
	expiredWatches = "expired-watches"
)

var requestFaults = map[string][]fault{
	conflicts:    {conflict},
	throttling:   {throttled, throttled, throttled, deferred},
	serverErrors: {internal, unavailable, timeout, leaderless, badGateway},
	lostReplies:  {lost, late, halved},
}

// weather hits a share of the requests, and of the events of watches.
type weather struct {
	seed  uint64
	share float64
	kinds []string
	// resource, unless it is empty, is the only one whose watches break.
	resource string
	// seen counts by verb and resource, broken by watch, and fired by kind of fault.
	seen, broken, fired tally
	// expiring has the watches that cannot be resumed.
	expiring sync.Map
}

// roll goes by the how-manyth of its sort something is, so that it does not
// matter how the controllers interleave. It returns no kind for what is spared.
func (w *weather) roll(sort string) (kind string, random *rand.Rand) {
	random = rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendln(nil, w.seed, sort, w.seen.add(sort)))))
	if random.Float64() >= w.share {
		return "", random
	}
	return w.kinds[random.IntN(len(w.kinds))], random
}

func (w *weather) disturb(out http.ResponseWriter, c *call, pass func(http.ResponseWriter)) {
	kind, random := w.roll(fmt.Sprint(c.Verb, c.Resource, c.Subresource, c.dry()))
	faults := requestFaults[kind]
	if faults == nil || c.Verb == "watch" || kind == conflicts && !slices.Contains([]string{"update", "patch", "delete"}, c.Verb) {
		pass(out)
		return
	}
	w.fired.add(kind)
	faults[random.IntN(len(faults))](out, c, pass)
}

// maxBreaks is for each watch, since client-go doubles its pause each time.
const maxBreaks = 2

// breaks loses an event of a watch, and the watch with it.
func (w *weather) breaks(c *call) bool {
	if w.resource != "" && w.resource != c.Resource {
		return false
	}
	kind, _ := w.roll("event of " + watchOf(c))
	if kind != cutWatches && kind != expiredWatches || w.broken.add(watchOf(c)) > maxBreaks {
		return false
	}
	if kind == expiredWatches {
		w.expiring.Store(watchOf(c), true)
	} else {
		w.fired.add(kind)
	}
	return true
}

// expires reports whether a watch that resumes is to get 410 Gone.
func (w *weather) expires(c *call) bool {
	_, due := w.expiring.LoadAndDelete(watchOf(c))
	if due = due && !c.URL.Query().Has("sendInitialEvents"); due {
		w.fired.add(expiredWatches)
	}
	return due
}

func watchOf(c *call) string { return c.URL.Path + "?" + c.URL.Query().Get("labelSelector") }

func (w *weather) test(t *testing.T) {
	r := start(t)
	r.proxy.inject(w.disturb)
	r.proxy.watches.Store(w)
	r.play(stages...)
	for _, kind := range w.kinds {
		if t.Logf("%s: %d", kind, w.fired.of(kind)); w.fired.of(kind) == 0 {
			t.Error("that is too few")
		}
	}
}

var apiFaults = []string{conflicts, throttling, serverErrors, lostReplies, cutWatches, expiredWatches}

func TestEachFaultOfTheAPIServer(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	for _, kind := range apiFaults {
		t.Run(kind, func(t *testing.T) {
			share := 0.2
			if kind == throttling {
				share = 0.1 // Each Retry-After costs a second, and a stage has a minute.
			}
			seeded(t, func(t *testing.T, seed uint64) { (&weather{seed: seed, share: share, kinds: []string{kind}}).test(t) })
		})
	}
}

func TestAllFaultsOfTheAPIServer(t *testing.T) {
	seeded(t, func(t *testing.T, seed uint64) { (&weather{seed: seed, share: 0.15, kinds: apiFaults}).test(t) })
}
