package lint

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

var crdKind = apiextensionsv1.Kind("CustomResourceDefinition")

// crd is a shipped one. If it is not v1, only its names and versions count.
type crd struct {
	*apiextensionsv1.CustomResourceDefinition
	place place
	isV1  bool
}

func (c crd) versions() []string {
	var names []string
	for _, v := range c.Spec.Versions {
		names = append(names, v.Name)
	}
	return names
}

func (s *subject) readCRDs() {
	for i := range s.bundle.Manifests {
		m := &s.bundle.Manifests[i]
		if m.GVK.GroupKind() != crdKind {
			continue
		}
		c := crd{&apiextensionsv1.CustomResourceDefinition{}, s.places[m], m.GVK.Version == "v1"}
		if json.Unmarshal(m.JSON, c.CustomResourceDefinition) != nil && c.isV1 {
			s.malformed(m, c.CustomResourceDefinition)
			s.unparsed = true
			continue
		}
		var old struct{ Spec struct{ Version string } }
		if !c.isV1 && json.Unmarshal(m.JSON, &old) == nil && old.Spec.Version != "" && !slices.Contains(c.versions(), old.Spec.Version) {
			c.Spec.Versions = append(c.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{Name: old.Spec.Version, Served: true})
		}
		s.crds = append(s.crds, c)
	}
}

func ownedCRDs(s *subject) {
	shipped, owned := map[string]crd{}, map[string]bool{}
	var names []string
	for _, c := range s.crds {
		shipped[c.Name], names = c, append(names, c.Name)
	}
	for i, want := range s.bundle.CSV.Spec.CustomResourceDefinitions.Owned {
		at := s.csv.at("spec.customresourcedefinitions.owned[%d]", i)
		owned[want.Name] = true
		switch c, found := shipped[want.Name]; {
		case !found && s.unparsed:
		case !found:
			s.fail(at.at("name"), finding.BundleIncomplete, "the CSV owns the CRD %.300q, which the bundle does not ship%s", want.Name, s.hint(want.Name, names)).
				next("add the CRD to the bundle, or list it as required")
		case !slices.Contains(c.versions(), want.Version):
			s.fail(at.at("version"), finding.BundleIncomplete, "the CSV owns version %.100q of the CRD %s, which has only %s", want.Version, want.Name, finding.List(c.versions()))
		case want.Kind != c.Spec.Names.Kind:
			s.fail(at.at("kind"), finding.CSVFieldInvalid, "the kind of the CRD %s is %s, not %.100q", want.Name, c.Spec.Names.Kind, want.Kind)
		case !apihelpers.HasServedCRDVersion(c.CustomResourceDefinition, want.Version):
			s.fail(at.at("version"), finding.KindNotServed, "the CSV owns version %s of the CRD %s, which is not served, so the CSV would never start", want.Version, want.Name).
				next("take that version out of the CSV")
		}
	}
	for _, c := range s.crds {
		if !owned[c.Name] {
			s.fail(c.place.at("metadata.name"), finding.CRDNotOwned, "the CSV does not own the CRD %s", c.Name).
				next("list it in spec.customresourcedefinitions.owned, or take it out of the bundle")
		}
	}
}

// validCRDs has the API server's checks of names, versions and structure. It
// leaves out those of defaults and CEL rules, which would link the API server.
func validCRDs(s *subject) {
	for _, c := range s.crds {
		s.crdNames(c)
		if c.Namespace != "" {
			s.fail(c.place.at("metadata.namespace"), finding.RefusedByOLM, "operator-sdk does not take a namespace on the CRD %s", c.Name).next("remove it")
		}
		if c.isV1 {
			s.crdSettings(c)
			s.crdVersions(c)
		}
	}
}

func (s *subject) crdNames(c crd) {
	spec, names := c.place.at("spec"), c.Spec.Names
	if !isSubdomain(c.Spec.Group) || !strings.Contains(c.Spec.Group, ".") {
		s.fail(spec.at("group"), finding.CRDInvalid, "the group %.300q is not a domain with a dot", c.Spec.Group)
	} else if want := names.Plural + "." + c.Spec.Group; c.Name != want && names.Plural != "" {
		s.fail(c.place.at("metadata.name"), finding.CRDInvalid, "the name of the CRD %s has to be %s, from its plural and its group", c.Name, want)
	}
	word := func(path, value string) {
		if len(validation.IsDNS1035Label(value)) > 0 {
			s.fail(spec.at("%s", path), finding.CRDInvalid, "spec.%s of the CRD %s is %.100q, and needs a letter and then letters, digits and dashes, in lower case but for a kind", path, c.Name, value)
		}
	}
	word("names.plural", names.Plural)
	word("names.kind", strings.ToLower(names.Kind))
	word("names.singular", cmp.Or(names.Singular, "unset"))
	word("names.listKind", strings.ToLower(cmp.Or(names.ListKind, "unset")))
	for _, name := range names.ShortNames {
		word("names.shortNames", name)
	}
	for _, name := range names.Categories {
		word("names.categories", name)
	}
	for _, name := range c.versions() {
		word("versions", name)
	}
	if names.Kind != "" && names.Kind == names.ListKind {
		s.fail(spec.at("names.listKind"), finding.CRDInvalid, "the CRD %s has %s as both its kind and its listKind", c.Name, names.Kind)
	}
}

func (s *subject) crdSettings(c crd) {
	spec := c.place.at("spec")
	if c.Spec.Scope != apiextensionsv1.NamespaceScoped && c.Spec.Scope != apiextensionsv1.ClusterScoped {
		s.fail(spec.at("scope"), finding.CRDInvalid, "the scope of the CRD %s is %.100q, and has to be Namespaced or Cluster", c.Name, c.Spec.Scope)
	}
	if c.Spec.PreserveUnknownFields {
		s.fail(spec.at("preserveUnknownFields"), finding.CRDInvalid, "the CRD %s sets preserveUnknownFields, which v1 does not allow", c.Name).
			next("set x-kubernetes-preserve-unknown-fields in its schema instead")
	}
	state, _ := apihelpers.GetAPIApprovalState(c.Annotations)
	if apihelpers.IsProtectedCommunityGroup(c.Spec.Group) && state != apihelpers.APIApproved && state != apihelpers.APIApprovalBypassed {
		s.fail(spec.at("group"), finding.CRDInvalid, "the group %s is Kubernetes' own, so the CRD needs the annotation %s", c.Spec.Group, apiextensionsv1.KubeAPIApprovedAnnotation)
	}
	conversion := c.Spec.Conversion
	if conversion == nil || render.Converter(s.bundle.CSV, c.Name) != nil {
		return // The CSV's webhook takes its place.
	}
	switch hook := cmp.Or(conversion.Webhook, &apiextensionsv1.WebhookConversion{}); {
	case conversion.Strategy == apiextensionsv1.NoneConverter && hook.ClientConfig == nil && len(hook.ConversionReviewVersions) == 0:
	case conversion.Strategy == apiextensionsv1.WebhookConverter && hook.ClientConfig != nil && len(hook.ConversionReviewVersions) > 0:
	default:
		s.fail(spec.at("conversion"), finding.CRDInvalid, "the conversion of the CRD %s has to be None alone, or Webhook with a clientConfig and conversionReviewVersions", c.Name)
	}
}

var columnTypes = []string{"integer", "number", "string", "boolean", "date"}

func (s *subject) crdVersions(c crd) {
	stored, seen := 0, map[string]bool{}
	for i, v := range c.Spec.Versions {
		at := c.place.at("spec.versions[%d]", i)
		if seen[v.Name] {
			s.fail(at.at("name"), finding.CRDInvalid, "the CRD %s has version %.100s twice", c.Name, v.Name)
		}
		if seen[v.Name] = true; v.Storage {
			stored++
		}
		for j, column := range v.AdditionalPrinterColumns {
			if column.Name == "" || !strings.HasPrefix(column.JSONPath, ".") || !slices.Contains(columnTypes, column.Type) {
				s.fail(at.at("additionalPrinterColumns[%d]", j), finding.CRDInvalid, "a column needs a name, a jsonPath that starts with a dot, and one of the types %s", finding.List(columnTypes))
			}
		}
		if v.Schema == nil || v.Schema.OpenAPIV3Schema == nil {
			s.fail(at, finding.CRDInvalid, "version %.100s of the CRD %s has no schema.openAPIV3Schema", v.Name, c.Name)
		} else {
			s.crdSchema(at.at("schema"), v.Schema.OpenAPIV3Schema)
		}
	}
	if stored != 1 {
		s.fail(c.place.at("spec.versions"), finding.CRDInvalid, "the CRD %s has %d versions with storage: true, and needs one", c.Name, stored)
	}
}

func (s *subject) crdSchema(at place, written *apiextensionsv1.JSONSchemaProps) {
	var props apiextensions.JSONSchemaProps
	var shape *structural.Structural
	err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(written, &props, nil)
	if err == nil {
		shape, err = structural.NewStructural(&props)
	}
	if err != nil {
		s.fail(at, finding.CRDInvalid, "the schema is not structural: %v", err)
		return
	}
	for _, fault := range structural.ValidateStructural(field.NewPath("openAPIV3Schema"), shape) {
		s.fail(at.at("%s", fault.Field), finding.CRDInvalid, "the schema is not structural: %.500v", fault)
	}
}
