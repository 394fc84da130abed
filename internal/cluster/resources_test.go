package cluster

import (
	"fmt"
	"iter"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/tenancy"
)

func TestReadList(t *testing.T) {
	const page = `{"apiVersion": "example.com/v1", "items": [{"kind": "Widget", "n": 1}, {"kind": "Widget", "n": 2}], "metadata": {"continue": "more"}}`
	var seen []any
	token, err := readList(strings.NewReader(page), func(o *unstructured.Unstructured) bool {
		seen = append(seen, o.Object["n"])
		return true
	})
	if got := fmt.Sprintf("%T %v %s %v", seen[0], seen, token, err); got != "int64 [1 2] more <nil>" {
		t.Error(got)
	}
	if token, err := readList(strings.NewReader(page), func(*unstructured.Unstructured) bool { return false }); token != "" || err != nil {
		t.Errorf("having had enough: %q, %v", token, err)
	}
	for length := range len(page) {
		if _, err := readList(strings.NewReader(page[:length]), func(*unstructured.Unstructured) bool { return true }); err == nil {
			t.Errorf("%s passes for a whole page", page[:length])
		}
	}
}

// BenchmarkStoredObjects checks objects of 2 KiB on a real API server against a
// pattern and a CEL rule, which half of them break. Its peak-heap-B is what is
// live after a collection, at every 250th object, above what was before.
func BenchmarkStoredObjects(b *testing.B) {
	cfg := sandboxtest.Start(b).Config
	direct, err := client.New(cfg, client.Options{Scheme: NewScheme()})
	o := fixture.Operator{Package: "many", Version: "1.0.0"}
	live, next := o.CRD(), o.CRD()
	if err == nil {
		err = direct.Create(b.Context(), live)
	}
	if err != nil {
		b.Fatal(err)
	}
	next.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["size"] = apiextensionsv1.JSONSchemaProps{
		Type: "string", Pattern: "^[0-9]+$", XValidations: []apiextensionsv1.ValidationRule{{Rule: "self.endsWith('0')"}},
	}
	resources := Resources{Client: discovery.NewDiscoveryClientForConfigOrDie(cfg).RESTClient(), CRD: live, Version: "v1"}
	create := func(i int) error {
		return direct.Create(b.Context(), &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": o.Group() + "/v1", "kind": "Widget", "metadata": map[string]any{"namespace": "default", "name": fmt.Sprint("widget-", i)},
			"spec": map[string]any{"size": strings.Repeat(fmt.Sprint(i%2), 2048)},
		}})
	}
	sandboxtest.Eventually(b, "the CRD to be served", func() error { return create(0) })
	stored := 1
	for _, count := range []int{1000, 10_000} {
		var creating errgroup.Group
		for creating.SetLimit(16); stored < count; stored++ {
			i := stored
			creating.Go(func() error { return create(i) })
		}
		if err := creating.Wait(); err != nil {
			b.Fatal(err)
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			examine := func(objects check.Objects) {
				in, facts := check.Input{Group: tenancy.Group{Targets: []string{""}}}, &check.LiveCRD{CRD: live}
				in.Examine(b.Context(), &render.Operator{CSV: o.CSV()}, facts, next, objects)
				if facts.Stored.Err != nil || facts.Stored.Fits[0].Rejected.Count != count/2 {
					b.Fatalf("%+v", facts.Stored)
				}
			}
			for b.Loop() {
				examine(func(string) iter.Seq2[*unstructured.Unstructured, error] { return resources.All(b.Context()) })
			}
			before, peak, seen := liveHeap(), int64(0), 0
			examine(func(string) iter.Seq2[*unstructured.Unstructured, error] {
				return func(yield func(*unstructured.Unstructured, error) bool) {
					resources.All(b.Context())(func(object *unstructured.Unstructured, err error) bool {
						if seen++; seen%pageSize == pageSize/2 {
							peak = max(peak, liveHeap()-before)
						}
						return yield(object, err)
					})
				}
			})
			b.ReportMetric(float64(peak), "peak-heap-B")
		})
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
