package tryout

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/directory"
)

func TestCases(t *testing.T) {
	root := t.TempDir()
	for _, pkg := range []string{"sound", "old-broken", "new-broken", "unnamed-broken"} {
		fixture.WriteTree(t, root, fixture.Chain(pkg, "1.0.0", "1.1.0", "1.2.0")...)
	}
	fixture.WriteTree(t, root,
		fixture.Operator{Package: "lone", Version: "1.0.0"},
		fixture.Operator{Package: "all-broken", Version: "1.0.0"},
		fixture.Operator{Package: "hopping", Version: "1.0.0", Channels: "one"},
		fixture.Operator{Package: "hopping", Version: "2.0.0", Channels: "two", EditCSV: func(csv *v1alpha1.ClusterServiceVersion) {
			csv.Annotations = map[string]string{"olm.skipRange": "<2.0.0"}
		}},
		fixture.Operator{Package: "apart", Version: "1.0.0", Channels: "one"},
		fixture.Operator{Package: "apart", Version: "2.0.0", Channels: "two"})
	for _, dir := range []string{"old-broken/1.0.0", "new-broken/1.2.0", "all-broken/1.0.0", "unnamed-broken/next"} {
		fixture.WriteFiles(t, root, map[string][]byte{dir + "/manifests/csv.yaml": []byte("a: [")})
	}
	for pkg, absent := range map[string]string{"old-absent": "0.9.0", "new-absent": "1.1.0"} {
		fixture.WriteTree(t, root, fixture.Operator{Package: pkg, Version: "1.0.0"})
		fixture.WriteFiles(t, root, map[string][]byte{
			pkg + "/ci.yaml":                       []byte("fbc: {enabled: true, catalog_mapping: [{template_name: semver.yaml, catalog_names: [v4.20], type: olm.semver}]}"),
			pkg + "/catalog-templates/semver.yaml": []byte("{Schema: olm.semver, Stable: {Bundles: [{Image: 'registry.invalid/b:1.0.0'}, {Image: 'registry.invalid/b:" + absent + "'}]}}"),
		})
	}
	snapshot, err := directory.Load(t.Context(), root, "")
	if err != nil {
		t.Fatal(err)
	}
	cases := Cases(snapshot.Catalog, true)
	var got []string
	for _, c := range cases {
		if c.Fault == nil {
			got = append(got, fmt.Sprintf("%s: %s from channel %s", c.Package, c.Result(Verdict{}, 0).Versions(), c.First().Channel))
		} else if got = append(got, c.Package+": refused"); !strings.Contains(c.Fault.Error(), c.Package+"/") {
			t.Errorf("the fault of %s names no file: %v", c.Package, c.Fault)
		}
	}
	if diff := cmp.Diff([]string{
		"all-broken: refused",
		"apart: 2.0.0 from channel two",
		"hopping: 1.0.0 -> 2.0.0 from channel one",
		"lone: 1.0.0 from channel stable",
		"new-absent: refused",
		"new-broken: refused",
		"old-absent: 1.0.0 from channel stable-v1.0",
		"old-broken: 1.1.0 -> 1.2.0 from channel stable",
		"sound: 1.1.0 -> 1.2.0 from channel stable",
		"unnamed-broken: refused",
	}, got); diff != "" {
		t.Error(diff)
	}
	if some, err := Select(cases, []string{"sound", "all-broken", "sound"}); err != nil || len(some) != 2 {
		t.Errorf("selected %v, %v", some, err)
	}
	if _, err := Select(cases, []string{"sund"}); err == nil || !strings.Contains(err.Error(), "nearest are: sound") {
		t.Errorf("a misspelt package gives %v", err)
	}
}

func TestGroups(t *testing.T) {
	type csvs = []*v1alpha1.ClusterServiceVersion
	for want, given := range map[string]csvs{
		"[[] [own] [target-1] [target-1 target-2]]": nil,
		"[[] [own]]":            {fixture.Supporting("OwnNamespace", "AllNamespaces")},
		"[[target-1 target-2]]": {fixture.Supporting("MultiNamespace")},
		"[[target-1]]":          {fixture.Supporting("AllNamespaces", "SingleNamespace"), fixture.Supporting("SingleNamespace")},
		"[[own]]":               {fixture.Supporting("OwnNamespace"), fixture.Supporting("AllNamespaces")},
		"[[]]":                  {fixture.Supporting()},
	} {
		if got := fmt.Sprint(Groups("own", given...)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestJUnit(t *testing.T) {
	var text strings.Builder
	err := Report{Results: []Result{
		{Package: "a", Version: "1.0.0", Outcome: Installed, Seconds: 1},
		{Package: "b", Outcome: Refused, Cause: "<x> & \x1b[2J]]>", Seconds: 0.5},
		{Package: "c", Outcome: Stuck, Cause: "waiting"},
	}}.WriteJUnit(&text, "suite")
	var read junitReport
	if err != nil || xml.Unmarshal([]byte(text.String()), &read) != nil {
		t.Fatalf("%v: %s", err, &text)
	}
	if want := (junitCounts{"suite", 3, 1, 1, "1.50"}); read.junitCounts != want || read.Suite.junitCounts != want {
		t.Errorf("the counts are wrong in %s", &text)
	}
	cause := `<x> & \x1b[2J]]>`
	if diff := cmp.Diff([]junitCase{
		{Name: "a", Class: "suite", Time: "1.00", Out: "1.0.0"},
		{Name: "b", Class: "suite", Time: "0.50", Failure: &junitFault{Refused, cause, cause}},
		{Name: "c", Class: "suite", Time: "0.00", Error: &junitFault{Stuck, "waiting", "waiting"}},
	}, read.Suite.Cases); diff != "" {
		t.Error(diff)
	}
}
