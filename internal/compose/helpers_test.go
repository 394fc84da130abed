package compose

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/blang/semver/v4"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
)

var someRelease = Release{Package: "all", Version: new(semver.MustParse("2.0.0"))}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sample returns a file of testdata, with each OLD replaced by the NEW after it.
func sample(t testing.TB, name string, edits ...string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	must(t, err)
	text := string(data)
	for pair := range slices.Chunk(edits, 2) {
		if !strings.Contains(text, pair[0]) {
			t.Fatalf("%s has no %q", name, pair[0])
		}
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	return text
}

func stream(t testing.TB, docs ...string) *Source {
	t.Helper()
	s := &Source{Origin: "in.yaml"}
	must(t, s.AddStream(s.Origin, []byte(strings.Join(docs, "\n---\n"))))
	return s
}

// madeUp returns a component that is a generator's output.
func madeUp(t testing.TB, pkg string, edit func(*v1alpha1.ClusterServiceVersion), more ...string) Component {
	t.Helper()
	o := fixture.Operator{Package: pkg, Version: "1.0.0", EditCSV: edit}
	s := stream(t, append(more, string(encode(o.CSV())), string(encode(o.CRD())))...)
	s.Name = pkg
	return Component{Source: s, Role: pkg}
}

func succeeds(t testing.TB) func(*Operator, []*finding.Finding) (*Operator, []*finding.Finding) {
	return func(op *Operator, findings []*finding.Finding) (*Operator, []*finding.Finding) {
		t.Helper()
		if op == nil {
			t.Fatal(finding.Join(finding.Blocking(findings)))
		}
		return op, findings
	}
}

// tells wants a finding of that weight whose text matches.
func tells(t testing.TB, findings []*finding.Finding, warning bool, pattern string) {
	t.Helper()
	if !slices.ContainsFunc(findings, func(f *finding.Finding) bool {
		return f.Warning == warning && regexp.MustCompile(pattern).MatchString(f.Error())
	}) {
		t.Errorf("no finding with warning=%t matches %q: %v", warning, pattern, finding.Join(findings))
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// rulesOf lists ACCOUNT:RESOURCE for each rule.
func rulesOf(entries []permission) (out []string) {
	for _, p := range entries {
		for _, rule := range p.Rules {
			out = append(out, p.ServiceAccountName+":"+strings.Join(rule.Resources, ","))
		}
	}
	return out
}
