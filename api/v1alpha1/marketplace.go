package v1alpha1

import operatorsv1alpha1 "github.com/operator-framework/api/pkg/operators/v1alpha1"

// SourceTypeMarketplace is the type of the CatalogSource that an OperatorSource
// or a CatalogSourceConfig makes. The spec holds no address and no Secret:
// those come from that owner, so whoever can write only the source gains nothing.
const SourceTypeMarketplace operatorsv1alpha1.SourceType = Prefix + "marketplace"

// The manager's annotations on such a source.
const (
	// AnnotationOrder is a hash of what the owner asks for. Another one means other content.
	AnnotationOrder = Prefix + "order"
	// AnnotationTokenVersion changes with the token's Secret, which has the source loaded again.
	AnnotationTokenVersion = Prefix + "token-version"
	// AnnotationCopiedLabels lists the labels that came from the owner, separated by commas.
	AnnotationCopiedLabels = Prefix + "copied-labels"
)
