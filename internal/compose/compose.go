// Package compose makes a ClusterServiceVersion, and the bundle around it, from
// ordinary manifests or from several operators. It is pure: the same input
// gives the same bytes, and whatever it leaves out is a finding.
package compose

import (
	"cmp"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// Operator is a bundle in the making.
type Operator struct {
	bundle.Bundle
	Metadata bundle.Metadata

	source *Source
	// scorecard has the files below ScorecardDir, by their paths in a bundle.
	scorecard map[string][]byte
	// imageVariables names the image in each variable that a settings file
	// declares to hold one.
	imageVariables map[variable]string
}

type variable struct{ deployment, name string }

// Generate makes one operator of a source. It returns none if a finding blocks.
func Generate(source *Source, release Release) (*Operator, []*finding.Finding) {
	r := &report{}
	checkOmitted([]*Source{source}, r)
	op := load(source, r)
	if !r.blocked() {
		op.release(release, r)
		op.CSV.Spec.RelatedImages = declaredImages(release.RelatedImages, []*Operator{op}, r)
	}
	if !r.blocked() {
		op.defaultModes()
		op.fillRelatedImages()
		op.checkParts(r)
		op.checkWhole(r)
	}
	return r.result(op)
}

// Contents returns what a source would bring to a bundle, without a name or a
// version, and unchecked. It returns none if a finding blocks.
func Contents(source *Source) (*Operator, []*finding.Finding) {
	r := &report{}
	return r.result(load(source, r))
}

func load(source *Source, r *report) *Operator {
	op := fold(source, r)
	if !r.blocked() {
		op.applyValues(r)
		op.refreshRelated(r)
	}
	return op
}

// label names an operator in findings.
func (op *Operator) label() string { return op.source.label() }

func (op *Operator) strategy() *v1alpha1.StrategyDetailsDeployment {
	return &op.CSV.Spec.InstallStrategy.StrategySpec
}

// deployments returns the CSV's own, to be edited.
func (op *Operator) deployments() []*v1alpha1.StrategyDeploymentSpec {
	return pointers(op.strategy().DeploymentSpecs)
}

// deployment returns nil for a name that the CSV does not have.
func (op *Operator) deployment(name string) *v1alpha1.StrategyDeploymentSpec {
	all := op.strategy().DeploymentSpecs
	if i := slices.IndexFunc(all, func(d v1alpha1.StrategyDeploymentSpec) bool { return d.Name == name }); i >= 0 {
		return &all[i]
	}
	return nil
}

// annotate sets an annotation of the CSV, unless value is empty.
func (op *Operator) annotate(key, value string) {
	if value != "" {
		op.CSV.Annotations = with(op.CSV.Annotations, key, value)
	}
}

func containers(d *v1alpha1.StrategyDeploymentSpec) []*corev1.Container {
	pod := &d.Spec.Template.Spec
	return append(pointers(pod.Containers), pointers(pod.InitContainers)...)
}

func accountOf(d *v1alpha1.StrategyDeploymentSpec) string {
	pod := &d.Spec.Template.Spec
	return cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, render.DefaultAccount)
}

func pointers[T any](values []T) []*T {
	out := make([]*T, len(values))
	for i := range values {
		out[i] = &values[i]
	}
	return out
}

func with(values map[string]string, key, value string) map[string]string {
	if values == nil {
		values = map[string]string{}
	}
	values[key] = value
	return values
}

// distinct keeps the first of the values that have one key.
func distinct[T any, K comparable](values []T, key func(T) K) []T {
	seen := map[K]bool{}
	return slices.DeleteFunc(values, func(value T) bool {
		k := key(value)
		repeated := seen[k]
		seen[k] = true
		return repeated
	})
}

func itself[T any](value T) T { return value }

// report collects findings, so that one run tells of all faults.
type report struct{ findings []*finding.Finding }

func (r *report) add(f *finding.Finding) *finding.Finding {
	r.findings = append(r.findings, f)
	return f
}

func (r *report) invalid(object, format string, args ...any) *finding.Finding {
	return r.add(invalid(object, format, args...))
}

func (r *report) conflict(object, format string, args ...any) *finding.Finding {
	return r.add(finding.New(finding.ComponentConflict, object, format, args...))
}

func (r *report) leftOut(object, format string, args ...any) *finding.Finding {
	return r.add(finding.New(finding.ComponentPartLeftOut, object, format, args...).AsWarning())
}

func (r *report) doubtful(object, format string, args ...any) *finding.Finding {
	return r.add(finding.New(finding.ComponentPartDoubtful, object, format, args...).AsWarning())
}

func (r *report) blocked() bool { return len(finding.Blocking(r.findings)) > 0 }

func (r *report) result(op *Operator) (*Operator, []*finding.Finding) {
	if r.blocked() {
		op = nil
	}
	return op, distinct(r.findings, (*finding.Finding).Summary)
}

func invalid(object, format string, args ...any) *finding.Finding {
	return finding.New(finding.ComponentInvalid, object, format, args...)
}
