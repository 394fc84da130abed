package resolve_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/resolve"
)

// pigeons returns a bundle that requires more packages than there are APIs for
// them to provide, one each. No search refutes that quickly.
func pigeons(name string, holes int) []spec {
	var specs []spec
	var all []catalog.Property
	for pigeon := range holes + 1 {
		all = append(all, needs(fmt.Sprint("pigeon", pigeon), anyVersion))
		for hole := range holes {
			specs = append(specs, op(fmt.Sprintf("pigeon%d.v%d", pigeon, hole+1), provides(fmt.Sprint("Hole", hole))))
		}
	}
	return append(specs, op(name, all...))
}

func TestWorkIsBounded(t *testing.T) {
	ten := "[0,1,2,3,4,5,6,7,8,9]"
	costly := rule(strings.Repeat(ten+".all(x, ", 9) + "x >= 0" + strings.Repeat(")", 9))
	negated := func(times int) catalog.Property {
		text := gvkJSON("X")
		for range times {
			text = compound("not", text)
		}
		return constraint(text)
	}
	for _, s := range []scenario{
		{"hopeless install", input(pigeons("b.v1", 14), op("a.v1"), op("c.v1"), sub("a"), sub("b"), sub("c")), "[a] a.v1; [c] c.v1; b!ResolutionTooComplex"},
		{"hopeless upgrade", input(op("a.v1"), pigeons("a.v2", 14), op("c.v1"), csv("a.v1"), sub("a", at("a.v1")), sub("c")), "[c] c.v1; a~ResolutionTooComplex"},
		{"small enough to refute", input(pigeons("b.v1", 4), sub("b")), "b!OperatorConflict"},
		{"costly rule", input(op("a.v1", costly), op("b.v1"), sub("a"), sub("b")), "[b] b.v1; a!ResolutionTooComplex"},
		{"costly rule of an installed CSV", input(op("b.v1"), csv("a.v1", costly), sub("b")), "[b] b.v1"},
		{"deep constraint", input(op("a.v1", negated(84)), op("p.v1", provides("X")), sub("a")), "[a] +p.v1 a.v1"},
		{"constraint past the limit on nesting", input(op("a.v1", negated(3000)), op("p.v1", provides("X")), sub("a")), "a!CatalogContentDropped"},
		{"deep constraint of an installed CSV", input(op("b.v1"), op("p.v1", provides("X")), csv("a.v1", negated(3000)), sub("b")), "[] +p.v1; [b] b.v1"},
		// Without remembered dead ends this would take 50^30 steps.
		{"many versions, many levels", input(chain(30, 50), sub("p0")), "p0!DependencyNotFound"},
		{"very long chain", input(chain(2000, 1), sub("p0")), "p0!DependencyNotFound"},
	} {
		t.Run(s.name, func(t *testing.T) {
			result := resolve.Resolve(s.in)
			if got := summary(result); got != s.want {
				t.Errorf("got %q, want %q", got, s.want)
			}
			if text := messages(result); len(text) > 2000 {
				t.Errorf("the message has %d bytes: %s", len(text), text)
			}
			if again := resolve.Resolve(s.in); messages(again) != messages(result) {
				t.Errorf("a second call says\n%s\nafter\n%s", messages(again), messages(result))
			}
		})
	}
}

func TestConcurrentCallsShareACatalog(t *testing.T) {
	in := input(op("a.v1", rule(`properties.exists(p, p.type == "olm.label")`)), op("b.v1", label("l")), sub("a"))
	var calls sync.WaitGroup
	for range 16 {
		calls.Go(func() {
			if got := summary(resolve.Resolve(in)); got != "[a] +b.v1 a.v1" {
				t.Errorf("got %q", got)
			}
		})
	}
	calls.Wait()
}
