package cli

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"sync"

	"github.com/spf13/cobra"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/server"
	"github.com/davit/davit/internal/finding"
)

// catalogServing is the flags of catalog serve.
type catalogServing struct {
	host, terminationLog string
	port                 uint16
	loadOnly, debug      bool
}

func (a *app) catalogServeCommand() *cobra.Command {
	var s catalogServing
	cmd := &cobra.Command{
		Use:   "serve REF",
		Short: "Serve a catalog over the registry gRPC API, for OLM",
		Long: `Serve answers the registry API, health checks and reflection until it is
stopped. It reads the catalog once; --timeout bounds only that.

` + catalogRefHelp,
		Example: `  davit catalog serve ./catalog
  davit catalog serve ./operators --address 127.0.0.1 -p 50052`,
		Args: arguments("REF"),
	}
	t := a.newCatalogTool(cmd, func(ctx context.Context, t *catalogTool, args []string) error {
		err := s.run(ctx, t, args[0])
		if err != nil {
			s.leaveNote(err, cmd.Flags().Changed("termination-log"))
		}
		return err
	})
	t.skipBrokenFlag(cmd)
	flags := cmd.Flags()
	flags.Uint16VarP(&s.port, "port", "p", 50051, "port to listen on; 0 picks a free one")
	flags.StringVar(&s.host, "address", "", "`IP` to listen on (default: all)")
	flags.StringVarP(&s.terminationLog, "termination-log", "t", "/dev/termination-log", "`file` that gets the cause of a failure")
	flags.BoolVar(&s.debug, "debug", false, "log every call")
	flags.BoolVar(&s.loadOnly, "cache-only", false, "read the catalog and exit; no cache is written")
	const noCache, noProfiles = "davit starts without a cache", "davit serves no profiles"
	a.acceptIdleFlags(cmd, idleFlag{name: "cache-dir", why: noCache}, idleFlag{name: "cache-enforce-integrity", why: noCache, isSwitch: true},
		idleFlag{name: "pprof-addr", why: noProfiles}, idleFlag{name: "pprof-capture-profiles", why: noProfiles, isSwitch: true})
	return cmd
}

func (s *catalogServing) run(ctx context.Context, t *catalogTool, reference string) error {
	store, err := openCatalogStore(ctx, t, reference)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // Its file has no name.
	// The store has a copy of what was unpacked.
	if err := errors.Join(t.admit(store.Index.Problems), t.reader.Close()); err != nil || s.loadOnly {
		return err
	}
	if t.deadline != nil && !t.deadline.Stop() {
		return context.Canceled
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(s.host, strconv.Itoa(int(s.port))))
	if err != nil {
		return err
	}
	t.say("Serving %s on %s.", count(len(store.Index.Packages), "package"), listener.Addr())
	var logging sync.Mutex
	return server.Serve(ctx, listener, store, func(method string, err error) {
		if s.debug || server.IsFault(err) {
			logging.Lock()
			defer logging.Unlock()
			t.say("%s: %s %s", method, grpcstatus.Code(err), grpcstatus.Convert(err).Message())
		}
	})
}

// openCatalogStore renders any other format to a file-based catalog first.
func openCatalogStore(ctx context.Context, t *catalogTool, reference string) (*server.Store, error) {
	at, err := t.reader.Locate(ctx, reference)
	if err != nil {
		return nil, err
	}
	c, err := t.reader.Convert(ctx, at)
	if err != nil {
		return nil, err
	}
	if c != nil {
		if err := t.admit(c.Problems); err != nil {
			return nil, err
		}
		if at.Path, err = t.reader.TempDir(); err != nil {
			return nil, err
		}
		if err := c.WriteDir(ctx, at.Path, config.JSON); err != nil {
			return nil, err
		}
	}
	return server.Open(ctx, at.Path)
}

// leaveNote tells the kubelet why the container ends. Outside a pod the default file does not exist.
func (s *catalogServing) leaveNote(cause error, asked bool) {
	if _, err := os.Stat(s.terminationLog); asked || err == nil {
		_ = os.WriteFile(s.terminationLog, []byte(finding.StatusText(cause.Error())+"\n"), 0o644) // The cause goes to stderr too.
	}
}
