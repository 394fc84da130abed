// Package trial makes a catalog of one bundle, so that its author can try it in
// a cluster. Its objects have the names that operator-sdk gives them.
package trial

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

const (
	// Channel is the one channel of the catalog.
	Channel = "operator-sdk-run-bundle"
	// GroupName is that of the OperatorGroup for a namespace that has none.
	GroupName = "operator-sdk-og"
	// annotation marks a CatalogSource that was made for a trial. It reads
	// "1/PACKAGE/DIGEST": in format 1, the bundle that was last uploaded, if any.
	annotation = davit.Prefix + "trial"
	// sdkPublisher marks one that operator-sdk made.
	sdkPublisher = "operator-sdk"
)

// CatalogName is that of the catalog which holds the bundle.
func CatalogName(pkg string) string { return pkg + "-catalog" }

// IndexName is that of the catalog for --index-image.
func IndexName(pkg string) string { return pkg + "-index" }

// Mark returns the annotations of a catalog for pkg. The digest may be empty.
func Mark(pkg, digest string) map[string]string {
	return map[string]string{annotation: "1/" + pkg + "/" + digest}
}

// Made tells whether source exists only for a trial of pkg, by davit or by operator-sdk.
func Made(source *v1alpha1.CatalogSource, pkg string) bool {
	return strings.HasPrefix(source.Annotations[annotation], Mark(pkg, "")[annotation]) ||
		source.Name == CatalogName(pkg) && source.Spec.Publisher == sdkPublisher
}

// Bundle is one that a catalog would load.
type Bundle struct {
	*bundle.Summary
	files *bundle.Files
}

// Read reads the bundle at the root of fsys. The error is a finding.
func Read(fsys fs.FS) (*Bundle, error) {
	files, err := bundle.ReadFiles(fsys, ".")
	if err != nil {
		return nil, err
	}
	summary, err := files.Summary()
	if err != nil {
		return nil, err
	}
	if len(validation.IsDNS1123Label(summary.Package)) > 0 {
		return nil, finding.New(finding.BundleMetadataInvalid, summary.AnnotationsFile,
			"the package's name %.100q is not up to 63 lower-case letters, digits and dashes", summary.Package)
	}
	return &Bundle{summary, files}, nil
}

// Mark returns the annotations of a catalog that holds b.
func (b *Bundle) Mark() map[string]string { return Mark(b.Package, b.files.Digest()) }

// In tells whether source holds these very files.
func (b *Bundle) In(source *v1alpha1.CatalogSource) bool {
	return source != nil && source.Annotations[annotation] == b.Mark()[annotation]
}

var notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)

// SubscriptionName is for a Subscription that starts with b.
func (b *Bundle) SubscriptionName() string {
	return strings.Trim(notAlphanumeric.ReplaceAllString(strings.ToLower(b.CSV.Name), "-"), "-") + "-sub"
}

// Succeeds tells whether the CSV's own edges lead from an installed version to
// b. One with no edges leaves them to its catalog, and so may succeed any.
func (b *Bundle) Succeeds(csv, version string) bool {
	spec := b.CSV.Spec
	if spec.Replaces == csv || slices.Contains(spec.Skips, csv) || spec.Replaces+b.SkipRange == "" && len(spec.Skips) == 0 {
		return true
	}
	skipped, rangeErr := catalog.ParseRange(b.SkipRange)
	installed, versionErr := semver.Parse(version)
	return b.SkipRange != "" && rangeErr == nil && versionErr == nil && skipped(installed)
}

// OlderThan tells whether b has a lower version.
func (b *Bundle) OlderThan(version string) bool {
	other, err := semver.Parse(version)
	return err == nil && b.CSV.Spec.Version.LT(other)
}

// template is a basic catalog template, or an object or entry in one.
type template struct {
	Schema         string     `json:"schema,omitempty"`
	Name           string     `json:"name,omitempty"`
	Package        string     `json:"package,omitempty"`
	DefaultChannel string     `json:"defaultChannel,omitempty"`
	Replaces       string     `json:"replaces,omitempty"`
	Entries        []template `json:"entries,omitempty"`
}

// Stage writes a directory of bundles that has b alone. Its template gives the
// only edge, whatever the CSV says: from replaces, unless that is empty.
func (b *Bundle) Stage(dir, replaces string) error {
	graph, err := yaml.Marshal(template{Schema: "olm.template.basic", Entries: []template{
		{Schema: "olm.package", Name: b.Package, DefaultChannel: Channel},
		{Schema: "olm.channel", Name: Channel, Package: b.Package, Entries: []template{{Name: b.CSV.Name, Replaces: replaces}}},
	}})
	if err != nil {
		return err
	}
	files := map[string][]byte{"catalog-templates/basic.yaml": graph}
	for name, data := range b.files.ManifestFiles() {
		files["bundle/"+name] = data
	}
	for name, data := range b.files.MetadataFiles() {
		files["bundle/"+name] = data
	}
	for name, data := range files {
		path := filepath.Join(dir, filepath.FromSlash(name))
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err == nil {
			err = os.WriteFile(path, data, 0o600)
		}
		if err != nil {
			return fmt.Errorf("preparing the upload: %w", err)
		}
	}
	return nil
}
