package grpc

import (
	"bytes"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/operator-framework/operator-registry/pkg/api"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/grpc/grpctest"
	"github.com/davit/davit/internal/source/spool"
)

// Whatever a message says, its bundle is offered and can be read, or its absence is reported.
func FuzzMessage(f *testing.F) {
	registry := grpctest.Inline(f, fixture.Operator{Package: "app", Version: "1.0.0"})
	sound := registry.Bundles[0]
	f.Add("1.0.0", "", "", "olm.package", `{"packageName": "db", "version": ">=1.0.0"}`, "")
	f.Add("", "registry.invalid/app", "<1.0.0", "olm.gvk", `{"group": "g", "version": "v1", "kind": "K"}`, "")
	f.Add("1.0.0", "", "", "olm.label", `{"label": "a"}`, `{"kind": "Role", "metadata": {"name": "a"}}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, version, image, skipRange, kind, value, object string) {
		m := proto.CloneOf(sound)
		m.Version, m.BundlePath, m.SkipRange, m.Dependencies = version, image, skipRange, []*api.Dependency{{Type: kind, Value: value}}
		if object != "" {
			m.Object = append(m.Object, object)
		}
		content, err := spool.New(dir)
		must(t, err)
		defer content.Discard()
		a := NewAssembler("the server", content)
		must(t, a.AddEntry(m))
		must(t, a.AddHead(m))
		must(t, a.AddPackage(registry.Packages[0]))
		s := a.Snapshot()
		p := s.Catalog.Package("app")
		if p == nil {
			if len(s.Catalog.Problems) == 0 {
				t.Fatal("it is dropped in silence")
			}
			return
		}
		if d, err := s.Content.Describe(p.Bundles[0]); err != nil || d == nil {
			t.Fatalf("got %v, %v", d, err)
		}
		if b, err := s.Content.Bundle(t.Context(), p.Bundles[0]); image == "" && (err != nil || b.CSV.Name != m.CsvName) {
			t.Fatalf("got %v, %v", b, err)
		}
	})
}

// A recording is refused by its origin, or loads. One that ends inside a message never does.
func FuzzRecording(f *testing.F) {
	var seed bytes.Buffer
	frame := func(kind byte, m proto.Message) {
		seed.WriteByte(kind)
		_, err := protodelim.MarshalTo(&seed, m)
		must(f, err)
	}
	frame(kindEntry, &api.Bundle{PackageName: "a", ChannelName: "c", CsvName: "a.v1", Version: "1.0.0", BundlePath: "registry.invalid/a"})
	frame(kindHead, &api.Bundle{PackageName: "a", CsvName: "a.v1", CsvJson: "{}"})
	frame(kindPackage, &api.Package{Name: "a", DefaultChannelName: "c"})
	f.Add(seed.Bytes())
	dir, out := f.TempDir(), s2.NewWriter(nil, s2.WriterConcurrency(1), s2.WriterBlockSize(recordingBlock))
	f.Fuzz(func(t *testing.T, frames []byte) {
		replay := func(frames []byte) error {
			var recording bytes.Buffer
			out.Reset(&recording)
			_, err := out.Write(append([]byte{recordingFormat}, frames...))
			must(t, err)
			must(t, out.Close())
			_, err = Replay(t.Context(), &recording, "the server", dir)
			return err
		}
		switch err := replay(frames); {
		case err != nil && finding.From(err, "", "").Object != "the server":
			t.Fatal(err)
		case err == nil && len(frames) > 0 && replay(frames[:len(frames)-1]) == nil:
			t.Fatal("it loads without its last byte")
		}
	})
}
