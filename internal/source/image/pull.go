// Package image reads catalogs and bundles from registries, anonymously. It
// never runs an image, and keeps only the directories that it needs.
package image

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/utils/lru"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
	"github.com/davit/davit/internal/version"
)

// Options say where a Puller may connect, and where it keeps bundles.
type Options struct {
	CacheDir string
	// InsecureRegistries may be reached by plain HTTP. Each is a host, with its
	// port if references name one.
	InsecureRegistries []string
	// AllowLoopback allows registries on this machine, by plain HTTP too.
	AllowLoopback bool
}

// Puller pulls images. It is safe for concurrent use.
type Puller struct {
	options   Options
	transport *http.Transport
	stall     time.Duration
	bundles   unpack.Store
	// refused has the finding.Finding of each unpack.Entry whose image is at
	// fault, so that a retry does not download it again.
	refused *lru.Cache
}

// rememberedRefusals bounds Puller.refused.
const rememberedRefusals = 1024

// NewPuller returns a Puller that has touched neither disk nor network.
func NewPuller(o Options) *Puller {
	return &Puller{
		options:   o,
		transport: newTransport(o),
		stall:     stallTimeout,
		bundles:   unpack.Store{Dir: filepath.Join(o.CacheDir, "bundle-images", "v1")},
		refused:   lru.New(rememberedRefusals),
	}
}

// limits bound one pull.
type limits struct {
	kept unpack.Limits
	// scanned bounds all layers together, decompressed.
	scanned int64
	time    time.Duration
}

// job is what to take from an image, and where to put it.
type job struct {
	image  string
	limits limits
	store  unpack.Store
	// variant tells apart the jobs that take different parts of one image.
	variant string
	// choose picks the part, given the image's labels.
	choose func(labels map[string]string) (selection, error)
}

// id names the result for a digest. It includes the repository, because to
// know a digest is not to be able to pull it.
func (j job) id(ref name.Reference, digest string) string {
	return ref.Context().Name() + "@" + digest + " " + j.variant
}

func (p *Puller) parse(image string) (name.Reference, error) {
	ref, err := name.ParseReference(image)
	if err == nil && p.options.mayUsePlainHTTP(ref.Context().RegistryStr()) {
		ref, err = name.ParseReference(image, name.Insecure)
	}
	if err != nil {
		return nil, finding.New(finding.ImagePullFailed, object(image), "this is not an image reference").
			WithRemedy("write it as REGISTRY/REPOSITORY:TAG or REGISTRY/REPOSITORY@sha256:DIGEST")
	}
	return ref, nil
}

// pull does a job. Its errors are findings.
func (p *Puller) pull(ctx context.Context, j job) (unpack.Entry, error) {
	ref, err := p.parse(j.image)
	if err != nil {
		return unpack.Entry{}, err
	}
	if digest, pinned := ref.(name.Digest); pinned {
		if entry, found := j.store.Find(j.id(ref, digest.DigestStr())); found {
			return entry, nil
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, j.limits.time,
		finding.New(finding.ImagePullFailed, "", "the pull did not end within %v", j.limits.time).WithRemedy("use a nearer registry"))
	defer cancel()
	entry, err := p.fetch(ctx, ref, j)
	if err == nil {
		return entry, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	f := explain(err, ref.Context().RegistryStr())
	f.Object = object(j.image)
	return unpack.Entry{}, f
}

func (p *Puller) fetch(ctx context.Context, ref name.Reference, j job) (unpack.Entry, error) {
	guard := &guard{Puller: p}
	top, err := remote.Get(ref,
		remote.WithContext(ctx),
		remote.WithTransport(guard),
		remote.WithUserAgent("davit/"+version.Version),
		// Callers retry, and report the cause in the meantime.
		remote.WithRetryBackoff(remote.Backoff{Steps: 1}),
	)
	if err != nil {
		return unpack.Entry{}, err
	}
	id := j.id(ref, top.Digest.String())
	if known, ok := p.refused.Get(j.store.Entry(id)); ok {
		return unpack.Entry{}, new(known.(finding.Finding))
	}
	entry, err := j.store.Ensure(id, j.limits.kept, func(folder *unpack.Folder) error {
		img, err := imageOf(top)
		if err != nil {
			return err
		}
		config, err := img.ConfigFile()
		if err != nil {
			return err
		}
		part, err := j.choose(config.Config.Labels)
		if err != nil {
			return err
		}
		layers, err := img.Layers()
		if err != nil {
			return err
		}
		guard.layers.Store(true)
		return flatten(ctx, layers, part, j.limits.scanned, folder)
	})
	if f, ok := errors.AsType[*finding.Finding](err); ok && slices.Contains(faultsOfContent, f.Code) {
		p.refused.Add(j.store.Entry(id), *f)
	}
	return entry, err
}

// faultsOfContent come again at each pull of the same digest.
var faultsOfContent = []finding.Code{finding.ImageContentInvalid, finding.ArchiveInvalid, finding.ArchiveTooLarge}

func imageOf(top *remote.Descriptor) (v1.Image, error) {
	if !top.MediaType.IsIndex() {
		return top.Image()
	}
	index, err := top.ImageIndex()
	if err != nil {
		return nil, err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	child, found := choosePlatform(manifest.Manifests, runtime.GOARCH)
	if !found {
		return nil, finding.New(finding.ImageContentInvalid, "", "its index lists no image for Linux")
	}
	return index.Image(child.Digest)
}

// choosePlatform prefers the image that a node like ours would run. Any other
// will do, since only data is read. Attestations have the OS "unknown".
func choosePlatform(children []v1.Descriptor, arch string) (v1.Descriptor, bool) {
	images := slices.DeleteFunc(slices.Clone(children), func(d v1.Descriptor) bool {
		return !d.MediaType.IsImage() || d.Platform != nil && d.Platform.OS != "linux"
	})
	if len(images) == 0 {
		return v1.Descriptor{}, false
	}
	native := slices.IndexFunc(images, func(d v1.Descriptor) bool { return d.Platform != nil && d.Platform.Architecture == arch })
	return images[max(native, 0)], true
}

func object(image string) string { return finding.Ref("image", "", image) }

// unreadable reports content that was pulled whole and did not load.
func unreadable(image, what string, err error) *finding.Finding {
	cause, ok := errors.AsType[*finding.Finding](err)
	if !ok {
		cause = finding.New(finding.ImageContentInvalid, "", "%v", err)
	}
	return finding.New(cause.Code, object(image), "its %s cannot be read", what).Because(cause).
		WithRemedy("publish a corrected image")
}
