package compose

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
)

const (
	annotationInternal  = "operators.operatorframework.io/internal-objects"
	annotationInitial   = "operatorframework.io/initialization-resource"
	annotationNamespace = "operatorframework.io/suggested-namespace"
)

// Component is one of the operators in a merge.
type Component struct {
	*Source
	// Role is the value of its label app.kubernetes.io/component.
	Role string
}

// MergeOptions is what the command line says of a merge. Release.Replaces may be a version.
type MergeOptions struct {
	Release
	// PartOf and AppVersion are the values of labels. They default to the package and its version.
	PartOf, AppVersion string
	// These three reach into the base: its Deployments that serve webhooks, its
	// operator's container, and its first owned CRD.
	WebhookImage string
	Env          []corev1.EnvVar
	CRDDisplay   string

	Annotations map[string]string
	// VisibleCRDs, if there are any, make all others internal.
	VisibleCRDs         []string
	IgnoreRelatedImages bool
	// SharedGroups and SharedAccounts may belong to several components.
	SharedGroups, SharedAccounts []string
	Overrides                    *Overrides
}

// Merge makes one operator of a base, which may be empty, and components. It
// returns none if a finding blocks.
func Merge(base *Source, components []Component, o MergeOptions) (*Operator, []*finding.Finding) {
	r := &report{}
	checkComponents(base, components, r)
	op := load(base, r)
	all, sources, split := []*Operator{op}, []*Source{base}, false
	for _, c := range components {
		all, sources, split = append(all, load(c.Source, r)), append(sources, c.Source), split || c.Split
	}
	checkOmitted(sources, r)
	if r.blocked() {
		return r.result(nil)
	}
	op.adjustBase(o, r)
	for i, part := range all {
		if i > 0 && len(part.deployments()) == 0 {
			r.invalid(part.label(), "has no Deployment, and so no image").WithRemedy("put manifests that need none in the base")
		}
		part.checkParts(r)
	}
	checkConflicts(all, o, r)
	op.releaseMerged(o, r)
	if o.Overrides != nil {
		// The components are held to the modes that the result will have.
		op.CSV.Spec.InstallModes = first(o.Overrides.installModes, op.CSV.Spec.InstallModes)
	}
	op.mergeModes(all[1:], r)
	op.CSV.Spec.RelatedImages = declaredImages(o.RelatedImages, imageLists(all, o.IgnoreRelatedImages, r), r)
	if r.blocked() {
		return r.result(nil)
	}

	op.labelDeployments("deployment", op.mergeLabels(o), r)
	for i, c := range components {
		all[i+1].labelDeployments(c.Role, op.mergeLabels(o), r)
	}
	op.mergeAnnotations(all, o, r)
	for _, part := range all[1:] {
		op.absorb(part, r)
	}
	op.mergeRequirements(all, r)
	op.source = &Source{Origin: op.CSV.Name, Split: split}
	op.finishMerged(o.Overrides, r)
	return r.result(op)
}

func checkComponents(base *Source, components []Component, r *report) {
	for _, name := range repeated(components, func(c Component) string { return c.Name }) {
		r.conflict("", "two components have the name %s", name).WithRemedy("give them as NAME=SOURCE")
	}
	for _, name := range base.Settings.Components {
		if !slices.ContainsFunc(components, func(c Component) bool { return c.Name == name }) {
			r.invalid(base.label(), "needs the component %s, which is missing", name).WithRemedy("add it as %s=SOURCE", name)
		}
	}
	for _, c := range components {
		if c.Empty() {
			r.invalid(c.label(), "is missing: %s holds no objects", c.Origin).WithRemedy("check the command that made it")
		}
	}
}

func (op *Operator) adjustBase(o MergeOptions, r *report) {
	if owned := op.CSV.Spec.CustomResourceDefinitions.Owned; o.CRDDisplay != "" && len(owned) > 0 {
		owned[0].DisplayName = o.CRDDisplay
	} else if o.CRDDisplay != "" {
		r.leftOut(op.label(), "owns no CRD, so --crd-display has no effect")
	}
	if o.WebhookImage == "" && len(o.Env) == 0 {
		return
	}
	main, c, fault := op.operatorContainer()
	if fault != nil {
		r.add(fault)
		return
	}
	for _, v := range o.Env {
		*variableOf(c, v.Name) = v
	}
	used := o.WebhookImage == "" || o.WebhookImage == c.Image
	for _, w := range op.CSV.Spec.WebhookDefinitions {
		if d := op.deployment(w.DeploymentName); o.WebhookImage != "" && d != nil && d != main && len(containers(d)) > 0 {
			containers(d)[0].Image, used = o.WebhookImage, true
		}
	}
	if !used {
		r.leftOut(op.label(), "has no Deployment for webhooks beside the operator's, so --webhook-image-name has no effect")
	}
}

func (op *Operator) releaseMerged(o MergeOptions, r *report) {
	replaced, err := semver.Parse(strings.TrimPrefix(o.Replaces, "v"))
	if err == nil {
		o.Replaces = ""
	}
	if op.release(o.Release, r); err == nil {
		op.CSV.Spec.Replaces = op.nameFor(replaced)
	}
}

// mergeModes holds each component to the modes of the base. Where the base has
// none, they are those that all components support.
func (op *Operator) mergeModes(parts []*Operator, r *report) {
	if len(op.CSV.Spec.InstallModes) == 0 {
		common := slices.Clone(InstallModes)
		for _, part := range parts {
			supported := part.modes()
			if len(part.CSV.Spec.InstallModes) == 0 {
				supported = []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeAllNamespaces}
			}
			common = slices.DeleteFunc(common, func(mode v1alpha1.InstallModeType) bool { return !slices.Contains(supported, mode) })
		}
		op.setModes(first(common, []v1alpha1.InstallModeType{v1alpha1.InstallModeTypeAllNamespaces}))
	}
	for _, part := range parts {
		for _, mode := range op.modes() {
			switch {
			case slices.Contains(part.modes(), mode):
			case len(part.CSV.Spec.InstallModes) > 0:
				r.conflict(part.label(), "lacks the install mode %s of the merged CSV; it supports %v", mode, part.modes()).
					WithRemedy("choose modes that all components support with --install-modes, or in --csv-overrides if that has any")
			case mode != v1alpha1.InstallModeTypeAllNamespaces:
				r.doubtful(part.label(), "does not say whether it supports the install mode %s", mode)
			}
		}
	}
}

func imageLists(all []*Operator, onlyBase bool, r *report) []*Operator {
	if !onlyBase {
		return all
	}
	for _, part := range all[1:] {
		if len(part.CSV.Spec.RelatedImages) > 0 {
			r.leftOut(part.label(), "its relatedImages are left out, as asked")
		}
	}
	return all[:1]
}

func (op *Operator) mergeAnnotations(all []*Operator, o MergeOptions, r *report) {
	if own := op.examples(r); len(own) > 0 && op.CSV.Annotations[annotationInitial] == "" {
		op.annotate(annotationInitial, string(encode(own[0])))
	}
	examples, internal := []json.RawMessage{}, []string{}
	var owned []string
	for _, part := range all {
		examples = append(examples, part.examples(r)...)
		var names []string
		if text := part.CSV.Annotations[annotationInternal]; text != "" && json.Unmarshal([]byte(text), &names) != nil {
			r.leftOut(part.label(), "its annotation %s is left out: it is not a JSON array of names", annotationInternal)
		}
		internal = append(internal, names...)
		for _, crd := range part.CSV.Spec.CustomResourceDefinitions.Owned {
			owned = append(owned, crd.Name)
		}
	}
	for _, name := range o.VisibleCRDs {
		if !slices.Contains(owned, name) {
			r.doubtful("--visible-crds-list", "no component owns the CRD %s", name)
		}
	}
	if len(o.VisibleCRDs) > 0 {
		internal = slices.DeleteFunc(append([]string{}, owned...), func(name string) bool { return slices.Contains(o.VisibleCRDs, name) })
	}
	if len(internal)+len(o.VisibleCRDs) > 0 {
		op.annotate(annotationInternal, string(encode(distinct(internal, itself))))
	}
	op.annotate(annotationExamples, string(encode(examples)))
	op.annotate(annotationNamespace, o.Namespace)
	for key, value := range o.Annotations {
		op.annotate(key, value)
	}
	for prefix, usual := range map[string]string{"operatorframework.io/arch.": "amd64", "operatorframework.io/os.": "linux"} {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(op.CSV.Labels)), func(key string) bool { return strings.HasPrefix(key, prefix) }) {
			op.CSV.Labels = with(op.CSV.Labels, prefix+usual, "supported")
		}
	}
}

// absorb appends what makes a component work, and tells of the rest.
func (op *Operator) absorb(part *Operator, r *report) {
	to, from := &op.CSV.Spec, &part.CSV.Spec
	s, more := op.strategy(), part.strategy()
	s.DeploymentSpecs = append(s.DeploymentSpecs, more.DeploymentSpecs...)
	s.Permissions = append(s.Permissions, more.Permissions...)
	s.ClusterPermissions = append(s.ClusterPermissions, more.ClusterPermissions...)
	to.WebhookDefinitions = append(to.WebhookDefinitions, from.WebhookDefinitions...)
	to.CustomResourceDefinitions.Owned = append(to.CustomResourceDefinitions.Owned, from.CustomResourceDefinitions.Owned...)
	to.APIServiceDefinitions.Owned = append(to.APIServiceDefinitions.Owned, from.APIServiceDefinitions.Owned...)
	to.NativeAPIs = distinct(append(to.NativeAPIs, from.NativeAPIs...), itself)
	to.Keywords = distinct(append(to.Keywords, from.Keywords...), itself)
	op.Manifests = distinct(append(op.Manifests, part.Manifests...), identify)
	maps.Copy(op.imageVariables, part.imageVariables)
	if lost := op.unmerged(part); len(lost) > 0 {
		r.leftOut(part.label(), "the merged CSV speaks for itself, and leaves out its %s", strings.Join(lost, "; "))
	}
}

// merged are the keys of a CSV's spec that a merge carries over.
var merged = []string{
	"install", "webhookdefinitions", "customresourcedefinitions", "apiservicedefinitions", "nativeAPIs",
	"keywords", "minKubeVersion", "relatedImages", "installModes",
}

// unmerged lists what a component says of itself and the merged CSV does not repeat.
func (op *Operator) unmerged(part *Operator) []string {
	spec, _ := untyped(part.CSV.Spec).(map[string]any)
	own, _ := untyped(op.CSV.Spec).(map[string]any)
	if part.source.base == nil {
		delete(spec, "version")
	}
	maps.DeleteFunc(spec, func(key string, value any) bool {
		return slices.Contains(merged, key) || isEmpty(value) || same(value, own[key])
	})
	others := func(values, kept map[string]string, but ...string) []string {
		return slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(key string) bool {
			return values[key] == kept[key] || slices.Contains(but, key)
		})
	}
	var out []string
	note := func(what string, keys []string) {
		if len(keys) > 0 {
			out = append(out, what+" "+strings.Join(keys, ", "))
		}
	}
	note("fields", slices.Sorted(maps.Keys(spec)))
	note("annotations", others(part.CSV.Annotations, op.CSV.Annotations, annotationExamples, annotationInternal, annotationProperties))
	note("labels", others(part.CSV.Labels, op.CSV.Labels))
	note("bundle annotations", part.Metadata.Others())
	return out
}

func identify(m bundle.Manifest) string { return m.GVK.GroupKind().String() + " " + m.Name }

func (op *Operator) finishMerged(overrides *Overrides, r *report) {
	slices.SortStableFunc(op.Manifests, func(a, b bundle.Manifest) int { return cmp.Compare(identify(a), identify(b)) })
	if overrides != nil {
		op.override(overrides, r)
	}
	if overrides == nil || !overrides.setsRelatedImages {
		op.fillRelatedImages()
	}
	// The warnings were given for each component.
	again := &report{}
	op.checkParts(again)
	for _, name := range repeated(op.CSV.Spec.RelatedImages, func(e relatedImage) string { return e.Name }) {
		if name != "" {
			again.conflict(op.label(), "has the related image name %s twice", name)
		}
	}
	r.findings = append(r.findings, finding.Blocking(again.findings)...)
	op.checkWhole(r)
}
