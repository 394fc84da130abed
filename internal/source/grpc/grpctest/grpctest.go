// Package grpctest serves the Registry API on loopback.
package grpctest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/operator-framework/operator-registry/pkg/api"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/davit/davit/internal/catalog"
)

// Registry answers the calls that resolution and PackageManifests need.
type Registry struct {
	api.UnimplementedRegistryServer
	Bundles  []*api.Bundle
	Packages []*api.Package
	// Repeat sends Bundles that many more times.
	Repeat int
	// Err ends the stream of bundles.
	Err error
}

// Of returns a registry with the content of c.
func Of(c *catalog.Catalog) *Registry {
	r := &Registry{}
	for _, p := range c.Packages {
		r.Packages = append(r.Packages, &api.Package{Name: p.Name, DefaultChannelName: p.DefaultChannel})
		for _, channel := range p.Channels {
			for _, e := range channel.Entries {
				m := &api.Bundle{
					PackageName: p.Name, ChannelName: channel.Name, CsvName: e.Bundle.Name, Version: e.Bundle.Version.String(),
					BundlePath: "registry.invalid/bundles/" + e.Bundle.Name, Replaces: e.Replaces, Skips: e.Skips, SkipRange: e.SkipRange,
				}
				for _, property := range e.Bundle.Properties {
					m.Properties = append(m.Properties, &api.Property{Type: property.Type, Value: string(property.Value)})
				}
				r.Bundles = append(r.Bundles, m)
			}
		}
	}
	return r
}

// Serve serves until the end of the test, and returns the address.
func (r *Registry) Serve(tb testing.TB) string {
	tb.Helper()
	address, _ := r.ServeAt(tb, "127.0.0.1:0")
	return address
}

// ServeAt is Serve for a test that stops a server, or starts one where another was.
func (r *Registry) ServeAt(tb testing.TB, address string) (served string, stop func()) {
	tb.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		tb.Fatal(err)
	}
	server := grpc.NewServer()
	api.RegisterRegistryServer(server, r)
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	tb.Cleanup(server.Stop)
	return listener.Addr().String(), server.Stop
}

// ListBundles implements api.RegistryServer.
func (r *Registry) ListBundles(_ *api.ListBundlesRequest, stream api.Registry_ListBundlesServer) error {
	for range 1 + r.Repeat {
		for _, b := range r.Bundles {
			if b.BundlePath != "" {
				b = proto.CloneOf(b)
				b.CsvJson, b.Object = "", nil
			}
			if err := stream.Send(b); err != nil {
				return err
			}
		}
	}
	return r.Err
}

// GetPackage implements api.RegistryServer.
func (r *Registry) GetPackage(_ context.Context, request *api.GetPackageRequest) (*api.Package, error) {
	for _, p := range r.Packages {
		if p.Name == request.Name {
			return p, nil
		}
	}
	return nil, fmt.Errorf("no package %q", request.Name)
}

// GetBundleForChannel implements api.RegistryServer. The head is the channel's last bundle.
func (r *Registry) GetBundleForChannel(_ context.Context, request *api.GetBundleInChannelRequest) (*api.Bundle, error) {
	for _, b := range slices.Backward(r.Bundles) {
		if b.PackageName == request.PkgName && b.ChannelName == request.ChannelName {
			return b, nil
		}
	}
	return nil, fmt.Errorf("no channel %q", request.ChannelName)
}
