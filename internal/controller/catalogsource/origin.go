package catalogsource

import (
	"fmt"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/source/upload"
)

// revision is what has an origin loaded again when it changes. Unlike after a
// change of origin, the content stays if that load fails.
type revision struct {
	// configMaps has the resource versions of those that the content comes from.
	configMaps string
	refresh    string
	// token changes with the Secret of a marketplace source.
	token string
	// poll is the time between lookups of an image's tag, or 0.
	poll time.Duration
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
	// order is what davit.AnnotationOrder says, in a marketplace source.
	order string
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
	case davit.SourceTypeMarketplace:
		o.order = cs.Annotations[davit.AnnotationOrder]
	case v1alpha1.SourceTypeGrpc:
		o.address, o.image = cs.Spec.Address, cs.Spec.Image
		if pod := cs.Spec.GrpcPodConfig; pod != nil && pod.ExtractContent != nil {
			o.catalogDir = pod.ExtractContent.CatalogDir
		}
	}
	return o
}

// pullName tells the content of this image source from that of any other spec or object.
func (o origin) pullName() string {
	return fmt.Sprintf("%s %q %q %s %q", o.uid, o.image, o.catalogDir, o.access.secrets, o.access.fetch)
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

// mutable reports whether the content can change while its entry stays the same.
func (o origin) mutable() bool { return o.sourceType == davit.SourceTypeDirectory }
