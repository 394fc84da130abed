package input

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"os"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/source/packagemanifest"
	"github.com/davit/davit/internal/source/tree"
)

// format reads a place, or returns nil if that is of another format.
type format func(context.Context, Place) (*config.Catalog, error)

// formats are tried in this order.
func (r *Reader) formats() []format {
	return []format{appRegistry, r.loneBundle, bundleTree, packageManifests, database, r.stream}
}

func (r *Reader) loneBundle(_ context.Context, at Place) (*config.Catalog, error) {
	if !at.IsBundle() {
		return nil, nil
	}
	b, err := at.Bundle()
	if err != nil {
		return nil, err
	}
	if !r.Loose {
		c, err := config.Lone(b, b.Summary.Channels)
		if err == nil {
			c.Problems = Warnings(b)
		}
		return c, err
	}
	c := &config.Catalog{Problems: Warnings(b)}
	part := c.Ensure(b.Value.Package)
	part.Bundles = append(part.Bundles, b.Object)
	return c, nil
}

func bundleTree(ctx context.Context, at Place) (*config.Catalog, error) {
	if !at.IsDir {
		return nil, nil
	}
	switch s, err := tree.Load(ctx, at.Path, ""); {
	case errors.Is(err, tree.ErrNoBundles):
		return nil, nil
	case err != nil:
		return nil, err
	default:
		return config.FromSnapshot(at.Name, s), nil
	}
}

func packageManifests(ctx context.Context, at Place) (*config.Catalog, error) {
	if !at.IsDir {
		return nil, nil
	}
	switch s, err := packagemanifest.Load(ctx, at.Path, ""); {
	case errors.Is(err, packagemanifest.ErrNoPackages):
		return nil, nil
	case err != nil:
		return nil, err
	default:
		return config.FromSnapshot(at.Name, s), nil
	}
}

// stream reads one file of catalog objects, and expands the templates in it.
func (r *Reader) stream(ctx context.Context, at Place) (*config.Catalog, error) {
	if at.IsDir {
		return nil, nil
	}
	from := r.Stdin
	if at.Path != Stdin {
		file, err := os.Open(at.Path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }() // It was only read.
		from = file
	}
	text := bufio.NewReader(from)
	if start, _ := text.Peek(len(databaseMagic)); bytes.Equal(start, []byte(databaseMagic)) { // Any fault comes again.
		return nil, errors.New("a SQLite catalog has to be a file, not a stream")
	}
	c, err := config.ReadStream(at.Name, text)
	if err != nil {
		return nil, err
	}
	return c, r.expand(ctx, at, c)
}
