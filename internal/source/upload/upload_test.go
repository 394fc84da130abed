package upload

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/unpack"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, code finding.Code, want string) {
	t.Helper()
	if f := finding.From(err, "", ""); f.Code != code || !strings.Contains(f.Error(), want) {
		t.Errorf("got %s: %v, want %s with %q", f.Code, err, code, want)
	}
}

func directory(t *testing.T, files map[string][]byte) string {
	dir := t.TempDir()
	fixture.WriteFiles(t, dir, files)
	return dir
}

func pack(t *testing.T, dir string) (string, []*corev1.ConfigMap) {
	t.Helper()
	source, chunks, err := Pack(dir, "ns", "mine")
	must(t, err)
	return source.Spec.ConfigMap, chunks
}

func unpacked(t *testing.T, reference string, chunks ...*corev1.ConfigMap) (map[string][]byte, error) {
	t.Helper()
	ref, err := ParseReference(reference)
	must(t, err)
	entry, err := Unpack(t.Context(), ref, chunks, unpack.Store{Dir: t.TempDir()})
	if err != nil {
		return nil, err
	}
	files, fsys := map[string][]byte{}, os.DirFS(entry.Files())
	return files, fs.WalkDir(fsys, ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			files[name], err = fs.ReadFile(fsys, name)
		}
		return err
	})
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return data
}

func chunkOf(data []byte) *corev1.ConfigMap {
	return &corev1.ConfigMap{BinaryData: map[string][]byte{"chunk": data}}
}

func TestRoundTripInSeveralChunks(t *testing.T) {
	files := map[string][]byte{"big": noise(chunkSize + 1), "a b/ü.yaml": []byte("x\r\n"), strings.Repeat("long/", 30) + "f": []byte("y")}
	reference, chunks := pack(t, directory(t, files))
	for i, chunk := range chunks {
		if chunk.Name != fmt.Sprintf("%s-%d", reference, i+1) || !*chunk.Immutable || len(chunk.BinaryData["chunk"]) > corev1.MaxSecretSize {
			t.Errorf("chunk %d is %v with %d bytes", i, chunk.ObjectMeta, len(chunk.BinaryData["chunk"]))
		}
	}
	got, err := unpacked(t, reference, chunks...)
	must(t, err)
	if len(chunks) != 2 || !cmp.Equal(got, files, cmp.Comparer(bytes.Equal)) {
		t.Fatalf("%d chunks gave other files", len(chunks))
	}

	flipped := bytes.Clone(chunks[1].BinaryData["chunk"])
	flipped[0] ^= 1
	for _, damaged := range [][]*corev1.ConfigMap{{chunks[0]}, {chunks[1], chunks[0]}, {chunks[0], {}}, {chunks[0], chunkOf(flipped)}} {
		_, err := unpacked(t, reference, damaged...)
		refused(t, err, finding.UploadCorrupt, "delete the ConfigMaps "+reference+"-*")
	}
}

func TestOnlyNamesAndContentDecideTheReference(t *testing.T) {
	dir := directory(t, map[string][]byte{"a": []byte("1")})
	first, _ := pack(t, dir)
	must(t, os.Chmod(filepath.Join(dir, "a"), 0o700))
	must(t, os.Chtimes(filepath.Join(dir, "a"), time.Unix(1, 0), time.Unix(1, 0)))
	same, _ := pack(t, dir)
	other, _ := pack(t, directory(t, map[string][]byte{"a": []byte("2")}))
	if same != first || other == first {
		t.Errorf("first %s, touched %s, edited %s", first, same, other)
	}
}

func TestDotFilesStayAtHomeAndLinksBecomeCopies(t *testing.T) {
	x := []byte("x")
	dir := directory(t, map[string][]byte{"p/a": x, ".indexignore": x, ".env": x, ".git/config": x, "p/.davit-sandbox/key": x})
	must(t, os.Symlink("editor@host.1", filepath.Join(dir, "p", ".#a")))
	must(t, os.Symlink("p", filepath.Join(dir, "q")))
	reference, chunks := pack(t, dir)
	got, err := unpacked(t, reference, chunks...)
	must(t, err)
	if diff := cmp.Diff(map[string][]byte{"p/a": x, "q/a": x, ".indexignore": x}, got); diff != "" {
		t.Error(diff)
	}
}

func TestPackRefuses(t *testing.T) {
	for _, target := range []string{"../outside", ".", "absent"} {
		dir := filepath.Join(directory(t, map[string][]byte{"outside": nil, "in/a": nil}), "in")
		must(t, os.Symlink(target, filepath.Join(dir, "pointer")))
		if _, _, err := Pack(dir, "ns", "mine"); err == nil || !strings.Contains(err.Error(), "pointer") {
			t.Errorf("a link to %s gave %v", target, err)
		}
	}
	dir := directory(t, map[string][]byte{"sparse": nil})
	must(t, os.Truncate(filepath.Join(dir, "sparse"), limits.Bytes+1))
	_, _, err := Pack(dir, "ns", "mine")
	refused(t, err, finding.ArchiveTooLarge, "1 GiB")

	_, _, err = Pack(directory(t, map[string][]byte{"noise": noise(maxChunks * chunkSize)}), "ns", "mine")
	refused(t, err, finding.ArchiveTooLarge, "32 MiB")
}

func TestUnpackRefusesWhatPackNeverMakes(t *testing.T) {
	for want, header := range map[string]*tar.Header{
		"leaves its folder":              {Name: "../x", Typeflag: tar.TypeReg},
		"neither a file nor a directory": {Name: "x", Typeflag: tar.TypeSymlink, Linkname: ".."},
	} {
		var archive bytes.Buffer
		must(t, tar.NewWriter(&archive).WriteHeader(header))
		data := zstd.EncodeTo(nil, archive.Bytes())
		_, err := unpacked(t, fmt.Sprintf("mine.v1.%x.1", sha256.Sum256(data)), chunkOf(data))
		refused(t, err, finding.ArchiveInvalid, want)
	}
	_, err := unpacked(t, fmt.Sprintf("mine.v1.%x.1", sha256.Sum256([]byte("text"))), chunkOf([]byte("text")))
	refused(t, err, finding.UploadCorrupt, "damaged")
}

func TestReferences(t *testing.T) {
	digest := strings.Repeat("0", 64)
	_, err := ParseReference("mine")
	refused(t, err, finding.SourceSpecInvalid, "does not name an upload")
	_, err = ParseReference("mine.v2." + digest + ".1")
	refused(t, err, finding.SourceUnsupported, "format v2")
	_, err = ParseReference("mine.v1." + digest + ".33")
	refused(t, err, finding.ArchiveTooLarge, "32 MiB")

	for _, name := range []string{"a.v2.b", strings.Repeat("a", 63), strings.Repeat("a.", 126) + "a"} {
		source, chunks, err := Pack(t.TempDir(), "ns", name)
		must(t, err)
		ref, err := ParseReference(source.Spec.ConfigMap)
		must(t, err)
		faults := append(validation.IsDNS1123Subdomain(chunks[0].Name), validation.IsValidLabelValue(chunks[0].Labels["davit.dev/upload"])...)
		if len(faults) > 0 || ref.ChunkNames()[0] != chunks[0].Name {
			t.Errorf("%s has the chunk %s: %v", name, chunks[0].Name, faults)
		}
	}
}

// Clusters hold uploads like this one, so it must never be edited.
func TestFormatV1StaysReadable(t *testing.T) {
	data, err := base64.StdEncoding.DecodeString("KLUv/WQACS0EAGLFEhmQyQwA7f82qX46pHXGC/hpskTE6RvJOjwFAD2WCjBlKG3lkDYZQpE8NrkcEo4xhT/H8L9Q2RAoEoNdqf2xRFqCyiG++RHC/9uVWhUAmel+EAJ0gAG1A4QIL5tmCLBPEbNOAqDOgRMWTGCUBqbpIDkBwOIHNDjB4xcvrOBYuQwzOS19Gh2C")
	must(t, err)
	got, err := unpacked(t, "mine.v1.d2aaf54be6ab75985c19d26af17d9a8e98c2277fcf86a1b085e28ac70c1a39b4.1", chunkOf(data))
	must(t, err)
	if diff := cmp.Diff(map[string][]byte{"shop/ci.yaml": []byte("updateGraph: semver-mode\n")}, got); diff != "" {
		t.Error(diff)
	}
}
