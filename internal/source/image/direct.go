package image

import (
	"context"
	"net/http"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/davit/davit/internal/finding"
)

// Direct returns a transport for another protocol of the registry at host, under
// the rules that hold for the images below path. It sends no credentials, and
// leaves the size of answers for the caller to bound.
func (p *Puller) Direct(ctx context.Context, host, path string) (http.RoundTripper, error) {
	at, err := name.NewRegistry(host, name.StrictValidation)
	if err != nil {
		return nil, finding.New(finding.SourceSpecInvalid, "", "%.300q is not the host of a registry", host)
	}
	config, err := p.options.Registries.Config(ctx)
	if err != nil {
		return nil, err
	}
	route, err := config.Direct(host, path)
	return streaming{&guard{Puller: p, config: config, route: route, at: at.Repo(path)}}, err
}

type streaming struct{ *guard }

func (s streaming) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, lifted := mayStream(req.Context())
	lifted.Store(true)
	return s.guard.RoundTrip(req.WithContext(ctx))
}

// Explain words a request that failed in a Direct transport, without the text of any answer.
func Explain(err error, host string) *finding.Finding { return explain(err, host) }
