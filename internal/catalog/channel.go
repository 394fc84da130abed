package catalog

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/davit/davit/internal/finding"
)

// maxChannelName is the longest name of a Kubernetes object. The name of a
// generated Subscription contains that of its channel.
const maxChannelName = 253

var errNoBundle = errors.New("none of its bundles is usable")

// channel returns nil where the channel is dropped.
func (a *assembly) channel(name string) *Channel {
	all := a.channels[name]
	c := channelAssembly{assembly: a, channel: name, origin: origins(all)}
	built, err := c.build(all)
	if err != nil {
		f := finding.New(finding.CatalogChannelInvalid, c.origin, "channel %q of package %q is dropped: %v", name, a.name, err)
		if errors.Is(err, errNoBundle) {
			if cause, ok := a.whyLost[all[0].value[0].Name]; ok {
				f.Causes = []*finding.Finding{cause.Finding}
			}
		}
		a.report(Problem{Channel: name}, f)
	}
	return built
}

type channelAssembly struct {
	*assembly
	channel, origin string
}

func (c channelAssembly) warn(code finding.Code, bundle, format string, args ...any) {
	c.report(Problem{Channel: c.channel, Bundle: bundle},
		finding.New(code, c.origin, "channel %q of package %q %s", c.channel, c.name, fmt.Sprintf(format, args...)).AsWarning())
}

func (c channelAssembly) build(all []declared[[]Edge]) (*Channel, error) {
	edges, err := c.settle(all)
	if err != nil {
		return nil, err
	}
	c.reportAbsent(edges)
	g := newGraph(edges, c.entries(edges))
	if cycle := g.cycle(); cycle != nil {
		return nil, fmt.Errorf("these entries replace each other in a cycle: %s", finding.List(cycle))
	}
	chain, err := c.chain(g)
	if err != nil {
		return nil, err
	}
	if stranded := g.stranded(chain); len(stranded) > 0 {
		c.warn(finding.CatalogChannelInvalid, "", "has entries that are neither skipped nor on the head's replaces chain, "+
			"so that only a skipRange can lead on from them: %s", finding.List(stranded))
	}
	order := g.order(chain)
	if len(order) == 0 {
		if order = g.salvage(); len(order) == 0 {
			return nil, errNoBundle
		}
		c.warn(finding.CatalogChannelInvalid, "", "has only skipped entries left, so %q stands in as its head", order[0].Bundle.Name)
	}
	entries := slices.Concat(order, g.rest(order))
	return &Channel{Name: c.channel, Entries: entries, Order: entries[:len(order):len(order)]}, nil
}

// ErrChannelName states the rule of IsChannelName.
var ErrChannelName = fmt.Errorf("a channel name is at most %d bytes of printable text", maxChannelName)

// IsChannelName tells whether a catalog keeps a channel of that name.
func IsChannelName(name string) bool {
	return name != "" && len(name) <= maxChannelName && finding.Printable(name) == name
}

// settle returns the edges, sorted and one to a name.
func (c channelAssembly) settle(all []declared[[]Edge]) ([]Edge, error) {
	switch {
	case c.channel == "":
		return nil, errors.New("it has no name")
	case !IsChannelName(c.channel):
		return nil, ErrChannelName
	case !agree(all, func(a, b []Edge) bool { return slices.EqualFunc(a, b, sameEdge) }):
		return nil, fmt.Errorf("it is declared %d times with different entries", len(all))
	case len(all[0].value) == 0:
		return nil, errors.New("it has no entries")
	case all[0].value[0].Name == "":
		return nil, errors.New("one of its entries has no name")
	case len(all) > 1:
		c.report(Problem{Channel: c.channel}, repeated(all, "channel", c.channel))
	}
	edges := all[0].value
	for i := 1; i < len(edges); i++ {
		if name := edges[i].Name; name == edges[i-1].Name {
			if !sameEdge(edges[i], edges[i-1]) {
				return nil, fmt.Errorf("it lists %q more than once, with different edges", name)
			}
			c.warn(finding.CatalogDuplicate, name, "lists %q more than once", name)
		}
	}
	return slices.CompactFunc(slices.Clone(edges), sameEdge), nil
}

// reportAbsent tells of the edges whose bundles were never declared.
func (c channelAssembly) reportAbsent(edges []Edge) {
	const maxNamed = 100
	absent := 0
	for _, e := range edges {
		if c.bundles[e.Name] != nil || c.lostBundles[e.Name] {
			continue
		}
		if absent++; absent <= maxNamed {
			c.report(Problem{Channel: c.channel, Bundle: e.Name}, finding.New(finding.CatalogBundleAbsent, c.origin,
				"channel %q lists bundle %q, which package %q does not have", c.channel, e.Name, c.name).
				WithRemedy("add the bundle or remove the entry"))
		}
	}
	if absent > maxNamed {
		c.warn(finding.CatalogBundleAbsent, "", "lists %d more bundles that are absent", absent-maxNamed)
	}
}

// entries makes an Entry of each edge whose bundle is there.
func (c channelAssembly) entries(edges []Edge) map[string]*Entry {
	entries := make(map[string]*Entry, len(edges))
	for _, e := range edges {
		bundle := c.settled[e.Name].value
		if bundle == nil {
			continue
		}
		entry := &Entry{Bundle: bundle, Replaces: e.Replaces, Skips: e.Skips, SkipRange: e.SkipRange}
		if strings.TrimSpace(e.SkipRange) != "" {
			var err error
			if entry.inRange, err = c.pool.versionRange(e.SkipRange); err != nil {
				c.report(Problem{Channel: c.channel, Bundle: e.Name}, finding.New(finding.CatalogSkipRangeInvalid, c.origin,
					"the skipRange %.100q of %q in channel %q is ignored: %v", e.SkipRange, e.Name, c.channel, err).
					WithRemedy(`write whole versions without a "v", as in ">=1.2.0 <1.5.0"`).AsWarning())
			}
		}
		entries[e.Name] = entry
	}
	return entries
}

// chain returns the names from the head down.
func (c channelAssembly) chain(g graph) ([]string, error) {
	heads := g.heads()
	switch len(heads) {
	case 0:
		return nil, errors.New("it has no head, because every entry is replaced or skipped")
	case 1:
		return g.chain(heads[0]), nil
	}
	// A source that reads edges from the bundles loses them with the bundle.
	cut := func(name string) bool {
		return name != "" && c.settled[name].value == nil && (c.lostBundles[name] || c.lostBundles[""])
	}
	if chain := g.rejoin(heads, cut); chain != nil {
		return chain, nil
	}
	return nil, fmt.Errorf("it has %d heads, which no entry replaces or skips: %s", len(heads), finding.List(heads))
}
