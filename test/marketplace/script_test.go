package marketplace

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/davit/davit/api/marketplace"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	cnr "github.com/davit/davit/internal/source/appregistry/appregistrytest"
	"github.com/davit/davit/test/rig"
)

// script is the four steps of an install script, up to the Subscription. It waits for nothing but the Deployment.
func (m *market) script(repository, pkg, channel string) {
	m.Helper()
	m.addSecret(token + "\n")
	m.addSource()
	m.addConfig(repository)

	rig.Await(m.Namespace, m.config, func(d *appsv1.Deployment) bool {
		for _, c := range d.Status.Conditions {
			if c.Type == appsv1.DeploymentAvailable {
				return c.Status == corev1.ConditionTrue
			}
		}
		return false
	})

	manifest := &unstructured.Unstructured{}
	manifest.SetAPIVersion("packages.operators.coreos.com/v1")
	manifest.SetKind("PackageManifest")
	m.Must(m.Client.Get(m.Context(), client.ObjectKey{Namespace: m.tenant.Name, Name: pkg}, manifest))

	m.tenant.Subscribe(pkg, rig.Manual, rig.Channel(channel))
}

// approve requires the plan to say beforehand that it converts crd, and the operator to run afterwards.
func (m *market) approve(pkg, csv, crd string) {
	m.Helper()
	offer := m.tenant.AwaitOffer(pkg, csv)
	if warning := offer.Status.GetCondition("Warnings"); string(warning.Reason) != string(finding.CRDConverted) || !strings.Contains(warning.Message, crd) {
		m.Errorf("the plan warns of %+v", warning)
	}
	m.tenant.WantCSVs()
	m.tenant.Approve(offer)
	m.tenant.AwaitLatest(pkg, csv)
	m.tenant.AwaitSucceeded(csv)
}

// wantKept requires that an object of a converted CRD keeps fields that its schema does not name.
func (m *market) wantKept(apiVersion, kind string) {
	m.Helper()
	spec := map[string]any{"size": "big", "unknown": map[string]any{"deep": []any{"er"}}}
	object := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": apiVersion, "kind": kind, "metadata": map[string]any{"namespace": m.tenant.Name, "name": "sample"}, "spec": spec,
	}}
	m.Create(object)
	rig.Want[any](m.tenant, "the stored spec", object.Object["spec"], spec)
}

func TestTheInstallScript(t *testing.T) {
	for pkg, pack := range map[string]func(testing.TB, ...fixture.Operator) []byte{"flat": cnr.Flat, "nested": cnr.Nested} {
		t.Run(pkg, func(t *testing.T) {
			t.Parallel()
			m, chain := newMarket(t), fixture.Chain(pkg, "1.0.0", "1.1.0", "1.2.0")
			m.registry.Push("repository", "53.0.0", pack(t, chain[:2]...))
			m.script("repository", pkg, "stable")
			m.approve(pkg, chain[1].Name(), chain[1].CRD().Name)
			m.wantKept(chain[1].Group()+"/v1", "Widget")

			m.registry.Push("repository", "54.0.0", pack(t, chain...))
			m.tenant.Approve(m.tenant.AwaitOffer(pkg, chain[2].Name()))
			m.tenant.AwaitLatest(pkg, chain[2].Name())
			rig.Await(m.Namespace, m.config, func(c *api.CatalogSourceConfig) bool { return c.Status.Releases["repository"] == "54.0.0" })
		})
	}
}

func TestTheInstallScriptWithKubeVirt(t *testing.T) {
	t.Parallel()
	const pkg = "hco-operatorhub"
	m := newMarket(t)
	m.registry.Push("kubevirt-hyperconverged", "0.0.1", cnr.Dir(t, filepath.Join(fixture.Corpus(t, "legacy"), "legacy", pkg)))
	m.script("kubevirt-hyperconverged", pkg, "stable")
	m.tenant.AwaitBlocked(pkg, finding.ChannelNotFound, `"stable"`, "alpha")
	rig.Edit(m.tenant, pkg, func(sub *v1alpha1.Subscription) { sub.Spec.Channel = "alpha" })
	m.approve(pkg, "kubevirt-hyperconverged-operator.v0.0.1", "hyperconvergeds.hco.kubevirt.io")
	m.wantKept("hco.kubevirt.io/v1alpha1", "HyperConverged")
	crd := rig.Get[apiextensionsv1.CustomResourceDefinition](m.tenant, "hyperconvergeds.hco.kubevirt.io")
	rig.Want(m.tenant, "its columns", len(crd.Spec.Versions[0].AdditionalPrinterColumns), 2)
}

func TestAChannelThatThePackageLacksIsNamed(t *testing.T) {
	t.Parallel()
	m := newMarket(t)
	m.registry.Push("lacking", "1.0.0", cnr.Flat(t, fixture.Chain("lacking", "1.0.0")...))
	m.script("lacking", "lacking", "1.0")
	m.tenant.AwaitBlocked("lacking", finding.ChannelNotFound, `"1.0"`, "stable")
}

func TestACRDThatWouldLoseARuleIsRefused(t *testing.T) {
	t.Parallel()
	m, files := newMarket(t), cnr.NestedFiles(t, fixture.Chain("lossy", "1.0.0")...)
	files["1.0.0/crd.yaml"] = []byte(strings.Replace(string(files["1.0.0/crd.yaml"]), "{type: string}", "{oneOf: [{type: string}, {type: array}]}", 1))
	m.registry.Push("lossy", "1.0.0", cnr.Blob(t, files))
	m.script("lossy", "lossy", "stable")
	m.tenant.AwaitBlocked("lossy", finding.CRDNotConvertible, "widgets.lossy.example.com", "properties[size].oneOf[0].type")
	rig.Want(m.tenant, "the plans", len(m.tenant.Plans()), 0)
}

func TestTheWholeCorpusIsServed(t *testing.T) {
	fixture.Long(t)
	t.Parallel()
	m, root := newMarket(t), filepath.Join(fixture.Corpus(t, "legacy"), "legacy")
	dirs, err := os.ReadDir(root)
	m.Must(err)
	var names []string
	for _, dir := range dirs {
		m.registry.Push(dir.Name(), "1.0.0", cnr.Dir(t, filepath.Join(root, dir.Name())))
		names = append(names, dir.Name())
	}
	m.addSecret(token)
	m.addSource()
	rig.Want(m.tenant, "status.packages", m.awaitSource(api.PhaseSucceeded).Status.Packages, strings.Join(names, ","))
}
