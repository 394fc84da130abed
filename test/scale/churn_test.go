package scale

import (
	"bytes"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	clientrest "k8s.io/client-go/rest"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

var cycles = flag.Int("cycles", 1000, "how many installs and uninstalls BenchmarkChurn makes")

const (
	// batch is how many operators leave their CRDs before those are swept away.
	batch = 25
	// passing begins their names.
	passing = "passing"
)

// churn installs and uninstalls operators, each with a name of its own.
type churn struct {
	// Namespace outlasts its operators.
	*rig.Namespace
	manager *host.Process
	config  *clientrest.Config
	// original is what the cluster had before the first install.
	original map[types.UID]object
	// warm is what the manager held after the first cycle, or nil until then.
	warm *holdings
}

type object struct {
	resource string
	metav1.ObjectMeta
}

func newChurn(tb testing.TB, operators []fixture.Operator) *churn {
	dir := tb.TempDir()
	fixture.WriteFiles(tb, dir, fixture.FileBased(tb, nil, operators...))
	h, client := newHost(tb)
	c := &churn{Namespace: ownNamespace(tb, client), config: clientrest.CopyConfig(h.Config)}
	c.config.WarningHandler = clientrest.NoWarnings{}
	c.manager = h.StartProcess(tb, "--profiling", "--keep-history", "100ms", "--catalog", measured+"="+dir)
	awaitCatalog(tb, client)
	rig.Await[corev1.ServiceAccount](c.Namespace, "default", nil)
	sandboxtest.Eventually(tb, "the three roles of the OperatorGroup", func() (err error) {
		c.original, err = c.census()
		roles := 0
		for _, o := range c.original {
			if o.resource == "clusterroles" && strings.HasPrefix(o.Name, "olm.og.own.") {
				roles++
			}
		}
		if err == nil && roles != 3 {
			err = fmt.Errorf("it has %d", roles)
		}
		return err
	})
	return c
}

// census returns every object of the cluster but Events.
func (c *churn) census() (map[types.UID]object, error) {
	groups, err := discovery.NewDiscoveryClientForConfigOrDie(c.config).ServerPreferredResources()
	if err != nil {
		return nil, err
	}
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, groups))
	if err != nil {
		return nil, err
	}
	lister, all := metadata.NewForConfigOrDie(c.config), map[types.UID]object{}
	delete(resources, schema.GroupVersionResource{Version: "v1", Resource: "events"})
	delete(resources, schema.GroupVersionResource{Group: "events.k8s.io", Version: "v1", Resource: "events"})
	for resource := range resources {
		list, err := lister.Resource(resource).List(c.Context(), metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			all[item.UID] = object{resource.Resource, item.ObjectMeta}
		}
	}
	return all, nil
}

// awaitOnly waits until the cluster has nothing new but what may stay.
func (c *churn) awaitOnly(mayStay func(object) bool) {
	sandboxtest.Eventually(c.TB, "what is left to go", func() error {
		all, err := c.census()
		var left []string
		for uid, o := range all {
			if _, old := c.original[uid]; !old && !mayStay(o) {
				left = append(left, o.resource+" "+o.Namespace+"/"+o.Name)
			}
		}
		if slices.Sort(left); len(left) > 0 {
			return fmt.Errorf("there are still %v", left)
		}
		return err
	})
}

// outlastsOperator is true of CRDs, with the APIServices that Kubernetes makes for them, their ClusterRoles, and Operators.
func outlastsOperator(o object) bool {
	switch o.resource {
	case "apiservices":
		return o.Labels["kube-aggregator.kubernetes.io/automanaged"] == "true"
	case "clusterroles":
		return slices.ContainsFunc(o.OwnerReferences, func(r metav1.OwnerReference) bool { return r.Kind == "CustomResourceDefinition" })
	}
	return o.resource == "customresourcedefinitions" || o.resource == "operators"
}

// cycle installs and uninstalls each operator. The second of every five has a
// namespace of its own, and goes with that. It ends by deleting what may stay, so
// that the cluster is as it was.
func (c *churn) cycle(operators []fixture.Operator) {
	for i, o := range operators {
		n := c.Namespace
		if i%5 == 1 {
			n = ownNamespace(c.TB, c.Client)
		}
		sub := n.Subscribe(o.Package)
		n.AwaitLatest(o.Package, o.Name())
		if n != c.Namespace {
			n.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.Name}})
			continue
		}
		n.Delete(sub)
		n.Delete(&v1alpha1.ClusterServiceVersion{ObjectMeta: n.Meta(o.Name())})
		rig.AwaitGone[v1alpha1.ClusterServiceVersion](n, o.Name())
	}
	c.awaitOnly(outlastsOperator)
	if c.warm != nil {
		c.awaitNoMore(*c.warm) // Users keep their CRDs, so it must not take the sweep.
	}
	for _, o := range operators {
		c.Delete(o.CRD())
	}
	c.awaitOnly(func(o object) bool { return o.resource == "operators" })
	c.Must(c.Client.DeleteAllOf(c.Context(), &operatorsv1.Operator{}))
	c.awaitOnly(func(object) bool { return false })
}

// holdings are what a manager must not gather. The series are those that name an operator.
type holdings struct{ goroutines, listeners, watches, series int }

func (c *churn) holdings() (h holdings) {
	for stack := range bytes.SplitSeq(c.manager.Profile("goroutine?debug=2"), []byte("\n\n")) {
		if bytes.Contains(stack, []byte("cache.(*processorListener).pop")) {
			h.listeners++
		} else if !bytes.Contains(stack, []byte("cache.(*processorListener)")) {
			h.goroutines++
		}
		if bytes.Contains(stack, []byte("watch.(*StreamWatcher).receive")) {
			h.watches++
		}
	}
	for series := range c.manager.Metrics() {
		if strings.Contains(series, passing) {
			h.series++
		}
	}
	if h.watches == 0 || h.listeners == 0 {
		c.Fatal("the manager's goroutines show no watch or no listener")
	}
	return h
}

// awaitNoMore returns the manager's holdings once none is above what it was.
func (c *churn) awaitNoMore(before holdings) (now holdings) {
	sandboxtest.Eventually(c.TB, "the manager to let go", func() error {
		// The client adds one listener for each watched kind at its first use, which may come late.
		now = c.holdings()
		if now.goroutines > before.goroutines || now.listeners > before.listeners+before.watches || now.watches > before.watches || now.series > before.series {
			return fmt.Errorf("it holds %+v, and began with %+v", now, before)
		}
		return nil
	})
	return now
}

func TestUninstallsLeaveNothing(t *testing.T) {
	fixture.Long(t)
	all := numbered(passing, 3)
	c := newChurn(t, all)
	c.cycle(all[:1]) // Some watches start at their first use.
	c.warm = new(c.holdings())
	c.cycle(all[1:])
	c.awaitNoMore(*c.warm)
}

// BenchmarkChurn compares the manager after one batch with what it is after many more.
func BenchmarkChurn(b *testing.B) {
	for b.Loop() {
		all := numbered(passing, batch+*cycles)
		c := newChurn(b, all)
		c.cycle(all[:batch])
		time.Sleep(*idle)
		c.warm = new(c.holdings())
		c.report(b, "before", *c.warm)
		start, cpu := time.Now(), c.manager.CPU()
		for operators := range slices.Chunk(all[batch:], batch) {
			c.cycle(operators)
		}
		report(b, time.Since(start).Seconds()/float64(*cycles), "s/cycle")
		report(b, (c.manager.CPU()-cpu)/float64(*cycles), "cpu-s/cycle")
		time.Sleep(*idle)
		c.report(b, "after", c.awaitNoMore(*c.warm))
	}
	b.ReportMetric(0, "ns/op")
}

func (c *churn) report(b *testing.B, when string, h holdings) {
	report(b, float64(h.goroutines), "goroutines-"+when)
	report(b, float64(h.listeners), "listeners-"+when)
	report(b, float64(h.watches), "watches-"+when)
	report(b, c.manager.Memory("RssAnon"), "anonymous-MiB-"+when)
	report(b, liveHeap(c.manager), "live-heap-MiB-"+when)
	saveProfile(b, c.manager, "heap", when)
}
