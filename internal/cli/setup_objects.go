package cli

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

func identify(o *unstructured.Unstructured) catalogs.Object {
	kind := o.GroupVersionKind()
	return catalogs.Object{Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (s *setup) render(context.Context) (err error) {
	s.Values.CreateNamespace = true
	if s.Values, err = s.flags.over(s.Values); err != nil {
		return err
	}
	s.objects, err = s.Objects()
	return err
}

func (s *setup) export(ctx context.Context) (err error) {
	s.Namespace = cmp.Or(s.namespace, chart.DefaultNamespace)
	if s.Values, err = chart.DefaultValues(); err != nil {
		return err
	}
	if err := s.render(ctx); err != nil {
		return err
	}
	var p page
	for _, object := range s.objects {
		p.line("---")
		if err := encode(&p.Buffer, formatYAML, object.Object); err != nil {
			return err
		}
	}
	_, err = p.WriteTo(s.out)
	return err
}

// check has the API server try each object, so that a refusal leaves nothing half done.
func (s *setup) check(ctx context.Context) error {
	if s.Values.Monitoring.Enabled {
		if served, err := s.serves(ctx, schema.GroupVersion{Group: "monitoring.coreos.com", Version: "v1"}); err != nil {
			return err
		} else if !served {
			return refusal("the cluster has no ServiceMonitors").WithRemedy("install the Prometheus Operator first, or pass --monitoring=false")
		}
	}
	namespace, err := s.client.Namespaces.Find(ctx, "", s.Namespace)
	if err != nil {
		return err
	}
	if namespace != nil {
		// Its Pod Security level is its owner's business: other pods may run there.
		s.objects = slices.DeleteFunc(s.objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Namespace" })
	}
	for _, object := range s.objects {
		trial := object.DeepCopy()
		if namespace == nil && trial.GetNamespace() != "" {
			trial.SetNamespace("default") // A dry run needs one that exists.
		}
		if err := kube.Holding[metadata](s.client, identify(trial)).Apply(ctx, trial, true); err != nil {
			return refusal("%s cannot be written; nothing was changed", ref(identify(object))).Because(finding.From(err, "", ""))
		}
	}
	return nil
}

func (s *setup) describe(context.Context) error {
	verb, v := "Setting up", s.Values
	if s.found != nil {
		verb = "Updating"
	}
	s.say("%s davit in namespace %s, as cluster-admin:", verb, s.Namespace)
	s.say("  %s of %s", count(v.Replicas, "pod"), s.managerImage())
	s.say("  the catalogs of namespace %s are global", v.GlobalNamespace)
	if v.Defaults.Groups {
		s.say("  default OperatorGroups in the namespaces %s and %s", v.Defaults.OperatorsNamespace, s.Namespace)
	}
	if v.Defaults.Catalog {
		s.say("  the public catalog %s", v.Defaults.CatalogImage)
	}
	if s.dryRun {
		for _, object := range s.objects {
			s.say("Would write %s", ref(identify(object)))
		}
	}
	return nil
}

// managerImage is the image with the tag that the chart gave it.
func (s *setup) managerImage() string {
	for _, object := range s.objects {
		containers, _, _ := unstructured.NestedSlice(object.Object, "spec", "template", "spec", "containers")
		for _, container := range containers {
			image, _, _ := unstructured.NestedString(container.(map[string]any), "image")
			return image
		}
	}
	return s.Values.Image
}

func (s *setup) apply(ctx context.Context) error {
	for _, object := range s.objects {
		// Once the binding exists, the next run counts on the values.
		if object.GetKind() == "ClusterRoleBinding" {
			if err := s.keepValues(ctx); err != nil {
				return err
			}
		}
		if err := kube.Holding[metadata](s.client, identify(object)).Apply(ctx, object, false); err != nil {
			return err
		}
	}
	return nil
}

// prune removes what earlier values asked for.
func (s *setup) prune(ctx context.Context) error {
	all, err := chart.Removable(s.Namespace)
	if err != nil {
		return err
	}
	wanted := collect(s.objects, identify)
	for _, object := range collect(all, identify) {
		if !slices.Contains(wanted, object) {
			if err := s.deleteObject(ctx, object); err != nil {
				return err
			}
		}
	}
	return nil
}
