package cluster

import (
	"context"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/api/marketplace"
)

// BootstrapMarketplace is Bootstrap for OperatorSources and CatalogSourceConfigs.
func BootstrapMarketplace(ctx context.Context, c client.Client, namespaces ...string) error {
	if err := createNamespaces(ctx, c, namespaces); err != nil {
		return err
	}
	for _, crd := range []*apiextensionsv1.CustomResourceDefinition{operatorSourceCRD(), catalogSourceConfigCRD()} {
		if err := createMissing(ctx, c, apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"), crd.Name, func() client.Object { return crd }); err != nil {
			return err
		}
	}
	if err := awaitServed(ctx, c, marketplace.OperatorSourceKind); err != nil {
		return err
	}
	return awaitServed(ctx, c, marketplace.CatalogSourceConfigKind)
}

type (
	property   = apiextensionsv1.JSONSchemaProps
	properties = map[string]property
	column     = apiextensionsv1.CustomResourceColumnDefinition
)

func textProperty(description string) property {
	return property{Type: "string", Description: description}
}

func objectProperty(p properties, required ...string) property {
	return property{Type: "object", Properties: p, Required: required}
}

func textColumn(name, path string) column { return column{Name: name, Type: "string", JSONPath: path} }

func operatorSourceCRD() *apiextensionsv1.CustomResourceDefinition {
	kind := textProperty("The protocol.")
	kind.Enum = []apiextensionsv1.JSON{{Raw: []byte(`"` + marketplace.TypeAppRegistry + `"`)}}
	spec := objectProperty(properties{
		"type":               kind,
		"endpoint":           textProperty("The URL below which /api/v1 lies, such as https://quay.io/cnr."),
		"registryNamespace":  textProperty("The namespace in the registry."),
		"authorizationToken": objectProperty(properties{"secretName": textProperty("A Secret in this namespace, whose key token is the Authorization header.")}),
		"displayName":        textProperty("That of the CatalogSource."),
		"publisher":          textProperty("That of the CatalogSource."),
	}, "type", "endpoint", "registryNamespace")
	return marketplaceCRD(marketplace.OperatorSourceKind, "opsrc", "Offers the operators in a namespace of an app registry.", spec,
		properties{"packages": textProperty("The repositories that are served, separated by commas.")},
		textColumn("Type", ".spec.type"), textColumn("Endpoint", ".spec.endpoint"), textColumn("Registry", ".spec.registryNamespace"),
		textColumn("DisplayName", ".spec.displayName"), textColumn("Publisher", ".spec.publisher"))
}

func catalogSourceConfigCRD() *apiextensionsv1.CustomResourceDefinition {
	spec := objectProperty(properties{
		"targetNamespace": textProperty("Where the CatalogSource goes."),
		"packages":        textProperty("Repositories, each NAME or NAME:RELEASE, separated by commas."),
		"source":          textProperty("An OperatorSource in this namespace. By default, the first that has all the packages."),
		"csDisplayName":   textProperty("The displayName of the CatalogSource."),
		"csPublisher":     textProperty("The publisher of the CatalogSource."),
	}, "targetNamespace", "packages")
	releases := property{
		Type: "object", Description: "The release of each repository, or -1 until it is served.",
		AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: &property{Type: "string"}},
	}
	crd := marketplaceCRD(marketplace.CatalogSourceConfigKind, "csc", "Offers some repositories of an OperatorSource to a namespace.", spec,
		properties{"packageRepositioryVersions": releases})
	older := *crd.Spec.Versions[0].DeepCopy()
	older.Name, older.Storage = "v1", false
	crd.Spec.Versions = append(crd.Spec.Versions, older)
	return crd
}

// marketplaceCRD adds what the two kinds share. Neither has a status subresource.
func marketplaceCRD(gvk schema.GroupVersionKind, short, description string, spec property, status properties, columns ...column) *apiextensionsv1.CustomResourceDefinition {
	time := property{Type: "string", Nullable: true}
	status["currentPhase"] = objectProperty(properties{
		"phase":              objectProperty(properties{"name": textProperty("Succeeded means that the packages are served."), "message": textProperty("Why, and what to do.")}),
		"lastTransitionTime": time, "lastUpdateTime": time,
	})
	root := objectProperty(properties{"spec": spec, "status": objectProperty(status)}, "spec")
	root.Description = description
	plural := strings.ToLower(gvk.Kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + gvk.Group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: gvk.Group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: gvk.Kind, Plural: plural, ShortNames: []string{short}},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: gvk.Version, Served: true, Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &root},
				AdditionalPrinterColumns: append(columns,
					textColumn("Status", ".status.currentPhase.phase.name"), textColumn("Message", ".status.currentPhase.phase.message"),
					column{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}),
			}},
		},
	}
}
