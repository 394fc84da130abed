package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

// measure reports, for a scenario that is set up anew each time, how long its
// timed part takes and how many writes the manager makes until it has settled.
func measure(b *testing.B, scenario func(round int) (timed, settle func())) {
	var times []time.Duration
	writes := 0
	for b.Loop() {
		b.StopTimer()
		rounds++
		timed, settle := scenario(rounds)
		mark, start := shared.Writes.Mark(), time.Now()
		b.StartTimer()
		timed()
		b.StopTimer()
		times = append(times, time.Since(start))
		settle()
		writes += len(shared.Writes.Since(mark))
		b.StartTimer()
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds(), "median-s")
	b.ReportMetric(times[len(times)-1].Seconds(), "max-s")
	b.ReportMetric(float64(writes)/float64(len(times)), "writes/op")
}

// rounds makes package names unique, so that every CRD and bundle is new.
var rounds int

// watchFor starts a watch, and returns a function that blocks until it has
// shown an object that passes ok.
func watchFor[T client.Object](n *rig.Namespace, list client.ObjectList, ok func(T) bool) func() {
	c, err := client.NewWithWatch(shared.Config, client.Options{Scheme: n.Client.Scheme(), Mapper: n.Client.RESTMapper()})
	n.Must(err)
	w, err := c.Watch(n.Context(), list, client.InNamespace(n.Name), &client.ListOptions{Raw: &metav1.ListOptions{TimeoutSeconds: new(int64(120))}})
	n.Must(err)
	return func() {
		defer w.Stop()
		for event := range w.ResultChan() {
			if object, is := event.Object.(T); is && ok(object) {
				return
			}
		}
		n.Fatal("the watch ended")
	}
}

func succeeded(n *rig.Namespace, name string) func() {
	return watchFor(n, &v1alpha1.ClusterServiceVersionList{}, func(c *csv) bool {
		return c.Name == name && c.Status.Phase == v1alpha1.CSVPhaseSucceeded
	})
}

// benchTenant returns a namespace whose OperatorGroup has its status already.
func benchTenant(b *testing.B, operators ...fixture.Operator) *rig.Namespace {
	n := shared.Tenant(b, operators...)
	rig.Await(n, "own", func(g *operatorGroup) bool { return g.Status.LastUpdated != nil })
	return n
}

// BenchmarkInstall times a Subscription from its creation to its CSV's success.
func BenchmarkInstall(b *testing.B) {
	measure(b, func(round int) (timed, settle func()) {
		o := fixture.Operator{Package: fmt.Sprint("install-", round), Version: "1.0.0"}
		n := benchTenant(b, o)
		done := succeeded(n, o.Name())
		return func() { n.Subscribe(o.Package); done() }, func() { awaitIndex(n, n.AwaitLatest(o.Package, o.Name())) }
	})
}

func BenchmarkInstallWithTwoDependencies(b *testing.B) {
	measure(b, func(round int) (timed, settle func()) {
		name := func(role string) string { return fmt.Sprint(role, "-", round) }
		o := fixture.Operator{Package: name("app"), Version: "1.0.0", Requires: map[string]string{name("db"): "1.0.0", name("queue"): "1.0.0"}}
		n := benchTenant(b, o, fixture.Operator{Package: name("db"), Version: "1.0.0"}, fixture.Operator{Package: name("queue"), Version: "1.0.0"})
		done := watchFor(n, &v1alpha1.SubscriptionList{}, func(sub *subscription) bool { return sub.Name == o.Package && rig.Is(sub, davit.ConditionReady) })
		return func() { n.Subscribe(o.Package); done() }, func() {
			awaitIndex(n, n.AwaitLatest(name("db")+"-stable-tree-olm", name("db")+".v1.0.0"))
			awaitIndex(n, n.AwaitLatest(name("queue")+"-stable-tree-olm", name("queue")+".v1.0.0"))
			awaitIndex(n, n.AwaitLatest(o.Package, o.Name()))
		}
	})
}

func BenchmarkUpgradeFiveHops(b *testing.B) {
	measure(b, func(round int) (timed, settle func()) {
		v := chain(fmt.Sprint("hops-", round), "1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "1.5.0")
		v[0].Channels = "stable,old"
		pkg, last := v[0].Package, v[5].Name()
		n := benchTenant(b, v...)
		n.Subscribe(pkg, rig.Channel("old"))
		awaitIndex(n, n.AwaitLatest(pkg, v[0].Name()))
		done := succeeded(n, last)
		return func() {
			rig.Edit(n, pkg, func(sub *subscription) { sub.Spec.Channel = "stable" })
			done()
		}, func() { awaitIndex(n, n.AwaitLatest(pkg, last)) }
	})
}

// BenchmarkNameAWrongChannel times a Subscription from its creation to its cause.
func BenchmarkNameAWrongChannel(b *testing.B) {
	measure(b, func(round int) (timed, settle func()) {
		o := fixture.Operator{Package: fmt.Sprint("wrong-", round), Version: "2.1.0", Channels: "2.1"}
		n := benchTenant(b, o)
		done := watchFor(n, &v1alpha1.SubscriptionList{}, func(sub *subscription) bool { return rig.Is(sub, davit.ConditionBlocked) })
		return func() { n.Subscribe(o.Package, rig.Channel("2.1.0")); done() }, func() {}
	})
}
