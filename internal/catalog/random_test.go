package catalog_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// randomCalls declares a small, often broken package. It also returns the edges by channel.
func randomCalls(r *rand.Rand) ([]func(*catalog.Builder), map[string][]catalog.Edge) {
	name := func() string { return fmt.Sprint("v", r.IntN(6)) }
	channel := func() string { return string(rune('a' + r.IntN(4))) }
	var calls []func(*catalog.Builder)
	add := func(call func(*catalog.Builder)) {
		file := channel() + ".yaml"
		calls = append(calls, func(b *catalog.Builder) { call(b.From(file)) })
	}
	for range 12 {
		one := bundle(name())
		one.Image = fmt.Sprint("image", r.IntN(12)/11)
		add(func(b *catalog.Builder) { b.AddBundle(one) })
	}
	declared := map[string][]catalog.Edge{}
	for range 3 {
		var all []catalog.Edge
		for v := r.IntN(3); v < 6; v += 1 + r.IntN(8)/7 {
			e := catalog.Edge{Name: fmt.Sprint("v", v), Replaces: fmt.Sprint("v", v-1)}
			if r.IntN(10) == 0 {
				e.Replaces = name()
			}
			if r.IntN(5) == 0 {
				e.Skips = []string{name()}
			}
			all = append(all, e)
		}
		in, fallback, subject := channel(), channel(), name()
		declared[in] = all
		add(func(b *catalog.Builder) { b.AddChannel("op", in, all) })
		add(func(b *catalog.Builder) { b.AddPackage("op", fallback) })
		add(func(b *catalog.Builder) { b.Deprecate("op", "", subject, in) })
	}
	lost := name()
	add(func(b *catalog.Builder) {
		b.Report(catalog.Problem{Package: "op", Bundle: lost, Finding: finding.New("Test", "", "broken")})
	})
	return calls, declared
}

func TestRandomCatalogs(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	kept := 0
	for round := range 2000 {
		calls, declared := randomCalls(r)
		var c *catalog.Catalog
		var results [2]string
		for i := range results {
			r.Shuffle(len(calls), func(i, j int) { calls[i], calls[j] = calls[j], calls[i] })
			var b catalog.Builder
			for _, call := range calls {
				call(&b)
			}
			c = b.Build()
			text, err := json.Marshal(c)
			if err != nil {
				t.Fatal(err)
			}
			results[i] = string(text)
		}
		if results[0] != results[1] {
			t.Fatalf("round %d depends on the order of calls:\n%s\n%s", round, results[0], results[1])
		}
		for name, edges := range declared {
			if fault := checkChannel(c, name, edges); fault != "" {
				t.Fatalf("round %d, channel %s: %s:\n%s", round, name, fault, results[1])
			}
		}
		if p := c.Package("op"); p != nil {
			kept += len(p.Channels)
		}
	}
	if kept < 1000 {
		t.Errorf("only %d channels were sound, which tests too little", kept)
	}
}

func checkChannel(c *catalog.Catalog, name string, declared []catalog.Edge) string {
	p := c.Package("op")
	if p == nil || p.Channel(name) == nil {
		if !slices.ContainsFunc(c.Problems, func(p catalog.Problem) bool { return p.Channel == name && p.Bundle == "" && !p.Finding.Warning }) {
			return "it is gone without a word"
		}
		return ""
	}
	channel := p.Channel(name)
	if len(channel.Order) == 0 || !slices.Equal(channel.Order, channel.Entries[:len(channel.Order)]) || p.Channel(p.DefaultChannel) == nil {
		return "its order or the default is unsound"
	}
	members := 0
	for _, edge := range declared {
		if p.Bundle(edge.Name) == nil {
			continue
		}
		members++
		e := channel.Entry(edge.Name)
		if e == nil || e.Bundle != p.Bundle(edge.Name) || e.Replaces != edge.Replaces || !slices.Equal(e.Skips, edge.Skips) {
			return edge.Name + " is not as declared"
		}
		if slices.ContainsFunc(channel.Order, func(o *catalog.Entry) bool { return o != e && slices.Contains(e.Skips, o.Bundle.Name) }) {
			return "the order holds what " + edge.Name + " skips"
		}
	}
	if members != len(channel.Entries) {
		return "it has entries that were not declared"
	}
	return ""
}
