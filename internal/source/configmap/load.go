// Package configmap reads a catalog in OLM's ConfigMap format.
package configmap

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/source"
)

// The keys of the format. Each holds a YAML list.
const (
	keyCRDs     = "customResourceDefinitions"
	keyCSVs     = "clusterServiceVersions"
	keyPackages = "packages"
)

// A ConfigMap holds 1 MiB at most, but its channels can share CSVs, and its CSVs
// CRDs. These limits bound what it then expands to.
const (
	maxEdges    = 200_000
	maxExpanded = 32 << 20
)

type loader struct {
	// ref is the ConfigMap, for messages.
	ref     string
	builder catalog.Builder
	crds    map[crdKey][]*crd
	csvs    map[string]*csv
	// edges and expanded count towards the limits.
	edges, expanded int
}

// Load reads a ConfigMap. A broken package, channel, CSV or CRD becomes a
// Problem. A key that is missing or does not parse is an error, since nothing
// can be served without it.
func Load(cm *corev1.ConfigMap) (*source.Snapshot, error) {
	l := &loader{ref: finding.Ref("ConfigMap", cm.Namespace, cm.Name), crds: map[crdKey][]*crd{}, csvs: map[string]*csv{}}
	for _, step := range []struct {
		key string
		add func(origin string, item json.RawMessage)
	}{{keyCRDs, l.addCRD}, {keyCSVs, l.addCSV}, {keyPackages, l.addPackage}} {
		items, err := l.list(cm, step.key)
		if err != nil {
			return nil, err
		}
		for i, item := range items {
			step.add(fmt.Sprintf("%s, %s item %d", l.ref, step.key, i+1), item)
		}
	}
	if l.overLimit() {
		return nil, finding.New(finding.CatalogLimitExceeded, l.ref,
			"expands to more than the limit of %d edges, or of %d MiB of CSVs and their APIs", maxEdges, maxExpanded>>20).
			WithRemedy("use a file-based catalog")
	}
	kept := l.content()
	return &source.Snapshot{Content: kept, Held: kept.size(), Catalog: l.builder.Build()}, nil
}

func (l *loader) spend(e catalog.Edge) {
	l.edges += 1 + len(e.Skips)
	l.expanded += len(e.Name) + len(e.Replaces) + len(e.SkipRange)
	for _, name := range e.Skips {
		l.expanded += len(name)
	}
}

func (l *loader) overLimit() bool { return l.edges > maxEdges || l.expanded > maxExpanded }

// list returns the items under a key. A stream of documents counts as a list too.
func (l *loader) list(cm *corev1.ConfigMap, key string) ([]json.RawMessage, error) {
	// kubectl puts a file that is not UTF-8 into binaryData.
	data, found := cm.BinaryData[key]
	if text, ok := cm.Data[key]; ok {
		data, found = []byte(text), true
	}
	if !found {
		keys := slices.AppendSeq(slices.Collect(maps.Keys(cm.Data)), maps.Keys(cm.BinaryData))
		return nil, finding.New(finding.CatalogFileInvalid, l.ref, "lacks the key %q (its keys: %s)", key, finding.List(finding.Nearest(key, keys))).
			WithRemedy("give it the keys %s, %s and %s, each a YAML list", keyCRDs, keyCSVs, keyPackages)
	}
	docs, err := manifest.Documents(data)
	if err != nil {
		return nil, finding.New(finding.CatalogFileInvalid, l.ref, "key %q: %v", key, err)
	}
	var items []json.RawMessage
	for _, doc := range docs {
		var list []json.RawMessage
		if json.Unmarshal(doc, &list) != nil {
			list = []json.RawMessage{doc}
		}
		items = append(items, list...)
	}
	return items, nil
}

// content reports the CSVs that no channel reached, and keeps the others.
func (l *loader) content() content {
	kept := content{}
	for name, c := range l.csvs {
		switch {
		case len(c.packages) > 0 && c.fault == nil:
			kept[name] = stored{origin: c.origin, docs: c.docs}
		case len(c.packages) == 0:
			l.builder.Report(catalog.Problem{Bundle: name, Finding: finding.New(finding.CatalogBundleInvalid, c.origin,
				"bundle %q is dropped: no channel leads to it", name).
				WithRemedy("make it a channel's currentCSV, or have a CSV of the channel replace it")})
		}
	}
	return kept
}

// content has the bundles by name. It stays in memory, where bundles share their CRDs.
type content map[string]stored

// size counts a shared CRD at each use.
func (c content) size() (bytes int64) {
	for _, s := range c {
		for _, doc := range s.docs {
			bytes += int64(len(doc))
		}
	}
	return bytes
}

type stored struct {
	origin string
	// docs are the CSV and then its CRDs.
	docs []json.RawMessage
}

func (c content) find(b *catalog.Bundle) (stored, error) {
	s, ok := c[b.Name]
	if !ok {
		return s, fmt.Errorf("bundle %s is not of this catalog", b.Name)
	}
	return s, nil
}

// Bundle gives the CSV and the CRDs that it owns.
func (c content) Bundle(_ context.Context, b *catalog.Bundle) (*bundle.Bundle, error) {
	s, err := c.find(b)
	if err != nil {
		return nil, err
	}
	return bundle.FromDocuments(s.origin, s.docs)
}

func (c content) csv(b *catalog.Bundle) (*v1alpha1.ClusterServiceVersion, error) {
	s, err := c.find(b)
	if err != nil {
		return nil, err
	}
	return bundle.DecodeCSV(s.origin, s.docs[0])
}

// Icon decodes the CSV alone.
func (c content) Icon(b *catalog.Bundle) (*source.Icon, error) {
	csv, err := c.csv(b)
	if err != nil {
		return nil, err
	}
	return source.IconOf(csv.Spec.Icon...), nil
}

// Describe decodes the CSV alone.
func (c content) Describe(b *catalog.Bundle) (*source.Description, error) {
	csv, err := c.csv(b)
	if err != nil {
		return nil, err
	}
	return source.Describe(csv), nil
}
