package validate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
	"github.com/davit/davit/internal/catalogtools/configtest"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
)

func shop(channels ...string) string { return configtest.Package("shop", channels...) }

func judge(t *testing.T, text string, o Options) (report string, failed bool) {
	t.Helper()
	found, err := Catalog(t.Context(), configtest.Read(t, text), o)
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range found {
		report += fmt.Sprintf("%s %s\n", f.Code, f.Chain())
	}
	return report, len(finding.Blocking(found)) > 0
}

// Each case is put to opm too, which has to reach the same verdict.
func TestOpmsRules(t *testing.T) {
	sound := shop("stable: 1.0.0; 2.0.0 replaces=1.0.0")
	edited := func(from, to string) string { return strings.Replace(sound, from, to, 1) }
	deprecation := func(entries string) string {
		return `{"schema":"olm.deprecations","package":"shop","entries":[` + entries + `]}`
	}
	const notice = `{"reference":{"schema":"olm.package"},"message":"gone"}`
	for _, c := range [][2]string{
		{sound, ""},
		{sound + deprecation(notice) + `{"schema":"acme.note","entries":3}`, ""},
		{shop("stable: 2.0.0 replaces=1.0.0 skips=1.5.0"), ""},
		{sound + "{", "CatalogFileInvalid catalog.json"},
		{sound + `{"name":"x"}`, "is not an object with a schema"},
		{sound + `{"schema":"olm.package","name":"shop","defaultChannel":"stable"}`, `package "shop" is declared 2 times`},
		{strings.ReplaceAll(sound, `"shop"`, `"Shop"`), "a package name is at most"},
		{edited(`"defaultChannel":"stable"`, `"defaultChannel":""`), "default channel must be set"},
		{edited(`"defaultChannel":"stable"`, `"defaultChannel":"beta"`), "lacks the channel beta"},
		{edited(`"defaultChannel":"stable"`, `"defaultChannel":4.1`), "put it in quotes"},
		{edited(`"schema":"olm.package"`, `"schema":"x"`), "is not declared itself"},
		{sound + `{"schema":"olm.channel","package":"shop","name":"beta"}`, "it has no entries"},
		{sound + `{"schema":"olm.channel","name":"beta"}`, "it names no package"},
		{shop("stable: 1.0.0", "stable: 1.0.0"), `channel "stable" is declared 2 times`},
		{shop("stable: 1.0.0; 1.0.0"), "more than once"},
		{shop("stable: 1.0.0; 2.0.0"), "it has 2 heads"},
		{shop("stable: 1.0.0 replaces=2.0.0; 2.0.0 replaces=1.0.0"), "in a cycle"},
		{shop("stable: 1.0.0; 2.0.0 replaces=1.0.0; 3.0.0 skips=2.0.0"), "neither skipped nor on the head's replaces chain"},
		{shop("stable: 1.0.0; 2.0.0 replaces=1.0.0; 3.0.0 replaces=2.0.0 skips=2.0.0"), "stranded bundles: shop.v1.0.0"},
		{shop("stable: 1.0.0 range=<v1"), "CatalogSkipRangeInvalid"},
		{edited(`"replaces":"shop.v1.0.0"`, `"replaces":"shop.v1.0.0","skips":[""]`), "skip[0] is empty"},
		{edited(`"name":"shop.v1.0.0","image"`, `"name":"other","image"`), "CatalogBundleAbsent"},
		{edited(`{"name":"shop.v1.0.0"},`, ``), "it is in no channel"},
		{edited(`"version":"2.0.0"`, `"version":"1.0.0"`), "both have version 1.0.0"},
		{edited(`"version":"2.0.0"`, `"version":"v2"`), "not a semantic version"},
		{edited(`"packageName":"shop"`, `"packageName":"bank"`), `says "bank"`},
		{edited(`"type":"olm.package"`, `"type":"x"`), "needs exactly one"},
		{edited(`"kind":"Widget"`, `"kind":[]`), "kind is not text"},
		{edited(`registry.invalid/bundle:shop.v1.0.0`, ``), "neither an image nor"},
		{edited(`registry.invalid/bundle:shop.v1.0.0`, `not an image`), "invalid image pull spec"},
		{edited(`"properties":[`, `"properties":[{"type":"olm.bundle.object","value":{"data":"!"}},`), "olm.bundle.object number 1"},
		{sound + deprecation(notice) + deprecation(notice), "one deprecation per package"},
		{sound + deprecation(`{"reference":{"schema":"olm.bundle","name":"x"},"message":"m"}`), "the catalog does not have it"},
		{sound + deprecation(`{"reference":{"schema":"olm.package"}}`), "it has no message"},
		{sound + deprecation(`{"reference":{"schema":"x"},"message":"m"}`), "refers to nothing"},
	} {
		text, want := c[0], c[1]
		report, failed := judge(t, text, Options{})
		if _, err := configtest.Heads(text); failed != (err != nil) || failed != (want != "") || !strings.Contains(report, want) {
			t.Errorf("want %q; opm says %v; got:\n%s", want, err, report)
		}
	}
}

func TestInlineManifestsMustInstall(t *testing.T) {
	text := strings.Replace(shop("stable: 1.0.0"), `"registry.invalid/bundle:shop.v1.0.0","properties":[`,
		`"","properties":[{"type":"olm.bundle.object","value":{"data":"e30="}},`, 1)
	if report, failed := judge(t, text, Options{}); !failed || !strings.Contains(report, "it has no kind") {
		t.Errorf("got %s", report)
	}
}

func TestWhatOpmPassesIsAWarning(t *testing.T) {
	bank := configtest.Package("bank", "stable: 1.0.0; 2.0.0 replaces=1.0.0")
	for _, c := range [][2]string{
		{shop("stable: 1.0.0; 2.0.0 skips=1.0.0; 3.0.0 skips=2.0.0"), `CatalogVersionStranded package shop: no upgrades lead to shop.v3.0.0, the head of channel "stable", from shop.v1.0.0` + "\n"},
		{shop("stable: 1.0.0; 2.0.0 skips=1.0.0; 3.0.0 skips=2.0.0 range=<3.0.0"), ""},
		{shop("stable: 1.0.0; 2.0.0 replaces=1.0.0 withdrawn; 3.0.0 replaces=2.0.0"), "from shop.v1.0.0\n"},
		{shop("stable: 1.0.0 needs=bank@1.x") + bank, ""},
		{shop("stable: 1.0.0 needs=bank@3.x; 2.0.0 replaces=1.0.0 needs=bank@3.x") + bank, "CatalogDependencyUnmet package shop: shop.v2.0.0, shop.v1.0.0 cannot be installed"},
		{shop("stable: 1.0.0 needs=bank") + configtest.Package("bank", "stable: 1.0.0 needs=vault"), "vault"},
	} {
		report, failed := judge(t, c[0], Options{})
		if _, err := configtest.Heads(c[0]); err != nil || failed || !strings.Contains(report, c[1]) || (report == "") != (c[1] == "") {
			t.Errorf("want %q; opm says %v; got:\n%s", c[1], err, report)
		}
	}
	with := Options{With: []*catalog.Catalog{configtest.Read(t, bank).Index()}}
	if report, _ := judge(t, shop("stable: 1.0.0 needs=bank"), with); report != "" {
		t.Errorf("with the other catalog: %s", report)
	}
}

func TestAgainst(t *testing.T) {
	old := Options{Against: []*catalog.Catalog{configtest.Read(t, shop("stable: 1.0.0; 2.0.0 replaces=1.0.0", "beta: 2.0.0")).Index()}}
	for _, c := range [][2]string{
		{shop("stable: 1.0.0; 2.0.0 replaces=1.0.0; 3.0.0 replaces=2.0.0", "beta: 2.0.0"), ""},
		{shop("stable: 2.0.0 replaces=1.0.0", "beta: 3.0.0 range=<3.0.0"), ""},
		{shop("stable: 3.0.0 replaces=2.0.0", "beta: 2.0.0"), "from the released shop.v1.0.0\n"},
		{shop("stable: 1.0.0", "beta: 2.0.0"), "from the released shop.v2.0.0\n"},
		{shop("stable: 2.0.0 replaces=1.0.0"), `channel "beta" is gone, which strands shop.v2.0.0`},
		{configtest.Package("bank", "stable: 1.0.0"), "CatalogReleaseStranded package shop: it was released, and is gone"},
	} {
		if report, failed := judge(t, c[0], old); failed != (c[1] != "") || !strings.Contains(report, c[1]) {
			t.Errorf("want %q, got:\n%s", c[1], report)
		}
	}
}

func TestABrokenChannelIsNotGone(t *testing.T) {
	old := Options{Against: []*catalog.Catalog{configtest.Read(t, shop("stable: 1.0.0", "beta: 1.0.0")).Index()}}
	if report, failed := judge(t, shop("stable: 1.0.0; 2.0.0 replaces=1.0.0", "beta: 1.0.0; 2.0.0"), old); !failed || strings.Contains(report, "is gone") {
		t.Errorf("got:\n%s", report)
	}
}

func TestAddWarns(t *testing.T) {
	skipping := func(csv *v1alpha1.ClusterServiceVersion) { csv.Spec.Skips = []string{"shop.v2.0.0"} }
	for want, o := range map[string]fixture.Operator{
		"":                              {Version: "3.0.0"},
		"stranded bundles: shop.v1.0.0": {Version: "3.0.0", Replaces: "2.0.0", EditCSV: skipping},
		"which downgrades shop.v2.0.0":  {Version: "1.5.0", Replaces: "2.0.0"},
		`names "v3" as the default`:     {Version: "3.0.0", Channels: "v3"},
	} {
		o.Package = "shop"
		b := configtest.Bundle(t, o)
		b.Summary.DefaultChannel = b.Summary.Channels[0]
		// What was wrong before is not its doing.
		c := configtest.Read(t, shop("stable: 1.0.0; 2.0.0 replaces=1.0.0", "old: 0.1.0; 0.2.0 skips=0.1.0; 0.3.0 skips=0.2.0"))
		err := Add(t.Context(), c, []*config.Bundle{b}, config.Placement{})
		report := ""
		for _, p := range c.Problems {
			report += p.Finding.Message
		}
		if err != nil || !strings.Contains(report, want) || (report == "") != (want == "") {
			t.Errorf("want %q, got %q, %v", want, report, err)
		}
	}
}

func TestRealCatalogsPass(t *testing.T) {
	c, err := config.ReadDir(t.Context(), configtest.Corpus(t))
	if err != nil {
		t.Fatal(err)
	}
	found, err := Catalog(t.Context(), c, Options{Against: []*catalog.Catalog{c.Index()}})
	if faults := finding.Blocking(found); err != nil || len(faults) > 0 {
		t.Fatal(err, faults)
	}
	if report := fmt.Sprint(found); !strings.Contains(report, "package alloydb-omni-operator") || !strings.Contains(report, "cert-manager.io") {
		t.Errorf("alloydb needs cert-manager, which is in another catalog; got %s", report)
	}
}
