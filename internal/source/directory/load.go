// Package directory loads a catalog of any format from a directory, and
// tells when the directory changes.
package directory

import (
	"context"
	"errors"

	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/fbc"
	"github.com/davit/davit/internal/source/packagemanifest"
	"github.com/davit/davit/internal/source/tree"
)

// Load reads dir as a directory of bundles if it has any, as package manifests
// if it has a package file, and else as a file-based catalog. An empty directory
// is an empty catalog. cacheDir is this catalog's alone; if it is empty, nothing
// is kept between loads.
func Load(ctx context.Context, dir, cacheDir string) (*source.Snapshot, error) {
	snapshot, err := tree.Load(ctx, dir, cacheDir)
	if errors.Is(err, tree.ErrNoBundles) {
		snapshot, err = packagemanifest.Load(ctx, dir, cacheDir)
	}
	if errors.Is(err, packagemanifest.ErrNoPackages) {
		return fbc.Load(ctx, dir, cacheDir)
	}
	return snapshot, err
}
