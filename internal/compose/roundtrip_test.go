package compose

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

var allVersions = flag.Bool("all-versions", false, "take every starter bundle through generate, and not just one of each package")

var everywhere = tenancy.Group{Namespace: "operators", Name: "global", Targets: []string{corev1.NamespaceAll}}

func TestRenderedObjectsGiveTheBundleBack(t *testing.T) {
	for _, name := range []string{"kustomize.yaml", "helm.yaml"} {
		op, _ := succeeds(t)(Generate(stream(t, sample(t, name)), someRelease))
		roundTrip(t, &op.Bundle)
	}
	o := fixture.Operator{Package: "shop", Version: "1.0.0", EditCSV: func(c *csv) {
		s := &c.Spec.InstallStrategy.StrategySpec
		s.Permissions = append(s.Permissions, permission{ServiceAccountName: "operand", Rules: s.Permissions[0].Rules})
		s.ClusterPermissions = []permission{{ServiceAccountName: "default", Rules: s.Permissions[0].Rules}}
	}}
	op, _ := succeeds(t)(Generate(stream(t, string(encode(o.CSV())), string(encode(o.CRD()))), Release{}))
	roundTrip(t, &op.Bundle)
}

func TestRenderedObjectsGiveRealBundlesBack(t *testing.T) {
	packages, err := filepath.Glob(filepath.Join(fixture.Corpus(t, "starter"), "operators", "*"))
	must(t, err)
	compared := 0
	for _, pkg := range packages {
		dirs, err := filepath.Glob(filepath.Join(pkg, "*", bundle.ManifestsDir))
		must(t, err)
		if !*allVersions {
			dirs = dirs[len(dirs)-1:]
		}
		for _, dir := range dirs {
			dir = filepath.Dir(dir)
			t.Run(filepath.Base(pkg)+"/"+filepath.Base(dir), func(t *testing.T) {
				b, err := bundle.Read(os.DirFS(dir))
				must(t, err)
				roundTrip(t, b)
				compared++
			})
		}
	}
	if compared < len(packages)/2 {
		t.Errorf("only %d bundles were compared", compared)
	}
}

// roundTrip gives Generate all that an install writes, but for the CSV.
func roundTrip(t *testing.T, want *bundle.Bundle) {
	t.Helper()
	installed := render.Bundle(render.Input{Package: "p", Bundle: want, Group: everywhere})
	if fault := finding.Join(finding.Blocking(installed.Findings)); fault != nil {
		t.Skipf("it does not install: %v", fault)
	}
	source := &Source{Origin: "rendered"}
	add := func(object render.Resource) { must(t, source.AddStream("rendered", encode(object))) }
	for _, crd := range installed.CRDs {
		add(crd)
	}
	for _, o := range installed.Objects {
		add(o.Resource)
	}
	for _, o := range render.Running(installed.CSV, everywhere) {
		add(o)
	}
	op, _ := succeeds(t)(Generate(source, someRelease))
	got, err := bundle.Read(filesOf(op))
	must(t, err)

	a, b := got.CSV.Spec, want.CSV.Spec
	equal(t, "Deployments", comparableDeployments(got.CSV, want.CSV), comparableDeployments(want.CSV, want.CSV))
	equal(t, "permissions", comparableGrants(a.InstallStrategy.StrategySpec.Permissions), comparableGrants(b.InstallStrategy.StrategySpec.Permissions))
	equal(t, "cluster permissions", comparableGrants(a.InstallStrategy.StrategySpec.ClusterPermissions), comparableGrants(b.InstallStrategy.StrategySpec.ClusterPermissions))
	equal(t, "webhooks", comparableWebhooks(got.CSV), comparableWebhooks(want.CSV))
	equal(t, "CRDs", crdNames(got.Manifests), crdNames(want.Manifests))
	served := map[string]bool{}
	for _, crd := range installed.CRDs {
		for _, v := range crd.Spec.Versions {
			served[crd.Name+" "+v.Name+" "+crd.Spec.Names.Kind] = v.Served
		}
	}
	maps.DeleteFunc(served, func(_ string, is bool) bool { return !is })
	owned := map[string]bool{}
	for _, c := range a.CustomResourceDefinitions.Owned {
		owned[c.Name+" "+c.Version+" "+c.Kind] = true
	}
	equal(t, "owned versions", owned, served)
	for _, c := range b.CustomResourceDefinitions.Owned {
		if !got.CSV.OwnsCRD(c.Name) {
			t.Errorf("the CRD %s is not owned", c.Name)
		}
	}
}

// comparableDeployments leaves out what an install overwrites, and so cannot give back: the
// history limit, the CSV's annotations on the pods, and a server's own certificate.
func comparableDeployments(c, original *csv) map[string]any {
	out := map[string]any{}
	for _, d := range pointers(c.DeepCopy().Spec.InstallStrategy.StrategySpec.DeploymentSpecs) {
		d.Spec.RevisionHistoryLimit = nil
		pod := &d.Spec.Template
		maps.DeleteFunc(pod.Annotations, func(key, _ string) bool {
			_, inherited := original.Annotations[key]
			return inherited
		})
		if slices.ContainsFunc(original.Spec.WebhookDefinitions, func(w v1alpha1.WebhookDescription) bool { return w.DeploymentName == d.Name }) {
			displaced := map[string]bool{}
			for _, container := range pointers(pod.Spec.Containers) {
				container.VolumeMounts = slices.DeleteFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool {
					displaced[m.Name] = displaced[m.Name] || atCertificatePath(m)
					return atCertificatePath(m)
				})
			}
			pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return displaced[v.Name] })
		}
		out[d.Name] = untyped(d)
	}
	return out
}

func comparableGrants(entries []permission) map[string]bool {
	out := map[string]bool{}
	for _, p := range entries {
		if len(p.Rules) > 0 {
			out[string(encode(p))] = true
		}
	}
	return out
}

// comparableWebhooks fills in defaults. A converter's name is in no object, so it goes by its CRD.
func comparableWebhooks(c *csv) map[string]any {
	out := map[string]any{}
	for _, w := range c.Spec.WebhookDefinitions {
		w.ContainerPort = cmp.Or(w.ContainerPort, 443)
		w.TargetPort = new(ptr.Deref(w.TargetPort, intstr.FromInt32(w.ContainerPort)))
		for _, crd := range w.ConversionCRDs {
			if w.Type == v1alpha1.ConversionWebhook {
				out[crd] = fmt.Sprint(w.DeploymentName, w.ContainerPort, w.TargetPort, ptr.Deref(w.WebhookPath, "/"), w.AdmissionReviewVersions)
			}
		}
		if w.Type != v1alpha1.ConversionWebhook {
			out[w.GenerateName] = untyped(w)
		}
	}
	return out
}
