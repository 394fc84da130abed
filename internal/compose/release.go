package compose

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

const defaultChannel = "stable"

// Release is what the command line says of the result. An empty field leaves
// what the base says.
type Release struct {
	Package, Namespace string
	Version            *semver.Version
	// Replaces and Skips are names of CSVs.
	Replaces  string
	Skips     []string
	SkipRange string
	// Summary is the annotation description, and Icon is in base64.
	DisplayName, Description, Summary, Icon string
	InstallModes                            []v1alpha1.InstallModeType
	Channels                                []string
	DefaultChannel                          string
	// RelatedImages come before all others.
	RelatedImages []v1alpha1.RelatedImage
}

// InstallModes lists all that there are.
var InstallModes = []v1alpha1.InstallModeType{
	v1alpha1.InstallModeTypeOwnNamespace, v1alpha1.InstallModeTypeSingleNamespace,
	v1alpha1.InstallModeTypeMultiNamespace, v1alpha1.InstallModeTypeAllNamespaces,
}

func (op *Operator) release(in Release, r *report) {
	csv, meta := op.CSV, &op.Metadata
	if meta.Package = cmp.Or(in.Package, op.source.Package()); meta.Package == "" && len(op.deployments()) == 1 {
		meta.Package = op.deployments()[0].Name
	}
	if meta.Package == "" {
		r.invalid(op.label(), "nothing names the package").WithRemedy("pass --package")
	}
	if in.Version != nil {
		csv.Spec.Version.Version = *in.Version
	} else if csv.Spec.Version.Equals(semver.Version{}) {
		r.invalid(op.label(), "nothing gives the version").WithRemedy("pass --csv-version")
	}
	csv.Name = op.nameFor(csv.Spec.Version.Version)
	csv.Namespace = cmp.Or(in.Namespace, csv.Namespace)
	csv.Spec.Replaces = cmp.Or(in.Replaces, csv.Spec.Replaces)
	if replaced, err := semver.Parse(strings.TrimPrefix(in.Replaces, "v")); err == nil {
		r.doubtful(csv.Name, "spec.replaces is %s as given, but only the name of a CSV makes an upgrade", in.Replaces).
			WithRemedy("pass --replaces-csv-version %s", op.nameFor(replaced))
	}
	csv.Spec.Skips = first(in.Skips, csv.Spec.Skips)
	op.annotate(v1alpha1.SkipRangeAnnotationKey, in.SkipRange)
	op.annotate("description", in.Summary)
	csv.Spec.DisplayName = cmp.Or(in.DisplayName, csv.Spec.DisplayName, meta.Package)
	csv.Spec.Description = cmp.Or(in.Description, csv.Spec.Description)
	if in.Icon != "" {
		op.setIcon(in.Icon, r)
	}
	if len(in.InstallModes) > 0 {
		op.setModes(in.InstallModes)
	}
	if chosen := first(in.Channels, op.source.Settings.Channels); len(chosen) > 0 || len(meta.Channels) == 0 {
		meta.Channels = first(chosen, []string{cmp.Or(in.DefaultChannel, defaultChannel)})
		meta.DefaultChannel = meta.Channels[0]
	}
	meta.DefaultChannel = cmp.Or(in.DefaultChannel, meta.DefaultChannel)
}

// first returns the first list that is not empty.
func first[T any](lists ...[]T) []T {
	if i := slices.IndexFunc(lists, func(list []T) bool { return len(list) > 0 }); i >= 0 {
		return lists[i]
	}
	return nil
}

// nameFor returns the name that the CSV of a version has.
func (op *Operator) nameFor(version semver.Version) string {
	pattern := op.Metadata.Package + ".v" + versionMark
	if base := op.source.base; base != nil && op.Metadata.Package == op.source.Package() {
		if version.String() == base.Spec.Version.String() && op.source.Settings.Name == "" && !version.Equals(semver.Version{}) {
			return base.Name
		}
		// After a digit, it is only the end of another version.
		if stem, found := strings.CutSuffix(base.Name, inName(base.Spec.Version.Version)); found && stem != "" && stem == strings.TrimRight(stem, "0123456789") {
			pattern = stem + versionMark
		}
	}
	return strings.ReplaceAll(cmp.Or(op.source.Settings.Name, pattern), versionMark, inName(version))
}

// inName spells a version for a name, which has neither capitals nor a plus.
func inName(version semver.Version) string {
	return strings.ToLower(strings.ReplaceAll(version.String(), "+", "-"))
}

func (op *Operator) setIcon(text string, r *report) {
	text = strings.Join(strings.Fields(text), "") // The base64 program wraps its lines.
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		r.invalid(op.CSV.Name, "the icon is not in base64")
		return
	}
	mediaType := http.DetectContentType(data)
	if !strings.HasPrefix(mediaType, "image/") {
		mediaType = "image/svg+xml"
	}
	op.CSV.Spec.Icon = []v1alpha1.Icon{{Data: text, MediaType: mediaType}}
}

func (op *Operator) setModes(supported []v1alpha1.InstallModeType) {
	op.CSV.Spec.InstallModes = nil
	for _, mode := range InstallModes {
		op.CSV.Spec.InstallModes = append(op.CSV.Spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: slices.Contains(supported, mode)})
	}
}

// modes returns those that the CSV supports.
func (op *Operator) modes() []v1alpha1.InstallModeType {
	return slices.DeleteFunc(slices.Clone(InstallModes), func(mode v1alpha1.InstallModeType) bool {
		return !slices.Contains(op.CSV.Spec.InstallModes, v1alpha1.InstallMode{Type: mode, Supported: true})
	})
}

// defaultModes claims no more than plain manifests do, which install once for a cluster.
func (op *Operator) defaultModes() {
	if len(op.CSV.Spec.InstallModes) == 0 {
		op.setModes([]v1alpha1.InstallModeType{v1alpha1.InstallModeTypeAllNamespaces})
	}
}
