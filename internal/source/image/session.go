package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/registry"
	"github.com/davit/davit/internal/version"
)

// maxKeys bounds the credentials that are tried at one place.
const maxKeys = 8

// request is some work with an image at one place, logged in.
type request func(at name.Reference, options ...remote.Option) error

// visit does a request at each place that may have an image, until one serves.
// Its errors are findings without an object.
func (p *Puller) visit(ctx context.Context, config *registry.Config, ref name.Reference, do request) error {
	routes, err := config.Routes(ref)
	if err != nil {
		return err
	}
	keys, err := p.options.Registries.Secrets(ctx, p.access.Namespace, p.access.Secrets)
	if err != nil {
		return err
	}
	keys = keys.Then(config.Keys)
	var failures []*finding.Finding
	for _, route := range routes {
		f := p.tryKeys(ctx, config, route, keys, do)
		if f == nil {
			return nil
		}
		if ctx.Err() != nil || !slices.Contains(faultsOfPlace, f.Code) || len(routes) == 1 && route.Direct {
			return f
		}
		f.Object = "at " + repository(route.Image)
		failures = append(failures, f)
	}
	code := failures[0].Code
	if slices.ContainsFunc(failures, func(f *finding.Finding) bool { return f.Code != code }) {
		code = finding.ImagePullFailed
	}
	return finding.New(code, "", "it cannot be pulled").Because(failures...)
}

// faultsOfPlace leave hope for another mirror.
var faultsOfPlace = []finding.Code{finding.ImagePullFailed, finding.RegistryNotAllowed, finding.RegistryRateLimited}

func repository(image string) string {
	if before, _, pinned := strings.Cut(image, "@"); pinned {
		return before
	}
	return image[:strings.LastIndex(image, ":")]
}

// tryKeys goes through the credentials for a place, and then tries without any.
func (p *Puller) tryKeys(ctx context.Context, config *registry.Config, route registry.Route, keyring registry.Keyring, do request) *finding.Finding {
	at, err := name.ParseReference(route.Image)
	if err != nil {
		return failed("the cluster's mirrors turn it into %.300q, which is not an image reference", route.Image).
			WithRemedy("ask the administrator to correct that mirror")
	}
	host := at.Context().RegistryStr()
	if route.PlainHTTP = route.PlainHTTP || p.options.mayUsePlainHTTP(host); route.PlainHTTP {
		at, _ = name.ParseReference(route.Image, name.Insecure) // It has just been parsed.
	}
	keys := keyring.For(route.Image)
	keys = keys[:min(len(keys), maxKeys)]
	var refusal error
	for _, key := range append(slices.Clone(keys), registry.Key{}) {
		err := p.inSession(ctx, &guard{Puller: p, config: config, route: route, at: at.Context(), auth: key.Auth}, at, do)
		if err == nil {
			return nil
		}
		// Some registries hide a repository from those who may not read it.
		if !denied(err) && status(err) != http.StatusNotFound {
			return explain(err, host)
		}
		if refusal == nil || denied(refusal) && !denied(err) && key.From != "" {
			refusal = err
		}
	}
	f := explain(refusal, host)
	if denied(refusal) {
		explainDenial(f, host, keys, keyring.Faults)
	}
	return f
}

// inSession keeps the login for the next request, which then costs no more than itself.
func (p *Puller) inSession(ctx context.Context, g *guard, at name.Reference, do request) error {
	route := g.route
	route.Image = g.at.Name()
	id := sha256.Sum256(fmt.Appendf(nil, "%#v %#v", route, g.auth))
	ctx = context.WithValue(ctx, guardKey{}, g)
	if session, found := p.sessions.Get(id); found {
		err := do(at, remote.WithContext(ctx), remote.WithTransport(session.(http.RoundTripper)))
		if err != nil && status(err) != http.StatusNotFound {
			p.sessions.Remove(id)
		}
		if !denied(err) {
			return err
		}
	}
	auth := authn.Anonymous
	if g.auth != (authn.AuthConfig{}) {
		auth = authn.FromConfig(g.auth)
	}
	// This adds none of the library's retries. Callers retry, and report the cause in the meantime.
	session, err := transport.NewWithContext(ctx, g.at.Registry, auth,
		transport.NewUserAgent(guarded{}, "davit/"+version.Version), []string{g.at.Scope(transport.PullScope)})
	if err != nil {
		return err
	}
	if err = do(at, remote.WithContext(ctx), remote.WithTransport(session)); !denied(err) {
		p.sessions.Add(id, session)
	}
	return err
}

// status is that of the registry's answer, or 0 if err is not one.
func status(err error) int {
	answer, _ := errors.AsType[*transport.Error](err)
	return cmp.Or(answer, &transport.Error{}).StatusCode
}

func denied(err error) bool {
	return status(err) == http.StatusUnauthorized || status(err) == http.StatusForbidden
}
