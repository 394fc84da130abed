package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/blang/semver/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/finding"
)

func read(pairs ...string) (Policy, *finding.Finding) {
	meta := &metav1.ObjectMeta{Namespace: "ns", Name: "sub"}
	for i := 0; i < len(pairs); i += 2 {
		metav1.SetMetaDataAnnotation(meta, pairs[i], pairs[i+1])
	}
	return Read(meta)
}

func TestDefaults(t *testing.T) {
	if p, fault := read("example.com/other", "x"); fault != nil || p != (Policy{Deadline: 5 * time.Minute}) {
		t.Errorf("got %+v, %v", p, fault)
	}
}

func TestSwitches(t *testing.T) {
	p, fault := read("davit.dev/rollback", "automatic", "davit.dev/paused", "true\n", "davit.dev/progress-deadline", "90s")
	if fault != nil || p != (Policy{Rollback: true, Paused: true, Deadline: 90 * time.Second}) {
		t.Errorf("got %+v, %v", p, fault)
	}
}

func TestRanges(t *testing.T) {
	for text, want := range map[string]string{
		"1.2.0":            "1.2.0",
		"1.2.x":            "1.2.0 1.2.5",
		"1.x":              "1.0.0 1.2.0 1.2.5",
		">= 1.2.0 <2.0.0":  "1.2.0 1.2.5",
		"<1.2.0 || >1.9.0": "1.0.0 2.0.0",
		">1.0.0 !=1.2.5":   "1.2.0 2.0.0",
	} {
		p, fault := read("davit.dev/version", text)
		if fault != nil {
			t.Errorf("%q: %v", text, fault)
			continue
		}
		var got []string
		for _, v := range []string{"1.0.0", "1.2.0", "1.2.5", "2.0.0"} {
			if p.Version.Allows(semver.MustParse(v)) {
				got = append(got, v)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q allows %v, want %s", text, got, want)
		}
	}
}

func TestMoves(t *testing.T) {
	from, to := semver.MustParse("1.0.0-rc.1+b5"), semver.MustParse("2.0.0")
	for text, want := range map[string]bool{
		"1.0.0-rc.1->2.0.0":              true,
		"v1.0.0-rc.1+b5 -> v2.0.0 #2nd":  true,
		"shop.v1.0.0-rc.1->shop.v2.0.0":  true,
		"1.0.0-rc.1+b6->2.0.0":           false,
		"1.0.0->2.0.0":                   false,
		"other.v1.0.0-rc.1->shop.v2.0.0": false,
	} {
		m, err := ParseMove(text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := m.From.Names("shop.v1.0.0-rc.1", from) && m.To.Names("shop.v2.0.0", to); got != want {
			t.Errorf("%q names them: %t", text, got)
		}
	}
}

func TestEveryFaultIsNamed(t *testing.T) {
	for key, values := range map[string][]string{
		"davit.dev/version":           {"", "1.2", "latest", "~1.2.x", "^1.0.0", "1.0.0 - 2.0.0", ">=1.0.0, <2.0.0", "1.0.0 || || 2.0.0", "1 >=2.0.0"},
		"davit.dev/approve":           {"true"},
		"davit.dev/move":              {"1.0.0", "1.0.0->", "old->new", "1.0.0->1.0.0", "1.0->2.0", "1.0.0->2.0.0->3.0.0"},
		"davit.dev/rollback":          {"true", "Automatic"},
		"davit.dev/paused":            {"yes"},
		"davit.dev/progress-deadline": {"5", "-1m", "0s"},
		"davit.dev/versions":          {"1.0.0"},
	} {
		for _, value := range values {
			_, fault := read(key, value)
			if fault == nil || fault.Code != finding.InvalidAnnotation || !strings.Contains(fault.Error(), key) {
				t.Errorf("%s: %q gives %v", key, value, fault)
			}
		}
	}
}
