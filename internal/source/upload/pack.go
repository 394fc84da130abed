package upload

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	davitv1alpha1 "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

// Pack turns a directory into a CatalogSource and the ConfigMaps that it
// reads. The same names and contents give the same objects, whatever the files'
// times and modes. The objects may be created in any order; when a source is
// updated, creating the ConfigMaps first leaves no gap in what it serves.
func Pack(dir, namespace, name string) (*v1alpha1.CatalogSource, []*corev1.ConfigMap, error) {
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		return nil, nil, fmt.Errorf("%q cannot name a CatalogSource: %s", name, strings.Join(faults, "; "))
	}
	archive, err := compress(dir)
	if err != nil {
		return nil, nil, fmt.Errorf("packing %s: %w", dir, err)
	}
	parts := slices.Collect(slices.Chunk(archive, chunkSize))
	ref := Reference{source: shorten(name), digest: fmt.Sprintf("%x", sha256.Sum256(archive)), chunks: len(parts)}
	chunks := make([]*corev1.ConfigMap, len(parts))
	for i, chunkName := range ref.ChunkNames() {
		chunks[i] = &corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: chunkName, Labels: Labels(name)},
			Immutable:  new(true),
			BinaryData: map[string][]byte{dataKey: parts[i]},
		}
	}
	return &v1alpha1.CatalogSource{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.CatalogSourceCRDAPIVersion, Kind: v1alpha1.CatalogSourceKind},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1alpha1.CatalogSourceSpec{SourceType: davitv1alpha1.SourceTypeUpload, ConfigMap: ref.String()},
	}, chunks, nil
}

// OwnerReference makes a ConfigMap go when the source, which must exist, is deleted.
func OwnerReference(source *v1alpha1.CatalogSource) metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: v1alpha1.CatalogSourceCRDAPIVersion,
		Kind:       v1alpha1.CatalogSourceKind,
		Name:       source.Name,
		UID:        source.UID,
	}
}

func compress(dir string) ([]byte, error) {
	// A link that leaves the root is an error: a directory that someone else
	// wrote must not send the user's other files to a cluster.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }() // Only read.
	// Listing comes first, so that most of what is too large is refused at once.
	headers, err := list(root.FS(), ".", &unpack.Budget{Limits: limits})
	if err != nil {
		return nil, err
	}
	var out cappedBuffer
	stream, err := zstd.NewWriter(&out, zstd.WithWindowSize(window), zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	archive := tar.NewWriter(stream)
	for _, header := range headers {
		if err := add(archive, root, header); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	if err := stream.Close(); err != nil {
		return nil, err
	}
	return out.data.Bytes(), nil
}

// list returns what lies below dir in lexical order, with links followed.
func list(fsys fs.FS, dir string, budget *unpack.Budget) ([]*tar.Header, error) {
	entries, err := fs.ReadDir(fsys, dir)
	if err != nil {
		return nil, err
	}
	var headers []*tar.Header
	for _, entry := range entries {
		// No loader reads the other dot-files, and they are where keys and
		// editors' dangling links lie.
		if strings.HasPrefix(entry.Name(), ".") && entry.Name() != ".indexignore" {
			continue
		}
		header, err := describe(fsys, path.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		if err := budget.Spend(header.Name, header.Size); err != nil {
			return nil, err
		}
		headers = append(headers, header)
		if header.Typeflag == tar.TypeDir {
			below, err := list(fsys, header.Name, budget)
			if err != nil {
				return nil, err
			}
			headers = append(headers, below...)
		}
	}
	return headers, nil
}

func describe(fsys fs.FS, name string) (*tar.Header, error) {
	info, err := fs.Stat(fsys, name)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}, nil
	case info.Mode().IsRegular():
		return &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: info.Size()}, nil
	}
	return nil, finding.New(finding.ArchiveInvalid, "", "%q is neither a file nor a directory", name)
}

func add(archive *tar.Writer, root *os.Root, header *tar.Header) error {
	if err := archive.WriteHeader(header); err != nil || header.Typeflag == tar.TypeDir {
		return err
	}
	file, err := root.Open(header.Name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // Only read.
	n, err := io.Copy(archive, file)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && n != header.Size {
		return fmt.Errorf("%q changed while it was read", header.Name)
	}
	return err
}

// cappedBuffer stops the packing as soon as the result cannot fit.
type cappedBuffer struct{ data bytes.Buffer }

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if b.data.Len()+len(p) > maxChunks*chunkSize {
		return 0, errTooManyChunks()
	}
	return b.data.Write(p)
}
