package compose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/finding"
)

// The keys of Source.Values that need no settings.
const (
	FlagOperatorImage = "operator-image"
	FlagPullPolicy    = "pull-policy"
)

const annotationImage = "containerImage"

// applyValues puts the values of flags into the operator's container. A flag
// without one leaves what the manifests say.
func (op *Operator) applyValues(r *report) {
	source := op.source
	values, variables := maps.Clone(source.Values), source.Settings.Variables()
	known := append(slices.Sorted(maps.Keys(variables)), FlagOperatorImage, FlagPullPolicy)
	for _, flag := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(known, flag) {
			r.invalid(op.label(), "has no flag %s; it has %s", flag, finding.List(distinct(finding.Nearest(flag, known), itself)))
		}
	}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	d, c, fault := op.operatorContainer()
	if fault != nil {
		if len(values)+len(variables) > 0 {
			r.add(fault)
		}
		return
	}
	if c.Image == "" && values[FlagOperatorImage] == "" && source.Image != "" {
		// Manifests cannot know the name of the image that they are in.
		values = with(values, FlagOperatorImage, source.Image)
	}
	op.setImages(d, c, values)
	if policy := corev1.PullPolicy(values[FlagPullPolicy]); policy != "" {
		if c.ImagePullPolicy = policy; !slices.Contains([]corev1.PullPolicy{corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}, policy) {
			r.invalid(op.label(), "the pull policy %q is not Always, IfNotPresent or Never", policy)
		}
	}
	for _, flag := range slices.Sorted(maps.Keys(variables)) {
		v := variableOf(c, variables[flag])
		if values[flag] != "" {
			v.Value, v.ValueFrom = values[flag], nil
		}
		if _, isImage := source.Settings.Images[flag]; isImage && v.Value == "" && v.ValueFrom == nil {
			r.doubtful(op.label(), "the variable %s has no image", v.Name).WithRemedy("give %s a value", flag)
		}
	}
}

// setImages also reaches whatever else ran or named the image that a flag
// replaces. Where the operator ran that, it follows the operator's flag; where
// operands shared it and now differ, it stays.
func (op *Operator) setImages(d *v1alpha1.StrategyDeploymentSpec, c *corev1.Container, values map[string]string) {
	type change struct {
		place      *string
		old, image string
	}
	settings := op.source.Settings
	variables := settings.Variables()
	for _, flag := range slices.Sorted(maps.Keys(variables)) {
		variableOf(c, variables[flag]) // Adding one later would move the others.
	}
	changes := []change{{&c.Image, c.Image, values[FlagOperatorImage]}}
	next := map[string]string{}
	for _, flag := range slices.Sorted(maps.Keys(settings.Images)) {
		v := variableOf(c, variables[flag])
		op.imageVariables[variable{d.Name, v.Name}] = cmp.Or(op.source.Package(), d.Name) + "-" + strings.TrimSuffix(strings.TrimSuffix(flag, "-name"), "-image")
		changes = append(changes, change{&v.Value, v.Value, values[flag]})
		if other, shared := next[v.Value]; shared && other != values[flag] {
			next[v.Value] = ""
		} else {
			next[v.Value] = values[flag]
		}
	}
	next[c.Image] = values[FlagOperatorImage]
	maps.DeleteFunc(next, func(old, _ string) bool { return !strings.ContainsAny(old, "/:") })
	op.replaceImages(next)
	changes = slices.DeleteFunc(changes, func(c change) bool { return c.image == "" })
	for _, c := range changes {
		*c.place = c.image
	}
	for _, c := range changes {
		op.renameRelated(c.old, c.image)
	}
	op.annotate(annotationImage, values[FlagOperatorImage])
}

// variableOf returns the entry that counts for a name, which it adds if there is none.
func variableOf(c *corev1.Container, name string) *corev1.EnvVar {
	for i, v := range slices.Backward(c.Env) {
		if v.Name == name {
			return &c.Env[i]
		}
	}
	c.Env = append(c.Env, corev1.EnvVar{Name: name})
	return &c.Env[len(c.Env)-1]
}

// operatorContainer finds where the operator itself runs, or says why it cannot.
func (op *Operator) operatorContainer() (*v1alpha1.StrategyDeploymentSpec, *corev1.Container, *finding.Finding) {
	settings, pkg := op.source.Settings, op.source.Package()
	names := deploymentNames(op)
	i := pick(names, settings.Deployment, pkg, pkg+"-operator", pkg+"-controller-manager")
	if i < 0 {
		return nil, nil, undecided(op.label(), "Deployment", settings.Deployment, names)
	}
	d := op.deployments()[i]
	pod := &d.Spec.Template
	names = nil
	for _, c := range pod.Spec.Containers {
		names = append(names, c.Name)
	}
	if i = pick(names, settings.Container, pod.Annotations["kubectl.kubernetes.io/default-container"], "manager", "operator", d.Name); i < 0 {
		return nil, nil, undecided(op.label(), "container", settings.Container, names)
	}
	return d, &pod.Spec.Containers[i], nil
}

// pick returns the index of the wanted name. With no wish it takes the only
// name, or the first of the usual ones.
func pick(names []string, wanted string, usual ...string) int {
	if wanted != "" {
		return slices.Index(names, wanted)
	}
	if len(names) == 1 {
		return 0
	}
	for _, name := range usual {
		if i := slices.Index(names, name); i >= 0 {
			return i
		}
	}
	return -1
}

func undecided(object, what, wanted string, names []string) *finding.Finding {
	switch {
	case len(names) == 0:
		return invalid(object, "has no %s to take the operator's image and variables", what)
	case wanted != "":
		return invalid(object, "has no %s %s; it has %s", what, wanted, finding.List(names))
	}
	return invalid(object, "it is not clear which %s is the operator's: %s", what, finding.List(names)).
		WithRemedy("name it with --%[1]s, or as `%[1]s` in %[2]s", strings.ToLower(what), SettingsFile)
}
