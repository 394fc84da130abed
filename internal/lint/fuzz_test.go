package lint_test

import (
	"maps"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/lint"
)

// Whatever one file or one value holds, each problem has a code and a place, and
// a bundle that a catalog would drop has an error.
func FuzzBundle(f *testing.F) {
	saved, suites := shop(f), lint.Suites()
	names := slices.Sorted(maps.Keys(saved))
	for i, name := range names {
		f.Add(uint8(i), uint8(0), saved[name].Data)
		for n, value := range []string{"null", "[{}]", "{a: '*'}", "-1"} {
			f.Add(uint8(i), uint8(3+11*n), []byte(value))
		}
	}
	f.Fuzz(func(t *testing.T, which, line uint8, data []byte) {
		fsys, name := maps.Clone(saved), names[int(which)%len(names)]
		fsys[name] = &fstest.MapFile{Data: fixture.Graft(saved[name].Data, line, data)}
		for _, p := range lint.Bundle(fsys, lint.Options{Suites: suites}).Problems {
			if p.Code == "" || p.Object == "" || p.Line < 0 {
				t.Fatalf("got %+v in line %d", p.Finding, p.Line)
			}
		}
		files, err := bundle.ReadFiles(fsys, ".")
		if err == nil {
			_, err = files.Summary()
		}
		if err != nil && lint.Bundle(fsys, lint.Options{}).Errors == 0 {
			t.Fatalf("no error, but a catalog says: %v", err)
		}
	})
}
