// Package e2e tests the whole manager against a sandbox.
package e2e

import (
	"fmt"
	"maps"
	"os"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/host"
)

// shared serves the tests that need no cluster of their own. Each of them uses
// its own namespaces and package names.
var shared *world

func TestMain(m *testing.M) {
	host.ParseFlags()
	var err error
	if shared, err = host.NewWorld(); err == nil {
		m.Run()
		err = shared.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// ownWorld is for tests that watch or disturb the whole cluster.
func ownWorld(tb testing.TB, catalogs map[string]string) *world {
	tb.Helper()
	return host.OwnWorld(tb, func(h *host.Host) { maps.Copy(h.Options.Directories, catalogs) })
}

var chain = fixture.Chain

type (
	world         = host.World
	subscription  = v1alpha1.Subscription
	installPlan   = v1alpha1.InstallPlan
	csv           = v1alpha1.ClusterServiceVersion
	operatorGroup = operatorsv1.OperatorGroup
)
