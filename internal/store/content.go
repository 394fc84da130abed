package store

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/klauspost/compress/zstd"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
)

const (
	contentFormat = 1
	// maxContent bounds a bundle's JSON. The largest real one has under 7 MB.
	maxContent = 128 << 20
)

// Content is all that installing one bundle takes from its catalog.
type Content struct {
	// Digest is the SHA-256 of the stored form before compression, in hex.
	Digest     string
	Bundle     *bundle.Bundle
	Properties []catalog.Property

	packed []byte
}

// storedContent is format 1. It holds no file names, so moving or renaming
// files makes no new content and supersedes no plan.
type storedContent struct {
	Format     int                             `json:"format"`
	Properties []catalog.Property              `json:"properties"`
	CSV        *v1alpha1.ClusterServiceVersion `json:"csv"`
	Manifests  []storedManifest                `json:"manifests"`
}

type storedManifest struct {
	Group   string          `json:"group"`
	Version string          `json:"version"`
	Kind    string          `json:"kind"`
	Name    string          `json:"name"`
	Object  json.RawMessage `json:"object"`
}

// NewContent digests a bundle and makes it ready to be stored.
func NewContent(b *bundle.Bundle, properties []catalog.Property) (*Content, error) {
	stored := storedContent{Format: contentFormat, Properties: properties, CSV: b.CSV}
	for _, m := range b.Manifests {
		stored.Manifests = append(stored.Manifests, storedManifest{m.GVK.Group, m.GVK.Version, m.GVK.Kind, m.Name, m.JSON})
	}
	data, err := json.Marshal(stored)
	if err != nil {
		return nil, err
	}
	if len(data) > maxContent {
		return nil, fmt.Errorf("the bundle has %d MiB, and the limit is %d MiB", len(data)>>20, maxContent>>20)
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return nil, err
	}
	return &Content{Digest: digest(data), Bundle: b, Properties: properties, packed: encoder.EncodeAll(data, nil)}, nil
}

func unpack(packed []byte, want string) (*Content, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxContent))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	data, err := decoder.DecodeAll(packed, nil)
	if err != nil {
		return nil, err
	}
	if got := digest(data); got != want {
		return nil, fmt.Errorf("its digest is %s", got)
	}
	var stored storedContent
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	if stored.Format != contentFormat {
		return nil, fmt.Errorf("it has format %d, which a newer davit wrote", stored.Format)
	}
	b := &bundle.Bundle{CSV: stored.CSV}
	for _, m := range stored.Manifests {
		gvk := schema.GroupVersionKind{Group: m.Group, Version: m.Version, Kind: m.Kind}
		b.Manifests = append(b.Manifests, bundle.Manifest{GVK: gvk, Name: m.Name, JSON: m.Object})
	}
	return &Content{Digest: want, Bundle: b, Properties: stored.Properties, packed: packed}, nil
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
