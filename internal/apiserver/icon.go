package apiserver

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	packagesv1 "github.com/davit/davit/api/packages/v1"
	"github.com/davit/davit/internal/source"
)

// placeholder is a crate, for packages that have no icon.
var placeholder = &source.Icon{MediaType: "image/svg+xml", Data: []byte(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 64 64">` +
	`<path d="M32 6 8 18v28l24 12 24-12V18zM8 18l24 12 24-12M32 30v28" fill="#e8eaed" stroke="#6a7178" stroke-width="3" stroke-linejoin="round"/></svg>`)}

// icons is the subresource that gives the icon of a package's default channel.
type icons struct{ packages *packageManifests }

var (
	_ rest.Connecter       = icons{}
	_ rest.StorageMetadata = icons{}
)

func (icons) New() runtime.Object                               { return &packagesv1.PackageManifest{} }
func (icons) Destroy()                                          {}
func (icons) ConnectMethods() []string                          { return []string{http.MethodGet} }
func (icons) NewConnectOptions() (runtime.Object, bool, string) { return nil, false, "" }
func (icons) ProducesMIMETypes(string) []string                 { return []string{"image/*"} }
func (icons) ProducesObject(string) any                         { return "" }

func (s icons) Connect(ctx context.Context, name string, _ runtime.Object, _ rest.Responder) (http.Handler, error) {
	o, err := s.packages.find(ctx, name)
	if err != nil {
		return nil, err
	}
	channel := o.pkg.Channel(o.pkg.DefaultChannel)
	head := channel.Head().Bundle
	icon, err := o.content.Icon(head)
	if err != nil {
		// The cause may name the manager's files.
		s.packages.log.Error(err, "Cannot read an icon", "package", name)
		return nil, apierrors.NewInternalError(errors.New("cannot read the icon; the manager's log has the cause"))
	}
	if icon == nil {
		icon = placeholder
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serveIcon(w, r, icon, entityTag(name, channel.Name, head.Name))
	}), nil
}

func serveIcon(w http.ResponseWriter, r *http.Request, icon *source.Icon, tag string) {
	h := w.Header()
	h.Set("Content-Type", imageType(icon))
	h.Set("ETag", tag)
	// An SVG can hold scripts, and a browser may open it at a console's origin.
	h.Set("Content-Security-Policy", "default-src 'none'; img-src data:; style-src 'unsafe-inline'; sandbox")
	h.Set("X-Content-Type-Options", "nosniff")
	// The tag names a version and not its bytes. As under OLM, it counts only
	// for a client that puts a version in the URL too.
	if r.URL.Query().Get("resourceVersion") == "" {
		r = r.Clone(r.Context())
		r.Header.Del("If-None-Match")
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(icon.Data))
}

// entityTag is OLM's, unless a channel's name has what a tag may not.
func entityTag(pkg, channel, csv string) string {
	if strings.ContainsFunc(channel, func(r rune) bool { return r <= ' ' || r == '"' || r > '~' }) {
		channel = fmt.Sprintf("%.8x", sha256.Sum256([]byte(channel)))
	}
	return `"` + pkg + "." + channel + "." + csv + `"`
}

// imageType never lets a publisher have its bytes taken for a page.
func imageType(icon *source.Icon) string {
	for _, text := range []string{icon.MediaType, http.DetectContentType(icon.Data)} {
		if mediaType, _, err := mime.ParseMediaType(text); err == nil && strings.HasPrefix(mediaType, "image/") {
			return mediaType
		}
	}
	return "application/octet-stream"
}
