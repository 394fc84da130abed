package sqlite

import (
	"slices"

	"github.com/davit/davit/internal/catalog"
)

type channelKey struct{ pkg, name string }

// entry is a row of channel_entry. A bundle has one for its place in the
// replaces chain, and one more for each bundle that it skips.
type entry struct {
	id string
	channelKey
	bundle string
	// replaces is the id of another entry.
	replaces string
	depth    int
}

// place is a bundle's edges in one channel.
type place struct {
	channelKey
	edge catalog.Edge
	head bool
}

// places returns where each bundle is, by its name. Entries of a channel that
// has no head are left out: that is how opm hides a deprecated channel.
func places(heads map[channelKey]string, entries []*entry) map[string][]*place {
	byID, tops := make(map[string]*entry, len(entries)), map[channelKey]*entry{}
	for _, e := range entries {
		byID[e.id] = e
		if top := tops[e.channelKey]; e.bundle == heads[e.channelKey] && (top == nil || e.depth < top.depth) {
			tops[e.channelKey] = e
		}
	}
	chained := map[*entry]bool{}
	for _, e := range tops {
		for ; e != nil && !chained[e]; e = byID[e.replaces] {
			chained[e] = true
		}
	}
	type member struct {
		channelKey
		bundle string
	}
	members, all := map[member]*place{}, map[string][]*place{}
	for _, e := range entries {
		head, listed := heads[e.channelKey]
		if !listed {
			continue
		}
		p := members[member{e.channelKey, e.bundle}]
		if p == nil {
			p = &place{channelKey: e.channelKey, head: e.bundle == head}
			members[member{e.channelKey, e.bundle}], all[e.bundle] = p, append(all[e.bundle], p)
		}
		switch older := byID[e.replaces]; {
		case older == nil:
		case chained[e]:
			p.edge.Replaces = older.bundle
		default:
			p.edge.Skips = append(p.edge.Skips, older.bundle)
		}
	}
	for _, p := range members {
		slices.Sort(p.edge.Skips)
		p.edge.Skips = slices.Compact(p.edge.Skips)
	}
	return all
}
