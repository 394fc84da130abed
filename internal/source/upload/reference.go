// Package upload carries a directory to the manager in ConfigMaps, so that a
// catalog needs no registry. The CLI links it, so it imports no loader and no
// client.
//
// Format v1 is a tar archive of directories and regular files, compressed with
// zstd and cut into chunks.
package upload

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	davitv1alpha1 "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

const (
	format = "v1"
	// dataKey is the one key of a chunk's binaryData.
	dataKey = "chunk"
	// chunkSize is the most that the API server lets a ConfigMap hold.
	chunkSize = 1 << 20
	// maxChunks bounds what one upload puts in etcd.
	maxChunks = 32
	// window spans several versions of the largest known operators, which is
	// where the repetition lies. It is also the memory that unpacking needs.
	window = 32 << 20
)

var limits = unpack.Limits{Bytes: 1 << 30, Entries: 100_000}

// Reference is the spec.configMap of an upload: SOURCE.FORMAT.SHA256.CHUNKS.
// Being part of the spec, it raises the generation with each new content.
type Reference struct {
	source, digest string
	chunks         int
}

var referencePattern = regexp.MustCompile(`^([a-z0-9.-]{1,63})\.(v[0-9]+)\.([0-9a-f]{64})\.([1-9][0-9]{0,3})$`)

// ParseReference reads the spec.configMap of an upload.
func ParseReference(s string) (Reference, error) {
	match := referencePattern.FindStringSubmatch(s)
	if match == nil {
		return Reference{}, finding.New(finding.SourceSpecInvalid, "", "spec.configMap %q does not name an upload", s).
			WithRemedy("upload the directory with davit catalog add")
	}
	if match[2] != format {
		return Reference{}, finding.New(finding.SourceUnsupported, "", "upload format %s is not supported by this version, which reads %s", match[2], format).
			WithRemedy("upload the directory with a davit of the manager's version")
	}
	chunks, _ := strconv.Atoi(match[4]) // The pattern admits only numbers.
	if chunks > maxChunks {
		return Reference{}, errTooManyChunks()
	}
	return Reference{source: match[1], digest: match[3], chunks: chunks}, nil
}

func errTooManyChunks() error {
	return finding.New(finding.ArchiveTooLarge, "", "compressed, it passes the limit of %s for an upload", unpack.Size(maxChunks*chunkSize))
}

func (r Reference) String() string {
	return fmt.Sprintf("%s.%s.%s.%d", r.source, format, r.digest, r.chunks)
}

// ChunkNames returns the names of the upload's ConfigMaps, in order.
func (r Reference) ChunkNames() []string {
	names := make([]string, r.chunks)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", r, i+1)
	}
	return names
}

// Labels returns the labels of every chunk uploaded for the named source.
// Those that its spec no longer names can be deleted.
func Labels(source string) map[string]string {
	return map[string]string{davitv1alpha1.LabelUpload: shorten(source)}
}

// shorten makes a source's name fit both a label's value and a chunk's name.
func shorten(name string) string {
	if len(name) <= validation.LabelValueMaxLength {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", strings.TrimRight(name[:46], ".-"), sum[:8])
}
