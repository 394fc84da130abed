package catalogsource

import (
	"context"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/netguard"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/appregistry"
	"github.com/davit/davit/internal/source/directory"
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
	// link stays open to the server of an address source.
	link link
}

// reader knows each type of source.
type reader struct {
	// live is not the cache, which holds only the metadata of ConfigMaps.
	live        client.Reader
	directories map[types.NamespacedName]string
	puller      *image.Puller
	network     netguard.Guard
	pods        *pod.Runner
	alwaysPods  bool
	marketplace Marketplace
}

// fetch brings a source's content to an entry of store, and parses none of it.
func (r *reader) fetch(ctx context.Context, o origin, store unpack.Store) (content, error) {
	switch {
	case o.malformed != "":
		return content{}, invalid("%s", o.malformed).WithRemedy("correct it")
	case o.access.check() != nil:
		return content{}, o.access.check()
	case o.sourceType == davit.SourceTypeDirectory:
		return r.directory(o, store)
	case o.sourceType == davit.SourceTypeUpload:
		return r.upload(ctx, o, store)
	case o.sourceType == davit.SourceTypeMarketplace:
		return r.appRegistry(ctx, o, store)
	case o.sourceType == v1alpha1.SourceTypeConfigmap:
		return r.configMap(ctx, o, store)
	case o.sourceType != v1alpha1.SourceTypeGrpc:
		return content{}, invalid("spec.sourceType %q is unknown", o.sourceType).WithRemedy("set it to grpc or configmap")
	case o.address != "":
		// Also with an image, since OLM would dial the address then.
		return r.address(ctx, o, store)
	}
	return r.image(ctx, o, store)
}

// open loads what fetch has left in an entry, now or before a restart. It uses no network.
func (r *reader) open(ctx context.Context, o origin, entry unpack.Entry) (s *source.Snapshot, err error) {
	defer survive(ctx, &err)
	switch {
	case o.sourceType == davit.SourceTypeDirectory:
		dir := r.directories[o.key]
		if s, err = directory.Load(ctx, dir, entry.Index()); err != nil {
			err = finding.From(err, finding.SourceLoadFailed, "directory "+dir)
		}
	case o.sourceType == davit.SourceTypeUpload:
		s, err = directory.Load(ctx, entry.Files(), entry.Index())
		err = hidePath(err, entry.Files())
	case o.sourceType == davit.SourceTypeMarketplace:
		s, err = appregistry.Open(ctx, entry)
	case o.sourceType == v1alpha1.SourceTypeConfigmap:
		s, err = openConfigMap(entry)
	case o.address != "":
		s, err = replay(ctx, serverRef(o), entry)
	case wasServed(entry):
		s, err = replay(ctx, imageRef(o), entry)
	default:
		s, err = image.OpenCatalog(ctx, o.image, entry)
	}
	if err != nil {
		return nil, cacheFault(err)
	}
	if spooler, ok := s.Content.(source.Spooler); ok {
		s.Spooled = spooler.Spooled()
	}
	s.Content = r.pullerFor(o).WithBundles(s.Content)
	return s, nil
}

// survive turns a panic into an error. Tenants choose what is parsed here, and nothing above recovers.
func survive(ctx context.Context, err *error) {
	if cause := recover(); cause != nil {
		logr.FromContextOrDiscard(ctx).Error(fmt.Errorf("%v", cause), "Loading a catalog panicked", "stack", string(debug.Stack()))
		*err = finding.New(finding.SourceLoadFailed, "", "loading it hit a bug in davit").WithRemedy("report it, with the manager's log")
	}
}

func (r *reader) directory(o origin, store unpack.Store) (content, error) {
	dir, named := r.directories[o.key]
	if !named {
		return content{}, invalid("type %s works only for a source that the manager's --catalog flag names", o.sourceType).
			WithRemedy("upload the directory with davit catalog add")
	}
	return content{entry: store.Entry(dir)}, nil
}

func (r *reader) image(ctx context.Context, o origin, store unpack.Store) (c content, err error) {
	if o.image == "" {
		return c, invalid("type %s needs spec.image or spec.address", o.sourceType).WithRemedy("set one of them")
	}
	c.entry, err = r.pullOrRun(ctx, o, store)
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
	c.entry, err = upload.Unpack(ctx, ref, chunks, store)
	return c, err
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
