package upload

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

// maxHeaderBytes is the most that Pack adds to an entry: its header, an
// extended header for a long name, and padding.
const maxHeaderBytes = 4096

// Unpack checks the ConfigMaps of ref.ChunkNames against the digest, and
// returns the directory that they hold as an entry of store.
func Unpack(ctx context.Context, ref Reference, chunks []*corev1.ConfigMap, store unpack.Store) (unpack.Entry, error) {
	digest := sha256.New()
	parts := make([]io.Reader, len(chunks))
	for i, chunk := range chunks {
		digest.Write(chunk.BinaryData[dataKey])
		parts[i] = bytes.NewReader(chunk.BinaryData[dataKey])
	}
	if fmt.Sprintf("%x", digest.Sum(nil)) != ref.digest {
		return unpack.Entry{}, corrupt(ref, errors.New("they do not match the digest in spec.configMap"))
	}
	entry, err := store.Ensure(ref.String(), limits, func(folder *unpack.Folder) error {
		return extract(ctx, io.MultiReader(parts...), folder)
	})
	if _, told := errors.AsType[*finding.Finding](err); err != nil && !told {
		err = corrupt(ref, err)
	}
	return entry, err
}

func corrupt(ref Reference, cause error) error {
	return finding.New(finding.UploadCorrupt, "", "the ConfigMaps of the upload are damaged: %v", cause).
		WithRemedy("delete the ConfigMaps %s-*, then upload the directory again with davit catalog add", ref)
}

func extract(ctx context.Context, compressed io.Reader, folder *unpack.Folder) error {
	stream, err := zstd.NewReader(compressed, zstd.WithDecoderMaxWindow(window), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer stream.Close()
	// The tar reader skips extended headers by itself, so they need a bound of their own.
	archive := tar.NewReader(io.LimitReader(stream, limits.Bytes+int64(limits.Entries)*maxHeaderBytes))
	for ctx.Err() == nil {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case header.Typeflag == tar.TypeDir:
			err = folder.Mkdir(header.Name)
		case header.Typeflag == tar.TypeReg:
			err = folder.Write(header.Name, header.Size, archive)
		default:
			err = finding.New(finding.ArchiveInvalid, "", "%.100q is neither a file nor a directory", header.Name)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}
