package catalogsource

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
)

// templateRecheck is how soon a template follows an upgrade of the cluster, of which no event tells.
const templateRecheck = 5 * time.Minute

var variable = regexp.MustCompile(`\{[^{}]*\}`)

// filled is an image template with the variables that are known filled in.
type filled struct {
	image   string
	unknown []string
}

// templateOf returns the image template of a source, or "".
func templateOf(cs *v1alpha1.CatalogSource) string {
	if cs.Spec.SourceType != v1alpha1.SourceTypeGrpc || cluster.Malformed(cs) != nil {
		return ""
	}
	return strings.TrimSpace(cs.Annotations[davit.AnnotationImageTemplate])
}

func fill(template string, kube *version.Version) filled {
	image := strings.NewReplacer(
		"{kube_major_version}", fmt.Sprint(kube.Major()),
		"{kube_minor_version}", fmt.Sprint(kube.Minor()),
		"{kube_patch_version}", fmt.Sprint(kube.Patch()),
	).Replace(template)
	return filled{image: image, unknown: variable.FindAllString(image, -1)}
}

// awaitsImage reports whether a template is about to give a source its first image.
func awaitsImage(cs *v1alpha1.CatalogSource) bool {
	template := templateOf(cs)
	return template != "" && cs.Spec.Image == "" && cs.Spec.Address == "" && len(fill(template, version.MajorMinor(0, 0)).unknown) == 0
}

// applyTemplate sets spec.image, in cs too. It returns nil for a source without a template.
func (c *statusController) applyTemplate(ctx context.Context, cs *v1alpha1.CatalogSource) (*filled, error) {
	template := templateOf(cs)
	if template == "" {
		return nil, nil
	}
	info, err := c.cluster.ServerVersionWithContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's version: %w", err)
	}
	kube, err := version.ParseGeneric(info.GitVersion)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's version: %w", err)
	}
	f := fill(template, kube)
	if len(f.unknown) > 0 || f.image == cs.Spec.Image {
		return &f, nil
	}
	patch := client.MergeFromWithOptions(cs.DeepCopy(), client.MergeFromWithOptimisticLock{})
	cs.Spec.Image = f.image
	return &f, c.client.Patch(ctx, cs, patch)
}

func (s *status) template(f *filled) {
	if f == nil {
		s.remove(davit.ConditionTemplatesHaveResolved, davit.ConditionResolvedImage)
		return
	}
	value, reason, message := metav1.ConditionTrue, davit.ReasonAllTemplatesResolved, "every variable of the image template has a value"
	if len(f.unknown) > 0 {
		value, reason = metav1.ConditionFalse, davit.ReasonUnableToResolve
		message = invalid("spec.image stays as it is, because the annotation %s has unknown variables: %s", davit.AnnotationImageTemplate, finding.List(f.unknown)).
			WithRemedy("use {kube_major_version}, {kube_minor_version} and {kube_patch_version}").Error()
	}
	s.set(davit.ConditionTemplatesHaveResolved, value, reason, finding.StatusText(message))
	s.set(davit.ConditionResolvedImage, value, reason, finding.StatusText(f.image))
}
