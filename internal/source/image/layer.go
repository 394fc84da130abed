package image

import (
	"bufio"
	"bytes"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxWindow bounds the memory that a zstd layer can ask for with a few bytes.
// Layer.Uncompressed would grant 512 MiB. zstd's levels up to 20 stay within it.
const maxWindow = 32 << 20

var gzipMagic, zstdMagic = []byte{0x1f, 0x8b}, []byte{0x28, 0xb5, 0x2f, 0xfd}

// openers stream the layers. Reading one to its end verifies its digest.
func openers(layers []v1.Layer) []Opener {
	out := make([]Opener, len(layers))
	for i, layer := range layers {
		out[i] = func() (io.ReadCloser, error) {
			blob, err := layer.Compressed()
			if err != nil {
				return nil, err
			}
			archive, err := decompress(bufio.NewReaderSize(blob, 64<<10))
			if err != nil {
				_ = blob.Close() // Only read.
				return nil, err
			}
			return struct {
				io.Reader
				io.Closer
			}{archive, blob}, nil
		}
	}
	return out
}

// decompress goes by the content, since media types are often wrong.
func decompress(blob *bufio.Reader) (io.Reader, error) {
	switch start, err := blob.Peek(len(zstdMagic)); {
	case err != nil:
		return nil, err
	case bytes.HasPrefix(start, gzipMagic):
		return gzip.NewReader(blob)
	case bytes.Equal(start, zstdMagic):
		// With no goroutines of its own, it needs no closing.
		return zstd.NewReader(blob, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	}
	return blob, nil
}
