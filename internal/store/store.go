// Package store keeps bundles, and the record of which were installed where,
// in Secrets of the manager's namespace. Secrets, because bundles may ship some.
package store

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/finding"
)

// The label of davit's Secrets, and its values.
const (
	// LabelStored tells davit's Secrets apart, by the values below.
	LabelStored  = certificate.LabelStored
	StoredBundle = "bundle"
	StoredRecord = "record"
	// StoredCertificate is on serving certificates, wherever they are.
	StoredCertificate = certificate.Stored

	annotationDigest = davit.Prefix + "digest"
	annotationChunks = davit.Prefix + "chunks"
	annotationFormat = davit.Prefix + "format"
	keyChunk         = "chunk"

	// chunkSize stays below corev1.MaxSecretSize.
	chunkSize = 900 << 10
)

// Store reads and writes the stored content and records.
type Store struct {
	Namespace string
	// Cached must cache Namespaces and the Secrets labelled as records.
	Cached client.Client
	// Direct is for bundles, which are large and seldom read.
	Direct client.Client

	// collecting keeps Collect away from content that is about to be referred to.
	collecting sync.RWMutex
	// writing serialises Puts, so that none takes another's chunks for leftovers.
	writing sync.Mutex
}

// ChunkName names the Secret that holds one part of a bundle.
func ChunkName(digest string, index int) string {
	return fmt.Sprintf("davit-bundle-%s-%d", digest, index)
}

// Put stores contents, and then calls refer to create what refers to them.
func (s *Store) Put(ctx context.Context, contents []*Content, refer func() error) error {
	s.collecting.RLock()
	defer s.collecting.RUnlock()
	for _, content := range contents {
		if err := s.put(ctx, content); err != nil {
			return fmt.Errorf("storing %s in namespace %s: %w", content.Bundle.CSV.Name, s.Namespace, err)
		}
	}
	return refer()
}

// put writes the first chunk last, so that it vouches for the others.
func (s *Store) put(ctx context.Context, content *Content) error {
	chunks := slices.Collect(slices.Chunk(content.packed, chunkSize))
	if len(chunks) > 1 {
		s.writing.Lock()
		defer s.writing.Unlock()
	}
	first := secretMetadata()
	if err := s.Direct.Get(ctx, s.key(ChunkName(content.Digest, 0)), first); !apierrors.IsNotFound(err) {
		return err
	}
	for i, chunk := range slices.Backward(chunks) {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name:      ChunkName(content.Digest, i),
				Namespace: s.Namespace,
				Labels:    map[string]string{LabelStored: StoredBundle},
				Annotations: map[string]string{
					annotationDigest: content.Digest,
					annotationChunks: strconv.Itoa(len(chunks)),
					annotationFormat: strconv.Itoa(contentFormat),
				},
			},
			Type:      davit.Prefix + StoredBundle,
			Immutable: new(true),
			Data:      map[string][]byte{keyChunk: chunk},
		}
		err := s.Direct.Create(ctx, secret)
		if apierrors.IsAlreadyExists(err) && i > 0 {
			// An interrupted write left it, and may have compressed differently.
			if err = s.Direct.Delete(ctx, secret); err == nil {
				err = s.Direct.Create(ctx, secret)
			}
		}
		if client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	return nil
}

// Get reads content back and verifies it. Loss or damage is a *finding.Finding.
func (s *Store) Get(ctx context.Context, digest string) (*Content, error) {
	lost := func(index int, format string, args ...any) error {
		return finding.New(finding.StoredBundleLost, finding.Ref("Secret", s.Namespace, ChunkName(digest, index)), format, args...)
	}
	var packed []byte
	for i, count := 0, 1; i < count; i++ {
		var secret corev1.Secret
		err := s.Direct.Get(ctx, s.key(ChunkName(digest, i)), &secret)
		if apierrors.IsNotFound(err) {
			return nil, lost(i, "held a stored bundle and is gone")
		}
		if err != nil {
			return nil, err
		}
		if count, err = strconv.Atoi(secret.Annotations[annotationChunks]); err != nil {
			return nil, lost(i, "has no valid annotation %s", annotationChunks)
		}
		packed = append(packed, secret.Data[keyChunk]...)
	}
	content, err := unpack(packed, digest)
	if err != nil {
		return nil, lost(0, "does not hold the bundle that it is named after: %v", err)
	}
	return content, nil
}

// Collect deletes the bundles that no record holds and that planned does not
// return. planned must read from the API server, not from a cache.
func (s *Store) Collect(ctx context.Context, planned func() ([]string, error)) error {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	// Plans first: a digest passes from a plan to a record, never back.
	digests, err := planned()
	if err != nil {
		return err
	}
	// An unreadable record stops the collection, since it may refer to anything.
	records, err := s.records(ctx, client.MatchingLabels{LabelStored: StoredRecord})
	if err != nil {
		return err
	}
	keep := sets.New(digests...)
	for _, record := range records {
		for _, revision := range record.Revisions {
			keep.Insert(revision.Digest)
		}
	}
	chunks := &metav1.PartialObjectMetadataList{}
	chunks.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if err := s.Direct.List(ctx, chunks, client.InNamespace(s.Namespace), client.MatchingLabels{LabelStored: StoredBundle}); err != nil {
		return err
	}
	// Lists come in name order, so a first chunk goes before those it vouches for.
	for _, chunk := range chunks.Items {
		if keep.Has(chunk.Annotations[annotationDigest]) {
			continue
		}
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: chunk.Name}}
		if err := s.Direct.Delete(ctx, secret); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (s *Store) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: s.Namespace, Name: name}
}

func secretMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
}
