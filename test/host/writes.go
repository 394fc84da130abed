package host

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/davit/davit/test/rig"
)

// headSize is enough of a request's body to hold the name of its object.
const headSize = 512

// Writes has the manager's write requests, refused ones included, each as
// "METHOD PATH". Access reviews and dry runs store nothing, and are left out.
type Writes struct {
	mu      sync.Mutex
	writes  []write
	dryRuns []string
	fail    func(*http.Request) *http.Response
}

type write struct {
	line string
	// head starts the body that creates a cluster-scoped object, whose path names nothing.
	head string
}

// Mentioning returns those since a Mark that have any of the words in their
// path, or in the name of the cluster-scoped object that they create.
func (w *Writes) Mentioning(from int, words ...string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	lines := []string{}
	for _, write := range w.writes[from:] {
		if slices.ContainsFunc(words, func(word string) bool { return strings.Contains(write.line+" "+write.head, word) }) {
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

// WantPrevented requires that since a Mark the manager has written nothing but
// its own status, plans and Events in a namespace, and for the cluster-scoped
// objects that have any of the words, such as a package, in their names.
func (w *Writes) WantPrevented(n *rig.Namespace, from int, words ...string) {
	n.Helper()
	writes := w.Mentioning(from, append(slices.Clone(words), "/"+n.Name+"/")...)
	others := slices.DeleteFunc(slices.Clone(writes), func(line string) bool {
		own := strings.Contains(line, " /apis/operators.coreos.com/")
		return own && (strings.HasSuffix(line, "/status") || strings.Contains(line, "/installplans")) || strings.Contains(line, "/events")
	})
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
	if req.Method == http.MethodPost && !strings.Contains(req.URL.Path, "/namespaces/") && req.GetBody != nil {
		if body, err := req.GetBody(); err == nil {
			head, _ := io.ReadAll(io.LimitReader(body, headSize)) // It is in memory.
			noted.head = string(head)
		}
	}
	w.writes = append(w.writes, noted)
	return w.fail
}
