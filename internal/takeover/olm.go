// Package takeover decides what taking a cluster over from OLM, and handing it
// back, changes. It is pure. The command line and the manager both go by it.
package takeover

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	packages "github.com/davit/davit/api/packages/v1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

const (
	// Selector finds OLM's two Deployments and their pods, upstream and on OpenShift.
	Selector = labelApp + " in (" + olmOperator + ", " + catalogOperator + ")"
	// AnnotationReplicas has the replicas of such a Deployment while davit keeps it stopped.
	AnnotationReplicas = davit.Prefix + "replicas-before-takeover"

	// PlanFieldManager is the name of OLM's program that runs plans.
	PlanFieldManager = "catalog"
	// CSVFieldManager is the name of the one that runs CSVs.
	CSVFieldManager = "olm"

	labelApp        = "app"
	olmOperator     = "olm-operator"
	catalogOperator = "catalog-operator"
)

// Controller is one of OLM's Deployments.
type Controller struct {
	*appsv1.Deployment
	// Pods counts those that have not ended. Its status leaves out the ones that are ending.
	Pods int
}

// NewController picks its pods from those of its namespace.
func NewController(d *appsv1.Deployment, pods []*corev1.Pod) Controller {
	c := Controller{Deployment: d}
	for _, pod := range pods {
		if ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; !ended && pod.Labels[labelApp] == d.Labels[labelApp] {
			c.Pods++
		}
	}
	return c
}

// Credential asks whether the pods of d could do OLM's work. Any tenant can
// give a Deployment OLM's label, and must not stop davit by that.
func Credential(d *appsv1.Deployment) *authorizationv1.SubjectAccessReview {
	return &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:   "system:serviceaccount:" + d.Namespace + ":" + cmp.Or(d.Spec.Template.Spec.ServiceAccountName, "default"),
		Groups: []string{"system:serviceaccounts", "system:serviceaccounts:" + d.Namespace, "system:authenticated"},
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "update", Group: v1alpha1.GroupName, Resource: "clusterserviceversions", Subresource: "status",
		},
	}}
}

// Ref names it.
func (c Controller) Ref() string { return finding.Ref("Deployment", c.Namespace, c.Name) }

// Replicas is how many pods it is to have.
func (c Controller) Replicas() int32 { return ptr.Deref(c.Spec.Replicas, 1) }

// Live reports whether it writes, or is about to.
func (c Controller) Live() bool { return c.Replicas() > 0 || c.Pods > 0 }

// FormerReplicas is how many pods it gets when the cluster is handed back.
func (c Controller) FormerReplicas() int32 {
	noted, _ := strconv.ParseInt(c.Annotations[AnnotationReplicas], 10, 16) // It has none if someone else stopped it.
	return cmp.Or(c.Replicas(), max(int32(noted), 1))
}

// flag returns the value of one that Go's flag package or pflag would read.
func (c Controller) flag(name string) (value string) {
	for _, container := range c.Spec.Template.Spec.Containers {
		args := slices.Concat(container.Command, container.Args)
		for i, arg := range args {
			switch key, attached, joined := strings.Cut(arg, "="); {
			case key != "-"+name && key != "--"+name:
			case joined:
				value = attached
			case i+1 < len(args):
				value = args[i+1]
			}
		}
		for _, env := range container.Env {
			if from := env.ValueFrom; from != nil && from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace" {
				env.Value = c.Namespace
			}
			value = strings.ReplaceAll(value, "$("+env.Name+")", env.Value)
		}
	}
	return value
}

// OLM is the controllers that a cluster has, running or not.
type OLM []Controller

// Live reports whether any is.
func (o OLM) Live() bool { return slices.ContainsFunc(o, Controller.Live) }

// Refusal says why davit does not run, or returns nil if it may.
func (o OLM) Refusal() *finding.Finding {
	i := slices.IndexFunc(o, Controller.Live)
	if i < 0 {
		return nil
	}
	return finding.New(finding.OLMRunning, o[i].Ref(), "is OLM's and is not stopped, and davit does not run beside OLM").
		WithRemedy("take over with `davit setup`, or remove davit with `davit teardown --hand-back`")
}

// GlobalNamespace is the one whose catalogs all see, or "" if that is not known.
func (o OLM) GlobalNamespace() string { return o.flag(catalogOperator, "namespace") }

// ProtectedNamespaces keep their copied CSVs. It is a comma list.
func (o OLM) ProtectedNamespaces() string { return o.flag(olmOperator, "protectedCopiedCSVNamespaces") }

func (o OLM) flag(app, name string) string {
	for _, c := range o {
		if c.Labels[labelApp] == app {
			return c.flag(name)
		}
	}
	return ""
}

// IsPackageServer reports whether csv is OLM's own, whose API davit serves.
// homes are further namespaces that only the administrator writes to.
func (o OLM) IsPackageServer(csv *v1alpha1.ClusterServiceVersion, homes ...string) bool {
	athome := slices.Contains(homes, csv.Namespace) || slices.ContainsFunc(o, func(c Controller) bool { return c.Namespace == csv.Namespace })
	return athome && !csv.IsCopied() && slices.ContainsFunc(csv.Spec.APIServiceDefinitions.Owned, func(api v1alpha1.APIServiceDescription) bool {
		return api.Group == packages.GroupVersion.Group
	})
}

// Keepers warns of what may undo the stopping of a controller.
func (o OLM) Keepers() (warnings []*finding.Finding) {
	for _, c := range o {
		if keeper := keeperOf(c); keeper != "" {
			warnings = append(warnings, finding.New(finding.OLMKept, c.Ref(), "is kept by %s, which may start it again; davit would then stop", keeper).
				WithRemedy("suspend that, or set the replicas to 0 there; do not have it prune OLM's CRDs, namespaces, groups or catalogs").AsWarning())
		}
	}
	return warnings
}

func keeperOf(d metav1.Object) string {
	labels := d.GetLabels()
	switch owner := metav1.GetControllerOf(d); {
	case owner != nil:
		return owner.Kind + " " + owner.Name
	case d.GetAnnotations()["argocd.argoproj.io/tracking-id"] != "" || labels["argocd.argoproj.io/instance"] != "":
		return "Argo CD"
	case labels["kustomize.toolkit.fluxcd.io/name"] != "" || labels["helm.toolkit.fluxcd.io/name"] != "":
		return "Flux"
	case labels["addonmanager.kubernetes.io/mode"] == "Reconcile":
		return "the add-on manager"
	case d.GetAnnotations()["meta.helm.sh/release-name"] != "":
		return "Helm"
	}
	return ""
}

// ClusterVersion is the part of OpenShift's that tells what its operator keeps running.
type ClusterVersion struct {
	Metadata struct{ Name string }
	Status   struct {
		Capabilities struct{ EnabledCapabilities, KnownCapabilities []string }
	}
}

// Refusal is nil if the cluster was installed without OLM. A release that does
// not know the capability always has OLM.
func (v *ClusterVersion) Refusal() *finding.Finding {
	const capability = "OperatorLifecycleManager"
	if c := v.Status.Capabilities; slices.Contains(c.KnownCapabilities, capability) && !slices.Contains(c.EnabledCapabilities, capability) {
		return nil
	}
	return finding.New(finding.OLMKept, finding.Ref("ClusterVersion", "", v.Metadata.Name), "includes OLM, so the cluster-version operator would start it again; nothing was changed").
		WithRemedy("use a cluster that was installed without the capability %s; `davit explain` works on this one", capability)
}
