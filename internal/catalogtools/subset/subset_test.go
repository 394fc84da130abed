package subset

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/configtest"
	"github.com/davit/davit/internal/catalogtools/upgrades"
	"github.com/davit/davit/internal/resolve"
)

func cut(t *testing.T, from *config.Catalog, texts ...string) (*config.Catalog, error) {
	t.Helper()
	var selectors []Selector
	for _, text := range texts {
		s, err := ParseSelector(text)
		if err != nil {
			return nil, err
		}
		selectors = append(selectors, s)
	}
	out, err := Select(t.Context(), from, selectors)
	if err != nil {
		return nil, err
	}
	if _, err := configtest.Heads(configtest.Written(t, out, config.JSON)); err != nil {
		t.Errorf("opm refuses the subset %q: %v", texts, err)
	}
	return out, nil
}

func outline(c *config.Catalog) string {
	var parts []string
	index := c.Index()
	for _, p := range index.Packages {
		for _, channel := range p.Channels {
			text := p.Name + "/" + channel.Name
			for _, e := range channel.Entries {
				text += " " + e.Bundle.Version.String()
			}
			parts = append(parts, text)
		}
	}
	for _, p := range index.Problems {
		parts = append(parts, string(p.Finding.Code))
	}
	return strings.Join(parts, "; ")
}

func TestSelect(t *testing.T) {
	from := configtest.Read(t,
		configtest.Package("shop", "stable: 1.0.0 needs=bank@1.x; 1.0.1; 2.0.0 replaces=1.0.0 skips=1.0.1 needs=bank@3.x", "fast: 3.0.0"),
		configtest.Package("bank", "stable: 1.0.0; 2.0.0 replaces=1.0.0 needs=vault; 3.0.0 replaces=2.0.0; 4.0.0 replaces=3.0.0"),
		configtest.Package("vault", "stable: 1.0.0; 2.0.0 replaces=1.0.0; 3.0.0 replaces=2.0.0"),
		configtest.Package("mall", "stable: 1.0.0 needs=elsewhere needs=vault"),
		configtest.Package("left", "stable: 1.0.0 needs=vault@<3.0.0"), configtest.Package("right", "stable: 1.0.0 needs=vault@!2.0.0"),
		`{"schema":"olm.deprecations","package":"bank","entries":[{"reference":{"schema":"olm.bundle","name":"bank.v1.0.0"},"message":"old"}]}`,
		`{"schema":"olm.channel","package":"broken","name":"stable"}`)
	for selectors, want := range map[string]string{
		"vault":                   "vault/stable 3.0.0 2.0.0 1.0.0",
		"shop@2.0.0":              "bank/stable 3.0.0; shop/stable 2.0.0",
		"shop@1.0.1":              "shop/stable 1.0.1",
		"shop@1.x":                "bank/stable 3.0.0 2.0.0 1.0.0; shop/stable 2.0.0 1.0.0 1.0.1; vault/stable 3.0.0; CatalogSubsetInexact",
		"shop@3.0.0":              "shop/fast 3.0.0; CatalogDefaultChannelInvalid",
		"vault@1.0.0 || 3.0.0":    "vault/stable 3.0.0 2.0.0 1.0.0; CatalogSubsetInexact",
		"bank@2.0.0, vault@1.0.0": "bank/stable 2.0.0; vault/stable 1.0.0",
		"mall":                    "mall/stable 1.0.0; vault/stable 3.0.0; CatalogDependencyUnmet",
		"left, right":             "left/stable 1.0.0; right/stable 1.0.0; vault/stable 3.0.0 2.0.0 1.0.0",
		"shpo":                    `the catalog has no usable package "shpo". Next: choose from shop,`,
		"broken":                  `the catalog has no usable package "broken": (1)`,
		"shop@9.x":                `package shop has no version in the range "9.x", only 1.0.0,`,
		"shop@~1":                 `the range in "shop@~1"`,
	} {
		out, err := cut(t, from, strings.Split(selectors, ", ")...)
		if err != nil && !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", selectors, err, want)
		}
		if err == nil && outline(out) != want {
			t.Errorf("%s:\n got %s\nwant %s", selectors, outline(out), want)
		}
	}
}

func TestSubsetsOfAChannelThatOpmRefuses(t *testing.T) {
	from := configtest.Read(t, configtest.Package("p",
		"stable: 1.0.0; 2.0.0 replaces=1.0.0; 3.0.0 replaces=2.0.0; 4.0.0 replaces=3.0.0; 5.0.0 replaces=4.0.0 skips=2.0.0; 6.0.0 skips=5.0.0"))
	if _, err := cut(t, from, "p@<6.0.0"); err == nil || !strings.Contains(err.Error(), "any part of it that has 1.0.0 beside") {
		t.Errorf("got %v", err)
	}
	if out, err := cut(t, from, "p@3.0.0 || 5.0.0"); err != nil || !strings.HasPrefix(outline(out), "p/stable 5.0.0 4.0.0 3.0.0;") {
		t.Errorf("got %s, %v", outline(out), err)
	}
	if out, err := Select(t.Context(), from, []Selector{{Package: "p"}}); err != nil || !strings.Contains(outline(out), "CatalogRefusedByOpm") {
		t.Errorf("got %s, %v", outline(out), err)
	}
}

func TestObjectsOfNoPackageAreNamed(t *testing.T) {
	out, err := cut(t, configtest.Read(t, configtest.Package("p", "stable: 1.0.0"), `{"schema":"acme.note"}`), "p")
	if err != nil || len(out.Problems) != 1 || !strings.Contains(out.Problems[0].Finding.Message, "left out: acme.note") {
		t.Errorf("got %v, %v", out, err)
	}
}

// arrives has the resolver itself upgrade from b, hop by hop.
func arrives(index *catalog.Catalog, channel *catalog.Channel, b *catalog.Bundle) bool {
	offer := upgrades.Offer("c", 0, index)
	for range channel.Entries {
		if b == channel.Head().Bundle {
			return true
		}
		result := resolve.Resolve(resolve.Input{
			Namespace: offer.Key.Namespace, Catalogs: []resolve.Catalog{offer},
			Subscriptions: []resolve.Subscription{{Name: "s", Catalog: offer.Key, Package: b.Package, Channel: channel.Name, Installed: b.Name}},
			Installed:     []resolve.Installed{{Name: b.Name, Version: b.Version, Properties: b.Properties}},
		})
		if len(result.Units) == 0 {
			return false
		}
		b = result.Units[0].Changes[0].Entry.Bundle
	}
	return false
}

func TestRandomChannelsKeepEveryHop(t *testing.T) {
	random, tried, smaller := rand.New(rand.NewPCG(6, 5)), 0, 0
	for tried < 300 {
		entries, size := []string{"1.0.0"}, 3+random.IntN(6)
		for v := 2; v <= size; v++ {
			entry := fmt.Sprintf("%d.0.0 replaces=%d.0.0", v, v-1-random.IntN(4)/3)
			if random.IntN(2) == 0 {
				entry += fmt.Sprintf(" skips=%d.0.0,%d.0.0", v-1, 1+random.IntN(v-1))
			}
			if random.IntN(4) == 0 {
				entry += fmt.Sprintf(" range=>=%d.0.0_<%d.0.0", random.IntN(v), v)
			}
			entries = append(entries, entry)
		}
		text := configtest.Package("p", "stable:"+strings.Join(entries, ";"))
		if _, err := configtest.Heads(text); err != nil {
			continue
		}
		tried++
		from, low := configtest.Read(t, text), 1+random.IntN(size)
		selector := fmt.Sprintf("p@%d.0.0 || >=%d.0.0 <=%d.0.0", 1+random.IntN(size), low, low+random.IntN(3))
		out, err := cut(t, from, selector)
		if err != nil {
			t.Fatal(err)
		}
		whole, part := from.Index(), out.Index()
		before, after := whole.Packages[0].Channels[0], part.Packages[0].Channels[0]
		s, _ := ParseSelector(selector)
		for _, e := range before.Entries {
			could, kept := arrives(whole, before, e.Bundle), after.Entry(e.Bundle.Name)
			if could == slices.Contains(upgrades.Stranded(before), e) {
				t.Errorf("%q: the resolver disagrees on whether %s is stranded", entries, e.Bundle.Name)
			}
			if kept == nil && s.Range.Allows(e.Bundle.Version) || kept != nil && could && !arrives(part, after, kept.Bundle) {
				t.Errorf("%q, %s: %s is lost or stranded in %s", entries, selector, e.Bundle.Name, outline(out))
			}
		}
		if len(after.Entries) < len(before.Entries) {
			smaller++
		}
	}
	if smaller < tried/2 {
		t.Errorf("only %d of %d subsets left anything out", smaller, tried)
	}
}

func TestSubsetsOfRealCatalogsInstall(t *testing.T) {
	t.Parallel()
	from, err := config.ReadDir(t.Context(), configtest.Corpus(t))
	if err != nil {
		t.Fatal(err)
	}
	whole, withDependencies := from.Index(), 0
	for _, p := range whole.Packages {
		order := p.Channel(p.DefaultChannel).Order
		out, err := cut(t, from, p.Name+"@>="+order[min(2, len(order)-1)].Bundle.Version.String())
		if err != nil {
			t.Fatal(err)
		}
		part := out.Index()
		for _, e := range part.Package(p.Name).Channel(p.DefaultChannel).Entries {
			wish := upgrades.Wish{Channel: p.DefaultChannel, Bundle: e.Bundle}
			_, before := upgrades.Install([]resolve.Catalog{upgrades.Offer("c", 0, whole)}, wish)
			changes, after := upgrades.Install([]resolve.Catalog{upgrades.Offer("c", 0, part)}, wish)
			if before == nil && after != nil {
				t.Error(after)
			}
			if len(changes) > 1 {
				withDependencies++
			}
		}
	}
	if withDependencies == 0 {
		t.Error("no install brought a dependency")
	}
}
