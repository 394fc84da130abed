package catalog

import (
	"slices"
	"strings"
)

// Package returns the named package, or nil.
func (c *Catalog) Package(name string) *Package {
	return search(c.Packages, name, func(p *Package) string { return p.Name })
}

// Channel returns the named channel, or nil.
func (p *Package) Channel(name string) *Channel {
	return search(p.Channels, name, func(c *Channel) string { return c.Name })
}

// Bundle returns the named bundle, or nil.
func (p *Package) Bundle(name string) *Bundle {
	return search(p.Bundles, name, func(b *Bundle) string { return b.Name })
}

// Head is the entry that no other replaces or skips.
func (c *Channel) Head() *Entry { return c.Order[0] }

// Entry returns the member with that bundle name, or nil.
func (c *Channel) Entry(name string) *Entry {
	i := slices.IndexFunc(c.Entries, func(e *Entry) bool { return e.Bundle.Name == name })
	if i < 0 {
		return nil
	}
	return c.Entries[i]
}

func search[T any](sorted []*T, name string, nameOf func(*T) string) *T {
	i, found := slices.BinarySearchFunc(sorted, name, func(t *T, name string) int {
		return strings.Compare(nameOf(t), name)
	})
	if !found {
		return nil
	}
	return sorted[i]
}
