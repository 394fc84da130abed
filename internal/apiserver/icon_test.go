package apiserver

import (
	"io"
	"net/http"
	"testing"

	operators "github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source"
)

func TestIcons(t *testing.T) {
	r := newRig(t)
	r.addCatalog(r.GlobalNamespace, "main", loaded(&content{edit: fixture.WithIcon("<svg/>")}, "radio", "bare", "unreadable"))
	r.addCatalog(r.GlobalNamespace, "pages", loaded(&content{edit: func(csv *operators.ClusterServiceVersion) {
		fixture.WithIcon("<html>")(csv)
		csv.Spec.Icon[0].MediaType = "text/html"
	}}, "page"))
	r.start()
	const tag = `"radio.stable.radio.v1.0.0"`
	for _, c := range []struct {
		path, user, ifNoneMatch string
		status                  int
		mediaType, body         string
	}{
		{path: "radio/icon", status: 200, mediaType: "image/svg+xml", body: "<svg/>"},
		{path: "radio/icon?resourceVersion=1", ifNoneMatch: tag, status: 304},
		{path: "radio/icon?resourceVersion=1", ifNoneMatch: `"radio.stable.radio.v0.9.0"`, status: 200, mediaType: "image/svg+xml", body: "<svg/>"},
		{path: "radio/icon", ifNoneMatch: tag, status: 200, mediaType: "image/svg+xml", body: "<svg/>"},
		{path: "bare/icon", status: 200, mediaType: "image/svg+xml", body: string(placeholder.Data)},
		{path: "page/icon", status: 200, mediaType: "application/octet-stream", body: "<html>"},
		{path: "unreadable/icon", status: 500},
		{path: "absent/icon", status: 404},
		{path: "radio/icon", user: "stranger", status: 403},
	} {
		config := rest.CopyConfig(sandbox.Config)
		config.Impersonate.UserName = c.user
		client, err := rest.HTTPClientFor(config)
		must(t, err)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, config.Host+packagesPath("team")+"/"+c.path, nil)
		must(t, err)
		// A browser's, for a picture.
		request.Header.Set("Accept", "image/avif,image/webp,image/svg+xml,image/*,*/*;q=0.8")
		request.Header.Set("If-None-Match", c.ifNoneMatch)
		response, err := client.Do(request)
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, err)
		must(t, response.Body.Close())
		equal(t, c.path, response.StatusCode, c.status)
		if c.status == http.StatusOK {
			h := response.Header
			equal(t, c.path, []string{h.Get("Content-Type"), string(body), h.Get("X-Content-Type-Options")}, []string{c.mediaType, c.body, "nosniff"})
		}
		if c.status == http.StatusNotModified || c.body == "<svg/>" {
			equal(t, "ETag", response.Header.Get("ETag"), tag)
		}
	}
}

func TestIconHeadersStayLegal(t *testing.T) {
	equal(t, "an odd channel", entityTag("a", `x "y"`, "a.v1") == entityTag("a", `x "z"`, "a.v1"), false)
	equal(t, "its length", len(entityTag("a", `x "y"`, "a.v1")), len(`"a.0123456789abcdef.a.v1"`))
	equal(t, "no media type", imageType(&source.Icon{Data: []byte("\x89PNG\r\n\x1a\n")}), "image/png")
}
