package catalogsource

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"google.golang.org/grpc/connectivity"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/netguard"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/grpc"
	"github.com/davit/davit/internal/source/unpack"
)

const recordingFile = "recording"

// link is an idle connection to a server. It is kept because its end tells of
// an outage, or of a restart that may bring new content. The zero link is none.
type link struct {
	lost   <-chan struct{}
	hangUp context.CancelFunc
}

func (l link) close() {
	if l.hangUp != nil {
		l.hangUp()
	}
}

func serverRef(o origin) string { return finding.Ref("address", "", o.address) }

func (r *reader) address(ctx context.Context, o origin, store unpack.Store) (content, error) {
	// OLM hands the field to gRPC, for which this prefix changes nothing.
	address := strings.TrimPrefix(o.address, "dns:///")
	host, port, _ := net.SplitHostPort(address) // A fault leaves both empty.
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" || strings.Contains(host, "/") {
		return content{}, invalid("spec.address %.300q is not HOST:PORT", o.address).WithRemedy("write it as in catalog.team.svc:%d", grpc.Port)
	}
	return record(ctx, serverRef(o), store, func(ctx context.Context) (net.Conn, error) {
		conn, err := r.network.DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, unreachable(serverRef(o), err)
		}
		return conn, nil
	})
}

// unreachable words a failed dial without the addresses in it, which may differ at each attempt.
func unreachable(server string, err error) *finding.Finding {
	if reason := netguard.Refused(err); reason != nil {
		return finding.New(finding.RegistryNotAllowed, server, "%v", reason).WithRemedy("serve the catalog at another address")
	}
	cause := "it does not answer"
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		cause = "its name does not resolve"
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		cause = errno.Error()
	}
	return finding.New(finding.SourceLoadFailed, server, "the server cannot be reached: %s", cause).
		WithRemedy("check the address, that the server runs, and that no NetworkPolicy keeps the manager from it")
}

// record copies what a server has to an entry of store. The same content gives the same entry.
func record(ctx context.Context, server string, store unpack.Store, dial func(context.Context) (net.Conn, error)) (c content, err error) {
	dial, cause := grpc.Witness(dial)
	conn, err := grpc.Connect(dial)
	if err != nil {
		return c, err
	}
	c.entry, err = keepStream(store, func(w io.Writer) (string, error) { return grpc.Record(ctx, conn, server, w) })
	if err != nil {
		_ = conn.Close() // It was only read.
		return c, cause(err)
	}
	lost := make(chan struct{})
	ctx, c.link.hangUp = context.WithCancel(ctx)
	c.link.lost = lost
	go func() {
		if conn.WaitForStateChange(ctx, connectivity.Ready) {
			close(lost)
		}
		_ = conn.Close() // It was only read.
	}()
	return c, nil
}

// keepStream makes an entry of a stream whose id is known only at its end.
func keepStream(store unpack.Store, write func(io.Writer) (id string, err error)) (unpack.Entry, error) {
	if err := os.MkdirAll(store.Dir, 0o700); err != nil {
		return unpack.Entry{}, cacheFault(err)
	}
	draft, err := os.CreateTemp(store.Dir, "draft-")
	if err != nil {
		return unpack.Entry{}, cacheFault(err)
	}
	defer func() { _, _ = draft.Close(), os.Remove(draft.Name()) }() // Keep takes what stays.
	metered, release := store.Meter(draft)
	id, err := write(metered)
	release()
	if err != nil {
		return unpack.Entry{}, cacheFault(err)
	}
	size, err := draft.Seek(0, io.SeekCurrent)
	if err != nil {
		return unpack.Entry{}, cacheFault(err)
	}
	return store.Ensure(recordingFile+" "+id, unpack.Limits{Bytes: size, Entries: 1}, func(folder *unpack.Folder) error {
		return folder.Write(recordingFile, size, io.NewSectionReader(draft, 0, size))
	})
}

func replay(ctx context.Context, server string, entry unpack.Entry) (*source.Snapshot, error) {
	recording, err := os.Open(filepath.Join(entry.Files(), recordingFile))
	if err != nil {
		return nil, err
	}
	defer func() { _ = recording.Close() }() // It was only read.
	return grpc.Replay(ctx, recording, server, entry.Index())
}
