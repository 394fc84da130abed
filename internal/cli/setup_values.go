package cli

import (
	"cmp"
	"context"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/cli/kube"
)

const (
	// valuesSecret keeps how the values differ from the chart's, so that a newer
	// davit brings its own defaults. It is a Secret because a proxy's URL may be one.
	valuesSecret = "davit-setup"
	valuesFormat = "1"
)

// deployed is a davit that setup, Helm or a GitOps tool has installed.
type deployed struct {
	// home is its namespace.
	home string
	// helmRelease is empty unless Helm did.
	helmRelease string
}

// findDeployed returns nil if there is none. The binding is the only object whose place is known.
func (a *app) findDeployed(ctx context.Context) (*deployed, error) {
	bindings := kube.Of[rbacv1.ClusterRoleBinding](a.client, rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"), "clusterrolebindings")
	binding, err := bindings.Find(ctx, "", chart.Manager)
	if binding == nil || len(binding.Subjects) == 0 {
		return nil, err
	}
	found := &deployed{home: binding.Subjects[0].Namespace, helmRelease: binding.Annotations["meta.helm.sh/release-name"]}
	if a.namespace != "" && a.namespace != found.home {
		return nil, refusal("davit is set up in namespace %s, not in %s", found.home, a.namespace).
			WithRemedy("leave out -n; a cluster has only one davit")
	}
	return found, nil
}

func (s *setup) findEarlier(ctx context.Context) (err error) {
	s.Namespace = cmp.Or(s.namespace, chart.DefaultNamespace)
	if s.found, err = s.findDeployed(ctx); s.found == nil {
		return err
	}
	s.Namespace = s.found.home
	if s.found.helmRelease != "" {
		return refusal("Helm installed this davit, as the release %s in namespace %s", s.found.helmRelease, s.Namespace).
			WithRemedy("use `helm upgrade`, or `helm uninstall` first, which keeps all operators")
	}
	return nil
}

// startValues finds the values that the flags are laid over: those of the
// last run, or else those that suit the cluster.
func (s *setup) startValues(ctx context.Context) (err error) {
	if s.Values, err = chart.DefaultValues(); err != nil {
		return err
	}
	kept, err := s.secrets().Get(ctx, s.Namespace, valuesSecret)
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return err
	case err != nil && s.found != nil && !s.flags.reset:
		return refusal("this davit was not installed by `davit setup`, so its settings are not known").
			WithRemedy("upgrade it the way it was installed, or give all settings again with --reset-values")
	case err != nil || s.flags.reset:
		return s.suitCluster(ctx)
	case string(kept.Data["format"]) != valuesFormat:
		return refusal("Secret %s/%s has the format %q, and this davit reads %s", s.Namespace, valuesSecret, kept.Data["format"], valuesFormat).
			WithRemedy("use a newer davit, or give all settings again with --reset-values")
	}
	if s.Values, err = s.Values.With(kept.Data["values"]); err != nil {
		return refusal("the settings in Secret %s/%s cannot be read: %v", s.Namespace, valuesSecret, err).
			WithRemedy("use a newer davit, or give all settings again with --reset-values")
	}
	return nil
}

func (s *setup) suitCluster(ctx context.Context) error {
	v := &s.Values
	okd, err := s.serves(ctx, schema.GroupVersion{Group: "config.openshift.io", Version: "v1"})
	if err != nil {
		return err
	}
	if okd {
		v.GlobalNamespace, v.Defaults.OperatorsNamespace = "openshift-marketplace", "openshift-operators"
	}
	s.suitOLM()
	// A cluster that has had OLM or davit has the defaults that its administrator wants.
	used, err := s.serves(ctx, v1alpha1.SchemeGroupVersion)
	if used {
		v.Defaults.Groups, v.Defaults.Catalog = false, false
	}
	return err
}

func (a *app) serves(ctx context.Context, api schema.GroupVersion) (bool, error) {
	_, err := a.client.Kinds(ctx, api)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

func (a *app) secrets() kube.Resource[corev1.Secret] {
	return kube.Of[corev1.Secret](a.client, corev1.SchemeGroupVersion.WithKind("Secret"), "secrets")
}

// keepValues stores the values for the next run.
func (s *setup) keepValues(ctx context.Context) error {
	defaults, err := chart.DefaultValues()
	if err != nil {
		return err
	}
	changes, err := s.Values.Over(defaults)
	if err != nil {
		return err
	}
	return s.secrets().Apply(ctx, &corev1.Secret{
		TypeMeta:   s.secrets().Type(),
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: valuesSecret},
		Data:       map[string][]byte{"format": []byte(valuesFormat), "values": changes},
	}, false)
}
