package server

import (
	"context"
	"encoding/json"
	"iter"
	"slices"

	"github.com/operator-framework/operator-registry/pkg/api"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/internal/catalog"
)

// registry is the service api.Registry.
type registry struct {
	api.UnimplementedRegistryServer
	*Store
}

func (r registry) ListPackages(_ *api.ListPackageRequest, stream api.Registry_ListPackagesServer) error {
	for _, p := range r.Index.Packages {
		if err := stream.Send(&api.PackageName{Name: p.Name}); err != nil {
			return err
		}
	}
	return nil
}

func (r registry) GetPackage(_ context.Context, request *api.GetPackageRequest) (*api.Package, error) {
	p, err := r.pkg(request.GetName())
	if err != nil {
		return nil, err
	}
	reply := &api.Package{Name: p.Name, DefaultChannelName: p.DefaultChannel, Deprecation: deprecation(p.Deprecation)}
	for _, c := range p.Channels {
		reply.Channels = append(reply.Channels, &api.Channel{Name: c.Name, CsvName: c.Head().Bundle.Name, Deprecation: deprecation(c.Deprecation)})
	}
	return reply, nil
}

func (r registry) ListBundles(_ *api.ListBundlesRequest, stream api.Registry_ListBundlesServer) error {
	for channel, e := range r.entries() {
		message, err := r.message(channel, e, e.Bundle.Image == "")
		if err == nil {
			err = stream.Send(message)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r registry) GetBundle(_ context.Context, request *api.GetBundleRequest) (*api.Bundle, error) {
	channel, err := r.channel(request.GetPkgName(), request.GetChannelName())
	if err != nil {
		return nil, err
	}
	if e := channel.Entry(request.GetCsvName()); e != nil {
		return r.single(channel, e)
	}
	return nil, status.Errorf(codes.NotFound, "channel %q of package %q has no bundle %q", channel.Name, request.GetPkgName(), request.GetCsvName())
}

func (r registry) GetBundleForChannel(_ context.Context, request *api.GetBundleInChannelRequest) (*api.Bundle, error) {
	channel, err := r.channel(request.GetPkgName(), request.GetChannelName())
	if err != nil {
		return nil, err
	}
	return r.single(channel, channel.Head())
}

// GetBundleThatReplaces gives the successor nearest the head, where opm gives any.
func (r registry) GetBundleThatReplaces(_ context.Context, request *api.GetReplacementRequest) (*api.Bundle, error) {
	channel, err := r.channel(request.GetPkgName(), request.GetChannelName())
	if err != nil {
		return nil, err
	}
	for _, e := range channel.Entries {
		if succeeds(e, request.GetCsvName()) {
			return r.single(channel, e)
		}
	}
	return nil, status.Errorf(codes.NotFound, "nothing in channel %q of package %q replaces %q", channel.Name, request.GetPkgName(), request.GetCsvName())
}

func (r registry) GetChannelEntriesThatReplace(request *api.GetAllReplacementsRequest, stream api.Registry_GetChannelEntriesThatReplaceServer) error {
	var found []*api.ChannelEntry
	for channel, e := range r.entries() {
		if succeeds(e, request.GetCsvName()) {
			found = append(found, channelEntry(channel, e, e.Replaces))
		}
	}
	return send(found, stream.Send, status.Errorf(codes.NotFound, "nothing replaces %q", request.GetCsvName()))
}

func (r registry) GetChannelEntriesThatProvide(request *api.GetAllProvidersRequest, stream api.Registry_GetChannelEntriesThatProvideServer) error {
	var found []*api.ChannelEntry
	provides := provider(request)
	for channel, e := range r.entries() {
		if provides(e) {
			found = append(found, edgesOf(channel, e, func(string) bool { return true })...)
		}
	}
	return send(found, stream.Send, noProvider(request))
}

func (r registry) GetLatestChannelEntriesThatProvide(request *api.GetLatestProvidersRequest, stream api.Registry_GetLatestChannelEntriesThatProvideServer) error {
	var found []*api.ChannelEntry
	provides := provider(request)
	for channel, e := range r.entries() {
		if e == channel.Head() && provides(e) {
			found = append(found, edgesOf(channel, e, func(name string) bool { return channel.Entry(name) != nil })...)
		}
	}
	return send(found, stream.Send, noProvider(request))
}

func (r registry) GetDefaultBundleThatProvides(_ context.Context, request *api.GetDefaultProviderRequest) (*api.Bundle, error) {
	provides := provider(request)
	for _, p := range r.Index.Packages {
		if channel := p.Channel(p.DefaultChannel); provides(channel.Head()) {
			return r.single(channel, channel.Head())
		}
	}
	return nil, noProvider(request)
}

func (r registry) pkg(name string) (*catalog.Package, error) {
	if p := r.Index.Package(name); p != nil {
		return p, nil
	}
	return nil, status.Errorf(codes.NotFound, "package %q not found", name)
}

func (r registry) channel(pkg, name string) (*catalog.Channel, error) {
	p, err := r.pkg(pkg)
	if err != nil {
		return nil, err
	}
	if channel := p.Channel(name); channel != nil {
		return channel, nil
	}
	return nil, status.Errorf(codes.NotFound, "package %q has no channel %q", pkg, name)
}

func (r registry) entries() iter.Seq2[*catalog.Channel, *catalog.Entry] {
	return func(yield func(*catalog.Channel, *catalog.Entry) bool) {
		for _, p := range r.Index.Packages {
			for _, channel := range p.Channels {
				for _, e := range channel.Entries {
					if !yield(channel, e) {
						return
					}
				}
			}
		}
	}
}

// single is a reply of one bundle. opm leaves replaces and skips out of those.
func (r registry) single(channel *catalog.Channel, e *catalog.Entry) (*api.Bundle, error) {
	return r.message(channel, &catalog.Entry{Bundle: e.Bundle, SkipRange: e.SkipRange}, true)
}

func succeeds(e *catalog.Entry, name string) bool {
	return e.Replaces == name || slices.Contains(e.Skips, name)
}

func channelEntry(channel *catalog.Channel, e *catalog.Entry, replaces string) *api.ChannelEntry {
	return &api.ChannelEntry{PackageName: e.Bundle.Package, ChannelName: channel.Name, BundleName: e.Bundle.Name, Replaces: replaces}
}

// edgesOf gives a message for the entry, and one for each skip that counts.
func edgesOf(channel *catalog.Channel, e *catalog.Entry, counts func(name string) bool) []*api.ChannelEntry {
	edges := []*api.ChannelEntry{channelEntry(channel, e, e.Replaces)}
	for _, name := range e.Skips {
		if name != e.Replaces && counts(name) {
			edges = append(edges, channelEntry(channel, e, name))
		}
	}
	return edges
}

// send returns none if there is nothing to send: opm answers that with an error.
func send(entries []*api.ChannelEntry, to func(*api.ChannelEntry) error, none error) error {
	if len(entries) == 0 {
		return none
	}
	for _, e := range entries {
		if err := to(e); err != nil {
			return err
		}
	}
	return nil
}

type apiRequest interface {
	GetGroup() string
	GetVersion() string
	GetKind() string
}

// provider returns a test for the API that a request names.
func provider(request apiRequest) func(*catalog.Entry) bool {
	wanted := catalog.GVK{Group: request.GetGroup(), Version: request.GetVersion(), Kind: request.GetKind()}
	// The versions of an operator mostly repeat each other's APIs.
	known := map[string]bool{}
	return func(e *catalog.Entry) bool {
		return slices.ContainsFunc(e.Bundle.Properties, func(p catalog.Property) bool {
			if p.Type != catalog.PropertyGVK {
				return false
			}
			matches, seen := known[string(p.Value)]
			if !seen {
				var provided catalog.GVK
				matches = json.Unmarshal(p.Value, &provided) == nil && provided == wanted
				known[string(p.Value)] = matches
			}
			return matches
		})
	}
}

func noProvider(request apiRequest) error {
	return status.Errorf(codes.NotFound, "nothing provides %s (%s/%s)", request.GetKind(), request.GetGroup(), request.GetVersion())
}
