package tree

import (
	"path"
	"slices"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

// templateObject is a catalog template, or any of the objects and entries in a
// basic one.
type templateObject struct {
	Schema string `yaml:"schema"`
	// The semver template is mostly written with capitals.
	CapitalSchema  string           `yaml:"Schema"`
	Name           string           `yaml:"name"`
	DefaultChannel string           `yaml:"defaultChannel"`
	Entries        []templateObject `yaml:"entries"`
	Edges          edges            `yaml:",inline"`
	Message        string           `yaml:"message"`
	Reference      struct {
		Schema string `yaml:"schema"`
		Name   string `yaml:"name"`
	} `yaml:"reference"`
}

type edges struct {
	Replaces  string   `yaml:"replaces"`
	Skips     []string `yaml:"skips"`
	SkipRange string   `yaml:"skipRange"`
}

func (e edges) of(name string) catalog.Edge {
	return catalog.Edge{Name: name, Replaces: e.Replaces, Skips: e.Skips, SkipRange: e.SkipRange}
}

// templateGraph takes the graph from a catalog template. The edges and channels
// of the bundles themselves then count for nothing.
func (o *operator) templateGraph(template string) (*graph, *finding.Finding) {
	file := path.Join(o.dir, templatesDir, template)
	data, err := bundle.ReadFile(o.fsys, file)
	if err != nil {
		return nil, bundle.Unreadable(file, err)
	}
	docs, err := manifest.Settings[templateObject](data)
	if err != nil {
		return nil, finding.New(finding.BundleGraphInvalid, file, "%v", err)
	}
	var g *graph
	if len(docs) == 1 && (docs[0].Schema == semverSchema || docs[0].CapitalSchema == semverSchema) {
		g, err = o.semverGraph(file, data)
	} else {
		g = o.basicGraph(file, docs)
	}
	switch {
	case err != nil:
		return nil, finding.New(finding.BundleGraphInvalid, file, "%v", err)
	case len(g.channels) == 0:
		return nil, finding.New(finding.BundleGraphInvalid, file, "is no basic or semver template with a channel")
	}
	if missing := listMissing(o.bundles, g.names()); missing != "" {
		o.report("", "", finding.New(finding.BundleLeftOut, file, "no channel has %s", missing).AsWarning())
	}
	return g, nil
}

// basicGraph matches entries to bundles by the name of the CSV. The template's
// images add nothing to that, and many are named only by digest.
func (o *operator) basicGraph(file string, docs []*templateObject) *graph {
	var objects []templateObject
	for _, doc := range docs {
		if doc.Schema == "olm.template.basic" {
			objects = append(objects, doc.Entries...)
		} else {
			objects = append(objects, *doc) // The older form has no wrapper.
		}
	}
	g := &graph{origin: file}
	for _, object := range objects {
		switch object.Schema {
		case "olm.package":
			g.defaultChannel = object.DefaultChannel
		case "olm.channel":
			c := channel{origin: file, name: object.Name}
			for _, entry := range object.Entries {
				c.edges = append(c.edges, entry.Edges.of(entry.Name))
			}
			g.channels = append(g.channels, c)
		case "olm.deprecations":
			o.deprecate(file, object.Entries)
		}
	}
	if g.defaultChannel == "" && len(g.channels) == 0 {
		return g // This is no template, and releases must not make it pass for one.
	}
	for _, r := range o.releases(file, g.names()) {
		g.extend(r)
	}
	return g
}

func (o *operator) deprecate(file string, entries []templateObject) {
	for _, entry := range entries {
		switch ref := entry.Reference; ref.Schema {
		case "olm.package":
			o.builder.From(file).Deprecate(o.name, "", "", entry.Message)
		case "olm.channel":
			o.builder.From(file).Deprecate(o.name, ref.Name, "", entry.Message)
		case "olm.bundle":
			o.builder.From(file).Deprecate(o.name, "", ref.Name, entry.Message)
		}
	}
}

// extend adds a release that starts a channel or succeeds its head. Any other
// would fork the channel, and was withdrawn from the template on purpose.
func (g *graph) extend(r release) {
	edge := r.edges.of(r.bundle.name())
	i := slices.IndexFunc(g.channels, func(c channel) bool { return c.name == r.channel })
	if i < 0 {
		g.channels = append(g.channels, channel{origin: g.origin, name: r.channel, edges: []catalog.Edge{edge}})
		return
	}
	if extended := append(slices.Clip(g.channels[i].edges), edge); slices.Equal(heads(extended), []string{edge.Name}) {
		g.channels[i].edges = extended
	}
}

func heads(all []catalog.Edge) []string {
	succeeded := map[string]bool{}
	for _, e := range all {
		succeeded[e.Replaces] = true
		for _, name := range e.Skips {
			succeeded[name] = true
		}
	}
	var names []string
	for _, e := range all {
		if !succeeded[e.Name] {
			names = append(names, e.Name)
		}
	}
	return names
}
