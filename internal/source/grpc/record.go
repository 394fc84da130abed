package grpc

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/s2"
	"github.com/operator-framework/operator-registry/pkg/api"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/spool"
)

// A recording is an s2 stream: the format's number, and then messages, each
// after its kind and its length.
const (
	recordingFormat byte = 1
	recordingBlock       = 64 << 10

	kindEntry, kindPackage, kindHead byte = 'e', 'p', 'h'
)

// Record writes all that conn serves to w, for Replay. The digest that it
// returns depends on the content, and not on the order in which it came. Errors
// of the server are findings that quote none of its words.
func Record(ctx context.Context, conn grpc.ClientConnInterface, origin string, w io.Writer) (digest string, err error) {
	return record(ctx, conn, origin, w, defaultLimits)
}

func record(ctx context.Context, conn grpc.ClientConnInterface, origin string, w io.Writer, bounds limits) (string, error) {
	r := &recorder{
		budget: Budget{origin: origin, limit: bounds.index}, limit: bounds.content,
		out: s2.NewWriter(w, s2.WriterConcurrency(1), s2.WriterBlockSize(recordingBlock)),
	}
	_, err := r.out.Write([]byte{recordingFormat})
	if err == nil {
		err = (&walker{client: api.NewRegistryClient(conn), origin: origin, limits: bounds, sink: r, heads: true}).walk(ctx)
	}
	if err := errors.Join(err, r.out.Close()); err != nil {
		return "", err
	}
	slices.SortFunc(r.sums, bytes.Compare)
	sum := sha256.Sum256(slices.Concat(r.sums...))
	return hex.EncodeToString(sum[:]), nil
}

type recorder struct {
	out         *s2.Writer
	budget      Budget
	size, limit int64
	sums        [][]byte
}

func (r *recorder) AddEntry(m *api.Bundle) error {
	if m.Properties = slices.DeleteFunc(m.Properties, isContent); m.BundlePath != "" {
		// Old servers send the manifests of images too. Some tell the version only in the CSV.
		if m.Object = nil; m.Version != "" {
			m.CsvJson = ""
		}
	}
	if err := r.budget.Hold(edgeWeight(m)); err != nil {
		return err
	}
	return r.write(kindEntry, m)
}

func (r *recorder) AddPackage(m *api.Package) error {
	slices.SortFunc(m.Channels, func(a, b *api.Channel) int { return strings.Compare(a.GetName(), b.GetName()) })
	return r.write(kindPackage, m)
}

func (r *recorder) AddHead(m *api.Bundle) error { return r.write(kindHead, m) }

func (r *recorder) write(kind byte, m proto.Message) error {
	frame := binary.AppendUvarint([]byte{kind}, uint64(proto.Size(m)))
	frame, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(frame, m)
	if err != nil {
		return err
	}
	if r.size += int64(len(frame)); r.size > r.limit {
		return tooMuchContent(r.budget.origin, r.limit)
	}
	sum := sha256.Sum256(frame)
	r.sums = append(r.sums, sum[:])
	_, err = r.out.Write(frame)
	return err
}

// Replay loads a recording. The Snapshot keeps its content in cacheDir, and
// needs neither the recording nor the server.
func Replay(ctx context.Context, recording io.Reader, origin, cacheDir string) (*source.Snapshot, error) {
	in := bufio.NewReader(s2.NewReader(recording, s2.ReaderMaxBlockSize(recordingBlock)))
	if format, err := in.ReadByte(); err != nil || format != recordingFormat {
		return nil, damaged(origin)
	}
	content, err := spool.New(cacheDir)
	if err != nil {
		return nil, err
	}
	a := NewAssembler(origin, content)
	for err == nil {
		if err = ctx.Err(); err == nil {
			err = replayOne(in, a)
		}
	}
	if !errors.Is(err, io.EOF) {
		content.Discard()
		return nil, err
	}
	return a.Snapshot(), nil
}

// replayOne returns io.EOF after the last message.
func replayOne(in *bufio.Reader, a *Assembler) error {
	kind, err := in.ReadByte()
	if errors.Is(err, io.EOF) {
		return err
	}
	read := protodelim.UnmarshalOptions{MaxSize: int64(defaultLimits.bundle)}.UnmarshalFrom
	var b api.Bundle
	var p api.Package
	switch {
	case kind == kindEntry && read(in, &b) == nil:
		return a.AddEntry(&b)
	case kind == kindHead && read(in, &b) == nil:
		return a.AddHead(&b)
	case kind == kindPackage && read(in, &p) == nil:
		return a.AddPackage(&p)
	}
	return damaged(a.origin)
}

func damaged(origin string) error {
	return finding.New(finding.SourceLoadFailed, origin, "its copy in the manager's cache is damaged, or of another format").
		WithRemedy("stop the manager and empty its --cache-dir")
}
