// Package source says what loaded catalog content is, and keeps the content of
// every CatalogSource. Its subpackages read it from where it comes from.
package source

import (
	"context"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// Snapshot is one load of a source.
type Snapshot struct {
	Catalog *catalog.Catalog
	Content Content
	// Held is how many bytes Content keeps in memory, and Spooled how many in a file without a name.
	Held, Spooled int64
	// Releases has the release of each repository that is served, for an app registry.
	Releases map[string]string
	// Incomplete tells of whole repositories that are not, and that another load may bring.
	Incomplete *finding.Finding
}

// Spooler is Content that takes room on disk which no directory shows.
type Spooler interface{ Spooled() int64 }

// Content reads what the index leaves out. It is safe for concurrent use.
type Content interface {
	// Bundle reads the manifests. It may use the network.
	Bundle(ctx context.Context, b *catalog.Bundle) (*bundle.Bundle, error)
	// Describe returns display data without using the network, or nil where
	// the catalog has none. It is cheap for the head of a channel.
	Describe(b *catalog.Bundle) (*Description, error)
	// Icon is like Describe, for the bundle's icon or else its package's.
	Icon(b *catalog.Bundle) (*Icon, error)
}

// Description is what a person sees of a bundle before installing it.
type Description struct {
	// CSV is the bundle's own, or a stand-in made from catalog metadata. It
	// may lack the install strategy, descriptors and icon.
	CSV *v1alpha1.ClusterServiceVersion
	// RelatedImages include the images of its Deployments.
	RelatedImages []string
}
