// Package config is a catalog as its keeper writes it: every object of the
// file-based format, sound or not, in opm's own types.
package config

import (
	"context"
	"maps"
	"runtime"
	"slices"

	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/internal/catalog"
)

// Catalog is objects by package. The zero Catalog is empty.
type Catalog struct {
	parts map[string]*Part
	// Problems are what could not be read, and warnings of what could.
	Problems []catalog.Problem
}

// Part is the objects of one package. The one without a name has those of none.
type Part struct {
	Name         string
	Packages     []Object[declcfg.Package]
	Channels     []Object[declcfg.Channel]
	Bundles      []Object[declcfg.Bundle]
	Deprecations []Object[declcfg.Deprecation]
	Others       []declcfg.Meta
}

// Object is a catalog object, and where it comes from.
type Object[T any] struct {
	Value T
	// Origin is a file or an image, for messages.
	Origin string
	// Location is where Skim has put the whole object.
	Location string
	// Complete, if set, adds what Value leaves out: manifests, images or an icon.
	// So a tree of gigabytes is indexed and cut down before any of that is read.
	Complete func(context.Context, *T) error
}

// Part returns the objects of a package, or nil.
func (c *Catalog) Part(name string) *Part { return c.parts[name] }

// Ensure returns the objects of a package, to add to.
func (c *Catalog) Ensure(name string) *Part {
	if c.parts == nil {
		c.parts = map[string]*Part{}
	}
	if c.parts[name] == nil {
		c.parts[name] = &Part{Name: name}
	}
	return c.parts[name]
}

// Parts are in the order that opm writes: by name, and the nameless one last.
func (c *Catalog) Parts() []*Part {
	var parts []*Part
	for _, name := range slices.Sorted(maps.Keys(c.parts)) {
		parts = append(parts, c.parts[name])
	}
	if c.parts[""] != nil {
		parts = append(parts[1:], parts[0])
	}
	return parts
}

// Empty reports whether c has no package, channel or bundle.
func (c *Catalog) Empty() bool {
	return !slices.ContainsFunc(c.Parts(), func(p *Part) bool { return len(p.Packages)+len(p.Channels)+len(p.Bundles) > 0 })
}

// Merge adds all of other, repeats included.
func (c *Catalog) Merge(other *Catalog) {
	c.Problems = append(c.Problems, other.Problems...)
	for name, from := range other.parts {
		p := c.Ensure(name)
		p.Packages = append(p.Packages, from.Packages...)
		p.Channels = append(p.Channels, from.Channels...)
		p.Bundles = append(p.Bundles, from.Bundles...)
		p.Deprecations = append(p.Deprecations, from.Deprecations...)
		p.Others = append(p.Others, from.Others...)
	}
}

// Include adds the objects of cfg.
func (c *Catalog) Include(origin string, cfg *declcfg.DeclarativeConfig) {
	for _, v := range cfg.Packages {
		p := c.Ensure(v.Name)
		p.Packages = append(p.Packages, Object[declcfg.Package]{Value: v, Origin: origin})
	}
	for _, v := range cfg.Channels {
		p := c.Ensure(v.Package)
		p.Channels = append(p.Channels, Object[declcfg.Channel]{Value: v, Origin: origin})
	}
	for _, v := range cfg.Bundles {
		p := c.Ensure(v.Package)
		p.Bundles = append(p.Bundles, Object[declcfg.Bundle]{Value: v, Origin: origin})
	}
	for _, v := range cfg.Deprecations {
		p := c.Ensure(v.Package)
		p.Deprecations = append(p.Deprecations, Object[declcfg.Deprecation]{Value: v, Origin: origin})
	}
	for _, v := range cfg.Others {
		p := c.Ensure(v.Package)
		p.Others = append(p.Others, v)
	}
}

// EditBundles has edit run on each bundle, once that is complete. It may run
// on several at a time, and must not write to the slices that it is given.
func (c *Catalog) EditBundles(edit func(context.Context, *declcfg.Bundle) error) {
	for _, p := range c.parts {
		for i := range p.Bundles {
			before := p.Bundles[i]
			p.Bundles[i].Complete = func(ctx context.Context, b *declcfg.Bundle) (err error) {
				if *b, err = before.whole(ctx); err != nil {
					return err
				}
				return edit(ctx, b)
			}
		}
	}
}

// Config returns the complete objects. The Part keeps none of what that reads.
func (p *Part) Config(ctx context.Context) (*declcfg.DeclarativeConfig, error) {
	const maxWorkers = 4 // Each holds a bundle's files.
	cfg := &declcfg.DeclarativeConfig{Others: slices.Clone(p.Others)}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxWorkers))
	cfg.Packages = complete(ctx, group, p.Packages)
	cfg.Channels = complete(ctx, group, p.Channels)
	cfg.Bundles = complete(ctx, group, p.Bundles)
	cfg.Deprecations = complete(ctx, group, p.Deprecations)
	return cfg, group.Wait()
}

// complete returns a slice that is filled once group is done.
func complete[T any](ctx context.Context, group *errgroup.Group, objects []Object[T]) []T {
	values := make([]T, len(objects))
	for i, o := range objects {
		group.Go(func() (err error) {
			values[i], err = o.whole(ctx)
			return err
		})
	}
	return values
}

func (o Object[T]) whole(ctx context.Context) (T, error) {
	if err := context.Cause(ctx); err != nil || o.Complete == nil {
		return o.Value, err
	}
	err := o.Complete(ctx, &o.Value)
	return o.Value, err
}
