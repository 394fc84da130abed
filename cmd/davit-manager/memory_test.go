package main

import "testing"

func TestMemoryIsTrimmedOnlyAtRest(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		now       heap
		sinceTrim uint64
		want      bool
	}{
		"at work":               {heap{allocated: 100 * mib, held: 90 * mib, live: 20 * mib}, 100 * mib, false},
		"after work":            {heap{allocated: mib, held: 90 * mib, live: 90 * mib}, 500 * mib, true},
		"with garbage":          {heap{allocated: mib, held: 23 * mib, live: 20 * mib}, 3 * mib, true},
		"with little to return": {heap{allocated: mib, held: 85 * mib, live: 80 * mib}, 20 * mib, false},
	} {
		if got := worthTrimming(heap{}, c.now, c.sinceTrim); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	// A metric that the runtime does not know would panic here, and not 20 seconds into a run.
	if now := readHeap(); now.allocated == 0 || now.held == 0 {
		t.Errorf("the heap reads as %+v", now)
	}
}
