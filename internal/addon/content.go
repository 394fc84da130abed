// Package addon decides what an add-on's manifests mean: their stored form, the
// order of their objects, what each needs, and whether it is healthy. It is pure,
// and the command line links it.
package addon

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

const (
	contentFormat = 1
	// MaxObjects keeps the status, which lists each, within what etcd takes.
	MaxObjects = 1000
	// MaxSize bounds the files of one add-on, and its manifests as JSON.
	MaxSize = 32 << 20
	// MaxPacked is what one Secret holds.
	MaxPacked = corev1.MaxSecretSize

	// LabelContentOf is on the Secrets that hold an Addon's manifests.
	LabelContentOf = davit.Prefix + "content-of"
	// KeyContent is their one key.
	KeyContent = "content"
)

// Content is the manifests of one revision, in their authors' order.
type Content struct {
	// Digest is "sha256:" and the hash of the stored form before compression.
	Digest    string
	Manifests []json.RawMessage
	Packed    []byte
}

// storedContent is format 1. It has no file names, so renaming a file makes no new revision.
type storedContent struct {
	Format    int               `json:"format"`
	Manifests []json.RawMessage `json:"manifests"`
}

func pack(manifests []json.RawMessage) (*Content, error) {
	data, err := manifest.Encode(storedContent{contentFormat, manifests})
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, tooLarge("the manifests have more than the limit of %d MiB as JSON", MaxSize>>20)
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return nil, err
	}
	c := &Content{Digest: digest(data), Manifests: manifests, Packed: encoder.EncodeAll(data, nil)}
	if len(c.Packed) > MaxPacked {
		return nil, tooLarge("the manifests have %d KiB when compressed, and the limit is %d KiB", len(c.Packed)>>10, MaxPacked>>10)
	}
	return c, nil
}

func tooLarge(format string, args ...any) error {
	return finding.New(finding.AddonInvalid, "", format, args...).WithRemedy("split them into several add-ons")
}

// Unpack reads the stored form.
func Unpack(packed []byte) (*Content, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxSize))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	data, err := decoder.DecodeAll(packed, nil)
	if err != nil {
		return nil, err
	}
	var stored storedContent
	switch err := json.Unmarshal(data, &stored); {
	case err != nil:
		return nil, err
	case stored.Format != contentFormat:
		return nil, fmt.Errorf("it has format %d, and this version of davit reads format %d", stored.Format, contentFormat)
	case len(stored.Manifests) == 0 || len(stored.Manifests) > MaxObjects:
		return nil, fmt.Errorf("it has %d objects, and not 1 to %d", len(stored.Manifests), MaxObjects)
	}
	return &Content{Digest: digest(data), Manifests: stored.Manifests, Packed: packed}, nil
}

// SecretName is that of the Secret which holds a content of an Addon. No two Addons share one.
func SecretName(addon, digest string) string {
	return "davit-addon-" + hash([]byte(addon+" "+digest), 16)
}

// Secret is how the content is kept in the manager's namespace. It has no
// owner, so that it outlasts a restore from a backup, which changes UIDs.
func (c *Content) Secret(namespace, addon string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: SecretName(addon, c.Digest),
			Labels: map[string]string{certificate.LabelStored: "addon", LabelContentOf: addon},
		},
		Type: davit.Prefix + "addon", Immutable: new(true), Data: map[string][]byte{KeyContent: c.Packed},
	}
}

func digest(data []byte) string { return "sha256:" + hash(data, sha256.Size) }

func hash(data []byte, size int) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:size])
}
