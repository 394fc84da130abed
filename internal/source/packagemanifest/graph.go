package packagemanifest

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

func (l *loader) addPackages(packages []*declaration) error {
	for _, d := range packages {
		l.builder.From(d.file).AddPackage(d.Name, d.DefaultChannel)
		p := &operator{loader: l, declaration: d, members: map[string]*release{}}
		for _, c := range d.Channels {
			if err := p.addChannel(c.Name, c.Head); err != nil {
				return err
			}
		}
	}
	for name, all := range l.releases {
		for _, r := range all {
			if !r.reached {
				// Publishers take a version off its channel and keep its files.
				l.builder.Report(catalog.Problem{Bundle: name, Finding: finding.New(finding.BundleLeftOut, r.file,
					"no channel leads to %.253q", name).
					WithRemedy("make it a channel's currentCSV, or have a CSV of the channel replace it").AsWarning()})
			}
		}
	}
	return nil
}

// operator is one package on its way into the catalog.
type operator struct {
	*loader
	*declaration
	// members has the answers of find, nil ones too.
	members map[string]*release
}

// addChannel adds head and all that it leads to through replaces and skips.
func (p *operator) addChannel(name, head string) error {
	if p.find(head) == nil {
		p.builder.Report(catalog.Problem{Package: p.Name, Channel: name, Finding: finding.New(finding.CatalogChannelInvalid, p.file,
			"channel %q of package %q is dropped: no directory has its currentCSV %q", name, p.Name, head)})
		return p.hold(8*perItem + len(p.Name) + len(name) + len(head))
	}
	var edges []catalog.Edge
	seen := map[string]bool{"": true}
	for queue := []string{head}; len(queue) > 0; queue = queue[1:] {
		r := p.find(queue[0])
		if r == nil || seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		if err := p.hold(r.weight()); err != nil {
			return err
		}
		edges = append(edges, r.edge)
		queue = append(append(queue, r.edge.Replaces), r.edge.Skips...)
	}
	p.builder.From(p.file).AddChannel(p.Name, name, edges)
	return nil
}

// find returns the release of a name, and adds it to the package the first
// time. One in or below the package file's directory goes before others.
func (p *operator) find(name string) *release {
	if r, known := p.members[name]; known || name == "" {
		return r
	}
	all := p.releases[name]
	p.index.Add(int64(len(all))) // So the limit bounds this search too.
	dir := path.Dir(p.file)
	if own := slices.DeleteFunc(slices.Clone(all), func(r *release) bool { return !strings.HasPrefix(r.file, dir+"/") }); len(own) > 0 {
		all = own
	}
	if len(all) == 0 {
		p.members[name] = nil
		return nil
	}
	r := slices.MinFunc(all, func(a, b *release) int { return cmp.Compare(a.file, b.file) })
	p.members[name] = r
	p.addBundle(r, all)
	return r
}

func (p *operator) addBundle(r *release, namesakes []*release) {
	fault, files := r.fault, make([]string, len(namesakes))
	for i, other := range namesakes {
		other.reached, files[i] = true, other.file
	}
	if slices.ContainsFunc(namesakes, func(other *release) bool { return other.location != r.location }) {
		slices.Sort(files)
		fault = finding.New(finding.CatalogDuplicate, finding.List(files), "these have one name and different content").WithRemedy("keep one of them")
	}
	about := catalog.Problem{Package: p.Name, Bundle: r.edge.Name}
	if fault != nil {
		about.Finding = finding.New(finding.CatalogBundleInvalid, r.file, "bundle %q is dropped", r.edge.Name).Because(fault)
		p.builder.Report(about)
		return
	}
	if replaced := r.edge.Replaces; replaced != "" && p.releases[replaced] == nil {
		// The edge stays, for whoever has that version installed.
		about.Finding = finding.New(finding.CatalogBundleAbsent, r.file, "%q replaces %q, which no directory has", r.edge.Name, replaced).AsWarning()
		p.builder.Report(about)
	}
	p.builder.From(r.file).AddBundle(catalog.Bundle{
		Name: r.edge.Name, Package: p.Name, Version: r.version, Properties: r.properties, Location: r.location,
	})
}
