package grpc

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/operator-framework/operator-registry/pkg/api"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/grpc/grpctest"
	"github.com/davit/davit/internal/source/spool"
)

func recordFrom(t *testing.T, registry *grpctest.Registry, w io.Writer, bounds limits) (string, error) {
	t.Helper()
	address := registry.Serve(t)
	conn, err := Connect(func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", address) })
	must(t, err)
	defer conn.Close()
	return record(t.Context(), conn, "the server", w, bounds)
}

func TestARecordingStandsInForTheServer(t *testing.T) {
	t.Parallel()
	registry := grpctest.Inline(t,
		fixture.Operator{Package: "inline", Version: "1.0.0", EditCSV: fixture.WithIcon("inline")},
		fixture.Operator{Package: "image", Version: "1.0.0", EditCSV: fixture.WithIcon("image")},
		fixture.Operator{Package: "broken", Version: "1.0.0"})
	registry.Bundles[1].BundlePath, registry.Bundles[2].Object = "registry.invalid/image", nil
	var recording bytes.Buffer
	digest, err := recordFrom(t, registry, &recording, defaultLimits)
	must(t, err)
	s, err := Replay(t.Context(), bytes.NewReader(recording.Bytes()), "the server", t.TempDir())
	must(t, err)
	for _, name := range []string{"inline", "image"} {
		b := s.Catalog.Package(name).Bundles[0]
		d, err := s.Content.Describe(b)
		must(t, err)
		icon, err := s.Content.Icon(b)
		must(t, err)
		if d.CSV.Spec.DisplayName != name || string(icon.Data) != name {
			t.Errorf("%s has the description %+v and the icon %+v", name, d, icon)
		}
	}
	if b, err := s.Content.Bundle(t.Context(), s.Catalog.Package("inline").Bundles[0]); err != nil || len(b.Manifests) != 1 {
		t.Errorf("got %+v, %v", b, err)
	}
	if got := strings.Join(outline(s.Catalog), "\n"); s.Catalog.Package("broken") != nil || !strings.Contains(got, "which the bundle does not ship") {
		t.Errorf("a bundle without its CRD gives:\n%s", got)
	}

	reordered := &grpctest.Registry{Packages: registry.Packages, Bundles: slices.Clone(registry.Bundles)}
	slices.Reverse(reordered.Bundles)
	if again, err := recordFrom(t, reordered, io.Discard, defaultLimits); err != nil || again != digest {
		t.Errorf("another order gives the digest %s, not %s: %v", again, digest, err)
	}
	if other, err := recordFrom(t, &grpctest.Registry{Packages: registry.Packages, Bundles: registry.Bundles[:2]}, io.Discard, defaultLimits); err != nil || other == digest {
		t.Errorf("other content gives the same digest: %v", err)
	}

	for name, data := range map[string][]byte{"empty": nil, "cut short": recording.Bytes()[:recording.Len()-5]} {
		if _, err := Replay(t.Context(), bytes.NewReader(data), "the server", ""); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestRecordingFormat1(t *testing.T) {
	t.Parallel()
	// An entry p.v1 of package p in channel c, with the image i and the version 1.0.0; then the package.
	sample, err := hex.DecodeString("01" + "6516" + "0a04702e7631" + "120170" + "1a0163" + "320169" + "4a05312e302e30" + "7003" + "0a0170")
	must(t, err)
	var recording bytes.Buffer
	w := s2.NewWriter(&recording, s2.WriterBlockSize(recordingBlock))
	_, err = w.Write(sample)
	must(t, errors.Join(err, w.Close()))
	s, err := Replay(t.Context(), &recording, "the server", "")
	must(t, err)
	if got := outline(s.Catalog); len(got) != 3 || !strings.HasPrefix(got[2], "bundle p.v1 1.0.0 i ") {
		t.Errorf("got %q", got)
	}
}

func TestRecordingIsBoundedAndQuotesNoServer(t *testing.T) {
	t.Parallel()
	one := []*api.Bundle{{PackageName: "p", ChannelName: "a", CsvName: "p.v1", Object: []string{strings.Repeat("x", 10<<10)}}}
	small := defaultLimits
	small.content = 1 << 20
	_, err := recordFrom(t, &grpctest.Registry{Bundles: one, Repeat: math.MaxInt32}, io.Discard, small)
	if f := finding.From(err, "", ""); f.Code != finding.CatalogLimitExceeded || !strings.Contains(f.Message, "content passes the limit of 1 MiB") {
		t.Errorf("a stream without end gives %v", err)
	}
	_, err = recordFrom(t, &grpctest.Registry{Bundles: one, Err: errors.New("private words")}, io.Discard, small)
	if err == nil || strings.Contains(err.Error(), "private") || !strings.Contains(err.Error(), "ListBundles failed with the code Unknown") {
		t.Errorf("a stream that breaks gives %v", err)
	}
}

func TestManifestsThatPackagesShareCountForEach(t *testing.T) {
	t.Parallel()
	content, err := spool.New(t.TempDir())
	must(t, err)
	defer content.Discard()
	a := newAssembler("the database", content, limits{index: 1 << 20, content: 1 << 20})
	m := &api.Bundle{PackageName: "a", ChannelName: "c", CsvName: "p.v1", Object: []string{strings.Repeat(" ", 600<<10)}}
	must(t, a.AddEntry(m))
	m.PackageName = "b"
	if err := a.AddEntry(m); finding.From(err, "", "").Code != finding.CatalogLimitExceeded {
		t.Errorf("got %v", err)
	}
}
