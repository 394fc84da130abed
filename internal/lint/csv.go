package lint

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	imagename "github.com/google/go-containerregistry/pkg/name"
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

const propertiesAnnotation = "olm.properties"

func (s *subject) annotation(key string) place { return s.csv.at("metadata.annotations[%s]", key) }

func csvIdentity(s *subject) {
	csv := s.bundle.CSV
	for _, name := range []struct{ field, value string }{{"metadata.name", csv.Name}, {"spec.replaces", csv.Spec.Replaces}} {
		// The name becomes the value of a label.
		if name.value != "" && (!isSubdomain(name.value) || len(name.value) > validation.LabelValueMaxLength) {
			s.fail(s.csv.at("%s", name.field), finding.CSVFieldInvalid, "%s %.100q is not up to 63 %s", name.field, name.value, aSubdomain)
		}
	}
	if csv.Spec.Replaces == csv.Name {
		s.fail(s.csv.at("spec.replaces"), finding.CSVFieldInvalid, "%s replaces itself", csv.Name).next("name the version before it")
	}
	if i := slices.Index(csv.Spec.Skips, csv.Name); i >= 0 {
		s.fail(s.csv.at("spec.skips[%d]", i), finding.CSVFieldInvalid, "%s skips itself", csv.Name)
	}
	if pkg := s.meta.annotations[packageAnnotation]; pkg != "" && len(csv.Spec.Release.Release) > 0 {
		if want := fmt.Sprintf("%s-v%s-%s", pkg, csv.Spec.Version, csv.Spec.Release.String()); csv.Name != want {
			s.fail(s.csv.at("metadata.name"), finding.RefusedByOLM, "with spec.release, the CSV's name has to be %s", want)
		}
	}
}

func csvRequiredFields(s *subject) {
	spec := s.bundle.CSV.Spec
	if spec.DisplayName == "" {
		s.fail(s.csv.at("spec.displayName"), finding.CSVFieldInvalid, "spec.displayName is not set")
	}
	if _, saved, _ := unstructured.NestedFieldNoCopy(s.saved, "spec", "version"); !saved && spec.Version.Equals(semver.Version{}) {
		s.fail(s.csv.at("spec"), finding.CSVFieldInvalid, "spec.version is not set")
	}
	if name := spec.InstallStrategy.StrategyName; name != v1alpha1.InstallStrategyNameDeployment {
		s.fail(s.csv.at("spec.install.strategy"), finding.InvalidInstallStrategy, "spec.install.strategy is %.100q, and has to be %q", name, v1alpha1.InstallStrategyNameDeployment)
	}
	for i, crd := range spec.CustomResourceDefinitions.Required {
		if _, group, _ := strings.Cut(crd.Name, "."); group == "" || crd.Kind == "" || crd.Version == "" {
			s.fail(s.csv.at("spec.customresourcedefinitions.required[%d]", i), finding.CSVFieldInvalid,
				"the required CRD %.100q needs a name of the form PLURAL.GROUP, a kind and a version", crd.Name)
		}
	}
}

// exactAnnotations have no effect in another spelling.
var exactAnnotations = []string{
	v1alpha1.SkipRangeAnnotationKey, propertiesAnnotation, operatorsv1.OperatorGroupAnnotationKey, operatorsv1.OperatorGroupNamespaceAnnotationKey,
	operatorsv1.OperatorGroupTargetsAnnotationKey, operatorsv1.OperatorGroupProvidedAPIsAnnotationKey,
}

func csvAnnotations(s *subject) {
	csv := s.bundle.CSV
	for _, key := range slices.Sorted(maps.Keys(csv.Annotations)) {
		name, near := meant(key, exactAnnotations)
		switch {
		case len(validation.IsQualifiedName(strings.ToLower(key))) > 0:
			s.fail(s.annotation(key), finding.CSVFieldInvalid, "%.100q cannot be the key of an annotation", key)
		case !near || name == key:
		case strings.EqualFold(name, key) && name != propertiesAnnotation:
			s.fail(s.annotation(key), finding.CSVFieldInvalid, "the annotation %s has to be spelt %s", key, name)
		default:
			s.warn(s.annotation(key), finding.FieldUnknown, "the annotation %s has no effect: did you mean %s?", key, name)
		}
	}
	if err := apivalidation.ValidateAnnotationsSize(csv.Annotations); err != nil {
		s.fail(s.csv.at("metadata.annotations"), finding.CSVFieldInvalid, "the API server would refuse the CSV: %v", err)
	}
	s.labels(s.csv.at("metadata.labels"), finding.CSVFieldInvalid, csv.Labels)
	if written := strings.TrimSpace(csv.Annotations[v1alpha1.SkipRangeAnnotationKey]); written != "" {
		if _, err := catalog.ParseRange(written); err != nil {
			s.warn(s.annotation(v1alpha1.SkipRangeAnnotationKey), finding.CatalogSkipRangeInvalid, "the skipRange %.100q does not parse, so it has no effect", written).
				next(`write whole versions without a "v", as in ">=1.2.0 <1.5.0"`)
		}
	}
	if _, set := csv.Annotations[propertiesAnnotation]; set {
		alone := &bundle.Bundle{CSV: &v1alpha1.ClusterServiceVersion{ObjectMeta: csv.ObjectMeta}}
		properties, err := alone.Properties("")
		if err != nil {
			s.add(s.annotation(propertiesAnnotation), finding.From(err, "", ""))
		}
		s.meta.properties = append(s.meta.properties, properties...)
	}
}

func (s *subject) labels(at place, code finding.Code, labels map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if len(metavalidation.ValidateLabels(map[string]string{key: labels[key]}, field.NewPath("labels"))) > 0 {
			s.fail(at.at("[%s]", key), code, "%.100q: %.100q is not a valid label", key, labels[key])
		}
	}
}

var allModes = []string{
	string(v1alpha1.InstallModeTypeOwnNamespace), string(v1alpha1.InstallModeTypeSingleNamespace),
	string(v1alpha1.InstallModeTypeMultiNamespace), string(v1alpha1.InstallModeTypeAllNamespaces),
}

func installModes(s *subject) {
	at, supported := s.csv.at("spec.installModes"), false
	seen := map[v1alpha1.InstallModeType]bool{}
	for i, mode := range s.bundle.CSV.Spec.InstallModes {
		switch name := string(mode.Type); {
		case seen[mode.Type]:
			s.fail(at.at("[%d]", i), finding.InvalidInstallModes, "the install mode %.100s is listed twice", name)
		case !slices.Contains(allModes, name):
			s.warn(at.at("[%d].type", i), finding.InvalidInstallModes, "there is no install mode %.100q%s", name, hint(name, allModes))
		default:
			supported = supported || mode.Supported
		}
		seen[mode.Type] = true
	}
	if !supported {
		s.fail(at, finding.InvalidInstallModes, "no install mode is supported").next("support one of %s", finding.List(allModes))
	}
}

func minKubeVersion(s *subject) {
	written := s.bundle.CSV.Spec.MinKubeVersion
	if _, err := semver.Parse(written); err == nil || strings.TrimSpace(written) == "" {
		return
	}
	at := s.csv.at("spec.minKubeVersion")
	if whole, err := semver.ParseTolerant(written); err == nil {
		s.fail(at, finding.RefusedByOLM, "operator-sdk does not take the minKubeVersion %q", written).next("write it as %s", whole)
	} else {
		s.fail(at, finding.CSVFieldInvalid, "minKubeVersion %.100q is not a version such as 1.30.0", written)
	}
}

var imageTag = regexp.MustCompile(`:\w[\w.-]{0,127}$`)

func isImage(reference string) bool {
	// The library passes over the tag of a reference with a digest, and takes an empty one.
	named, _, _ := strings.Cut(reference, "@")
	if strings.Contains(named[strings.LastIndex(named, "/")+1:], ":") && !imageTag.MatchString(named) {
		return false
	}
	// It also takes the scheme of a URL for a registry.
	_, err := imagename.ParseReference(reference)
	return err == nil && !strings.Contains(reference, "//")
}

func relatedImages(s *subject) {
	for i, related := range s.bundle.CSV.Spec.RelatedImages {
		if !isImage(related.Image) {
			s.fail(s.csv.at("spec.relatedImages[%d].image", i), finding.CSVFieldInvalid, "the related image %.200q is not an image reference", related.Image)
		}
	}
}
