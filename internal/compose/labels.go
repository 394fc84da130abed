package compose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
)

const appPrefix = "app.kubernetes.io/"

// mergeLabels returns the labels that all Deployments of a merged operator get.
func (op *Operator) mergeLabels(o MergeOptions) map[string]string {
	return map[string]string{
		appPrefix + "managed-by": "olm",
		appPrefix + "part-of":    cmp.Or(o.PartOf, op.Metadata.Package),
		appPrefix + "version":    cmp.Or(o.AppVersion, strings.ReplaceAll(op.CSV.Spec.Version.String(), "+", "_")),
	}
}

// labelDeployments labels Deployments and their pods. A pod keeps a label that
// one of the component's selectors looks for, or that selector would lose it.
func (op *Operator) labelDeployments(role string, labels map[string]string, r *report) {
	if len(op.deployments()) == 0 {
		return
	}
	labels[appPrefix+"component"] = role
	keys := slices.Sorted(maps.Keys(labels))
	for _, key := range keys {
		if len(validation.IsValidLabelValue(labels[key])) > 0 {
			r.invalid("", "%q cannot be the value of the label %s", labels[key], key)
		}
	}
	sought := soughtLabels{}
	sought.collect(untyped(op.strategy().DeploymentSpecs))
	for _, m := range op.Manifests {
		if m.GVK.GroupKind() != crdKind {
			sought.collect(untyped(m.JSON))
		}
	}
	for _, d := range op.deployments() {
		var kept []string
		pod := &d.Spec.Template
		for _, key := range keys {
			d.Label = with(d.Label, key, labels[key])
			if old, has := pod.Labels[key]; has && old != labels[key] && sought[label{key, old}] {
				kept = append(kept, key+"="+old)
			} else {
				pod.Labels = with(pod.Labels, key, labels[key])
			}
		}
		if len(kept) > 0 {
			r.doubtful(op.label(), "the pods of the Deployment %s keep %s, for the sake of a selector", d.Name, finding.List(kept))
		}
	}
}

type label struct{ key, value string }

// soughtLabels has what selectors ask for.
type soughtLabels map[label]bool

// collect finds selectors in an object of any kind, by the names of their fields.
func (s soughtLabels) collect(value any) {
	if list, isList := value.([]any); isList {
		for _, item := range list {
			s.collect(item)
		}
	}
	fields, _ := value.(map[string]any)
	for _, name := range []string{"selector", "matchLabels"} {
		pairs, _ := fields[name].(map[string]any)
		for key, value := range pairs {
			if text, isText := value.(string); isText {
				s[label{key, text}] = true
			}
		}
	}
	if key, isExpression := fields["key"].(string); isExpression {
		values, _ := fields["values"].([]any)
		for _, value := range values {
			if text, isText := value.(string); isText {
				s[label{key, text}] = true
			}
		}
	}
	for _, inner := range fields {
		s.collect(inner)
	}
}
