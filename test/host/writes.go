package host

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/test/rig"
)

// Writes has the manager's write requests, refused ones included, each as
// "METHOD PATH". Access reviews and dry runs store nothing, and are left out.
type Writes struct {
	mu      sync.Mutex
	writes  []write
	dryRuns []string
	// copies has the path of each copied CSV.
	copies map[string]bool
	fail   func(*http.Request) *http.Response
}

type write struct {
	// line ends in the name of a new cluster-scoped object, since nothing else tells whose that is.
	line string
	// ofCopy is set for a copied CSV, which any test's operator may have in any namespace.
	ofCopy bool
}

// Mentioning returns those since a Mark that have any of the words in their
// path, or in the name of the cluster-scoped object that they create.
func (w *Writes) Mentioning(from int, words ...string) []string { return w.matching(from, true, words) }

func (w *Writes) matching(from int, copies bool, words []string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	lines := []string{}
	for _, write := range w.writes[from:] {
		if (copies || !write.ofCopy) && slices.ContainsFunc(words, func(word string) bool { return strings.Contains(write.line, word) }) {
			lines = append(lines, write.line)
		}
	}
	return lines
}

// Since returns those since a Mark.
func (w *Writes) Since(from int) []string { return w.Mentioning(from, "") }

// Mark stands for the present.
func (w *Writes) Mark() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.writes)
}

// DryRuns returns all dry runs so far that have word in their path.
func (w *Writes) DryRuns(word string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.dryRuns), func(line string) bool { return !strings.Contains(line, word) })
}

// Intercept lets fail answer writes in the API server's place, unless it returns nil. It sees no dry run.
func (w *Writes) Intercept(fail func(*http.Request) *http.Response) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fail = fail
}

// bookkeeping also has what any Subscription gets, blocked or not: its Operator object, and the label for that.
var bookkeeping = regexp.MustCompile(` /apis/operators.coreos.com/(.*/status$|.*/installplans|v1/operators)|^PATCH .*/subscriptions/|/events`)

// WantPrevented requires that since a Mark the manager has written nothing but
// its own status, plans and Events in a namespace, and for the cluster-scoped
// objects that have any of the words, such as a package, in their names.
func (w *Writes) WantPrevented(n *rig.Namespace, from int, words ...string) {
	n.Helper()
	writes := w.matching(from, false, append(slices.Clone(words), "/"+n.Name+"/"))
	others := slices.DeleteFunc(slices.Clone(writes), bookkeeping.MatchString)
	if len(others) > 0 || len(writes) == 0 {
		n.Errorf("want writes of status, plans and Events and no others, got %v among %v", others, writes)
	}
}

func (w *Writes) wrap(next http.RoundTripper) http.RoundTripper { return counter{next, w} }

type counter struct {
	next http.RoundTripper
	*Writes
}

func (c counter) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || strings.HasSuffix(req.URL.Path, "reviews") {
		return c.next.RoundTrip(req)
	}
	if fail := c.note(req); fail != nil {
		if response := fail(req); response != nil {
			return response, nil
		}
	}
	return c.next.RoundTrip(req)
}

// note returns what may answer req.
func (w *Writes) note(req *http.Request) func(*http.Request) *http.Response {
	w.mu.Lock()
	defer w.mu.Unlock()
	noted := write{line: req.Method + " " + req.URL.Path}
	if req.URL.Query().Has("dryRun") {
		w.dryRuns = append(w.dryRuns, noted.line)
		return nil
	}
	path := strings.TrimSuffix(req.URL.Path, "/status")
	switch {
	case req.Method != http.MethodPost || req.GetBody == nil:
	case !strings.Contains(path, "/namespaces/"):
		noted.line += "/" + metadataOf(req).Name
	case strings.HasSuffix(path, "/clusterserviceversions"):
		csv := metadataOf(req)
		path += "/" + csv.Name
		w.copies[path] = csv.Labels[v1alpha1.CopiedLabelKey] != ""
	}
	noted.ofCopy = w.copies[path]
	w.writes = append(w.writes, noted)
	return w.fail
}

var decoder = serializer.NewCodecFactory(cluster.NewScheme()).UniversalDeserializer()

// metadataOf reads that of the object in a request, which is JSON or a protocol buffer.
func metadataOf(req *http.Request) (out metav1.PartialObjectMetadata) {
	body, err := req.GetBody()
	if err != nil {
		return out
	}
	data, _ := io.ReadAll(body) // It is in memory.
	if json.Unmarshal(data, &out) != nil {
		if object, _, err := decoder.Decode(data, nil, nil); err == nil {
			out.Name = object.(metav1.Object).GetName()
		}
	}
	return out
}
