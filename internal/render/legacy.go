package render

import (
	"encoding/json"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	exactjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/legacycrd"
)

// modernCRD returns a CRD's manifest as v1.
func (op *Operator) modernCRD(m bundle.Manifest) (bundle.Manifest, *finding.Finding) {
	switch m.GVK.Version {
	case apiextensionsv1.SchemeGroupVersion.Version:
		return m, nil
	case v1beta1.SchemeGroupVersion.Version:
	default:
		return m, finding.New(finding.KindNotServed, op.CSV.Name, "ships the CRD %s as %s, which Kubernetes does not serve", m.Name, m.GVK.GroupVersion()).
			WithRemedy("choose another version of the operator")
	}
	old := &v1beta1.CustomResourceDefinition{}
	if err := exactjson.Unmarshal(m.JSON, old); err != nil {
		return m, op.malformed(m, err)
	}
	crd, err := legacycrd.Convert(old)
	if err == nil {
		m.JSON, err = json.Marshal(crd)
	}
	if err != nil {
		return m, finding.New(finding.CRDNotConvertible, op.CSV.Name, "ships the CRD %s as v1beta1, which Kubernetes has not served since 1.22, and it has no equal in v1: %v", m.Name, err).
			WithRemedy("choose a newer version of the operator, or ask its authors for a v1 CRD")
	}
	m.GVK, op.converted = crd.GroupVersionKind(), append(op.converted, m.Name)
	return m, nil
}

// noteConversions tells of all converted CRDs in one warning.
func (op *Operator) noteConversions() {
	if len(op.converted) > 0 {
		op.Findings = append(op.Findings, finding.New(finding.CRDConverted, op.CSV.Name,
			"ships CRDs as v1beta1, which Kubernetes has not served since 1.22, and they are written as v1 with the same rules: %s", finding.List(op.converted)).AsWarning())
	}
}
