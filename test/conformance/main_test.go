// Package conformance checks the behaviours that OLM's users rely on. A test's
// name carries their numbers, as in Test20_NewSubscription or Test44_45_46_BadSources.
//
// The tests use only the Kubernetes API. With -cluster they run against any
// cluster that has a manager and can be thrown away, and otherwise against a sandbox.
package conformance

import (
	"context"
	"flag"
	"fmt"
	"net/http/httptest"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

var (
	kubeconfig = flag.String("cluster", "", "the kubeconfig of a cluster to test, instead of a sandbox")
	registry   = flag.String("registry", "", "with -cluster, a registry that the manager may pull from; tests of images skip without it")
	image      = flag.String("image", "", "with -cluster, an image that keeps running, for the operators' pods")
)

var (
	config *rest.Config
	admin  client.Client
	// sandbox is nil with -cluster.
	sandbox *host.Host
)

type (
	subscription  = v1alpha1.Subscription
	installPlan   = v1alpha1.InstallPlan
	csv           = v1alpha1.ClusterServiceVersion
	operatorGroup = operatorsv1.OperatorGroup
	crd           = apiextensionsv1.CustomResourceDefinition
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so Go's default of one for each core is too few. -parallel still wins.
	_ = flag.Set("test.parallel", strconv.Itoa(max(8, runtime.GOMAXPROCS(0)))) // The flag exists, and this is a number.
	host.ParseFlags()
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if *kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", *kubeconfig)
	} else if sandbox, err = host.New(); err == nil {
		images := httptest.NewServer(imagetest.Handler())
		defer images.Close()
		config, *registry = sandbox.Config, images.Listener.Addr().String()
		sandbox.Options.InsecureRegistries = []string{*registry}
		sandbox.StartManager()
	}
	if err != nil {
		return err
	}
	if admin, err = rig.NewClient(config); err != nil {
		return err
	}
	if m.Run(); sandbox != nil {
		return sandbox.Close()
	}
	return nil
}

// namespace returns a new one without an OperatorGroup, whose Subscriptions use
// its own catalog "local". It goes with the test, and so do the CRDs that have
// its name in theirs.
func namespace(t *testing.T) *rig.Namespace {
	t.Helper()
	n := rig.NewNamespace(t, admin, "local")
	n.CatalogNamespace = n.Name
	t.Cleanup(func() {
		ctx, crds := context.Background(), &metav1.PartialObjectMetadataList{}
		crds.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinitionList"))
		n.Must(client.IgnoreNotFound(admin.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.Name}})))
		n.Must(admin.List(ctx, crds))
		for _, c := range crds.Items {
			if strings.Contains(c.Name, n.Name) {
				n.Must(client.IgnoreNotFound(admin.Delete(ctx, &crd{ObjectMeta: metav1.ObjectMeta{Name: c.Name}})))
			}
		}
	})
	return n
}

// tenant is namespace with the OperatorGroup "group" for that namespace alone.
func tenant(t *testing.T) *rig.Namespace {
	t.Helper()
	n := namespace(t)
	n.Group("group", n.Name)
	return n
}

// versions returns those of a package whose name no other test has, each
// replacing the one before.
func versions(n *rig.Namespace, name string, list ...string) []fixture.Operator {
	out := fixture.Chain(name+"-"+n.Name, list...)
	for i := range out {
		out[i].Image = *image
	}
	return out
}

// operator returns version 1.0.0 of such a package.
func operator(n *rig.Namespace, name string) fixture.Operator { return versions(n, name, "1.0.0")[0] }

// install publishes the operators, subscribes to the last, and returns its CSV once that runs.
func install(n *rig.Namespace, operators ...fixture.Operator) *csv {
	n.Helper()
	last := operators[len(operators)-1]
	n.Publish(operators...)
	n.Subscribe(last.Package)
	n.AwaitLatest(last.Package, last.Name())
	return rig.Get[csv](n, last.Name())
}
