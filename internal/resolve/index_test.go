package resolve

import (
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/davit/davit/internal/catalog"
)

func TestIndexLivesAsLongAsItsCatalog(t *testing.T) {
	var b catalog.Builder
	b.AddPackage("a", "stable")
	b.AddBundle(catalog.Bundle{Name: "a.v1", Package: "a"})
	b.AddChannel("a", "stable", []catalog.Edge{{Name: "a.v1"}})
	c := b.Build()

	x := weak.Make(indexOf(c))
	runtime.GC()
	if x.Value() != indexOf(c) || len(indexOf(c).offers) != 1 {
		t.Fatal("the index was not kept")
	}
	for deadline := time.Now().Add(time.Minute); x.Value() != nil; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the index outlives its catalog")
		}
	}
}
