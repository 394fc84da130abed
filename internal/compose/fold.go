package compose

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// folder moves into a CSV what a CSV can say, and leaves the rest as manifests.
type folder struct {
	*Operator
	*report
	objects []*object
	// home has the namespaces that the manifests install the operator in. It
	// is empty if they do not say.
	home map[string]bool
	// accounts are those of the Deployments.
	accounts map[string]bool
}

func fold(source *Source, r *report) *Operator {
	r.findings = append(r.findings, source.warnings...)
	op := &Operator{source: source, Metadata: source.metadata, scorecard: source.scorecard, imageVariables: map[variable]string{}}
	op.CSV = baseOf(source)
	op.Metadata.Declared = slices.Concat(op.Metadata.Declared, source.Settings.declared)
	f := &folder{Operator: op, report: r, home: map[string]bool{}, accounts: map[string]bool{}}
	f.gather()
	// Beside a finished CSV, roles and Services are manifests already.
	plain := len(f.of(deploymentKind, oldDeploymentKind)) > 0 || len(op.deployments()) == 0
	if plain {
		f.foldDeployments()
		f.findHome()
	}
	f.ownCRDs(plain)
	if plain || len(f.of(validatingKind, mutatingKind, apiServiceKind)) > 0 {
		f.foldServers()
	}
	if plain {
		f.foldRBAC()
		f.foldAccounts()
	}
	f.foldExamples()
	f.ship(plain)
	return op
}

// baseOf returns a copy of the source's CSV without what a cluster added, or an empty one.
func baseOf(source *Source) *v1alpha1.ClusterServiceVersion {
	csv := &v1alpha1.ClusterServiceVersion{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.ClusterServiceVersionAPIVersion, Kind: v1alpha1.ClusterServiceVersionKind},
	}
	if base := source.base; base != nil {
		csv.ObjectMeta = metav1.ObjectMeta{Name: base.Name, Namespace: base.Namespace, Labels: authored(base.Labels), Annotations: authored(base.Annotations)}
		csv.Spec = *base.Spec.DeepCopy()
	}
	csv.Spec.InstallStrategy.StrategyName = cmp.Or(csv.Spec.InstallStrategy.StrategyName, v1alpha1.InstallStrategyNameDeployment)
	return csv
}

// gather puts the objects in an order of its own, each once, so that their files do not matter.
func (f *folder) gather() {
	order := func(a, b *object) int {
		return cmp.Or(cmp.Compare(a.GVK.Kind, b.GVK.Kind), cmp.Compare(a.GVK.Group, b.GVK.Group),
			cmp.Compare(a.Name, b.Name), cmp.Compare(a.fields.GetNamespace(), b.fields.GetNamespace()))
	}
	var all []*object
	for _, m := range f.source.objects {
		all = append(all, newObject(m))
	}
	slices.SortStableFunc(all, order)
	for _, o := range all {
		hook := o.fields.GetAnnotations()["helm.sh/hook"]
		switch last := len(f.objects) - 1; {
		case f.omits(o):
			f.leftOut(o.File, "%s is left out, as asked", o)
		case o.is(namespaceKind):
			f.leftOut(o.File, "%s is left out: whoever installs the operator chooses its namespace", o)
		case strings.HasPrefix(hook, "test") && !strings.Contains(hook, ","):
			f.leftOut(o.File, "%s is left out: it is a Helm test", o)
		case o.labelled(render.LabelPromoted): // The manager derives it from a Role.
		case last < 0 || order(f.objects[last], o) != 0:
			f.objects = append(f.objects, o)
		case !bytes.Equal(f.objects[last].JSON, o.JSON):
			f.conflict(o.File, "%s is also in %s, with other content", o, f.objects[last].File).WithRemedy("keep one of the two")
		}
	}
}

func (f *folder) omits(o *object) bool {
	return slices.ContainsFunc(f.source.Settings.Omit, func(rule string) bool { return omitted(rule, o.Manifest) })
}

// omitted reports whether m is what a rule of the form KIND[/NAME] means.
func omitted(rule string, m bundle.Manifest) bool {
	kind, name, named := strings.Cut(rule, "/")
	return strings.EqualFold(kind, m.GVK.Kind) && (!named || name == m.Name)
}

// checkOmitted looks at all sources together, since a merge gives each of them every --omit.
func checkOmitted(sources []*Source, r *report) {
	var rules []string
	var objects []bundle.Manifest
	for _, s := range sources {
		rules, objects = append(rules, s.Settings.Omit...), append(objects, s.objects...)
	}
	for _, rule := range rules {
		if !slices.ContainsFunc(objects, func(m bundle.Manifest) bool { return omitted(rule, m) }) {
			r.doubtful("--omit "+rule, "matches no manifest").WithRemedy("write it as KIND or KIND/NAME, with the kind in the singular")
		}
	}
}

// loses warns of the parts of a folded object that have those names, if there are any.
func (f *folder) loses(o *object, parts string, names []string) {
	if len(names) > 0 {
		f.leftOut(o.File, "%s loses its %s, for which a CSV has no place: %s", o, parts, finding.List(names))
	}
}

// of returns the objects of those kinds that are not taken.
func (f *folder) of(kinds ...schema.GroupKind) []*object {
	return slices.DeleteFunc(slices.Clone(f.objects), func(o *object) bool { return o.taken || !o.is(kinds...) })
}

func (f *folder) foldDeployments() {
	folded := map[string]bool{}
	for _, o := range f.of(deploymentKind, oldDeploymentKind) {
		o.taken = true
		var d appsv1.Deployment
		if !o.decodeWhole(&d, f.report) {
			continue
		}
		if o.labelled(render.LabelDeploymentHash) {
			f.unrender(&d)
		}
		f.loses(o, "annotations", slices.Sorted(maps.Keys(authored(d.Annotations))))
		if d.Spec.Selector == nil && o.GVK.Version != appsv1.SchemeGroupVersion.Version {
			d.Spec.Selector = &metav1.LabelSelector{MatchLabels: maps.Clone(d.Spec.Template.Labels)} // The default of the beta versions.
		}
		if d.Namespace != "" {
			f.home[d.Namespace] = true
		}
		spec := v1alpha1.StrategyDeploymentSpec{Name: d.Name, Spec: d.Spec, Label: authored(d.Labels)}
		if old := f.deployment(d.Name); old != nil && !folded[d.Name] {
			*old = spec
		} else {
			f.strategy().DeploymentSpecs = append(f.strategy().DeploymentSpecs, spec)
		}
		folded[d.Name] = true
	}
	for _, d := range f.deployments() {
		f.accounts[accountOf(d)] = true
	}
	if len(f.home) > 1 {
		f.doubtful(f.label(), "has Deployments in the namespaces %s, and a CSV puts them all in one", finding.List(slices.Sorted(maps.Keys(f.home))))
	}
}

// unrender takes from an installed Deployment what its next install will add again.
func (f *folder) unrender(d *appsv1.Deployment) {
	d.Spec.RevisionHistoryLimit = nil
	pod := &d.Spec.Template
	maps.DeleteFunc(pod.Annotations, func(key, value string) bool {
		inherited, has := f.CSV.Annotations[key]
		return has && inherited == value
	})
	pod.Annotations = authored(pod.Annotations)
	for _, c := range pointers(pod.Spec.Containers) {
		c.Env = slices.DeleteFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == "OPERATOR_CONDITION_NAME" })
	}
}

// findHome asks the bindings where the Deployments name no namespace, as in much of Helm's output.
func (f *folder) findHome() {
	if len(f.home) > 0 {
		return
	}
	for _, o := range f.of(accountKind) {
		if namespace := o.fields.GetNamespace(); namespace != "" && f.accounts[o.Name] {
			f.home[namespace] = true
		}
	}
	if len(f.home) > 0 {
		return
	}
	for _, b := range f.bindings() {
		for _, s := range b.Subjects {
			if s.Kind == accountKind.Kind && s.Namespace != "" && f.accounts[s.Name] {
				f.home[s.Namespace] = true
			}
		}
	}
}

func (f *folder) isHome(namespace string) bool {
	if len(f.home) == 0 {
		return !strings.HasPrefix(namespace, "kube-") && !strings.HasPrefix(namespace, "openshift-")
	}
	return namespace == "" || f.home[namespace]
}

// ship makes manifests of all that the CSV does not stand for.
func (f *folder) ship(plain bool) {
	var last *object
	for _, o := range f.objects {
		if o.taken {
			continue
		}
		namespace := o.fields.GetNamespace()
		if plain && !f.isHome(namespace) && !o.is(crdKind, clusterRoleKind, clusterBinding) {
			f.invalid(o.File, "%s is in the namespace %s, and a bundle writes only to the operator's own", o, namespace).
				WithRemedy("move it there, have the operator create it, or leave it out with --omit %s/%s", o.GVK.Kind, o.Name)
			continue
		}
		m := o.shipped()
		if last == nil || last.GVK.GroupKind() != o.GVK.GroupKind() || last.Name != o.Name {
			f.Manifests = append(f.Manifests, m)
		} else if !bytes.Equal(f.Manifests[len(f.Manifests)-1].JSON, m.JSON) {
			f.conflict(o.File, "%s is in two namespaces with different content, and a bundle has one namespace", o).WithRemedy("rename one of the two")
		}
		last = o
	}
}
