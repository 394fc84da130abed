package appregistry

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
	"github.com/davit/davit/internal/version"
)

const (
	// mediaType is the one under which operators are published.
	mediaType = "helm"

	maxRepositories = 1000
	// These bound answers, which are held in memory.
	maxListing, maxRelease, maxBlob = 8 << 20, 1 << 20, 32 << 20
)

// Client reads for one Order.
type Client struct {
	Order
	Transport http.RoundTripper
	// Explain words a failure of Transport.
	Explain func(error) *finding.Finding
	// Token is the whole Authorization header, if any. TokenFrom is where one is given.
	Token, TokenFrom string
}

// RoundTrip sends the token to the endpoint alone. net/http's own rule would
// let a redirect carry it to a subdomain, another port or plain HTTP.
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) {
	if c.Token != "" && strings.HasPrefix(c.Endpoint+"/", req.URL.Scheme+"://"+strings.ToLower(req.URL.Host)+"/") {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", c.Token)
	}
	return c.Transport.RoundTrip(req)
}

// get returns the body of a good answer. Its errors are findings, which quote no answer.
func (c *Client) get(ctx context.Context, path, what string, limit int64) ([]byte, *finding.Finding) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Endpoint+"/api/v1/packages"+path, http.NoBody)
	if err != nil {
		return nil, c.unreachable(err)
	}
	req.Header.Set("User-Agent", "davit/"+version.Version)
	// Otherwise a blob that is served with Content-Encoding would arrive unpacked.
	req.Header.Set("Accept-Encoding", "identity")
	resp, err := (&http.Client{Transport: c}).Do(req)
	if err != nil {
		return nil, c.unreachable(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, c.refused(resp.StatusCode, what)
	}
	var body []byte
	if resp.ContentLength <= limit {
		if body, err = io.ReadAll(io.LimitReader(resp.Body, limit+1)); err != nil {
			return nil, c.unreachable(&url.Error{Op: "Get", URL: req.URL.String(), Err: err})
		}
	}
	if max(resp.ContentLength, int64(len(body))) > limit {
		return nil, finding.New(finding.ArchiveTooLarge, "", "%s passes the limit of %s", what, unpack.Size(limit))
	}
	return body, nil
}

func (c *Client) unreachable(err error) *finding.Finding {
	f := c.Explain(err)
	if f.Code == finding.ImagePullFailed {
		f.Code = finding.AppRegistryFailed
	}
	return f
}

func (c *Client) refused(status int, what string) *finding.Finding {
	f := finding.New(finding.AppRegistryFailed, "", "the registry answered %d %s for %s", status, http.StatusText(status), what)
	switch denied := status == http.StatusUnauthorized || status == http.StatusForbidden; {
	case denied && c.Token == "":
		f.Code, f.Message = finding.AppRegistryDenied, f.Message+", and no token is given"
		return f.WithRemedy("give one in %s", c.TokenFrom)
	case denied:
		f.Code, f.Message = finding.AppRegistryDenied, f.Message+", with the token in "+c.TokenFrom
		return f.WithRemedy("put a current token there, with its scheme, as in `basic BASE64`")
	case status == http.StatusNotFound || status == http.StatusUnprocessableEntity:
		f.Code = finding.ReleaseInvalid
		return f
	}
	return f.WithRemedy("wait for the registry to recover")
}

// list returns the repositories to read, by name.
func (c *Client) list(ctx context.Context) ([]repository, *finding.Finding) {
	body, f := c.get(ctx, "?"+url.Values{"namespace": {c.Namespace}}.Encode(), "the list of repositories", maxListing)
	var listed []struct {
		Name      string   `json:"name"`
		Default   string   `json:"default"`
		Manifests []string `json:"manifests"`
	}
	if f == nil && json.Unmarshal(body, &listed) != nil {
		f = finding.New(finding.ReleaseInvalid, "", "the answer is not a list of repositories")
	}
	if f != nil {
		if f.Code == finding.ReleaseInvalid {
			f.Code, f.Remedy = finding.AppRegistryFailed, "check that the endpoint is that of an app registry, without /api/v1"
		}
		return nil, f
	}
	defaults := map[string]string{}
	for _, item := range listed {
		name, here := strings.CutPrefix(item.Name, c.Namespace+"/")
		if here && segment(name) && (len(item.Manifests) == 0 || slices.Contains(item.Manifests, mediaType)) {
			defaults[name] = item.Default
		}
	}
	return c.choose(defaults)
}

func (c *Client) choose(defaults map[string]string) (chosen []repository, _ *finding.Finding) {
	// A registry shows a stranger no private repository, and does not say so.
	remedy := "check the namespace, and that " + c.TokenFrom + " has a token that may read it"
	missing := finding.New(finding.RepositoryMissing, "", "it lacks repositories that are asked for").WithRemedy("%s", remedy)
	for _, w := range c.Wanted {
		release, found := defaults[w.Name]
		if !found {
			missing.Because(finding.New(finding.RepositoryMissing, w.Name, "it is not listed"))
		} else if w.Release != "" {
			release = w.Release
		}
		chosen = append(chosen, repository{Name: w.Name, Release: release})
	}
	switch {
	case len(missing.Causes) > 0:
		return nil, missing
	case len(chosen) > 0:
		return chosen, nil
	case len(defaults) == 0:
		return nil, finding.New(finding.AppRegistryEmpty, "", "it lists no repository").WithRemedy("%s", remedy)
	case len(defaults) > maxRepositories:
		return nil, finding.New(finding.ArchiveTooLarge, "", "it lists %d repositories, and the limit is %d", len(defaults), maxRepositories)
	}
	for name, release := range defaults {
		chosen = append(chosen, repository{Name: name, Release: release})
	}
	slices.SortFunc(chosen, func(a, b repository) int { return strings.Compare(a.Name, b.Name) })
	return chosen, nil
}

var hexDigest = regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString

// pin looks up the digest of a release. That is done at each poll, since a release can be overwritten.
func (c *Client) pin(ctx context.Context, r *repository) *finding.Finding {
	if !segment(r.Release) {
		r.Release = ""
		return finding.New(finding.ReleaseInvalid, "", "the registry names no release of it")
	}
	body, f := c.get(ctx, c.path(r, r.Release, mediaType), "the release", maxRelease)
	if f != nil {
		return f
	}
	var release struct {
		Content struct {
			Digest string `json:"digest"`
		} `json:"content"`
	}
	err := json.Unmarshal(body, &release)
	digest := strings.TrimPrefix(strings.ToLower(release.Content.Digest), "sha256:")
	if err != nil || !hexDigest(digest) {
		return finding.New(finding.ReleaseInvalid, "", "the registry's answer for the release has no SHA-256 digest")
	}
	r.Digest = digest
	return nil
}

func (c *Client) blob(ctx context.Context, r *repository) ([]byte, *finding.Finding) {
	blob, f := c.get(ctx, c.path(r, "blobs", "sha256", r.Digest), "the blob", maxBlob)
	if f != nil {
		return nil, f
	}
	if err := verify(blob, r.Digest); err != nil {
		return nil, corrupt(err)
	}
	return blob, nil
}

func (c *Client) path(r *repository, rest ...string) string {
	return "/" + c.Namespace + "/" + r.Name + "/" + strings.Join(rest, "/")
}

func corrupt(err error) *finding.Finding {
	if f, told := errors.AsType[*finding.Finding](err); told {
		return f
	}
	return finding.New(finding.ReleaseInvalid, "", "its blob is corrupt: %v", err)
}
