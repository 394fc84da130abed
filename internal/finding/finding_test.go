package finding

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestErrorTellsTheChainAndThenEachRemedyOnce(t *testing.T) {
	cause := func(name string) *Finding { return New(KindNotServed, name, "is missing").WithRemedy("install it") }
	f := New(KindNotServed, "Subscription a/b", "cannot be installed").WithRemedy("or wait").Because(Join([]*Finding{cause("x"), cause("y")}))
	const want = "Subscription a/b: cannot be installed: 2 problems: (1) x: is missing; (2) y: is missing. Next: install it; or wait"
	if got := f.Error(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if From(fmt.Errorf("wrapped: %w", f), StepFailed, "") != f {
		t.Error("From does not unwrap")
	}
}

func TestNearest(t *testing.T) {
	for _, tc := range []struct {
		want  string
		valid []string
		first string
	}{
		{"2.1.0", []string{"stable", "2.1", "alpha"}, "2.1"},
		{"Stable", []string{"fast", "stable"}, "stable"},
		{"strimzi", []string{"etcd", "sosivio", "strimzi-kafka-operator"}, "strimzi-kafka-operator"},
	} {
		if got := Nearest(tc.want, tc.valid); got[0] != tc.first || len(got) != len(tc.valid) {
			t.Errorf("Nearest(%q) = %v", tc.want, got)
		}
	}
}

func TestListCountsWhatItLeavesOut(t *testing.T) {
	if got := List(slices.Repeat([]string{"a"}, 12)); got != "a, a, a, a, a, a, a, a, a, a and 2 more" {
		t.Error(got)
	}
}

func TestTextStaysText(t *testing.T) {
	if got := Printable("a\x1b[2J\r\nb\u202e é"); got != `a\x1b[2J\r\nb\u202e é` {
		t.Error(got)
	}
	long := StatusText("cause " + strings.Repeat("€", 100_000) + " remedy")
	if len(long) > maxStatus+16 || !utf8.ValidString(long) || !strings.HasPrefix(long, "cause") || !strings.HasSuffix(long, "remedy") {
		t.Errorf("%d bytes: %.20s…", len(long), long)
	}
}
