package compose

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	yaml "go.yaml.in/yaml/v2"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

// Parts says what a stream holds.
type Parts struct{ CSV, CRDs, NetworkPolicies, Others bool }

// Stream returns YAML documents in the order of the fields of Parts.
func (op *Operator) Stream(parts Parts) []byte {
	var out []byte
	if parts.CSV {
		out = append([]byte("---\n"), op.csvYAML()...)
	}
	crds, policies, others := op.sorted()
	for i, wanted := range []bool{parts.CRDs, parts.NetworkPolicies, parts.Others} {
		for _, m := range [][]bundle.Manifest{crds, policies, others}[i] {
			if wanted {
				out = append(append(out, "---\n"...), toYAML(m.JSON)...)
			}
		}
	}
	return out
}

// Unprinted warns of what a stream lacks. CRDs are not among it: to print a CSV without them is the habit.
func (op *Operator) Unprinted(parts Parts) []*finding.Finding {
	r := &report{}
	_, policies, others := op.sorted()
	if parts.NetworkPolicies {
		policies = nil
	}
	if parts.Others {
		others = nil
	}
	if lost := names(append(policies, others...)); len(lost) > 0 {
		r.leftOut(op.CSV.Name, "these manifests belong beside it, and are not printed: %s", finding.List(lost)).
			WithRemedy("pass --dump-all, or write a bundle with --output-dir")
	}
	if len(op.Metadata.Declared) > 0 {
		r.leftOut(op.CSV.Name, "has dependencies or properties that only a bundle can hold").WithRemedy("write one with --output-dir")
	}
	return r.findings
}

func (op *Operator) sorted() (crds, policies, others []bundle.Manifest) {
	for _, m := range op.Manifests {
		switch m.GVK.GroupKind() {
		case crdKind:
			crds = append(crds, m)
		case policyKind:
			policies = append(policies, m)
		default:
			others = append(others, m)
		}
	}
	return crds, policies, others
}

// Files returns a registry+v1 bundle, by slash-separated path.
func (op *Operator) Files() map[string][]byte {
	files := map[string][]byte{
		path.Join(bundle.MetadataDir, "annotations.yaml"): toYAML(map[string]map[string]string{"annotations": op.Metadata.Written()}),
	}
	maps.Copy(files, op.scorecard)
	add := func(name, kind string, data []byte) {
		stem := path.Join(bundle.ManifestsDir, fileName(name)+"."+fileName(kind))
		file := stem + ".yaml"
		for n := 2; files[file] != nil; n++ {
			file = fmt.Sprintf("%s.%d.yaml", stem, n)
		}
		files[file] = data
	}
	add(op.Metadata.Package, op.CSV.Kind, op.csvYAML())
	for _, m := range op.Manifests {
		add(m.Name, m.GVK.Kind, toYAML(m.JSON))
	}
	lists := map[string][]catalog.Property{}
	for _, p := range op.Metadata.Declared {
		if isDependency(p) {
			lists["dependencies"] = append(lists["dependencies"], asDependency(p))
		} else {
			lists["properties"] = append(lists["properties"], p)
		}
	}
	for key, list := range lists {
		files[path.Join(bundle.MetadataDir, key+".yaml")] = toYAML(map[string][]catalog.Property{key: list})
	}
	return files
}

// asDependency gives a requirement the form of dependencies.yaml.
func asDependency(p catalog.Property) catalog.Property {
	var need catalog.PackageRange
	if p.Type == catalog.PropertyPackageRequired && json.Unmarshal(p.Value, &need) == nil {
		p.Value = encode(map[string]string{"packageName": need.PackageName, "version": need.VersionRange})
	}
	p.Type = strings.TrimSuffix(p.Type, ".required")
	return p
}

var unsafeInFileName = regexp.MustCompile(`^\.|[^a-z0-9.-]`)

// fileName is safe on any file system. The names of roles may hold almost anything.
func fileName(name string) string {
	safe := unsafeInFileName.ReplaceAllString(strings.ToLower(name), "_")
	return cmp.Or(safe[:min(len(safe), 100)], "_")
}

func (op *Operator) csvYAML() []byte {
	csv := op.CSV.DeepCopy()
	s := &csv.Spec.InstallStrategy.StrategySpec
	for _, p := range slices.Concat(pointers(s.Permissions), pointers(s.ClusterPermissions)) {
		if p.Rules == nil {
			p.Rules = []rbacv1.PolicyRule{} // The CSV's schema refuses null.
		}
	}
	fields, _ := untyped(csv).(map[string]any)
	delete(fields, "status")
	return toYAML(fields)
}

// toYAML writes the JSON form of a value, with sorted keys.
func toYAML(value any) []byte {
	data, _ := yaml.Marshal(untyped(value)) // Maps, lists and scalars always encode.
	data, _ = manifest.Visible(data)        // And what is encoded parses.
	return data
}
