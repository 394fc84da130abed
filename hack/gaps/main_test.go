package main

import (
	"io"
	"strings"
	"testing"
	"testing/fstest"
)

const checklist = "## First\n\n1. One.\n\n## Now\n\n2. Two.\n3. Three.\n4. Four.\n5. Five.\n6. Six.\n7. Seven.\n"

var repo = fstest.MapFS{
	"test/conformance/a_test.go": {Data: []byte("func Test2_3_V7(t *testing.T) {}\n// func Test7_Off(t *testing.T) {}\n")},
	"test/cluster/b_test.go":     {Data: []byte("func Test4_Real(t *testing.T) {}\n")},
	"docs/compatibility.md":      {Data: []byte("| 5, 6 | differs |\n| Up to 7 | 7 |\n")},
}

func TestReport(t *testing.T) {
	var out strings.Builder
	gaps, err := report(&out, repo, checklist)
	const want = "1 (First): One.\n7 (Now): Seven.\n2 of 7 lines have neither a test nor a documented difference.\n"
	if gaps != 2 || err != nil || out.String() != want {
		t.Errorf("%d gaps, error %v, and:\n%s", gaps, err, &out)
	}
}

func TestMistakesAreErrors(t *testing.T) {
	for want, text := range map[string]string{
		"no numbered lines": "",
		"names line 6":      strings.Replace(checklist, "6. Six.", "", 1),
	} {
		if _, err := report(io.Discard, repo, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %s", err, want)
		}
	}
}
