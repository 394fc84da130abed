package main

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/chart"
)

func TestTheChartsFlagsParse(t *testing.T) {
	values, err := chart.DefaultValues()
	if err != nil {
		t.Fatal(err)
	}
	values.Image, values.GlobalNamespace, values.Defaults.CatalogImage = "example.test/davit:1", "openshift-marketplace", "example.test/catalog"
	objects, err := chart.Release{Namespace: "davit", Values: values}.Objects()
	if err != nil {
		t.Fatal(err)
	}
	var args []string
	for _, object := range objects {
		if containers, _, _ := unstructured.NestedSlice(object.Object, "spec", "template", "spec", "containers"); containers != nil {
			args, _, _ = unstructured.NestedStringSlice(containers[0].(map[string]any), "args")
		}
	}
	s, err := parse(args)
	if err != nil || !s.InCluster || !s.LeaderElect || !s.MetricsTLS || s.OwnerBinding != chart.Manager || s.HelperImage != values.Image ||
		s.Namespace != "davit" || s.GlobalNamespace != values.GlobalNamespace || s.DefaultCatalog != values.Defaults.CatalogImage {
		t.Errorf("%q gives %+v, %v", args, s.Options, err)
	}
}

func TestBadPodFlags(t *testing.T) {
	for args, want := range map[string]string{
		"--in-cluster --listen=:1 --advertise=host": "takes the place of --advertise",
		"--in-cluster":                        "target port",
		"--metrics-tls --metrics-address=:1":  "--in-cluster or --advertise",
		"--default-operators-namespace=Upper": "name of a namespace",
	} {
		if _, err := parse(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
