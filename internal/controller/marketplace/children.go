package marketplace

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
)

// child reads the object of the owner's name into into. It halts at one that is another's.
func (p *pass) child(ctx context.Context, from client.Reader, kind, namespace string, into client.Object) (found bool, _ error) {
	switch err := from.Get(ctx, client.ObjectKey{Namespace: namespace, Name: p.key.Name}, into); {
	case err != nil:
		return false, client.IgnoreNotFound(err)
	case !p.kind.owns(p.key, into):
		return true, pending("%s %s exists but belongs to a different object", kind, p.key.Name)
	}
	return true, nil
}

// shape makes cs what w asks for. Its other fields, such as the priority, are left to people.
func (p *pass) shape(cs *v1alpha1.CatalogSource, w wish, tokenVersion string) {
	for key := range strings.SplitSeq(cs.Annotations[davit.AnnotationCopiedLabels], ",") {
		delete(cs.Labels, key)
	}
	for _, labels := range []map[string]string{w.labels, p.kind.ownerLabels(p.key)} {
		for key, value := range labels {
			metav1.SetMetaDataLabel(&cs.ObjectMeta, key, value)
		}
	}
	for key, value := range map[string]string{
		davit.AnnotationOrder: w.hash(p.owner), davit.AnnotationTokenVersion: tokenVersion,
		davit.AnnotationCopiedLabels: strings.Join(slices.Sorted(maps.Keys(w.labels)), ","),
	} {
		if delete(cs.Annotations, key); value != "" {
			metav1.SetMetaDataAnnotation(&cs.ObjectMeta, key, value)
		}
	}
	cs.Spec.SourceType, cs.Spec.Address, cs.Spec.DisplayName, cs.Spec.Publisher = davit.SourceTypeMarketplace, "", w.displayName, w.publisher
}

// keepCatalog creates or corrects the CatalogSource. live is empty if there is none.
func (p *pass) keepCatalog(ctx context.Context, live *v1alpha1.CatalogSource, w wish) error {
	secret := secretMetadata()
	if w.secret != "" {
		if err := p.local.Get(ctx, client.ObjectKey{Namespace: p.key.Namespace, Name: w.secret}, secret); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	cs := live.DeepCopy()
	cs.Namespace, cs.Name = p.owner.target(), p.key.Name
	switch p.shape(cs, w, secret.ResourceVersion); {
	case live.UID == "":
		return p.createCatalog(ctx, cs)
	case cluster.Malformed(live) != nil:
		return p.remove(ctx, v1alpha1.CatalogSourceKind, live)
	case equality.Semantic.DeepEqual(cs, live):
		return nil
	}
	return wrap("updating", v1alpha1.CatalogSourceKind, cs, p.Cached.Patch(ctx, cs, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{})))
}

func (p *pass) createCatalog(ctx context.Context, cs *v1alpha1.CatalogSource) error {
	var namespace corev1.Namespace
	switch err := p.Cached.Get(ctx, client.ObjectKey{Name: cs.Namespace}, &namespace); {
	case apierrors.IsNotFound(err) || namespace.DeletionTimestamp != nil:
		return pending("Namespace %s does not exist, or is being deleted. Next: create it, or correct spec.targetNamespace", cs.Namespace)
	case err != nil:
		return err
	}
	return wrap("creating", v1alpha1.CatalogSourceKind, cs, p.Cached.Create(ctx, cs))
}

// dropCatalogs deletes the owner's CatalogSources outside a namespace.
func (p *pass) dropCatalogs(ctx context.Context, except string) error {
	var sources v1alpha1.CatalogSourceList
	if err := p.Cached.List(ctx, &sources, client.MatchingLabels(p.kind.ownerLabels(p.key))); err != nil {
		return err
	}
	for _, cs := range sources.Items {
		if cs.Namespace != except && p.kind.owns(p.key, &cs) {
			if err := p.remove(ctx, v1alpha1.CatalogSourceKind, &cs); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepDeployment is for scripts that wait on one. With no replicas it is Available at once.
func (p *pass) keepDeployment(ctx context.Context, live *appsv1.Deployment) error {
	if live.UID == "" {
		d := p.deployment()
		return wrap("creating", "Deployment", d, p.Direct.Create(ctx, d))
	}
	if ptr.Deref(live.Spec.Replicas, 1) == 0 {
		return nil
	}
	d := live.DeepCopy()
	d.Spec.Replicas = new(int32(0))
	return wrap("scaling", "Deployment", d, p.Direct.Patch(ctx, d, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{})))
}

func (p *pass) deployment() *appsv1.Deployment {
	pods := map[string]string{p.kind.podLabel: p.key.Name}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.key.Namespace, Name: p.key.Name, Labels: p.kind.ownerLabels(p.key), Annotations: map[string]string{
			"kubernetes.io/description": "Runs nothing. It exists while davit-manager serves the packages of the " + p.kind.Kind + " of this name.",
		}},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: pods},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: pods},
				// Admission judges the template even so.
				Spec: corev1.PodSpec{
					AutomountServiceAccountToken: new(false),
					SecurityContext:              &corev1.PodSecurityContext{RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
					Containers: []corev1.Container{{
						Name: "never-runs", Image: p.Image, Args: []string{"--version"},
						SecurityContext: &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}},
					}},
				},
			},
		},
	}
}

func (p *pass) dropDeployment(ctx context.Context, from client.Reader) error {
	var d appsv1.Deployment
	if err := from.Get(ctx, p.key, &d); err != nil || !p.kind.owns(p.key, &d) {
		return client.IgnoreNotFound(err)
	}
	return p.remove(ctx, "Deployment", &d)
}

func (p *pass) remove(ctx context.Context, kind string, child client.Object) error {
	if child.GetDeletionTimestamp() != nil {
		return nil
	}
	return wrap("deleting", kind, child, client.IgnoreNotFound(p.Direct.Delete(ctx, child, client.Preconditions{UID: new(child.GetUID())})))
}

func wrap(doing, kind string, child client.Object, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", doing, finding.Ref(kind, child.GetNamespace(), child.GetName()), err)
}

func secretMetadata() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
}
