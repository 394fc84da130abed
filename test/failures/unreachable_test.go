package failures

import (
	"testing"

	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

// The API's withdrawal and return are tested in internal/apiserver, which can shorten their pauses.
func TestKind24_InstallsNeedNoPackageAPI(t *testing.T) {
	t.Parallel()
	w := host.OwnWorld(t, func(h *host.Host) { h.Options.Advertise = "127.0.0.2" }) // It listens on 127.0.0.1 alone.
	n := w.Tenant(t)
	rig.Await(n, "v1.packages.operators.coreos.com", func(api *apiregistrationv1.APIService) bool {
		available := helper.GetAPIServiceConditionByType(api, apiregistrationv1.Available)
		return available != nil && available.Status == apiregistrationv1.ConditionFalse
	})
	o := fixture.Operator{Package: "unlisted", Version: "1.0.0"}
	fixture.WriteTree(t, w.Tree(), o)
	n.Subscribe(o.Package)
	n.AwaitLatest(o.Package, o.Name())
}
