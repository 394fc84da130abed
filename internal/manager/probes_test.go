package manager

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/davit/davit/internal/sandbox/sandboxtest"
)

func TestLivenessFailsWhileAReconcileHangs(t *testing.T) {
	t.Parallel()
	queue := priorityqueue.New[string]("stuck")
	defer queue.ShutDown()
	check := workersMove(runtimemetrics.Registry, time.Millisecond)
	queue.Add("item")
	item, _ := queue.Get()
	sandboxtest.Eventually(t, "the check to fail", func() error {
		if err := check(nil); err == nil || !strings.Contains(err.Error(), "stuck") {
			return errors.Join(errors.New("it does not name the queue"), err)
		}
		return nil
	})
	if err := workersMove(runtimemetrics.Registry, time.Hour)(nil); err != nil {
		t.Errorf("within the limit: %v", err)
	}
	queue.Done(item)
	sandboxtest.Eventually(t, "the check to pass", func() error { return check(nil) })
}

func TestAddressInUseStopsTheStart(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	address := taken.Addr().String()
	if _, err := listen(t.Context(), Options{MetricsAddress: "127.0.0.1:0", ProbeAddress: address}); err == nil || !strings.Contains(err.Error(), address) {
		t.Errorf("got %v, want an error that names %s", err, address)
	}
}
