// Package validate judges a catalog: by opm's rules, and by what happens to
// those who install from it.
package validate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/operator-registry/alpha/declcfg"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/upgrades"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/resolve"
)

// Options are the catalogs to compare with.
type Options struct {
	// Against are releases of the catalog.
	Against []*catalog.Catalog
	// With may meet dependencies too.
	With []*catalog.Catalog
}

// Catalog returns all findings, the errors first. The error is that of reading
// a bundle's manifests.
func Catalog(ctx context.Context, c *config.Catalog, o Options) ([]*finding.Finding, error) {
	index := c.Index()
	found, err := Form(ctx, c, index)
	if err != nil {
		return nil, err
	}
	for _, old := range o.Against {
		found = append(found, without(strandedReleases(old, index, c), found)...)
	}
	catalogs := []resolve.Catalog{upgrades.Offer("catalog", 0, index)}
	for i, other := range o.With {
		catalogs = append(catalogs, upgrades.Offer(fmt.Sprint("with-", i+1), 0, other))
	}
	for _, p := range index.Packages {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		found = slices.Concat(found, strandedVersions(p), upgrades.Unmet(catalogs, p))
	}
	return append(finding.Blocking(found), slices.DeleteFunc(found, func(f *finding.Finding) bool { return !f.Warning })...), nil
}

// without leaves out the findings that say the same as a known one.
func without(found, known []*finding.Finding) []*finding.Finding {
	said := map[string]bool{}
	for _, f := range known {
		said[f.Summary()] = true
	}
	return slices.DeleteFunc(found, func(f *finding.Finding) bool { return said[f.Summary()] })
}

// Form applies opm's rules, under which one fault fails the whole catalog. So
// what the manager's index only warns of is an error here. index is that of c.
func Form(ctx context.Context, c *config.Catalog, index *catalog.Catalog) ([]*finding.Finding, error) {
	// These are warnings about bundles, of which opm sees nothing once they are rendered.
	harmless := map[*finding.Finding]bool{}
	for _, p := range c.Problems {
		harmless[p.Finding] = p.Finding.Warning && p.Finding.Code != finding.CatalogFileInvalid
	}
	var found []*finding.Finding
	faulty := map[string]bool{}
	for _, p := range index.Problems {
		f := *p.Finding
		f.Warning = harmless[p.Finding]
		faulty[p.Package] = faulty[p.Package] || !f.Warning
		found = append(found, &f)
	}
	for _, part := range c.Parts() {
		if faulty[part.Name] {
			continue // opm would say the same again, or what follows from it.
		}
		cfg, err := part.Config(ctx)
		if err != nil {
			return nil, err
		}
		faults := checkContent(part, cfg)
		if _, err := declcfg.ConvertToModel(*cfg); err != nil && len(faults) == 0 {
			faults = append(faults, finding.New(finding.CatalogRefusedByOpm, "package "+part.Name, "opm would refuse the catalog: %s", flatten(err.Error())))
		}
		found = append(found, faults...)
	}
	return found, nil
}

// checkContent also inflates the bundles of cfg, as opm's model needs.
func checkContent(part *config.Part, cfg *declcfg.DeclarativeConfig) []*finding.Finding {
	var found []*finding.Finding
	for i := range cfg.Bundles {
		if err := checkBundle(&cfg.Bundles[i]); err != nil {
			found = append(found, finding.New(finding.CatalogBundleInvalid, part.Bundles[i].Origin, "bundle %q cannot be used", cfg.Bundles[i].Name).
				Because(finding.From(err, finding.CatalogBundleInvalid, "")))
		}
	}
	return found
}

func checkBundle(b *declcfg.Bundle) error {
	descriptions := 0
	for _, p := range b.Properties {
		if p.Type == catalog.PropertyCSVMetadata {
			descriptions++
		}
	}
	if descriptions > 1 {
		return fmt.Errorf("it has %d %s properties, and may have one", descriptions, catalog.PropertyCSVMetadata)
	}
	if err := config.Inflate(b); err != nil || b.Image != "" {
		return err
	}
	content, err := config.Manifests(b)
	if err == nil && content.CSV.Name != b.Name {
		return fmt.Errorf("its CSV has another name, %q", content.CSV.Name)
	}
	return err
}

// flatten puts the tree that opm draws of its errors on one line.
func flatten(tree string) string {
	var lines []string
	for line := range strings.Lines(strings.TrimPrefix(tree, "invalid index:\n")) {
		lines = append(lines, strings.TrimSpace(strings.TrimLeft(line, " │├└─")))
	}
	return strings.Join(lines, " ")
}
