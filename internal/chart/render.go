// Package chart renders davit's Helm chart without Helm, so that davit setup
// and helm install have one source. It is pure.
package chart

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/deploy"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/version"
)

// Names that the chart and the programs agree on.
const (
	// DefaultNamespace is OLM's.
	DefaultNamespace = "olm"
	// Manager names the Deployment, its account, its binding to cluster-admin, and its Lease.
	Manager = "davit-manager"
	// ManagerPods selects its pods.
	ManagerPods = "app.kubernetes.io/name=davit,app.kubernetes.io/component=manager"
	// Service leads to the aggregated API, at ServicePort.
	Service     = "davit-api"
	ServicePort = 443
	// CertificateSecret is written by the manager.
	CertificateSecret = "davit-api-tls"
)

// templates are in the order of installing: each needs only those before it.
var templates = []string{"namespace.yaml", "account.yaml", "files.yaml", "service.yaml", "deployment.yaml", "budget.yaml", "monitoring.yaml"}

// Release is one install of the chart.
type Release struct {
	Namespace string
	Values    Values
}

// Objects returns what the release consists of, in the order of installing.
func (r Release) Objects() ([]*unstructured.Unstructured, error) {
	if err := r.Values.Validate(); err != nil {
		return nil, err
	}
	// Templates name values by their keys in values.yaml.
	var values map[string]any
	encoded, err := json.Marshal(r.Values)
	if err == nil {
		err = json.Unmarshal(encoded, &values)
	}
	if err != nil {
		return nil, err
	}
	all := template.New("")
	if _, err := all.Funcs(helmFunctions(all)).ParseFS(deploy.Chart, "chart/templates/*"); err != nil {
		return nil, err
	}
	data := map[string]any{"Values": values, "Release": r, "Chart": struct{ AppVersion string }{version.Version}}
	var objects []*unstructured.Unstructured
	for _, name := range templates {
		text, err := include(all, name, data)
		if err != nil {
			return nil, err
		}
		docs, err := manifest.Documents([]byte(text))
		if err != nil {
			return nil, fmt.Errorf("rendering %s: %w", name, err)
		}
		for _, doc := range docs {
			object := &unstructured.Unstructured{}
			if err := object.UnmarshalJSON(doc); err != nil {
				return nil, fmt.Errorf("rendering %s: %w", name, err)
			}
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// Removable returns every object that a release in namespace can have,
// whatever its values, but for the namespace itself, in the order of removing.
func Removable(namespace string) ([]*unstructured.Unstructured, error) {
	values, err := DefaultValues()
	if err != nil {
		return nil, err
	}
	values.CreateNamespace, values.Replicas, values.Monitoring.Enabled, values.Files = false, 2, true, map[string]string{"any": ""}
	objects, err := Release{Namespace: namespace, Values: values}.Objects()
	slices.Reverse(objects)
	return objects, err
}

// helmFunctions are those of Helm's that the templates use.
func helmFunctions(all *template.Template) template.FuncMap {
	return template.FuncMap{
		"include":    func(name string, data any) (string, error) { return include(all, name, data) },
		"int":        func(number float64) int { return int(number) },
		"regexMatch": regexp.MatchString,
		"replace":    func(old, with, text string) string { return strings.ReplaceAll(text, old, with) },
		"sha256sum":  func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) },
		"toJson": func(value any) (string, error) {
			data, err := json.Marshal(value)
			return string(data), err
		},
	}
}

func include(all *template.Template, name string, data any) (string, error) {
	var text strings.Builder
	err := all.ExecuteTemplate(&text, name, data)
	return text.String(), err
}
