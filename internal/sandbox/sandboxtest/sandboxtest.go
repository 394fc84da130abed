// Package sandboxtest gives tests a real API server with Kubernetes' own
// controllers and a simulated node.
package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/sandbox"
	"github.com/davit/davit/internal/sandbox/protocol"
)

// Cluster is a bare sandbox: it has no CRDs and no manager. It ends with the
// test binary, even if that is killed.
type Cluster struct {
	// Config has full rights, and no limit on its rate of requests.
	Config     *rest.Config
	Kubeconfig string
	// AuditLog is a file with an audit.k8s.io/v1 Event, as a line of JSON, for each write request.
	AuditLog string

	dir string
}

// Start runs a cluster until the end of the test. A start takes seconds, so
// tests that can share a cluster should call Run from TestMain.
func Start(tb testing.TB) *Cluster {
	tb.Helper()
	c, err := Run()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := c.Stop(); err != nil {
			tb.Error(err)
		}
	})
	return c
}

// Run starts a cluster, which the caller must Stop.
func Run() (*Cluster, error) { return RunIn("") }

// RunIn is Run with another range for Services.
func RunIn(serviceRange string) (*Cluster, error) {
	program, err := Program("davit-sandbox")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "davit-sandbox-")
	if err != nil {
		return nil, err
	}
	info, err := sandbox.Up(context.Background(), sandbox.Options{Dir: dir, Bare: true, Attached: true, SandboxProgram: program, ServiceRange: serviceRange})
	if err != nil {
		return nil, err // The directory stays, because the error points to its logs.
	}
	c := &Cluster{Kubeconfig: info.Kubeconfig, AuditLog: protocol.Dir(info.Dir).AuditLog(), dir: dir}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", info.Kubeconfig); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	c.Config.QPS = -1
	return c, nil
}

// Stop ends the cluster and removes its files.
func (c *Cluster) Stop() error {
	if err := sandbox.Down(context.Background(), c.dir); err != nil {
		return err
	}
	return os.RemoveAll(c.dir)
}

// Program returns the path of davit, davit-manager or davit-sandbox: the value
// of $DAVIT, $DAVIT_MANAGER or $DAVIT_SANDBOX, or else the one in the checkout's bin.
func Program(name string) (string, error) {
	variable := strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	if path := os.Getenv(variable); path != "" {
		if _, err := os.Stat(path); err != nil {
			return "", fmt.Errorf("$%s: %w", variable, err)
		}
		return filepath.Abs(path)
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "sandbox", "go.mod")); err != nil {
			continue
		}
		path := filepath.Join(dir, "bin", name)
		if _, err := os.Stat(path); err != nil {
			return "", fmt.Errorf("%w: run make build", err)
		}
		return path, nil
	}
	return "", fmt.Errorf("%s: not in a checkout of davit: run make build in one, and set $%s", name, variable)
}

const (
	// eventuallyTimeout is only ever reached by a failing test, so it can be
	// long enough for a machine that runs many clusters at once.
	eventuallyTimeout = time.Minute
	maxPause          = 200 * time.Millisecond
)

// Eventually calls check until it returns nil. After a minute it fails the test
// with what it was waiting for and the last error.
func Eventually(tb testing.TB, what string, check func() error) {
	tb.Helper()
	start := time.Now()
	for {
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(start)
		if waited > eventuallyTimeout {
			tb.Fatalf("gave up waiting for %s: %v", what, err)
		}
		// The pause stays a small part of the wait, so that benchmarks can use this too.
		time.Sleep(min(5*time.Millisecond+waited/20, maxPause))
	}
}
