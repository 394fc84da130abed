package configmap

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

func (l *loader) addPackage(origin string, doc json.RawMessage) {
	var p struct {
		Name           string            `json:"packageName"`
		DefaultChannel string            `json:"defaultChannel"`
		Channels       []json.RawMessage `json:"channels"`
	}
	err := catalog.Decode(doc, &p)
	if err == nil && p.Name == "" {
		err = errors.New("it has no packageName")
	}
	if err != nil {
		l.builder.Report(catalog.Problem{Package: p.Name, Finding: finding.New(finding.CatalogPackageInvalid, origin,
			"package %q is dropped: %v", p.Name, err)})
		return
	}
	l.builder.From(origin).AddPackage(p.Name, p.DefaultChannel)
	for _, channel := range p.Channels {
		if l.overLimit() {
			return
		}
		l.expanded += len(p.Name)
		l.addChannel(origin, p.Name, channel)
	}
}

func (l *loader) addChannel(origin, pkg string, doc json.RawMessage) {
	var c struct {
		Name string `json:"name"`
		Head string `json:"currentCSV"`
	}
	err := catalog.Decode(doc, &c)
	if err == nil && l.csvs[c.Head] == nil {
		err = fmt.Errorf("its currentCSV %q is not in %s", c.Head, keyCSVs)
	}
	if err != nil {
		l.builder.Report(catalog.Problem{Package: pkg, Channel: c.Name, Finding: finding.New(finding.CatalogChannelInvalid, origin,
			"channel %q of package %q is dropped: %v", c.Name, pkg, err)})
		return
	}
	edges := l.reach(pkg, c.Head)
	l.builder.From(origin).AddChannel(pkg, c.Name, edges)
}

// reach adds head and all that it leads to through replaces and skips, and
// returns their edges.
func (l *loader) reach(pkg, head string) []catalog.Edge {
	var edges []catalog.Edge
	seen := map[string]bool{}
	for queue := []string{head}; len(queue) > 0 && !l.overLimit(); queue = queue[1:] {
		c := l.csvs[queue[0]]
		if c == nil || seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		if replaced := c.edge.Replaces; replaced != "" && l.csvs[replaced] == nil && !c.packages[pkg] {
			// The edge stays, for whoever has that version installed.
			l.builder.Report(catalog.Problem{Package: pkg, Bundle: c.edge.Name, Finding: finding.New(finding.CatalogBundleAbsent, c.origin,
				"%q replaces %q, which is not in %s", c.edge.Name, replaced, keyCSVs).AsWarning()})
		}
		l.addBundle(pkg, c)
		l.spend(c.edge)
		edges = append(edges, c.edge)
		queue = append(append(queue, c.edge.Replaces), c.edge.Skips...)
	}
	return edges
}
