// Package oci reads and writes images for a person at a terminal: in registries,
// with the credentials of their Docker configuration, and in OCI layouts.
package oci

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/version"
)

// Client reaches images. The zero Client uses plain HTTP only on loopback.
type Client struct {
	UseHTTP, SkipTLSVerify bool
}

// Artifact is a v1.Image or a v1.ImageIndex.
type Artifact interface {
	partial.Describable
	remote.Taggable
}

// IsReference reports whether text names an image. It has to start with its
// registry, or every mistyped path would be an image on Docker Hub.
func IsReference(text string) bool {
	if IsLayout(text) {
		return true
	}
	ref, err := name.ParseReference(text, name.WithDefaultRegistry(""))
	return err == nil && ref.Context().RegistryStr() != "" && !strings.HasPrefix(text, ".")
}

func (c Client) parse(reference string) (name.Reference, error) {
	if !IsReference(reference) {
		return nil, finding.New(finding.ImagePullFailed, "", "%q is not an image", reference).
			WithRemedy("write REGISTRY/REPOSITORY:TAG, or oci:DIR:TAG for an OCI layout")
	}
	if c.UseHTTP {
		return name.ParseReference(reference, name.Insecure)
	}
	return name.ParseReference(reference)
}

// Get finds an image or index. Its layers are read later, within ctx.
func (c Client) Get(ctx context.Context, reference string) (Artifact, error) {
	if IsLayout(reference) {
		artifact, err := readLayout(reference)
		return artifact, explain(err, reference, "read")
	}
	ref, err := c.parse(reference)
	if err != nil {
		return nil, err
	}
	var artifact Artifact
	switch top, getErr := remote.Get(ref, c.options(ctx)...); {
	case getErr != nil:
		err = getErr
	case top.MediaType.IsIndex():
		artifact, err = top.ImageIndex()
	default:
		artifact, err = top.Image()
	}
	return artifact, explain(err, reference, "pulled")
}

// Put writes an image or index, and returns its reference by digest.
func (c Client) Put(ctx context.Context, reference string, artifact Artifact) (string, error) {
	digest, err := artifact.Digest()
	if err != nil {
		return "", err
	}
	if IsLayout(reference) {
		dir, _ := splitLayout(reference)
		return layoutPrefix + dir + "@" + digest.String(), explain(writeLayout(reference, artifact), reference, "written")
	}
	ref, err := c.parse(reference)
	if err != nil {
		return "", err
	}
	err = remote.Push(ref, artifact, c.options(ctx)...)
	return ref.Context().Digest(digest.String()).String(), explain(err, reference, "pushed")
}

// Transport follows the Client's settings, and adds no credentials.
func (c Client) Transport() http.RoundTripper {
	through := remote.DefaultTransport
	if c.SkipTLSVerify {
		lax := through.(*http.Transport).Clone()
		lax.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
		through = lax
	}
	if !c.UseHTTP {
		through = encrypted{through}
	}
	return through
}

func (c Client) options(ctx context.Context) []remote.Option {
	return []remote.Option{
		remote.WithContext(ctx), remote.WithTransport(c.Transport()),
		remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithUserAgent("davit/" + version.Version),
	}
}

var errPlainHTTP = errors.New("plain HTTP is not allowed")

// encrypted keeps credentials off the wire. Left alone, the library falls back
// on plain HTTP for any private address.
type encrypted struct{ http.RoundTripper }

func (e encrypted) RoundTrip(req *http.Request) (*http.Response, error) {
	if host := req.URL.Hostname(); req.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, errPlainHTTP
	}
	return e.RoundTripper.RoundTrip(req)
}

func explain(err error, reference, verb string) error {
	if err == nil {
		return nil
	}
	f := finding.From(err, finding.ImagePullFailed, "")
	f = finding.New(f.Code, finding.Ref("image", "", reference), "cannot be %s", verb).Because(f)
	f.Remedy = Remedy(err)
	return f
}

// Remedy returns the next step after a failed request, if one is known.
func Remedy(err error) string {
	answer, answered := errors.AsType[*transport.Error](err)
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case answered && (answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden):
		return "check the name, and log in with `docker login` or point $DOCKER_CONFIG at a directory with a config.json"
	case unverified:
		return "point $SSL_CERT_FILE at the registry's CA, or pass --skip-tls-verify"
	case errors.Is(err, errPlainHTTP) || errors.Is(err, http.ErrSchemeMismatch):
		return "pass --use-http if the registry has no TLS"
	}
	return ""
}

// Platforms returns the image, or the Linux images of an index with their
// platforms. Attestations have the OS "unknown".
func Platforms(artifact Artifact) ([]v1.Image, []*v1.Platform, error) {
	index, isIndex := artifact.(v1.ImageIndex)
	if !isIndex {
		return []v1.Image{artifact.(v1.Image)}, []*v1.Platform{nil}, nil
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, nil, err
	}
	var images []v1.Image
	var platforms []*v1.Platform
	for _, d := range manifest.Manifests {
		if !d.MediaType.IsImage() || d.Platform != nil && d.Platform.OS != "linux" {
			continue
		}
		image, err := index.Image(d.Digest)
		if err != nil {
			return nil, nil, err
		}
		images, platforms = append(images, image), append(platforms, d.Platform)
	}
	if len(images) == 0 {
		return nil, nil, errors.New("its index lists no image for Linux")
	}
	return images, platforms, nil
}
