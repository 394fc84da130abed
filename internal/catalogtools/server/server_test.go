package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/operator-registry/pkg/api"
	opmcache "github.com/operator-framework/operator-registry/pkg/cache"
	"github.com/operator-framework/operator-registry/pkg/client"
	opmserver "github.com/operator-framework/operator-registry/pkg/server"
	"google.golang.org/grpc"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/configtest"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/tree"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func dial(t *testing.T, listener net.Listener) *client.Client {
	c := must(client.NewClient(listener.Addr().String()))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func serve(t *testing.T, dir string) (*client.Client, *Store) {
	store, listener := must(Open(t.Context(), dir)), must(net.Listen("tcp", "127.0.0.1:0"))
	ended := make(chan error)
	go func() { ended <- Serve(t.Context(), listener, store, func(string, error) {}) }()
	t.Cleanup(func() {
		if err := errors.Join(<-ended, store.Close()); err != nil {
			t.Error(err)
		}
	})
	return dial(t, listener), store
}

// serveWithOpm runs the code behind opm serve.
func serveWithOpm(t *testing.T, dir string) *client.Client {
	cache := must(opmcache.New(t.TempDir()))
	if err := opmcache.LoadOrRebuild(t.Context(), cache, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	server, listener := grpc.NewServer(), must(net.Listen("tcp", "127.0.0.1:0"))
	api.RegisterRegistryServer(server, opmserver.NewRegistryServer(cache))
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	t.Cleanup(func() { server.Stop(); _ = cache.Close() })
	return dial(t, listener)
}

const refused = "refused"

func one(m proto.Message, err error) []string {
	if err != nil {
		return []string{refused}
	}
	return []string{prototext.Format(m)}
}

// all sorts the replies, since opm sends them in any order.
func all[M proto.Message](stream interface{ Recv() (M, error) }, err error) (replies []string) {
	for err == nil {
		var m M
		if m, err = stream.Recv(); !errors.Is(err, io.EOF) {
			replies = append(replies, one(m, err)...)
		}
	}
	slices.Sort(replies)
	return replies
}

// comparison puts each question to both servers.
type comparison struct {
	*testing.T
	ours, theirs *client.Client
	// answered has the calls that gave more than a refusal.
	answered map[string]bool
}

func (c comparison) ask(call, about string, ask func(*client.Client) []string) {
	want := ask(c.theirs)
	if got := ask(c.ours); !slices.Equal(want, got) {
		c.Fatalf("%s %s (-opm +davit):\n%.3000s", call, about, cmp.Diff(want, got))
	}
	if len(want) > 0 && want[0] != refused {
		c.answered[call] = true
	}
}

func (c comparison) askOfBundle(ctx context.Context, pkg, channel, name string, successors int) {
	c.ask("GetBundle", name, func(c *client.Client) []string { return one(c.GetBundle(ctx, pkg, channel, name)) })
	c.ask("GetChannelEntriesThatReplace", name, func(c *client.Client) []string {
		return all[*api.ChannelEntry](c.Registry.GetChannelEntriesThatReplace(ctx, &api.GetAllReplacementsRequest{CsvName: name}))
	})
	if successors < 2 { // Of several, opm gives any.
		c.ask("GetBundleThatReplaces", name, func(c *client.Client) []string {
			return one(c.GetReplacementBundleInPackageChannel(ctx, name, pkg, channel))
		})
	}
}

func (c comparison) askOfAPI(ctx context.Context, group, version, kind string) {
	c.ask("GetDefaultBundleThatProvides", group, func(c *client.Client) []string { return one(c.GetBundleThatProvides(ctx, group, version, kind)) })
	c.ask("GetChannelEntriesThatProvide", group, func(c *client.Client) []string {
		return all[*api.ChannelEntry](c.Registry.GetChannelEntriesThatProvide(ctx, &api.GetAllProvidersRequest{Group: group, Version: version, Kind: kind}))
	})
	c.ask("GetLatestChannelEntriesThatProvide", group, func(c *client.Client) []string {
		return all[*api.ChannelEntry](c.Registry.GetLatestChannelEntriesThatProvide(ctx, &api.GetLatestProvidersRequest{Group: group, Version: version, Kind: kind}))
	})
}

// agreeWithOpm asks of the first perChannel entries of each channel, and of apis.
func agreeWithOpm(t *testing.T, dir string, perChannel int, apis ...[3]string) {
	ours, store := serve(t, dir)
	ctx, c := t.Context(), comparison{t, ours, serveWithOpm(t, dir), map[string]bool{}}
	if len(store.Index.Problems) > 0 {
		t.Fatal(store.Index.Problems[0].Finding)
	}
	c.ask("ListPackages", "", func(c *client.Client) []string {
		return all[*api.PackageName](c.Registry.ListPackages(ctx, &api.ListPackageRequest{}))
	})
	c.ask("ListBundles", "", func(c *client.Client) []string {
		return all[*api.Bundle](c.Registry.ListBundles(ctx, &api.ListBundlesRequest{}))
	})
	c.ask("GetPackage", "absent", func(c *client.Client) []string { return one(c.GetPackage(ctx, "absent")) })
	for _, p := range store.Index.Packages {
		c.ask("GetPackage", p.Name, func(c *client.Client) []string { return one(c.GetPackage(ctx, p.Name)) })
		c.askOfBundle(ctx, p.Name, "absent", "absent", 0)
		c.askOfBundle(ctx, p.Name, p.DefaultChannel, "absent", 0)
		for _, channel := range p.Channels {
			c.ask("GetBundleForChannel", p.Name, func(c *client.Client) []string { return one(c.GetBundleInPackageChannel(ctx, p.Name, channel.Name)) })
			for _, e := range channel.Entries[:min(perChannel, len(channel.Entries))] {
				successors := 0
				for _, other := range channel.Entries {
					if succeeds(other, e.Bundle.Name) {
						successors++
					}
				}
				c.askOfBundle(ctx, p.Name, channel.Name, e.Bundle.Name, successors)
			}
		}
	}
	for _, gvk := range append(apis, [3]string{"absent", "v1", "Widget"}) {
		c.askOfAPI(ctx, gvk[0], gvk[1], gvk[2])
	}
	if calls := len(api.Registry_ServiceDesc.Methods) + len(api.Registry_ServiceDesc.Streams); len(c.answered) != calls {
		t.Errorf("of %d calls, only these were compared: %v", calls, c.answered)
	}
}

func TestEveryCallAgreesWithOpm(t *testing.T) {
	t.Parallel()
	bundles, operators := t.TempDir(), fixture.Chain("inline", "1.0.0", "2.0.0")
	operators[1].Requires = map[string]string{"shop": ">=1.0.0 <3.0.0"}
	fixture.WriteTree(t, bundles, operators...)
	c := configtest.Read(t, configtest.Package("shop", "stable: 1.0.0; 1.0.1; 2.0.0 replaces=1.0.0 skips=1.0.1,0.1.0 range=<2.0.0", "fast: 2.0.0 needs=bank"),
		`{"schema":"olm.deprecations","package":"shop","entries":[{"reference":{"schema":"olm.package"},"message":"a"},
		{"reference":{"schema":"olm.channel","name":"fast"},"message":"b"},{"reference":{"schema":"olm.bundle","name":"shop.v1.0.0"},"message":"c"}]}`)
	c.Merge(config.FromSnapshot("tree", must(tree.Load(t.Context(), bundles, ""))))
	for _, format := range []config.Format{config.JSON, config.YAML} {
		dir := t.TempDir()
		if err := c.WriteDir(t.Context(), dir, format); err != nil {
			t.Fatal(err)
		}
		agreeWithOpm(t, dir, 10, [3]string{"shop.example.com", "v1", "Widget"}, [3]string{"inline.example.com", "v1", "Widget"})
	}
}

func TestRealCatalogsAreServedAsByOpm(t *testing.T) {
	t.Parallel()
	agreeWithOpm(t, configtest.Corpus(t), 2, [3]string{"alloydbomni.dbadmin.goog", "v1", "Backup"})
}

const described = `schema: olm.package
name: shop
defaultChannel: stable
---
{schema: olm.channel, package: shop, name: stable, entries: [{name: shop.v1}]}
---
schema: olm.bundle
package: shop
name: shop.v1
image: registry.invalid/shop
properties:
- type: olm.csv.metadata
  value:
    displayName: Shop
    description: |
      - type: olm.gvk

      ---
    keywords:
    - shop
- type: olm.package
  value:
    packageName: shop
    version: 1.0.0
`

// Descriptions are cut out by their indentation, which none of these may mislead.
func TestDescriptionsThatAreParsedLate(t *testing.T) {
	asJSON := configtest.Written(t, configtest.Read(t, described), config.JSON)
	for name, text := range map[string]string{
		"json":                 asJSON,
		"json, run together":   strings.ReplaceAll(asJSON, "}\n{", "}{"),
		"json, badly indented": strings.Replace(asJSON, `    "keywords"`, `"keywords"`, 1),
		"json list":            "{\n  \"kind\": \"List\", \"items\": [" + strings.ReplaceAll(asJSON, "}\n{", "},\n{") + "]}",
		"plain":                described,
		"crlf":                 strings.ReplaceAll(described, "\n", "\r\n"),
		"comment":              strings.Replace(described, "    keywords:", "# Words\n    keywords:", 1),
		"anchor":               strings.NewReplacer("    - shop", "    - &name shop", "packageName: shop", "packageName: *name").Replace(described),
		"in a text":            strings.Replace(described, "properties:", "note: |\n  - type: olm.csv.metadata\n    value:\n      x\nproperties:", 1),
	} {
		dir := t.TempDir()
		fixture.WriteFiles(t, dir, map[string][]byte{"c.yaml": []byte(text)})
		c, _ := serve(t, dir)
		// It is served as it was at the start.
		fixture.WriteFiles(t, dir, map[string][]byte{"c.yaml": nil})
		b, err := c.GetBundleInPackageChannel(t.Context(), "shop", "stable")
		if err != nil || !strings.Contains(b.CsvJson, `"description":"- type: olm.gvk\n\n---\n"`) || b.Version != "1.0.0" || len(b.Properties) != 1 {
			t.Errorf("%s: got %v, %v", name, b, err)
		}
	}
	dir := t.TempDir()
	fixture.WriteFiles(t, dir, map[string][]byte{"c.yaml": []byte(strings.Replace(described, "Shop", "[Shop", 1))})
	c, _ := serve(t, dir)
	if _, err := c.GetBundleInPackageChannel(t.Context(), "shop", "stable"); !IsFault(err) || !strings.Contains(err.Error(), `"shop.v1"`) {
		t.Errorf("a broken description gives %v", err)
	}
}

func TestHealthAndReflection(t *testing.T) {
	c, _ := serve(t, t.TempDir())
	if healthy, err := c.HealthCheck(t.Context(), time.Second); !healthy {
		t.Errorf("operator-registry's health check: %v", err)
	}
	if reply, err := c.Health.Check(t.Context(), &healthv1.HealthCheckRequest{}); reply.GetStatus() != healthv1.HealthCheckResponse_SERVING {
		t.Errorf("a probe gets %v, %v", reply, err)
	}
	stream := must(reflectionv1.NewServerReflectionClient(c.Conn).ServerReflectionInfo(t.Context()))
	if err := stream.Send(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_ListServices{}}); err != nil {
		t.Fatal(err)
	}
	if services := fmt.Sprint(must(stream.Recv())); !strings.Contains(services, `"api.Registry"`) {
		t.Errorf("got %s", services)
	}
}
