package lint

import (
	"compress/gzip"
	"encoding/json"
	"reflect"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/kubeapi"
	"github.com/davit/davit/internal/render"
)

// removedAPIs makes an error of one that is gone from the Kubernetes that was
// asked about, or from the oldest that the CSV takes.
func removedAPIs(s *subject) {
	oldest, _ := kubeapi.ParseRelease(s.bundle.CSV.Spec.MinKubeVersion) // Its own rule tells of a fault.
	target := max(s.Release, oldest)
	for _, use := range kubeapi.Uses(&s.bundle, kubeapi.Newest) {
		f := use.Finding("")
		// operator-sdk's suites also refuse the manifests that davit can convert.
		refused := use.Blocks() || use.Evidence == kubeapi.Shipped && (s.selected(suiteRemovedAPIs) || s.selected(suiteHub) || s.selected(suiteHubV2))
		f.Warning = !refused || target < use.Release
		s.add(s.placeOf(use.Manifest).at("%s", use.Field), f)
	}
}

// installable asks the installer about each manifest but the CRDs, which have rules of their own.
func installable(s *subject) {
	for i, m := range s.bundle.Manifests {
		if m.GVK.GroupKind() == crdKind {
			continue
		}
		at := s.places[&s.bundle.Manifests[i]]
		alone := &bundle.Bundle{CSV: &v1alpha1.ClusterServiceVersion{}, Manifests: []bundle.Manifest{m}}
		for _, f := range render.Bundle(render.Input{Bundle: alone}).Findings {
			switch f.Message = "the bundle " + f.Message; f.Code {
			case finding.KindNotInstallable:
				s.add(at.at("kind"), f.WithRemedy("have the operator create that object"))
			case finding.InvalidManifest:
				s.malformed(&s.bundle.Manifests[i], typed[m.GVK.Kind])
			default:
				s.add(at.at("apiVersion"), f)
			}
		}
	}
}

// typed has the kinds that the installer decodes.
var typed = map[string]any{
	"ServiceAccount": corev1.ServiceAccount{}, "Role": rbacv1.Role{}, "ClusterRole": rbacv1.ClusterRole{},
	"RoleBinding": rbacv1.RoleBinding{}, "ClusterRoleBinding": rbacv1.ClusterRoleBinding{},
}

// malformed reports a manifest that does not decode into the type of like, which may be nil.
func (s *subject) malformed(m *bundle.Manifest, like any) {
	if like == nil {
		like = json.RawMessage{}
	}
	field := undecodable(m.JSON, reflect.TypeOf(like))
	s.fail(s.places[m].at("%s", field), finding.InvalidManifest, "%s %s has a value of the wrong type in %.300q", m.GVK.Kind, m.Name, field)
}

// configMapSize is what OLM has for the manifests of a bundle, each compressed with gzip.
const configMapSize = 1 << 20

type byteCount int

func (c *byteCount) Write(p []byte) (int, error) {
	*c += byteCount(len(p))
	return len(p), nil
}

func fitsConfigMap(s *subject) {
	const near = configMapSize * 85 / 100
	plain := 0
	for _, data := range s.files.ManifestFiles() {
		plain += len(data)
	}
	if plain < near/2 {
		return
	}
	var size byteCount
	stream := gzip.NewWriter(&size)
	for _, data := range s.files.ManifestFiles() {
		stream.Reset(&size)
		_, _ = stream.Write(data) // A byteCount does not fail.
		_ = stream.Close()
	}
	switch at := (place{file: bundle.ManifestsDir}); {
	case size > configMapSize:
		s.fail(at, finding.RefusedByOLM, "compressed, the manifests have %d KiB; davit installs them, but OLM's limit is %d KiB", size>>10, configMapSize>>10)
	case size > near:
		s.warn(at, finding.RefusedByOLM, "compressed, the manifests have %d KiB, which is close to OLM's limit of %d KiB", size>>10, configMapSize>>10)
	}
}
