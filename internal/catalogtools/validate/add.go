package validate

import (
	"context"
	"maps"
	"slices"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/finding"
)

// Add adds bundles to c in their order. Whatever that makes worse, and whatever
// of them has no effect, becomes a warning among the Problems of c.
func Add(ctx context.Context, c *config.Catalog, bundles []*config.Bundle, at config.Placement) error {
	before := map[string]verdict{}
	for _, b := range bundles {
		pkg := b.Value.Package
		if _, known := before[pkg]; !known {
			was, err := judgePackage(ctx, c, pkg)
			if err != nil {
				return err
			}
			before[pkg] = was
		}
		if err := c.Add(b, at); err != nil {
			return err
		}
	}
	for _, pkg := range slices.Sorted(maps.Keys(before)) {
		now, err := judgePackage(ctx, c, pkg)
		if err != nil {
			return err
		}
		for _, f := range append(without(now.found, before[pkg].found), surprises(now.index, bundles)...) {
			c.Problems = append(c.Problems, catalog.Problem{Package: pkg, Finding: f.AsWarning()})
		}
	}
	return nil
}

// verdict is on one package. Its index is nil if it is absent or unusable.
type verdict struct {
	index *catalog.Package
	found []*finding.Finding
}

func judgePackage(ctx context.Context, c *config.Catalog, pkg string) (v verdict, err error) {
	if c.Part(pkg) == nil {
		return v, nil
	}
	alone := &config.Catalog{}
	*alone.Ensure(pkg) = *c.Part(pkg)
	index := alone.Index()
	v.found, err = Form(ctx, alone, index)
	if v.index = index.Package(pkg); v.index != nil {
		v.found = append(v.found, strandedVersions(v.index)...)
	}
	return v, err
}

// surprises finds what is valid, and hardly meant, in how bundles have joined p.
func surprises(p *catalog.Package, bundles []*config.Bundle) []*finding.Finding {
	var found []*finding.Finding
	var last *config.Bundle
	for _, b := range bundles {
		if p == nil || b.Value.Package != p.Name {
			continue
		}
		last = b
		for _, channel := range p.Channels {
			head := channel.Head().Bundle
			newer := slices.DeleteFunc(slices.Clone(channel.Entries), func(e *catalog.Entry) bool { return e.Bundle.Version.LTE(head.Version) })
			if head.Name == b.Value.Name && len(newer) > 0 {
				found = append(found, finding.New(finding.CatalogAdditionDoubtful, b.Origin, "%s is now the head of channel %q, which downgrades %s",
					head.Name, channel.Name, names(newer)).WithRemedy("give it a higher version, or pass another --channel"))
			}
		}
	}
	if last != nil && last.Summary.DefaultChannel != "" && last.Summary.DefaultChannel != p.DefaultChannel {
		found = append(found, finding.New(finding.CatalogAdditionDoubtful, last.Origin, "%s names %q as the default channel, and that of package %s stays %q",
			last.Value.Name, last.Summary.DefaultChannel, p.Name, p.DefaultChannel).WithRemedy("to change it, edit defaultChannel in the olm.package"))
	}
	return found
}
