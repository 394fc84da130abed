package compose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/lint"
	"github.com/davit/davit/internal/render"
)

// checkParts holds for each component by itself, and again for a merged operator.
func (op *Operator) checkParts(r *report) {
	op.checkDeployments(r)
	op.checkServers(r)
	op.checkOwned(r)
	op.checkManifests(r)
}

// repeated returns the keys that come more than once.
func repeated[T any](values []T, key func(T) string) []string {
	var out []string
	counts := map[string]int{}
	for _, value := range values {
		if counts[key(value)]++; counts[key(value)] == 2 {
			out = append(out, key(value))
		}
	}
	return out
}

func (op *Operator) checkDeployments(r *report) {
	for _, name := range repeated(op.deployments(), func(d *v1alpha1.StrategyDeploymentSpec) string { return d.Name }) {
		r.conflict(op.label(), "has the Deployment %s twice", name)
	}
	for _, d := range op.deployments() {
		if len(d.Spec.Template.Spec.Containers) == 0 {
			r.invalid(op.label(), "the Deployment %s has no container, and so no image", d.Name)
		}
		for _, c := range containers(d) {
			if c.Image == "" {
				r.invalid(op.label(), "the container %s of the Deployment %s has no image", c.Name, d.Name).
					WithRemedy("give it one in the manifests, or by the flag %s", FlagOperatorImage)
			}
		}
		if !selects(d, d) {
			r.invalid(op.label(), "the selector of the Deployment %s does not match the labels of its pods", d.Name)
		}
	}
}

// selects reports whether the selector of d matches the pods of other.
func selects(d, other *v1alpha1.StrategyDeploymentSpec) bool {
	selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
	return err == nil && !selector.Empty() && selector.Matches(labels.Set(other.Spec.Template.Labels))
}

func (op *Operator) checkServers(r *report) {
	webhooks := op.CSV.Spec.WebhookDefinitions
	for _, name := range repeated(webhooks, func(w v1alpha1.WebhookDescription) string { return w.GenerateName }) {
		r.conflict(op.label(), "has the webhook %s twice", name)
	}
	for _, w := range webhooks {
		if op.deployment(w.DeploymentName) == nil {
			r.invalid(op.label(), "the webhook %s has no Deployment: none is named %q", w.GenerateName, w.DeploymentName)
		}
		for _, rule := range w.Rules {
			for _, group := range rule.APIGroups {
				if lint.OffLimits(group, rule.Resources) {
					r.invalid(op.label(), "the webhook %s intercepts the group %s, with which it could prevent its own removal, so no install accepts it", w.GenerateName, group).
						WithRemedy("narrow its rules, or have the operator create it")
				}
			}
		}
	}
	for _, api := range op.CSV.Spec.APIServiceDefinitions.Owned {
		if op.deployment(api.DeploymentName) == nil {
			r.invalid(op.label(), "the APIService %s has no Deployment: none is named %q", api.GetName(), api.DeploymentName)
		}
	}
	for _, s := range render.Servers(op.CSV) {
		if ports := distinct(slices.Clone(s.Ports), func(p corev1.ServicePort) int32 { return p.Port }); len(ports) < len(s.Ports) {
			r.conflict(op.label(), "sends one port of the Deployment %s to two target ports, and an install makes one Service for it", s.Deployment).
				WithRemedy("call each target on a port of its own")
		}
	}
}

func (op *Operator) checkOwned(r *report) {
	owned := op.CSV.Spec.CustomResourceDefinitions.Owned
	for _, crd := range repeated(owned, func(c v1alpha1.CRDDescription) string { return c.Name + " " + c.Version }) {
		r.conflict(op.label(), "lists the CRD %s twice", crd)
	}
	shipped := map[string]*definition{}
	for _, m := range op.Manifests {
		if crd := (&definition{}); m.GVK.GroupKind() == crdKind && (&object{Manifest: m}).decode(crd, r) {
			shipped[m.Name] = crd
		}
	}
	var missing []string
	for _, c := range owned {
		switch crd := shipped[c.Name]; {
		case crd == nil:
			missing = append(missing, c.Name)
		case !slices.ContainsFunc(crd.versions(), func(v crdVersion) bool { return v.Name == c.Version }):
			r.invalid(op.label(), "owns version %q of the CRD %s, which its manifest lacks", c.Version, c.Name)
		case c.Kind != crd.Spec.Names.Kind:
			r.invalid(op.label(), "owns the CRD %s as the kind %q, and its manifest says %s", c.Name, c.Kind, crd.Spec.Names.Kind)
		}
	}
	if len(missing) > 0 {
		f := r.invalid(op.label(), "there is no manifest for these CRDs that it owns: %s", finding.List(distinct(missing, itself))).
			WithRemedy("run its generator with --dump-crds, add the CRDs to its manifests, or pass them to a merge with --crds-dir")
		f.Warning = op.source.Split
	}
}

// checkManifests asks the code that installs.
func (op *Operator) checkManifests(r *report) {
	csv := &v1alpha1.ClusterServiceVersion{}
	for _, m := range op.Manifests {
		for _, f := range render.Bundle(render.Input{Bundle: &bundle.Bundle{CSV: csv, Manifests: []bundle.Manifest{m}}}).Findings {
			f.Object, f.Remedy = cmp.Or(m.File, op.label()), ""
			f.Message = "has " + strings.TrimPrefix(f.Message, "ships ")
			switch f.Code {
			case finding.KindNotServed, finding.CRDNotConvertible:
				f.AsWarning() // Old releases are still built for old clusters.
			case finding.KindNotInstallable:
				f.WithRemedy("have the operator create it, or leave it out with --omit %s/%s", m.GVK.Kind, m.Name)
			}
			r.add(f)
		}
	}
}

// checkWhole holds for what is about to be written.
func (op *Operator) checkWhole(r *report) {
	csv := op.CSV
	if len(op.deployments()) == 0 {
		r.invalid(op.label(), "has no Deployment, and so no image")
	}
	if len(validation.IsDNS1123Subdomain(csv.Name))+len(validation.IsValidLabelValue(csv.Name)) > 0 {
		r.invalid(csv.Name, "is not a usable name for a CSV: it may have up to 63 lower-case letters, digits, dots and dashes").
			WithRemedy("pass another --package, or set `name` in %s", SettingsFile)
	}
	if len(validation.IsDNS1123Label(op.Metadata.Package)) > 0 {
		r.invalid(csv.Name, "%q is not a usable name for a package: it may have up to 63 lower-case letters, digits and dashes", op.Metadata.Package).
			WithRemedy("pass another --package")
	}
	if csv.Spec.Replaces == csv.Name || slices.Contains(csv.Spec.Skips, csv.Name) {
		r.invalid(csv.Name, "replaces or skips itself")
	}
	if strategy := csv.Spec.InstallStrategy.StrategyName; strategy != v1alpha1.InstallStrategyNameDeployment {
		r.invalid(csv.Name, "has the install strategy %q, and needs %q", strategy, v1alpha1.InstallStrategyNameDeployment)
	}
	modes := op.modes()
	if len(modes) == 0 {
		r.invalid(csv.Name, "supports no install mode").WithRemedy("pass --install-modes")
	}
	for _, w := range csv.Spec.WebhookDefinitions {
		if w.Type == v1alpha1.ConversionWebhook && len(modes) > 0 && modes[0] != v1alpha1.InstallModeTypeAllNamespaces {
			r.conflict(csv.Name, "has the conversion webhook %s, which allows no install mode but AllNamespaces", w.GenerateName).
				WithRemedy("pass --install-modes AllNamespaces")
		}
	}
	for _, image := range op.Images() {
		if _, err := name.ParseReference(image); err != nil {
			r.invalid(csv.Name, "%q is not an image reference", image)
		}
	}
	if _, err := op.Properties(op.Metadata.Package); err != nil {
		r.add(finding.From(err, finding.ComponentInvalid, csv.Name))
	}
}
