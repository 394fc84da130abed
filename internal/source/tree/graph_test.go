package tree

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/fixture"
)

const (
	basicTemplate = `schema: olm.template.basic
entries:
- {schema: olm.package, name: app, defaultChannel: 1.10}
- schema: olm.channel
  package: app
  name: 1.10
  entries:
  - {name: app.v1.0.0}
  - {name: app.v1.1.0, replaces: app.v1.0.0}
- {schema: olm.bundle, image: "registry.invalid/app@sha256:00"}
`
	semverText = `Schema: olm.semver
GenerateMajorChannels: true
Candidate: {Bundles: [{Image: "registry.invalid:5000/app:v2.0.0"}]}
Stable:
  Bundles:
  - Image: registry.invalid/app:1.0.0
  - Image: registry.invalid/app:1.0.1@sha256:00
  - Image: registry.invalid/app:1.1.0
`
	withTemplates = "fbc: {enabled: true}"
)

func annotations(more string) string {
	return "annotations:\n  operators.operatorframework.io.bundle.package.v1: app\n" + more
}

func inChannels(names string) string {
	return annotations("  operators.operatorframework.io.bundle.channels.v1: " + names + "\n")
}

func TestGraph(t *testing.T) {
	type files = map[string]string
	type bundles = []fixture.Operator
	chain := bundles{app("1.0.0", "", ""), app("1.1.0", "1.0.0", ""), app("2.0.0", "1.1.0", "")}
	unlinked := bundles{app("1.0.0", "", ""), app("1.0.1", "", ""), app("1.1.0", "", ""), app("2.0.0", "", "")}
	misnamed := app("1.1.0", "", "")
	misnamed.EditCSV = func(csv *v1alpha1.ClusterServiceVersion) { csv.Name = "app.v1.0.0" }

	for name, c := range map[string]struct {
		bundles  bundles
		files    files
		want     string
		problems []string
	}{
		"replaces": {bundles: chain, want: "*stable: 2.0.0 1.1.0 1.0.0"},
		"replaces through another channel": {
			bundles: bundles{app("1.0.0", "", "stable"), app("1.1.0", "1.0.0", "beta"), app("2.0.0", "1.1.0", "stable")},
			want:    "beta: 1.1.0 1.0.0; *stable: 2.0.0 1.1.0 1.0.0",
		},
		"skips": {
			bundles: bundles{app("0.9.0", "", ""), app("1.0.0", "", ""), app("1.1.0", "0.9.0", ""), app("2.0.0", "1.0.0", "", "1.1.0", "1.5.0")},
			want:    "*stable: 2.0.0 1.0.0 (1.1.0 0.9.0)", problems: []string{"warning*neither skipped*app.v0.9.0"},
		},
		"a lower version replaces a higher": {
			bundles: bundles{app("1.0.0", "", ""), app("1.0.0-1", "1.0.0", "")}, want: "*stable: 1.0.0-1 1.0.0",
		},
		"a chain that starts anew": {
			bundles: bundles{app("1.0.0", "", ""), app("2.0.0", "", ""), app("2.1.0", "2.0.0", "")}, want: "*stable: 2.1.0 2.0.0",
			problems: []string{"warning [app] app/2.0.0/manifests/csv.yaml: the replaces chain*leaves out app.v1.0.0"},
		},
		"the oldest replaces an absent bundle": {bundles: chain[1:], want: "*stable: 2.0.0 1.1.0"},
		"a missing link": {
			bundles: bundles{chain[0], chain[2]}, want: "*stable: 2.0.0 1.0.0",
			problems: []string{"error [app] app/2.0.0/manifests/csv.yaml: replaces app.v1.1.0, which is missing"},
		},
		"a broken link": {
			bundles: chain, files: files{"app/1.1.0/manifests/csv.yaml": "a: ["}, want: "*stable: 2.0.0 1.0.0",
			problems: []string{"error [app] app/1.1.0/manifests/csv.yaml: invalid YAML", "error*replaces app.v1.1.0"},
		},
		"a broken head": {
			bundles: chain, files: files{"app/2.0.0/manifests/crd.yaml": ""}, want: "*stable: 1.1.0 1.0.0",
			problems: []string{"error [app] app/2.0.0/manifests/csv.yaml: owns the CRD"},
		},
		"a cycle": {
			bundles: bundles{app("1.0.0", "1.1.0", "beta"), app("1.1.0", "1.0.0", "beta"), app("2.0.0", "", "")}, want: "*stable: 2.0.0",
			problems: []string{`error [app] app/1.1.0/manifests/csv.yaml: channel "beta"*cycle`},
		},
		"two bundles with one name": {
			bundles: bundles{chain[0], misnamed}, want: "*stable: 1.0.0",
			problems: []string{"error [app] app/1.1.0/manifests/csv.yaml: the bundle is dropped*app/1.0.0"},
		},
		"no channel": {
			bundles: chain, files: files{"app/2.0.0/metadata/annotations.yaml": annotations("")}, want: "*stable: 1.1.0 1.0.0",
			problems: []string{"error [app] app/2.0.0/metadata/annotations.yaml: the bundle names no channel"},
		},

		"semver": {
			bundles: bundles{app("1.2.0", "", ""), app("1.10.0-rc.1", "", ""), app("1.10.0", "1.2.0", "", "1.10.0-rc.1")},
			files:   files{"app/ci.yaml": "updateGraph: semver-mode"}, want: "*stable: 1.10.0 1.10.0-rc.1 1.2.0",
		},
		"semver-skippatch": {
			bundles: unlinked, files: files{"app/ci.yaml": "updateGraph: semver-skippatch"}, want: "*stable: 2.0.0 1.1.0 1.0.1 (1.0.0)",
		},
		"no ci.yaml and no edges": {bundles: unlinked, files: files{"app/ci.yaml": ""}, want: "*stable: 2.0.0 1.1.0 1.0.1 1.0.0"},
		"no ci.yaml but edges": {
			bundles: bundles{app("1.0.0", "", ""), app("2.0.0", "", "", "1.0.0")}, files: files{"app/ci.yaml": ""}, want: "*stable: 2.0.0 (1.0.0)",
		},
		"unknown mode": {
			bundles: chain, files: files{"app/ci.yaml": "updateGraph: newest"},
			problems: []string{`error [app] package "app" is dropped: app/ci.yaml: updateGraph is "newest"`},
		},
		"broken ci.yaml": {
			bundles: chain, files: files{"app/ci.yaml": "a: 1\n b: 2"}, problems: []string{"error [app]*app/ci.yaml: invalid YAML: line 2"},
		},

		"the newest default wins": {
			bundles: bundles{app("1.0.0", "", "a"), app("1.1.0", "", "b"), app("2.0.0", "", "c")},
			files:   files{"app/2.0.0/metadata/annotations.yaml": inChannels("c")}, want: "a: 1.0.0; *b: 1.1.0; c: 2.0.0",
		},
		"no default": {
			bundles: chain[:1], files: files{"app/1.0.0/metadata/annotations.yaml": inChannels("z,a")}, want: "a: 1.0.0; *z: 1.0.0",
			problems: []string{"warning [app] app/1.0.0/metadata/annotations.yaml: no bundle names a default channel"},
		},

		"basic template of the newest platform": {
			bundles: unlinked, want: "*1.10: 1.1.0 1.0.0",
			files: files{
				"app/ci.yaml":                    "fbc: {enabled: true, catalog_mapping: [{template_name: new.yaml, catalog_names: [v4.10]}, {template_name: old.yaml, catalog_names: [v4.9]}]}",
				"app/catalog-templates/new.yaml": basicTemplate,
			},
			problems: []string{"warning [app] app/catalog-templates/new.yaml: no channel has app.v2.0.0, app.v1.0.1"},
		},
		"basic template with an absent bundle": {
			bundles: chain[:1], files: files{"app/ci.yaml": withTemplates, "app/catalog-templates/t.yaml": basicTemplate}, want: "*1.10: 1.0.0",
			problems: []string{`error [app] app/catalog-templates/t.yaml: channel "1.10" lists bundle "app.v1.1.0"`},
		},
		"basic template without a wrapper": {
			bundles: chain[:1], want: "*c: 1.0.0",
			files: files{"app/ci.yaml": "", "app/catalog-templates/t.yaml": "{schema: olm.package, name: app}\n---\n{schema: olm.channel, name: c, entries: [{name: app.v1.0.0}]}"},
		},
		"release configs extend a basic template, and never fork it": {
			bundles: unlinked, want: "*1.10: 2.0.0 1.1.0 1.0.0; next: 2.0.0",
			files: files{
				"app/ci.yaml": withTemplates, "app/catalog-templates/t.yaml": basicTemplate,
				"app/1.0.1/release-config.yaml": "catalog_templates: [{template_name: t.yaml, channels: [1.10], replaces: app.v1.0.0}]",
				"app/2.0.0/release-config.yaml": "catalog_templates: [{template_name: t.yaml, channels: [1.10, next], replaces: app.v1.1.0}, {template_name: u.yaml, channels: [no]}]",
			},
			problems: []string{"warning*no channel has app.v1.0.1"},
		},
		"semver template": {
			bundles: unlinked, files: files{"app/ci.yaml": withTemplates, "app/catalog-templates/t.yaml": semverText},
			want: "candidate-v2: 2.0.0; *stable-v1: 1.1.0 1.0.1 (1.0.0)",
		},
		"semver template with a release config and an absent bundle": {
			bundles: bundles{unlinked[0], unlinked[1], unlinked[2], app("1.2.0", "", "")},
			files: files{
				"app/ci.yaml": withTemplates, "app/catalog-templates/t.yaml": semverText,
				"app/1.2.0/release-config.yaml": "catalog_templates: [{template_name: t.yaml, channels: [Stable]}]",
			},
			want: "*stable-v1: 1.2.0 1.1.0 (1.0.1 1.0.0)", problems: []string{"error [app] app/catalog-templates/t.yaml: no usable bundle*app:v2.0.0"},
		},
		"unknown template": {
			bundles: chain, files: files{"app/ci.yaml": withTemplates, "app/catalog-templates/t.yaml": "schema: other",
				"app/1.0.0/release-config.yaml": "catalog_templates: [{template_name: t.yaml, channels: [Stable]}]"},
			problems: []string{"error [app]*app/catalog-templates/t.yaml: is no basic or semver template"},
		},
		"missing template": {
			bundles: chain, files: files{"app/ci.yaml": "fbc: {enabled: true, catalog_mapping: [{template_name: t.yaml, catalog_names: [v1]}]}"},
			problems: []string{"error [app]*app/catalog-templates/t.yaml: cannot be read: no such file"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := writeTree(t, c.files, append(bundles{{Package: "neighbour", Version: "1.0.0"}}, c.bundles...)...)
			index := load(t, root, "").Catalog
			if got := outline(index.Package("app")); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			if index.Package("neighbour") == nil {
				t.Error("the neighbour is gone")
			}
			wantProblems(t, index, c.problems...)
		})
	}
}

func TestTemplateCarriesDeprecations(t *testing.T) {
	root := writeTree(t, map[string]string{"app/ci.yaml": withTemplates, "app/catalog-templates/t.yaml": basicTemplate + `- schema: olm.deprecations
  entries:
  - {reference: {schema: olm.package}, message: p}
  - {reference: {schema: olm.channel, name: 1.10}, message: c}
  - {reference: {schema: olm.bundle, name: app.v1.0.0}, message: b}
`}, app("1.0.0", "", ""), app("1.1.0", "", ""))
	p := load(t, root, "").Catalog.Package("app")
	if got := p.Deprecation + p.Channels[0].Deprecation + p.Bundles[0].Deprecation + p.Bundles[1].Deprecation; got != "pcb" {
		t.Errorf("the notices are %q", got)
	}
}
