package image

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/registry"
)

// Has asks an image's mirrors and registry whether they have the manifest, and
// downloads nothing. It is absent only if all of them say so. Errors are fit to be shown.
func (p *Puller) Has(ctx context.Context, image string) (bool, error) {
	ref, config, err := p.admit(ctx, image)
	if err != nil {
		return false, errors.New(finding.From(err, "", "").Message)
	}
	lacking := map[string]bool{}
	err = p.visit(ctx, config, ref, func(at name.Reference, options ...remote.Option) error {
		_, err := remote.Head(at, options...)
		// A server that is no registry, or its token service, may say 404 too.
		if answer, is := errors.AsType[*transport.Error](err); is && answer.StatusCode == http.StatusNotFound &&
			answer.Request != nil && answer.Request.Method == http.MethodHead {
			lacking[at.String()] = true
		}
		return err
	})
	if err == nil {
		return true, nil
	}
	routes, _ := config.Routes(ref) // If there are none, err says so.
	if len(routes) > 0 && !slices.ContainsFunc(routes, func(r registry.Route) bool { return !lacking[r.Image] }) {
		return false, nil
	}
	return false, errors.New(finding.From(err, "", "").Chain())
}
