package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/draw"
	"github.com/davit/davit/internal/catalogtools/input"
	"github.com/davit/davit/internal/catalogtools/subset"
	"github.com/davit/davit/internal/catalogtools/validate"
)

const formatMermaid = "mermaid"

// catalogRendering is the flags of catalog render.
type catalogRendering struct {
	format, dir, migrate, imageTemplate string
	migrateAll, images                  bool
	// template is the type that render-template expects.
	template  string
	add       []string
	placement config.Placement
	packages  []string
	selectors []subset.Selector
}

func (a *app) catalogRenderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "render REF...",
		Short: "Print catalogs, bundles and templates as a file-based catalog",
		Long:  "Render prints a stream of catalog objects, as opm render does.\n\n" + catalogRefHelp,
		Example: `  davit catalog render ./operators --output-dir catalog
  davit catalog render semver.yaml -o yaml
  davit catalog render catalog --add registry.example.com/shop-bundle:v1.2.0
  davit catalog render registry.example.com/catalog:v2 --package 'shop@>=1.1.0' --images`,
	}
	return a.rendering(cmd, func(_ *catalogRendering, args []string) ([]string, error) { return args, catalogRefs(cmd, args) })
}

// catalogRenderAliases are the other names under which opm renders.
func (a *app) catalogRenderAliases() []*cobra.Command {
	template := &cobra.Command{Use: "render-template [basic|semver] [FILE]", Short: "Render a template, from stdin without FILE", Hidden: true}
	migrate := &cobra.Command{Use: "migrate REF DIR", Short: "Render into an empty directory", Hidden: true}
	return []*cobra.Command{
		a.rendering(template, func(r *catalogRendering, args []string) ([]string, error) {
			r.template = input.AnyTemplate
			if len(args) > 0 && slices.Contains([]string{"basic", "semver"}, args[0]) {
				r.template, args = args[0], args[1:]
			}
			if len(args) == 0 {
				return []string{input.Stdin}, nil
			}
			return args, arguments("FILE")(template, args)
		}),
		a.rendering(migrate, func(r *catalogRendering, args []string) ([]string, error) {
			if err := arguments("REF", "DIR")(migrate, args); err != nil {
				return nil, err
			}
			r.dir = args[1]
			return args[:1], nil
		}),
	}
}

// rendering completes a command whose references are those that parse finds in its arguments.
func (a *app) rendering(cmd *cobra.Command, parse func(*catalogRendering, []string) ([]string, error)) *cobra.Command {
	r := &catalogRendering{format: formatJSON, migrate: "none"}
	var references []string
	cmd.Args = func(_ *cobra.Command, args []string) (err error) {
		if references, err = parse(r, args); err != nil {
			return err
		}
		return r.check()
	}
	t := a.newCatalogTool(cmd, func(ctx context.Context, t *catalogTool, _ []string) error { return r.run(ctx, t, references) })
	t.reader.Loose = true
	t.skipBrokenFlag(cmd)
	flags := cmd.Flags()
	choiceFlag(cmd, &r.format, "output", "o", "format of the result", formatJSON, formatYAML, formatMermaid)
	flags.StringVar(&r.dir, "output-dir", "", "write PACKAGE/catalog.json or .yaml into this empty `directory`")
	choiceFlag(cmd, &r.migrate, "migrate-level", "", "whether bundles that have an image keep their manifests", "none", "bundle-object-to-csv-metadata", "all")
	flags.BoolVar(&r.migrateAll, "migrate", false, "the same as --migrate-level all")
	flags.Lookup("migrate").Hidden = true
	flags.StringVar(&r.imageTemplate, "alpha-image-ref-template", "", "Go `template` for the image of bundles that have none, with .Package, .Name and .Version")
	flags.StringArrayVar(&r.add, "add", nil, "add this `bundle`, a directory or image, and its edge; may be repeated, oldest first")
	flags.StringSliceVar(&r.placement.Channels, "channel", nil, "channels for --add (default: the bundle's own)")
	flags.StringVar(&r.placement.Replaces, "replaces", "", "`name` of the bundle that --add replaces (default: what its CSV says, or else the head)")
	flags.StringArrayVarP(&r.packages, "package", "p", nil, "keep only `PACKAGE[@RANGE]`, with its hops and dependencies; may be repeated")
	flags.BoolVar(&r.images, "images", false, "list the images that the result needs, and not the result")
	return cmd
}

func (r *catalogRendering) check() error {
	switch {
	case len(r.add) == 0 && (len(r.placement.Channels) > 0 || r.placement.Replaces != ""):
		return errors.New("--channel and --replaces need --add")
	case len(r.add) > 1 && r.placement.Replaces != "":
		return errors.New("--replaces is for a single --add")
	case r.dir != "" && (r.images || r.format == formatMermaid):
		return errors.New("--output-dir is for a catalog in json or yaml")
	}
	if _, err := config.ImageFromTemplate(r.imageTemplate); err != nil {
		return fmt.Errorf("--alpha-image-ref-template: %w", err)
	}
	for _, text := range r.packages {
		selector, err := subset.ParseSelector(text)
		if err != nil {
			return fmt.Errorf("--package: %w", err)
		}
		r.selectors = append(r.selectors, selector)
	}
	return nil
}

func (r *catalogRendering) run(ctx context.Context, t *catalogTool, references []string) error {
	c, err := r.assemble(ctx, t, references)
	if err != nil {
		return err
	}
	if err := t.admit(c.Problems); err != nil {
		return err
	}
	if c.Empty() {
		t.say("warning: the catalog is empty")
	}
	if r.imageTemplate != "" {
		edit, _ := config.ImageFromTemplate(r.imageTemplate) // check has parsed it.
		c.EditBundles(edit)
	}
	// The manifests name images that their description does not.
	if !r.images && (r.migrateAll || r.migrate != "none") {
		c.EditBundles(config.ToCSVMetadata)
	}
	switch {
	case r.images:
		images, err := c.Images(ctx)
		if err != nil {
			return err
		}
		var p page
		for _, image := range images {
			p.line("%s", image)
		}
		_, err = p.WriteTo(t.out)
		return err
	case r.format == formatMermaid:
		channels, err := draw.Channels(c, draw.Filter{})
		if err == nil {
			_, err = io.WriteString(t.out, draw.Mermaid(channels))
		}
		return err
	case r.dir != "":
		return c.WriteDir(ctx, r.dir, config.Format(r.format))
	}
	return c.Write(ctx, t.out, config.Format(r.format))
}

func (r *catalogRendering) assemble(ctx context.Context, t *catalogTool, references []string) (*config.Catalog, error) {
	t.reader.Template = r.template
	c, err := t.reader.Read(ctx, references...)
	if err != nil {
		return nil, err
	}
	var bundles []*config.Bundle
	for _, reference := range r.add {
		b, err := t.reader.Bundle(ctx, reference)
		if err != nil {
			return nil, err
		}
		bundles, c.Problems = append(bundles, b), append(c.Problems, input.Warnings(b)...)
	}
	if err := validate.Add(ctx, c, bundles, r.placement); err != nil {
		return nil, err
	}
	if len(r.selectors) == 0 {
		return c, nil
	}
	return subset.Select(ctx, c, r.selectors)
}
