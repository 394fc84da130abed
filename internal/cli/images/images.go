// Package images reads registries for the person at the command line, with the
// credentials of their Docker config. It never runs an image.
package images

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/net/http/httpproxy"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/registry"
	"github.com/davit/davit/internal/source/image"
	"github.com/davit/davit/internal/source/unpack"
	"github.com/davit/davit/internal/version"
)

const (
	lookupsAtOnce = 8
	checkAccess   = "check the reference, and that `docker login` gives access to it; a registry without HTTPS needs --insecure-registry"
)

// ErrAbsent means that an image has no files in a directory.
var ErrAbsent = errors.New("the image has no such directory")

// Client reads images. Close removes what it has unpacked.
type Client struct {
	// Insecure are the registries that may be reached by plain HTTP, besides this machine's.
	Insecure []string
	scratch  string
}

// Close removes the directories that Dir returned.
func (c *Client) Close() error { return os.RemoveAll(c.scratch) }

// Dir unpacks one directory of an image, and returns where it is. Any error but
// ErrAbsent is a finding.
func (c *Client) Dir(ctx context.Context, reference, dir string) (string, error) {
	ref, err := c.parse(reference)
	if err != nil {
		return "", err
	}
	loader, err := loaderFor(ctx, ref)
	if err != nil {
		return "", failed(reference, "your Docker config gives no credentials: %v", err)
	}
	if c.scratch == "" {
		if c.scratch, err = os.MkdirTemp("", "davit-images-"); err != nil {
			return "", failed(reference, "there is nowhere to unpack it: %v", err)
		}
	}
	puller := image.NewPuller(image.Options{CacheDir: c.scratch, AllowLoopback: true, InsecureRegistries: c.Insecure, Registries: loader})
	// Catalog is the puller's way to a directory of the caller's choice. Once
	// that is unpacked, it does not matter whether it holds a catalog.
	_, entry, err := puller.Catalog(ctx, reference, dir, unpack.Store{Dir: c.scratch})
	if entry.Dir != "" {
		return entry.Files(), nil
	}
	f := finding.From(err, finding.ImagePullFailed, "")
	switch f.Code {
	case finding.ImageContentInvalid:
		return "", ErrAbsent
	case finding.ImagePullFailed, finding.RegistryNotAllowed, finding.RegistryRateLimited:
		f.Remedy = checkAccess // The puller's own is for a cluster's administrator.
	}
	return "", f
}

// loaderFor hands the user's credentials to the puller, which takes them as a pull secret.
func loaderFor(ctx context.Context, ref name.Reference) (*registry.Loader, error) {
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.Context())
	if err != nil {
		return nil, err
	}
	auth, err := authn.Authorization(ctx, authenticator)
	if err != nil {
		return nil, err
	}
	config, err := json.Marshal(map[string]map[string]*authn.AuthConfig{"auths": {ref.Context().RegistryStr(): auth}})
	if err != nil {
		return nil, err
	}
	secret := corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "from your Docker config"},
		Type:       corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: config},
	}
	return &registry.Loader{
		Settings: registry.Settings{PullSecrets: []types.NamespacedName{{Namespace: "local", Name: "docker"}}, Proxy: *httpproxy.FromEnvironment()},
		Get: func(_ context.Context, path string) ([]byte, error) {
			if !strings.Contains(path, "/secrets/") {
				return nil, apierrors.NewNotFound(schema.GroupResource{}, path)
			}
			return json.Marshal(secret)
		},
	}, nil
}

// Pin maps each reference by tag to its reference by digest. The error is a finding.
func (c *Client) Pin(ctx context.Context, references []string) (map[string]string, error) {
	tagged := slices.DeleteFunc(slices.Clone(references), func(reference string) bool { return strings.Contains(reference, "@") })
	results, faults := make([]string, len(tagged)), make([]*finding.Finding, len(tagged))
	var group errgroup.Group
	group.SetLimit(lookupsAtOnce)
	for i, reference := range tagged {
		group.Go(func() error {
			results[i], faults[i] = c.pin(ctx, reference)
			return nil
		})
	}
	_ = group.Wait() // Each fault is kept, so that one run tells of all.
	if fault := finding.Join(slices.DeleteFunc(faults, func(f *finding.Finding) bool { return f == nil })); fault != nil {
		return nil, fault
	}
	pinned := map[string]string{}
	for i, reference := range tagged {
		pinned[reference] = results[i]
	}
	return pinned, nil
}

// pin takes the digest of what the tag names, which for several platforms is their index.
func (c *Client) pin(ctx context.Context, reference string) (string, *finding.Finding) {
	ref, err := c.parse(reference)
	if err != nil {
		return "", finding.From(err, finding.ImagePullFailed, "")
	}
	top, err := remote.Get(ref, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithUserAgent("davit/"+version.Version))
	if err != nil {
		return "", failed(reference, "its digest cannot be looked up: %v", cmp.Or(context.Cause(ctx), err)).WithRemedy(checkAccess)
	}
	// The repository stays as the author spelt it.
	return fmt.Sprintf("%s@%s", strings.TrimSuffix(reference, ":"+ref.Identifier()), top.Digest), nil
}

func (c *Client) parse(reference string) (name.Reference, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, failed(reference, "this is not an image reference")
	}
	if slices.Contains(c.Insecure, ref.Context().RegistryStr()) {
		return name.ParseReference(reference, name.Insecure)
	}
	return ref, nil
}

func failed(reference, format string, args ...any) *finding.Finding {
	return finding.New(finding.ImagePullFailed, finding.Ref("image", "", reference), format, args...)
}
