package appregistry

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/unpack"
)

// A blob, nested or flat, is refused with a code or gives plain files inside its store.
func FuzzBlob(f *testing.F) {
	f.Add("/app/\napp/a.yaml\napp/._a.yaml\napp/b.yaml", "text")
	f.Add("a\n../../x\nl->/a", "text")
	f.Add("bundle.yaml", "data: {packages: '[{packageName: a}]', clusterServiceVersions: \"a: 1\\n---\\n[b, c]\"}")
	stream := gzip.NewWriter(nil) // It takes a megabyte.
	f.Fuzz(func(t *testing.T, entries, content string) {
		var blob bytes.Buffer
		stream.Reset(&blob)
		archive := fixture.Tar(entries, content)
		_, err := stream.Write(archive)
		file := filepath.Join(t.TempDir(), "blob")
		if err := errors.Join(err, stream.Close(), os.WriteFile(file, blob.Bytes(), 0o600)); err != nil {
			t.Fatal(err)
		}
		if verify(blob.Bytes(), fmt.Sprintf("%x", sha256.Sum256(archive))) != nil || verify(blob.Bytes(), fmt.Sprintf("%x", sha256.Sum256(archive[1:]))) == nil {
			t.Error("the digest of its tar does not tell it from another")
		}
		fixture.Confined(t, func(dir string) string {
			if _, err := unpackBlob(t.Context(), file, unpack.Store{Dir: dir}); err != nil && finding.From(err, "", "").Code == "" {
				t.Errorf("%v has no code", err)
			}
			return dir
		})
	})
}

// What goes into a URL or a header cannot leave its place there.
func FuzzOrder(f *testing.F) {
	f.Add("https://Registry.invalid/cnr/", "a, b:1.0.0+x", "\ufeffbasic abc\r\n")
	f.Add("http://user:secret@host.invalid?", "../a", "a\nb")
	f.Fuzz(func(t *testing.T, endpoint, list, token string) {
		if order, err := NewOrder(endpoint, "ns"); err == nil {
			if u, err := url.Parse(order.Endpoint + "/last"); err != nil || u.User != nil || path.Base(u.Path) != "last" {
				t.Errorf("the endpoint is %q: %v", order.Endpoint, err)
			}
		}
		wanted, _ := ParseWanted(list)
		for _, w := range wanted {
			if joined := path.Join(w.Name, w.Release); !fs.ValidPath(joined) || url.PathEscape(w.Name+w.Release) != w.Name+w.Release {
				t.Errorf("it wants %+v", w)
			}
		}
		if got, err := ParseToken([]byte(token)); err == nil && (got == "" || strings.ContainsAny(got, "\r\n\x00")) {
			t.Errorf("the token is %q", got)
		}
	})
}
