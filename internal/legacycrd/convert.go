// Package legacycrd writes a v1beta1 CustomResourceDefinition as v1, such that
// the same objects are admitted and none loses a field. It is pure.
package legacycrd

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/davit/davit/internal/finding"
)

// unapproved is the form in which v1 admits a group of Kubernetes' own that had no API review.
const unapproved = "unapproved, converted from v1beta1"

// Convert returns the v1 form of old, or what v1 cannot express. Faults that
// v1beta1 refused too are left for the API server to find.
func Convert(old *v1beta1.CustomResourceDefinition) (*apiextensionsv1.CustomResourceDefinition, error) {
	if err := ambiguous(&old.Spec); err != nil {
		return nil, err
	}
	defaulted := old.DeepCopy()
	v1beta1.SetObjectDefaults_CustomResourceDefinition(defaulted)
	var internal apiextensions.CustomResourceDefinition
	if err := v1beta1.Convert_v1beta1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(defaulted, &internal, nil); err != nil {
		return nil, err
	}
	if err := restate(&internal.Spec); err != nil {
		return nil, err
	}
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := apiextensionsv1.Convert_apiextensions_CustomResourceDefinition_To_v1_CustomResourceDefinition(&internal, crd, nil); err != nil {
		return nil, err
	}
	// The versions share what was at the top level.
	crd = crd.DeepCopy()
	crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	crd.Status = apiextensionsv1.CustomResourceDefinitionStatus{}
	if old.Spec.Conversion == nil {
		crd.Spec.Conversion = nil
	}
	if apihelpers.IsProtectedCommunityGroup(crd.Spec.Group) && crd.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation] == "" {
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, apiextensionsv1.KubeAPIApprovedAnnotation, unapproved)
	}
	return crd, nil
}

// ambiguous refuses what the library's conversion would settle by dropping one of two.
func ambiguous(spec *v1beta1.CustomResourceDefinitionSpec) error {
	for _, v := range spec.Versions {
		if spec.Validation != nil && v.Schema != nil || spec.Subresources != nil && v.Subresources != nil ||
			len(spec.AdditionalPrinterColumns) > 0 && len(v.AdditionalPrinterColumns) > 0 {
			return fmt.Errorf("version %.63q has a schema, subresources or columns of its own beside those for all versions", v.Name)
		}
	}
	named := func(v v1beta1.CustomResourceDefinitionVersion) bool { return v.Name == spec.Version }
	if spec.Version != "" && len(spec.Versions) > 0 && !slices.ContainsFunc(spec.Versions, named) {
		return fmt.Errorf("spec.version %.63q is not among spec.versions", spec.Version)
	}
	return nil
}

// restate gives each version a structural schema, which says what spec.preserveUnknownFields did.
func restate(spec *apiextensions.CustomResourceDefinitionSpec) error {
	preserve := *spec.PreserveUnknownFields
	spec.PreserveUnknownFields = new(false)
	path := field.NewPath("spec")
	if spec.Validation != nil {
		return restateSchema(spec.Validation, preserve, path.Child("validation"))
	}
	for i := range spec.Versions {
		v := &spec.Versions[i]
		if v.Schema == nil {
			v.Schema = &apiextensions.CustomResourceValidation{}
		}
		if err := restateSchema(v.Schema, preserve, path.Child("versions").Index(i).Child("schema")); err != nil {
			return err
		}
	}
	return nil
}

func restateSchema(v *apiextensions.CustomResourceValidation, preserve bool, path *field.Path) error {
	if path = path.Child("openAPIV3Schema"); v.OpenAPIV3Schema == nil {
		v.OpenAPIV3Schema = &schema{}
	}
	// Without it, v1beta1 wanted a structural schema already.
	if preserve {
		openRoot(v.OpenAPIV3Schema)
	}
	s, err := structural.NewStructural(v.OpenAPIV3Schema)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var faults []string
	for _, fault := range structural.ValidateStructural(path, s) {
		faults = append(faults, fault.Field+" "+fault.Detail)
	}
	if len(faults) == 0 {
		return nil
	}
	// The paths are long, and the first stands for its kind.
	message := "v1 takes only structural schemas, and to make this one so would drop a rule: " + finding.Printable(faults[0])
	if len(faults) > 1 {
		message += fmt.Sprintf(" (and %d more)", len(faults)-1)
	}
	return errors.New(message)
}
