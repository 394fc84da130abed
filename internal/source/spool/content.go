package spool

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/klauspost/compress/s2"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/source"
)

// Content ends the load: nothing may be put after it. packages has the keys of
// the packages that have content of their own.
func (s *Spool) Content(packages map[string]string) source.Content { return &content{s, packages} }

type content struct {
	spool    *Spool
	packages map[string]string
}

// Spooled implements source.Spooler.
func (c *content) Spooled() int64 { return c.spool.size }

// Bundle gives inline manifests. Pulling an image is for the caller.
func (c *content) Bundle(_ context.Context, b *catalog.Bundle) (*bundle.Bundle, error) {
	if b.Image != "" {
		return nil, fmt.Errorf("the manifests of bundle %s are not in the catalog but in the image %s", b.Name, b.Image)
	}
	at := c.spool.slots[b.Location].manifests
	if at.length == 0 {
		return nil, fmt.Errorf("bundle %s is not of this catalog", b.Name)
	}
	objects, err := c.objects(at)
	if err != nil {
		return nil, fmt.Errorf("reading the manifests of bundle %s: %w", b.Name, err)
	}
	return bundle.FromDocuments("bundle "+b.Name, objects)
}

func (c *content) Describe(b *catalog.Bundle) (*source.Description, error) {
	var d *source.Description
	if err := c.display(b.Location, &d); err != nil || d == nil {
		return nil, err
	}
	if d.CSV.Spec.Description != "" {
		return d, nil
	}
	return d, c.display(c.packages[b.Package], &d.CSV.Spec.Description)
}

func (c *content) Icon(b *catalog.Bundle) (*source.Icon, error) {
	at := c.spool.slots[b.Location].icon
	if at.length == 0 {
		at = c.spool.slots[c.packages[b.Package]].icon
	}
	if at.length == 0 {
		return nil, nil
	}
	parts, err := c.objects(at)
	if err != nil || len(parts) != 2 {
		return nil, fmt.Errorf("reading an icon: %w", cmp.Or(err, s2.ErrCorrupt))
	}
	return &source.Icon{MediaType: string(parts[0]), Data: parts[1]}, nil
}

func (c *content) objects(at extent) ([]json.RawMessage, error) {
	data, err := c.spool.read(at)
	if err != nil {
		return nil, err
	}
	return splitObjects(data)
}

// display leaves into alone where there is nothing under key.
func (c *content) display(key string, into any) error {
	at := c.spool.slots[key].display
	if at.length == 0 {
		return nil
	}
	data, err := c.spool.read(at)
	if err != nil {
		return fmt.Errorf("reading a description: %w", err)
	}
	return json.Unmarshal(data, into)
}
