package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"github.com/spf13/cobra"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/input"
	"github.com/davit/davit/internal/catalogtools/oci"
	"github.com/davit/davit/internal/catalogtools/publish"
	"github.com/davit/davit/internal/catalogtools/validate"
	"github.com/davit/davit/internal/finding"
)

const noBaseImage = "scratch"

// pushedImage is what catalog push prints.
type pushedImage struct {
	// Kind is "catalog" or "bundle".
	Kind string `json:"kind"`
	// Image is the reference by digest.
	Image string `json:"image"`
}

// catalogPush is the flags of catalog push.
type catalogPush struct {
	base, bundleRepository string
	extraLabels            []string
	labels                 map[string]string
}

func (a *app) catalogPushCommand() *cobra.Command {
	p := catalogPush{labels: map[string]string{}}
	cmd := &cobra.Command{
		Use:   "push REF IMAGE",
		Short: "Build and push the image of a catalog or a bundle, without Docker",
		Long: `Push makes a bundle image of a bundle, and a catalog image of anything else. It
refuses what is not valid, and prints the reference by digest. IMAGE starts with
its registry, or is oci:DIR[:TAG]. Credentials come from your Docker config.

` + catalogRefHelp,
		Example: `  davit catalog push ./bundle registry.example.com/shop-bundle:v1.2.0
  davit catalog push ./catalog registry.example.com/catalog:v2
  davit catalog push ./catalog oci:out:v2 --base-image scratch`,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := arguments("REF", "IMAGE")(cmd, args); err != nil {
				return err
			}
			return p.check(args[1])
		},
	}
	a.newCatalogTool(cmd, p.run)
	a.outputFlag(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&p.base, "base-image", "i", publish.DefaultBase, "`image` that serves a catalog when OLM runs it, or "+noBaseImage)
	flags.StringSliceVarP(&p.extraLabels, "extra-labels", "l", nil, "more labels for the image, as `KEY=VALUE`")
	flags.StringVar(&p.bundleRepository, "bundle-repository", "", "push the bundles that have no image to this `repository`, and leave their manifests out of the catalog")
	a.acceptIdleFlags(cmd, idleFlag{name: "builder-image", shorthand: "b", why: "nothing is run to build the image"})
	return cmd
}

func (p *catalogPush) check(image string) error {
	if !oci.IsReference(image) {
		return fmt.Errorf("%q is neither an image that starts with its registry nor oci:DIR[:TAG]", image)
	}
	if _, err := name.NewRepository(p.bundleRepository); p.bundleRepository != "" && (err != nil || !oci.IsReference(p.bundleRepository) || oci.IsLayout(p.bundleRepository)) {
		return fmt.Errorf("--bundle-repository: %q is not REGISTRY/REPOSITORY", p.bundleRepository)
	}
	for _, label := range p.extraLabels {
		key, value, found := strings.Cut(label, "=")
		if !found || key == "" {
			return fmt.Errorf("--extra-labels: %q is not KEY=VALUE", label)
		}
		p.labels[key] = value
	}
	return nil
}

func (p *catalogPush) run(ctx context.Context, t *catalogTool, args []string) error {
	at, err := t.reader.Locate(ctx, args[0])
	if err != nil {
		return err
	}
	scratch, err := t.reader.TempDir()
	if err != nil {
		return err
	}
	pushed, build := pushedImage{Kind: "catalog"}, p.catalogImage
	if at.IsBundle() {
		pushed.Kind, build = "bundle", p.bundleImage
	}
	artifact, err := build(ctx, t, at, scratch)
	if err != nil {
		return err
	}
	if pushed.Image, err = t.reader.Client.Put(ctx, args[1], artifact); err != nil {
		return err
	}
	t.say("Pushed the %s to %s.", pushed.Kind, args[1])
	return t.result(pushed, func(out *page) { out.line("%s", pushed.Image) })
}

func (p *catalogPush) bundleImage(_ context.Context, t *catalogTool, at input.Place, scratch string) (oci.Artifact, error) {
	b, err := at.Bundle()
	if err != nil {
		return nil, err
	}
	// The catalog that takes it may choose its channels, so any will do here.
	alone, err := config.Lone(b, []string{"stable"})
	if err != nil {
		return nil, err
	}
	if faults := finding.Blocking(collect(alone.Index().Problems, func(p catalog.Problem) *finding.Finding { return p.Finding })); len(faults) > 0 {
		return nil, refusal("no catalog could hold the bundle, so nothing is pushed").Because(faults...).
			WithRemedy("see all that is wrong with `davit bundle validate %s`", shellWord(at.Name))
	}
	for _, warning := range input.Warnings(b) {
		t.report("warning: ", warning.Finding)
	}
	return publish.Bundle(at.Path, p.labels, scratch)
}

func (p *catalogPush) catalogImage(ctx context.Context, t *catalogTool, at input.Place, scratch string) (oci.Artifact, error) {
	c, err := t.reader.ReadPlace(ctx, at)
	if err != nil {
		return nil, err
	}
	index := c.Index()
	found, err := validate.Form(ctx, c, index)
	if err != nil {
		return nil, err
	}
	if faults := finding.Blocking(found); len(faults) > 0 {
		return nil, refusal("the catalog is not valid, so nothing is pushed").Because(faults...)
	}
	if len(index.Packages) == 0 {
		return nil, refusal("%s holds no package, so nothing is pushed", at.Name)
	}
	for _, warning := range found {
		t.report("warning: ", warning)
	}
	var base oci.Artifact
	if p.base != noBaseImage {
		if base, err = t.reader.Client.Get(ctx, p.base); err != nil {
			return nil, refusal("the base image is not at hand").Because(finding.From(err, "", "")).
				WithRemedy("name a copy with --base-image, or pass --base-image %s for an image that is only data", noBaseImage)
		}
	}
	if p.bundleRepository != "" {
		c.EditBundles(p.pushInline(t.reader.Client, index, scratch))
	}
	return publish.Catalog(ctx, c, base, p.labels, scratch)
}

// pushInline returns an edit that moves a bundle's manifests into an image.
func (p *catalogPush) pushInline(client oci.Client, index *catalog.Catalog, scratch string) func(context.Context, *declcfg.Bundle) error {
	return func(ctx context.Context, b *declcfg.Bundle) error {
		if b.Image != "" {
			return nil
		}
		image, err := publish.Inline(*b, index.Package(b.Package), scratch)
		if err != nil {
			return err
		}
		pinned, err := client.Put(ctx, p.bundleRepository+":"+publish.Tag(b.Name), image)
		if err != nil {
			return err
		}
		config.SetImage(b, pinned)
		return config.ToCSVMetadata(ctx, b)
	}
}
