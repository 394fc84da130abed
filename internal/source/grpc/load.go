// Package grpc reads a catalog from a server of the Registry API, such as opm serve.
package grpc

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/operator-framework/operator-registry/pkg/api"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
)

// Port is where a catalog image serves.
const Port = 50051

const (
	connectTimeout = 10 * time.Second
	// packageCalls is how many packages are asked for at once. There is no
	// call for all of them, and a round trip may be long.
	packageCalls = 8
)

// limits bound what a server can make a load hold, in bytes.
type limits struct {
	// bundle bounds one message, which may carry all of a bundle's manifests.
	bundle int
	// pkg bounds the message about a package.
	pkg int
	// index bounds the names, edges and properties of all messages, before
	// repeats are shared.
	index int
}

var defaultLimits = limits{bundle: 64 << 20, pkg: 1 << 20, index: 128 << 20}

// Connect returns a plaintext connection that reaches its server through dial
// alone, so that no address is ever taken for one of gRPC's own schemes.
func Connect(dial func(context.Context) (net.Conn, error)) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///catalog",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}))
}

// Load builds the index of what conn serves, one message at a time. Manifests
// are not kept. A broken bundle or channel becomes a Problem; an error means
// that there is no catalog at all. origin names the server in both.
func Load(ctx context.Context, conn grpc.ClientConnInterface, origin string) (*catalog.Catalog, error) {
	return load(ctx, conn, origin, defaultLimits)
}

type loader struct {
	client api.RegistryClient
	origin string
	limits limits

	// mu guards the rest while packages are read.
	mu       sync.Mutex
	builder  catalog.Builder
	packages map[string]*draft
	held     int
}

// draft is what the stream has said of a package so far.
type draft struct {
	bundles  map[string]bool
	channels map[string][]catalog.Edge
}

func load(ctx context.Context, conn grpc.ClientConnInterface, origin string, bounds limits) (*catalog.Catalog, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // It ends a stream that was not read to its end.
	l := &loader{client: api.NewRegistryClient(conn), origin: origin, limits: bounds, packages: map[string]*draft{}}
	l.builder.From(origin)
	if err := l.readBundles(ctx); err != nil {
		return nil, err
	}
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(packageCalls)
	for _, name := range slices.Sorted(maps.Keys(l.packages)) {
		calls.Go(func() error { return l.readPackage(ctx, name) })
	}
	if err := calls.Wait(); err != nil {
		return nil, err
	}
	return l.builder.Build(), nil
}

func (l *loader) readBundles(ctx context.Context) error {
	stream, err := l.client.ListBundles(ctx, &api.ListBundlesRequest{}, grpc.MaxCallRecvMsgSize(l.limits.bundle))
	for err == nil {
		var message *api.Bundle
		if message, err = stream.Recv(); err == nil {
			if over := l.addEntry(message); over != nil {
				return over
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return l.failed("ListBundles", err)
}

// addEntry takes one message, of which there is one for each channel that has the bundle.
func (l *loader) addEntry(m *api.Bundle) error {
	if err := l.hold(edgeWeight(m)); err != nil {
		return err
	}
	d := l.packages[m.PackageName]
	if d == nil {
		d = &draft{bundles: map[string]bool{}, channels: map[string][]catalog.Edge{}}
		l.packages[m.PackageName] = d
	}
	d.channels[m.ChannelName] = append(d.channels[m.ChannelName], catalog.Edge{
		Name: m.CsvName, Replaces: m.Replaces, SkipRange: m.SkipRange,
		Skips: slices.DeleteFunc(m.Skips, func(name string) bool { return name == "" }),
	})
	if d.bundles[m.CsvName] {
		return nil
	}
	d.bundles[m.CsvName] = true
	if err := l.hold(bundleWeight(m)); err != nil {
		return err
	}
	b, err := bundleOf(m)
	if err != nil {
		l.builder.Report(catalog.Problem{Package: m.PackageName, Bundle: m.CsvName, Finding: finding.New(
			finding.CatalogBundleInvalid, l.origin, "bundle %.253q is dropped: %.500v", m.CsvName, err)})
		return nil
	}
	l.builder.AddBundle(b)
	return nil
}

func (l *loader) readPackage(ctx context.Context, name string) error {
	m, err := l.client.GetPackage(ctx, &api.GetPackageRequest{Name: name}, grpc.MaxCallRecvMsgSize(l.limits.pkg))
	// Servers answer Unknown for a package that they cannot find. Its channels
	// are usable all the same, and the builder warns of the missing declaration.
	if code := status.Code(err); code != codes.OK && code != codes.NotFound && code != codes.Unknown {
		return l.failed("GetPackage", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	d := l.packages[name]
	for channel, edges := range d.channels {
		l.builder.AddChannel(name, channel, edges)
	}
	*d = draft{}
	if m == nil {
		return nil
	}
	l.builder.AddPackage(name, m.DefaultChannelName)
	weight := len(m.DefaultChannelName)
	deprecate := func(channel string, notice *api.Deprecation) {
		if text := notice.GetMessage(); text != "" {
			weight += 2*perItem + len(channel) + len(text)
			l.builder.Deprecate(name, channel, "", text)
		}
	}
	deprecate("", m.Deprecation)
	for _, channel := range m.Channels {
		deprecate(channel.GetName(), channel.GetDeprecation())
	}
	return l.hold(weight)
}

func (l *loader) hold(bytes int) error {
	if l.held += bytes; l.held > l.limits.index {
		return finding.New(finding.CatalogLimitExceeded, l.origin, "its names, edges and properties pass the limit of %d MiB", l.limits.index>>20).
			WithRemedy("split the catalog")
	}
	return nil
}

func (l *loader) failed(call string, err error) error {
	s := status.Convert(err)
	code := finding.SourceLoadFailed
	if s.Code() == codes.ResourceExhausted {
		code = finding.CatalogLimitExceeded
	}
	return finding.New(code, l.origin, "%s failed (%s): %.1000s", call, s.Code(), s.Message())
}
