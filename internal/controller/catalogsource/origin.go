package catalogsource

import (
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/upload"
)

const annotationImageTemplate = "olm.catalogImageTemplate"

// revision is what has an origin loaded again when it changes. Unlike after a
// change of origin, the content stays if that load fails.
type revision struct {
	// configMaps has the resource versions of those that the content comes from.
	configMaps string
	refresh    string
}

// origin is the part of a CatalogSource that decides its content. Other edits
// cause no load.
type origin struct {
	key        types.NamespacedName
	uid        types.UID
	sourceType v1alpha1.SourceType

	configMap                  string
	address, image, catalogDir string
	access                     access
	// onlyTemplate means that an image template stands in for the image.
	onlyTemplate bool
	// malformed is why the spec cannot be decoded. The rest is then empty.
	malformed string
}

func originOf(cs *v1alpha1.CatalogSource) origin {
	o := origin{key: types.NamespacedName{Namespace: cs.Namespace, Name: cs.Name}, uid: cs.UID, sourceType: cs.Spec.SourceType, access: accessOf(cs)}
	if f := cluster.Malformed(cs); f != nil {
		o.malformed = f.Message
	}
	switch o.sourceType {
	case v1alpha1.SourceTypeInternal:
		o.sourceType, o.configMap = v1alpha1.SourceTypeConfigmap, cs.Spec.ConfigMap
	case v1alpha1.SourceTypeConfigmap, davit.SourceTypeUpload:
		o.configMap = cs.Spec.ConfigMap
	case v1alpha1.SourceTypeGrpc:
		o.address, o.image = cs.Spec.Address, cs.Spec.Image
		o.onlyTemplate = o.image == "" && cs.Annotations[annotationImageTemplate] != ""
		if pod := cs.Spec.GrpcPodConfig; pod != nil && pod.ExtractContent != nil {
			o.catalogDir = pod.ExtractContent.CatalogDir
		}
	}
	return o
}

// pullName tells the content of this image source from that of any other spec or object.
func (o origin) pullName() string {
	return fmt.Sprintf("%s %q %q %s", o.uid, o.image, o.catalogDir, o.access.secrets)
}

// configMaps returns the names of those that the content comes from.
func (o origin) configMaps() []string {
	if o.sourceType == davit.SourceTypeUpload {
		ref, _ := upload.ParseReference(o.configMap) // The load reports a bad one.
		return ref.ChunkNames()
	}
	if o.configMap == "" {
		return nil
	}
	return []string{o.configMap}
}

// ignored lists what a source asks for that does not stop its load, and that
// this version does not do.
func ignored(cs *v1alpha1.CatalogSource) []*finding.Finding {
	var all []*finding.Finding
	if cs.Poll() {
		all = append(all, unsupported("spec.updateStrategy.registryPoll", "for new content, change spec.image or the annotation "+davit.AnnotationRefresh))
	}
	if cs.Annotations[annotationImageTemplate] != "" {
		all = append(all, unsupportedTemplate())
	}
	return all
}

func unsupportedTemplate() *finding.Finding {
	return unsupported("the annotation "+annotationImageTemplate, "write the image in spec.image")
}

func unsupported(what, remedy string) *finding.Finding {
	return finding.New(finding.SourceUnsupported, "", "%s is not supported by this version", what).WithRemedy("%s", remedy)
}
