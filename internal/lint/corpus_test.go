package lint_test

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/lint"
)

var sweep = flag.String("sweep", "", "validate every bundle of the corpus, and write the problems of each package into this `directory`")

// oddities has an example of each fault that the corpus is known to have.
var oddities = []struct{ bundle, want string }{
	{"eventing-kogito/1.1.0", "error BundleMetadataInvalid metadata/dependencies.yaml:"},
	{"datadog-operator/0.7.0", "warning KeyRepeated"},
	{"community-trivy-operator/2.1.1", "OLM reads only the first"},
	{"pelorus-operator/0.0.9", "warning DependencyMisplaced metadata/properties.yaml:"},
	{"virt-git-sync/0.1.3", "warning BundlePartIgnored metadata/ci.yaml:"},
	{"infinispan/2.1.3", "alm-examples is not a JSON list"},
	{"k8gb/0.11.4", "apiVersion"},
	{"cluster-aas-operator/0.1.0", "has no apiVersion"},
	{"group-sync-operator/0.0.11", "is written as rbac.authorization.k8s.io/v1beta1"},
	{"strimzi-kafka-operator/0.11.0", "MinKubeVersion is spelt minKubeVersion"},
	{"move2kube-operator/0.3.8", "BundleAmbiguous"},
	{"prometheus/0.37.0", "error CRDNotOwned"},
	{"gitlab-operator-kubernetes/2.2.3", "DeploymentInvalid"},
	{"dynatrace-operator/0.10.2", "warning CatalogSkipRangeInvalid"},
	{"percona-server-mysql-operator/1.1.0", "has no effect under spec"},
	{"ember-csi-community-operator/0.9.0", "a namespace on the CRD"},
	{"ack-ecs-controller/0.0.5", "warning ManifestIgnored"},
}

func TestKnownOdditiesAreFound(t *testing.T) {
	root := filepath.Join(fixture.Corpus(t, "bundles"), "operators")
	for _, odd := range oddities {
		got := strings.Join(lines(lint.Bundle(os.DirFS(filepath.Join(root, odd.bundle)), lint.Options{})), "\n")
		if !strings.Contains(got, odd.want) {
			t.Errorf("%s lacks %q:\n%s", odd.bundle, odd.want, got)
		}
	}
}

// TestSweep has a subtest for each package, so that -run can take a part.
func TestSweep(t *testing.T) {
	if *sweep == "" {
		t.Skip("takes minutes; pass -sweep DIR")
	}
	root := filepath.Join(fixture.Corpus(t, "bundles"), "operators")
	dirs, err := fs.Glob(os.DirFS(root), "*/*/manifests")
	if err != nil || len(dirs) != 6324 {
		t.Fatalf("found %d bundles: %v", len(dirs), err)
	}
	packages := map[string][]string{}
	for _, dir := range dirs {
		pkg, _, _ := strings.Cut(dir, "/")
		packages[pkg] = append(packages[pkg], path.Dir(dir))
	}
	options := lint.Options{Suites: selected(t, "suite=operatorframework")}
	for pkg, names := range packages {
		t.Run(pkg, func(t *testing.T) {
			t.Parallel()
			var out []byte
			for _, name := range names {
				report := lint.Bundle(os.DirFS(filepath.Join(root, name)), options)
				out = fmt.Appendf(out, "%s has %d errors and %d warnings\n", name, report.Errors, report.Warnings)
				for i, line := range lines(report) {
					out = fmt.Appendln(out, name, finding.Printable(line))
					if p := report.Problems[i]; p.Line == 0 && path.Ext(p.Object) == ".yaml" {
						t.Errorf("%s: no line is told in %q", name, line)
					}
				}
			}
			fixture.WriteFiles(t, *sweep, map[string][]byte{pkg + ".txt": out})
		})
	}
}

func selected(t testing.TB, selector string) []lint.Suite {
	suites, err := lint.Select(selector)
	if err != nil {
		t.Error(err)
	}
	return suites
}

// lines writes each problem as LEVEL CODE FILE:LINE MESSAGE.
func lines(r lint.Report) []string {
	var out []string
	for _, p := range r.Problems {
		level := "error"
		if p.Warning {
			level = "warning"
		}
		out = append(out, fmt.Sprintf("%s %s %s %s", level, p.Code, p.Place(), p.Message))
	}
	return out
}
