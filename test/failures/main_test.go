// Package failures tests that each kind of failed install or upgrade is
// prevented, healed or named. A test's name carries the number of its kind, as
// in TestKind16_ChangedSelector.
package failures

import (
	"fmt"
	"os"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/davit/davit/test/host"
)

// shared serves the tests that need no host.OwnWorld. Each of them uses its own
// namespaces, and package names that are no part of another test's.
//
// A test of "prevented" takes shared.Writes.Mark() before the cause, and calls
// shared.Writes.WantPrevented once it is named.
var shared *host.World

type (
	subscription  = v1alpha1.Subscription
	installPlan   = v1alpha1.InstallPlan
	csv           = v1alpha1.ClusterServiceVersion
	operatorGroup = operatorsv1.OperatorGroup
	crd           = apiextensionsv1.CustomResourceDefinition
)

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
