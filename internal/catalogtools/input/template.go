package input

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/operator-framework/operator-registry/alpha/declcfg"
	opmsemver "github.com/operator-framework/operator-registry/alpha/template/semver"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/finding"
)

// AnyTemplate is the Reader.Template that lets a file's schema tell its type.
const AnyTemplate = "basic or semver"

var templateTypes = map[string]string{config.SchemaBasic: "basic", config.SchemaSemver: "semver"}

// expansion renders the templates of one file.
type expansion struct {
	*Reader
	at Place
	// into takes the warnings of the bundles.
	into *config.Catalog
}

// expand puts what the templates in c stand for in their place. The older form
// of a basic template has no wrapper: it is a catalog whose bundles are only images.
func (r *Reader) expand(ctx context.Context, at Place, c *config.Catalog) error {
	x := expansion{Reader: r, at: at, into: c}
	if err := x.checkType(); err != nil {
		return x.failed(err)
	}
	loose := c.Part("")
	if loose == nil {
		return nil
	}
	others := loose.Others
	loose.Others = nil
	for _, o := range others {
		var err error
		switch o.Schema {
		case config.SchemaBasic:
			err = x.basic(o.Blob)
		case config.SchemaSemver:
			err = x.semver(ctx, o.Blob)
		case "olm.template.substitutes":
			err = errors.New("only basic and semver templates are supported")
		default:
			loose.Others = append(loose.Others, o)
		}
		if err != nil {
			return x.failed(err)
		}
	}
	stubs := loose.Bundles
	loose.Bundles = nil
	for _, stub := range stubs {
		b, err := x.bundle(ctx, stub.Value.Image)
		if err != nil {
			return x.failed(err)
		}
		part := c.Ensure(b.Value.Package)
		part.Bundles = append(part.Bundles, b.Object)
	}
	return nil
}

// checkType fails unless the file is the template that the Reader expects, if it expects one.
func (x expansion) checkType() error {
	if x.Template == "" {
		return nil
	}
	var schemas []string
	if loose := x.into.Part(""); loose != nil {
		for _, o := range loose.Others {
			if kind := templateTypes[o.Schema]; kind != "" && (x.Template == kind || x.Template == AnyTemplate) {
				return nil
			}
			schemas = append(schemas, o.Schema)
		}
	}
	// The older form of a basic template has no schema of its own.
	if x.Template != templateTypes[config.SchemaSemver] && !x.into.Empty() && !slices.Contains(schemas, config.SchemaSemver) {
		return nil
	}
	return finding.New(finding.CatalogFileInvalid, "", "it is no %s template; its schema is %s", x.Template, finding.List(schemas)).
		WithRemedy("write `schema: %s` for a basic one, and `schema: %s` for a semver one", config.SchemaBasic, config.SchemaSemver)
}

func (x expansion) failed(err error) error {
	cause := finding.From(err, finding.CatalogFileInvalid, "")
	return finding.New(cause.Code, x.at.Name, "the template cannot be rendered").Because(cause)
}

// basic adds the entries as they are, bundles that are only images included.
func (x expansion) basic(template json.RawMessage) error {
	var t struct {
		Entries []json.RawMessage `json:"entries"`
	}
	if err := catalog.Decode(template, &t); err != nil {
		return err
	}
	if t.Entries == nil {
		var fields map[string]json.RawMessage
		_ = json.Unmarshal(template, &fields) // It has just been decoded.
		return fmt.Errorf("it has no list under `entries`; its keys are %s", finding.List(slices.Sorted(maps.Keys(fields))))
	}
	var stream []byte
	for i, entry := range t.Entries {
		var b declcfg.Bundle
		if json.Unmarshal(entry, &b) == nil && b.Schema == declcfg.SchemaBundle && !config.IsStub(b) {
			return fmt.Errorf("entry %d is an olm.bundle, which has an image and no package, properties or relatedImages here", i+1)
		}
		stream = append(append(stream, entry...), '\n')
	}
	entries, err := config.ReadStream(x.at.Name, bytes.NewReader(stream))
	if err == nil {
		x.into.Merge(entries)
	}
	return err
}

// semver has opm's own code derive the channels.
func (x expansion) semver(ctx context.Context, template json.RawMessage) error {
	var bundles []*config.Bundle
	var failure error
	rendered, err := new(opmsemver.Factory).CreateTemplate(func(ctx context.Context, image string) (*declcfg.DeclarativeConfig, error) {
		var b *config.Bundle
		if b, failure = x.bundle(ctx, image); failure != nil {
			return nil, failure
		}
		bundles = append(bundles, b)
		// It finds bundles by their images, and a directory has none.
		named := b.Value
		named.Image = image
		return &declcfg.DeclarativeConfig{Bundles: []declcfg.Bundle{named}}, nil
	}).Render(ctx, bytes.NewReader(template))
	if err != nil {
		return cmp.Or(failure, err)
	}
	rendered.Bundles = nil
	x.into.Include(x.at.Name, rendered)
	slices.SortFunc(bundles, func(a, b *config.Bundle) int { return cmp.Compare(a.Origin, b.Origin) })
	for _, b := range bundles {
		part := x.into.Ensure(b.Value.Package)
		part.Bundles = append(part.Bundles, b.Object)
	}
	return nil
}

// bundle reads an image, or a directory by its path from the template's.
func (x expansion) bundle(ctx context.Context, image string) (*config.Bundle, error) {
	if image == "" || image == Stdin {
		return nil, errors.New("a bundle has no image")
	}
	if dir := filepath.Dir(x.at.Path); !filepath.IsAbs(image) && exists(dir, image) {
		image = filepath.Join(dir, image)
	}
	b, err := x.Bundle(ctx, image)
	if err == nil {
		x.into.Problems = append(x.into.Problems, Warnings(b)...)
	}
	return b, err
}
