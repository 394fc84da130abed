package sqlite

import (
	"fmt"
	"slices"
	"testing"
)

// Whatever the rows of a channel refer to, circles included, each bundle has one
// place, with only the edges that its rows state.
func FuzzPlaces(f *testing.F) {
	f.Add([]byte{0, 1, 0, 1, 2, 1, 2, 9, 2, 0, 2, 1})
	f.Add([]byte{0, 1, 0, 1, 0, 0})
	f.Fuzz(func(t *testing.T, rows []byte) {
		stable := channelKey{"app", "stable"}
		var entries []*entry
		for row := range slices.Chunk(rows[:min(len(rows)/3, 32)*3], 3) {
			entries = append(entries, &entry{fmt.Sprint(len(entries)), stable, fmt.Sprint("v", row[0]%8), fmt.Sprint(row[1] % 32), int(row[2])})
		}
		stated := map[string][]string{}
		for _, e := range entries {
			if older := slices.IndexFunc(entries, func(other *entry) bool { return other.id == e.replaces }); older >= 0 {
				stated[e.bundle] = append(stated[e.bundle], entries[older].bundle)
			}
		}
		all := places(map[channelKey]string{stable: "v0"}, entries)
		for _, e := range entries {
			if len(all[e.bundle]) != 1 || all[e.bundle][0].head != (e.bundle == "v0") {
				t.Fatalf("%s has the places %+v", e.bundle, all[e.bundle])
			}
			edge := all[e.bundle][0].edge
			older := slices.DeleteFunc(append([]string{edge.Replaces}, edge.Skips...), func(name string) bool { return name == "" })
			if (len(older) == 0) != (len(stated[e.bundle]) == 0) || slices.ContainsFunc(older, func(name string) bool { return !slices.Contains(stated[e.bundle], name) }) {
				t.Fatalf("%s has %+v, and its rows name %v", e.bundle, edge, stated[e.bundle])
			}
		}
	})
}
