package catalogsource

import (
	"context"
	"strings"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/configmap"
	"github.com/davit/davit/internal/source/directory"
	"github.com/davit/davit/internal/source/fbc"
	"github.com/davit/davit/internal/source/image"
	"github.com/davit/davit/internal/source/pod"
	"github.com/davit/davit/internal/source/unpack"
	"github.com/davit/davit/internal/source/upload"
)

// content is what one load gave. A failed one may still have an entry.
type content struct {
	snapshot *source.Snapshot
	// entry is what the load keeps on disk, if anything.
	entry unpack.Entry
	// configMap is the metadata of the one that a ConfigMap source read.
	configMap *metav1.ObjectMeta
}

// reader knows each type of source.
type reader struct {
	// live is not the cache, which holds only the metadata of ConfigMaps.
	live        client.Reader
	directories map[types.NamespacedName]string
	puller      *image.Puller
	pods        *pod.Runner
	alwaysPods  bool
}

func (r *reader) read(ctx context.Context, o origin, store unpack.Store) (c content, err error) {
	if o.malformed != "" {
		return c, invalid("%s", o.malformed).WithRemedy("correct it")
	}
	if err := o.access.check(); err != nil {
		return c, err
	}
	switch o.sourceType {
	case davit.SourceTypeDirectory:
		c, err = r.directory(ctx, o, store)
	case davit.SourceTypeUpload:
		c, err = r.upload(ctx, o, store)
	case v1alpha1.SourceTypeConfigmap:
		c, err = r.configMap(ctx, o)
	case v1alpha1.SourceTypeGrpc:
		c, err = r.image(ctx, o, store)
	default:
		err = invalid("spec.sourceType %q is unknown", o.sourceType).WithRemedy("set it to grpc or configmap")
	}
	if err == nil {
		c.snapshot = r.withBundleImages(o, c.snapshot)
	}
	return c, err
}

func (r *reader) withBundleImages(o origin, s *source.Snapshot) *source.Snapshot {
	return &source.Snapshot{Catalog: s.Catalog, Content: r.pullerFor(o).WithBundles(s.Content)}
}

// lastPulled returns what an image source served before a restart, if the disk
// still has it and the source may still use its registry.
func (r *reader) lastPulled(ctx context.Context, o origin, store unpack.Store, problem *finding.Finding) content {
	if o.image == "" || o.address != "" || problem.Code == finding.RegistryNotAllowed {
		return content{}
	}
	entry, found := store.Recall(o.pullName())
	if !found {
		return content{}
	}
	snapshot, err := fbc.Load(ctx, entry.Files(), entry.Index())
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot read the catalog that was pulled last")
		return content{}
	}
	return content{snapshot: r.withBundleImages(o, snapshot), entry: entry}
}

func (r *reader) directory(ctx context.Context, o origin, store unpack.Store) (c content, err error) {
	dir, named := r.directories[o.key]
	if !named {
		return c, invalid("type %s works only for a source that the manager's --catalog flag names", o.sourceType).
			WithRemedy("upload the directory with davit catalog add")
	}
	c.entry = store.Entry(dir)
	c.snapshot, err = directory.Load(ctx, dir, c.entry.Index())
	if err != nil {
		err = finding.From(err, finding.SourceLoadFailed, "directory "+dir)
	}
	return c, err
}

func (r *reader) image(ctx context.Context, o origin, store unpack.Store) (c content, err error) {
	switch {
	case o.address != "":
		// Also with an image, since OLM would dial the address then.
		return c, unsupported("spec.address", "remove it, and name a file-based catalog image in spec.image")
	case o.onlyTemplate:
		return c, unsupportedTemplate()
	case o.image == "":
		return c, invalid("type %s needs spec.image", o.sourceType).WithRemedy("set it to a catalog image")
	}
	if c.snapshot, c.entry, err = r.pullerFor(o).Catalog(ctx, o.image, o.catalogDir, store); err != nil {
		return c, err
	}
	if err := c.entry.Remember(o.pullName()); err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot mark the catalog for use after a restart")
	}
	return c, nil
}

func (r *reader) configMap(ctx context.Context, o origin) (c content, err error) {
	if faults := validation.IsDNS1123Subdomain(o.configMap); len(faults) > 0 {
		return c, invalid("spec.configMap %q is not the name of a ConfigMap", o.configMap).
			WithRemedy("set it to a ConfigMap in namespace %s", o.key.Namespace)
	}
	cm, err := r.get(ctx, o.key.Namespace, o.configMap)
	if err != nil {
		return c, err
	}
	if cm == nil {
		return c, finding.New(finding.SourceConfigMapMissing, finding.Ref("ConfigMap", o.key.Namespace, o.configMap), "it does not exist").
			WithRemedy("create it, or correct spec.configMap")
	}
	c.configMap = &metav1.ObjectMeta{
		Namespace: cm.Namespace, Name: cm.Name, UID: cm.UID, ResourceVersion: cm.ResourceVersion, OwnerReferences: cm.OwnerReferences,
	}
	c.snapshot, err = configmap.Load(cm)
	return c, err
}

func (r *reader) upload(ctx context.Context, o origin, store unpack.Store) (c content, err error) {
	ref, err := upload.ParseReference(o.configMap)
	if err != nil {
		return c, err
	}
	var chunks []*corev1.ConfigMap
	for _, name := range ref.ChunkNames() {
		chunk, err := r.get(ctx, o.key.Namespace, name)
		if err != nil {
			return c, err
		}
		chunks = append(chunks, chunk)
	}
	if err := requireAll(o.key.Namespace, ref.ChunkNames(), chunks); err != nil {
		return c, err
	}
	if c.entry, err = upload.Unpack(ctx, ref, chunks, store); err != nil {
		return c, err
	}
	c.snapshot, err = directory.Load(ctx, c.entry.Files(), c.entry.Index())
	return c, hidePath(err, c.entry.Files())
}

func requireAll(namespace string, names []string, chunks []*corev1.ConfigMap) error {
	var missing []string
	for i, chunk := range chunks {
		if chunk == nil {
			missing = append(missing, names[i])
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return finding.New(finding.UploadIncomplete, "", "waiting for %d of the upload's %d ConfigMaps in namespace %s: %s", len(missing), len(names), namespace, finding.List(missing)).
		WithRemedy("if no upload is under way, run davit catalog add again")
}

// hidePath keeps the place of the manager's cache out of a message.
func hidePath(err error, dir string) error {
	if err == nil {
		return nil
	}
	f := finding.From(err, finding.SourceLoadFailed, "")
	f.Object = strings.ReplaceAll(f.Object, dir, "the upload")
	f.Message = strings.ReplaceAll(f.Message, dir, "the upload")
	return f
}

// get returns nil for a ConfigMap that does not exist.
func (r *reader) get(ctx context.Context, namespace, name string) (*corev1.ConfigMap, error) {
	cm := &corev1.ConfigMap{}
	err := r.live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, cm)
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, finding.New(finding.SourceLoadFailed, finding.Ref("ConfigMap", namespace, name), "it cannot be read: %v", err).
			WithRemedy("check the API server; the load is tried again")
	}
	return cm, nil
}

func invalid(format string, args ...any) *finding.Finding {
	return finding.New(finding.SourceSpecInvalid, "", format, args...)
}
