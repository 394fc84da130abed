// Package host runs a sandbox, and a manager for it in the test's own process.
package host

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/manager"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

var managerLog = flag.Bool("manager-log", false, "print the manager's log")

// ParseFlags is for TestMain. It also sets up logging.
func ParseFlags() {
	flag.Parse()
	logger := logr.Discard()
	if *managerLog {
		logger = logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	}
	log.SetLogger(logger)
	klog.SetLogger(logger)
}

// Host is a sandbox that serves OLM's kinds.
type Host struct {
	*sandboxtest.Cluster
	// Scratch is a directory that goes with it.
	Scratch string
	// Options and ManagerConfig may be changed before StartManager.
	Options       manager.Options
	ManagerConfig *rest.Config

	stop func() error
}

// New starts the sandbox alone. The caller must Close it.
func New() (*Host, error) { return newIn("") }

func newIn(serviceRange string) (*Host, error) {
	scratch, err := os.MkdirTemp("", "davit-test-")
	if err != nil {
		return nil, err
	}
	h := &Host{Scratch: scratch, Options: manager.Options{
		Namespace: rig.Global, GlobalNamespace: rig.Global, CacheDir: filepath.Join(scratch, "cache"), Directories: map[string]string{},
		AllowLoopback: true, Listen: "127.0.0.1:0", Advertise: "localhost", Log: log.Log,
	}}
	if h.Cluster, err = sandboxtest.RunIn(serviceRange); err != nil {
		return nil, err
	}
	h.ManagerConfig = rest.CopyConfig(h.Config)
	c, err := rig.NewClient(h.Config)
	if err != nil {
		return nil, err
	}
	return h, cluster.Bootstrap(context.Background(), c, rig.Global)
}

// StartManager does not wait for it.
func (h *Host) StartManager() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		err := manager.Run(ctx, h.ManagerConfig, h.Options)
		if ctx.Err() == nil {
			fmt.Fprintln(os.Stderr, "the manager stopped:", err)
		} else if errors.Is(err, context.Canceled) {
			err = nil // It was stopped as it started.
		}
		done <- err
	}()
	h.stop = func() error {
		cancel()
		return <-done
	}
}

// StopManager returns once it has ended.
func (h *Host) StopManager() error {
	stop := h.stop
	if h.stop = nil; stop == nil {
		return nil
	}
	return stop()
}

// Close ends both, and removes their files.
func (h *Host) Close() error { return errors.Join(h.StopManager(), h.Stop(), os.RemoveAll(h.Scratch)) }
