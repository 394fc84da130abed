package csv

import (
	"context"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/render"
)

// keepServers writes what the pods that answer webhooks and APIServices need,
// and returns their certificates and when those next change.
func (c *Controller) keepServers(ctx context.Context, s *surroundings, callers []render.Resource) (map[string]certificate.Rotation, time.Duration, error) {
	certificates := map[string]certificate.Rotation{}
	var after time.Duration
	for _, server := range render.Servers(s.csv) {
		rotation, wait, err := c.keepCertificate(ctx, s, server, callers)
		if err != nil {
			return nil, 0, err
		}
		certificates[server.Deployment], after = rotation, wake.Sooner(after, wait)
		objects := server.RBAC()
		for _, o := range objects {
			if err := c.avoidNamesake(ctx, s.csv.Namespace, o); err != nil {
				return nil, 0, err
			}
		}
		if err := c.keep(ctx, append(objects, server.Service())...); err != nil {
			return nil, 0, err
		}
	}
	return certificates, after, nil
}

func (c *Controller) keepCertificate(ctx context.Context, s *surroundings, server render.Server, callers []render.Resource) (certificate.Rotation, time.Duration, error) {
	var rotation certificate.Rotation
	live, err := c.uncached(ctx, server.Secret(rotation))
	if err != nil {
		return rotation, 0, err
	}
	if live != nil {
		rotation = render.Rotation(live.(*corev1.Secret))
	}
	asked := s.csv.Status.CertsRotateAt
	// The API server needs none but the first two, and a certificate from OLM may have no more.
	hosts := server.Hosts()
	in := certificate.Situation{Hosts: hosts[:2], Spare: hosts[2:], Now: s.now.Time, Requested: asked != nil && !asked.After(s.now.Time)}
	if in.Trusted, err = c.trusted(ctx, s, server, callers); err != nil {
		return rotation, 0, err
	}
	var d appsv1.Deployment
	if err := c.Cached.Get(ctx, client.ObjectKey{Namespace: s.csv.Namespace, Name: server.Deployment}, &d, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return rotation, 0, err
	}
	in.RolledOut = d.Spec.Template.Annotations[render.AnnotationCAHash] == render.CAHash(rotation) &&
		d.Status.ObservedGeneration >= d.Generation && d.Status.Replicas == d.Status.UpdatedReplicas && ptr.Deref(d.Status.TerminatingReplicas, 0) == 0
	rotation, wait, err := rotation.Advance(in)
	if err == nil {
		_, _, err = c.write(ctx, live, server.Secret(rotation))
	}
	return rotation, wait, err
}

// trusted returns the CA bundle of each object that calls the server.
func (c *Controller) trusted(ctx context.Context, s *surroundings, server render.Server, callers []render.Resource) ([][]byte, error) {
	var bundles [][]byte
	for _, caller := range callers {
		if service, ca := render.Called(caller); service == render.ServiceName(server.Deployment) {
			bundles = append(bundles, ca)
		}
	}
	crds, err := c.ownedCRDs(ctx, s.csv)
	for _, crd := range crds {
		if config := render.ConvertedBy(crd, s.csv); config != nil && config.Service.Name == render.ServiceName(server.Deployment) {
			bundles = append(bundles, config.CABundle)
		}
	}
	return bundles, err
}

// avoidNamesake renames a binding outside the namespace if the same operator,
// installed elsewhere, has its usual name.
func (c *Controller) avoidNamesake(ctx context.Context, namespace string, binding render.Resource) error {
	if len(binding.GetOwnerReferences()) > 0 {
		return nil
	}
	usual := binding.GetName()
	holder, err := c.live(ctx, binding)
	if err != nil {
		return err
	}
	binding.SetName(usual + "-" + namespace)
	renamed, err := c.live(ctx, binding)
	var subjects []rbacv1.Subject
	switch b := holder.(type) {
	case *rbacv1.RoleBinding:
		subjects = b.Subjects
	case *rbacv1.ClusterRoleBinding:
		subjects = b.Subjects
	}
	if renamed == nil && !slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool { return s.Namespace != namespace }) {
		binding.SetName(usual)
	}
	return err
}

// prepareConverters makes the Services and certificates for which a running
// plan waits before it writes CRDs. Those of the old version stay as they are.
func (c *Controller) prepareConverters(ctx context.Context, s *surroundings) error {
	for _, server := range render.Servers(s.csv) {
		converts := slices.ContainsFunc(s.csv.Spec.WebhookDefinitions, func(w v1alpha1.WebhookDescription) bool {
			return w.Type == v1alpha1.ConversionWebhook && w.DeploymentName == server.Deployment
		})
		if !converts || server.Spec == nil {
			continue
		}
		callers, err := c.callers(ctx, s)
		if err == nil {
			_, _, err = c.keepCertificate(ctx, s, server, callers)
		}
		if err != nil {
			return err
		}
		desired := render.Resource(server.Service())
		live, err := c.uncached(ctx, desired)
		if err != nil {
			return err
		}
		if live != nil {
			desired = render.Adopt(live, desired)
		}
		if _, _, err := c.write(ctx, live, desired); err != nil {
			return err
		}
	}
	return nil
}

// removeLegacy deletes what early releases of OLM made for the APIServices of
// the CSV or its predecessors. Not all of it is cached, so only an install looks.
func (c *Controller) removeLegacy(ctx context.Context, s *surroundings) error {
	if s.phase() == v1alpha1.CSVPhaseSucceeded {
		return nil
	}
	var found []render.Resource
	for _, o := range render.Legacy(s.csv) {
		live, err := c.uncached(ctx, o)
		if err != nil {
			return err
		}
		if live == nil {
			continue
		}
		if owner, labelled := render.LabelledOwner(live); labelled && owner.Namespace == s.csv.Namespace && s.operator.Has(owner.Name) {
			found = append(found, live)
		}
	}
	return removeWith(ctx, c.Writer.Direct, found)
}

// noteCertificates tells in the status when the first of them is due.
func (s *surroundings) noteCertificates(certificates map[string]certificate.Rotation) {
	status := &s.csv.Status
	var due *metav1.Time
	for _, rotation := range certificates {
		if at := rotation.Due(); due == nil || at.Before(due.Time) {
			due = &metav1.Time{Time: at}
		}
	}
	switch {
	case due == nil:
		status.CertsRotateAt, status.CertsLastUpdated = nil, nil
	case !due.Equal(status.CertsRotateAt):
		status.CertsRotateAt, status.CertsLastUpdated = due, &s.now
	}
}
