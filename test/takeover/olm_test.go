package takeover

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/certificate"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

// olm writes into one namespace what OLM would have. It uses nothing of package
// render, since the point is that davit copes with what it would not have written.
type olm struct {
	*rig.Namespace
	// targets are those of its group, and empty for all.
	targets []string
}

func (w *world) namespace(name string, targets ...string) olm {
	o := olm{&rig.Namespace{TB: w.TB, Client: w.client, Name: name, Catalog: "examples", CatalogNamespace: rig.Global}, targets}
	o.Must(client.IgnoreAlreadyExists(o.Client.Create(o.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})))
	return o
}

func (o olm) group() olm {
	group := o.Group("group", o.targets...)
	group.Status = operatorsv1.OperatorGroupStatus{Namespaces: strings.Split(strings.Join(o.targets, ","), ","), LastUpdated: new(metav1.Now())}
	o.status(group)
	return o
}

func (o olm) write(manager string, objects ...client.Object) {
	o.Helper()
	for _, object := range objects {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{"olm.managed": "true"}))
		o.Must(o.Client.Create(o.Context(), object, client.FieldOwner(manager)))
	}
}

func (o olm) status(object client.Object) {
	o.Helper()
	o.Must(o.Client.Status().Update(o.Context(), object))
}

func reference(kind string, owner metav1.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "operators.coreos.com/v1alpha1", Kind: kind, Name: owner.GetName(), UID: owner.GetUID()}}
}

func labelled(of *csv, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: labels.Set{"olm.owner": of.Name, "olm.owner.namespace": of.Namespace, "olm.owner.kind": "ClusterServiceVersion"}}
}

func owned(of *csv, name string) metav1.ObjectMeta {
	meta := labelled(of, name)
	meta.Namespace, meta.OwnerReferences = of.Namespace, reference("ClusterServiceVersion", of)
	return meta
}

func (o olm) grant(meta metav1.ObjectMeta, account string, rules []rbacv1.PolicyRule) []client.Object {
	subjects := []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: o.Name, Name: account}}
	if meta.Namespace == "" {
		return []client.Object{
			&rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules},
			&rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}},
		}
	}
	return []client.Object{
		&rbacv1.Role{ObjectMeta: meta, Rules: rules},
		&rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}},
	}
}

// install leaves op running, without a Subscription.
func (o olm) install(op fixture.Operator) {
	c := op.CSV()
	c.Namespace, c.Finalizers = o.Name, []string{"operators.coreos.com/csv-cleanup"}
	c.Annotations = map[string]string{
		"olm.operatorGroup": "group", "olm.operatorNamespace": o.Name, "olm.targetNamespaces": strings.Join(o.targets, ","),
		"operatorframework.io/properties": fmt.Sprintf(`{"properties":[{"type":"olm.package","value":{"packageName":%q,"version":%q}}]}`, op.Package, op.Version),
	}
	o.write("catalog", c, op.CRD())
	o.write("catalog", &corev1.ServiceAccount{ObjectMeta: owned(c, op.Package)})
	strategy := c.Spec.InstallStrategy.StrategySpec
	for _, p := range strategy.ClusterPermissions {
		o.write("catalog", o.grant(labelled(c, c.Name+"-OLMsClusterHash"), op.Package, p.Rules)...)
	}
	name, rules := c.Name+"-"+op.Package+"-OLMsHash", strategy.Permissions[0].Rules
	o.write("catalog", o.grant(owned(c, name), op.Package, rules)...)
	if len(o.targets) == 0 {
		namespaces := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"get", "list", "watch"}}
		o.write("olm", o.grant(labelled(c, name), op.Package, append(slices.Clone(rules), namespaces))...)
	}
	for _, target := range o.targets {
		if target != o.Name {
			o.promote(c, target, name, rules)
		}
	}

	d := &appsv1.Deployment{ObjectMeta: owned(c, op.Package), Spec: *strategy.DeploymentSpecs[0].Spec.DeepCopy()}
	d.Labels["olm.deployment-spec-hash"], d.Spec.RevisionHistoryLimit = "OLMsHash", new(int32(1))
	pod := &d.Spec.Template
	pod.Annotations = maps.Clone(c.Annotations)
	pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: "OPERATOR_CONDITION_NAME", Value: c.Name})
	if len(c.Spec.WebhookDefinitions)+len(c.Spec.APIServiceDefinitions.Owned) > 0 {
		o.serve(c, d)
	}
	o.write("olm", d)
	o.awaitPods(d.Name)
	c.SetPhase(v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonInstallSuccessful, "done by OLM", new(metav1.Now()))
	o.status(c)
}

func (o olm) awaitPods(deployment string) {
	rig.Await(o.Namespace, deployment, func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas > 0 })
}

func (o olm) promote(c *csv, target, name string, rules []rbacv1.PolicyRule) {
	twin := &csv{ObjectMeta: metav1.ObjectMeta{Namespace: target, Name: c.Name, Labels: labels.Set{"olm.copiedFrom": o.Name}}, Spec: c.Spec}
	o.write("olm", twin)
	meta := owned(twin, name)
	meta.Labels["olm.copiedFrom"] = o.Name
	o.write("olm", o.grant(meta, c.Spec.InstallStrategy.StrategySpec.Permissions[0].ServiceAccountName, rules)...)
}

// issue returns the data of a Service's Secret, and the hash of its CA.
func (o olm) issue(service string, suffixes ...string) (map[string][]byte, string) {
	const lifetime = 730 * 24 * time.Hour
	ca, err := certificate.NewCA("olm", time.Now(), lifetime)
	o.Must(err)
	var hosts []string
	for _, suffix := range suffixes {
		hosts = append(hosts, service+"."+o.Name+suffix)
	}
	pair, err := ca.Sign(hosts, time.Now(), lifetime)
	o.Must(err)
	return map[string][]byte{"tls.crt": pair.Cert, "tls.key": pair.Key, "olmCAKey": ca.Cert}, fmt.Sprintf("%x", sha256.Sum256(ca.Cert))
}

func (o olm) serve(c *csv, d *appsv1.Deployment) {
	service, pod := d.Name+"-service", &d.Spec.Template
	data, hash := o.issue(service, "", ".svc")
	pod.Annotations["olmcahash"] = hash
	for _, m := range [][3]string{{"apiservice-cert", "/apiserver.local.config/certificates", "apiserver"}, {"webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"}} {
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: m[0], MountPath: m[1]})
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: m[0], VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{
			SecretName: service + "-cert", Items: []corev1.KeyToPath{{Key: "tls.crt", Path: m[2] + ".crt"}, {Key: "tls.key", Path: m[2] + ".key"}},
		}}})
	}
	// davit would not write this, so that a Deployment which it rewrites restarts.
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "displaced", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})

	subjects, reader := []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: o.Name, Name: d.Name}}, metav1.ObjectMeta{Namespace: "kube-system", Name: service + "-auth-reader"}
	o.write("olm", o.grant(owned(c, service+"-cert"), d.Name, []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{service + "-cert"}, Verbs: []string{"get"}},
	})...)
	o.write("olm",
		&corev1.Secret{ObjectMeta: owned(c, service+"-cert"), Type: corev1.SecretTypeTLS, Data: data},
		&corev1.Service{ObjectMeta: owned(c, service), Spec: corev1.ServiceSpec{
			Selector: pod.Labels, Ports: []corev1.ServicePort{{Port: fixture.ServingPort, TargetPort: intstr.FromInt32(fixture.ServingPort)}},
		}},
		&rbacv1.ClusterRoleBinding{ObjectMeta: labelled(c, service+"-system:auth-delegator"), Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:auth-delegator"}},
		&rbacv1.RoleBinding{ObjectMeta: reader, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "extension-apiserver-authentication-reader"}},
	)
	for _, w := range c.Spec.WebhookDefinitions {
		o.call(c, w, data["olmCAKey"])
	}
	for _, api := range c.Spec.APIServiceDefinitions.Owned {
		o.write("olm", &apiregistrationv1.APIService{ObjectMeta: labelled(c, api.GetName()), Spec: apiregistrationv1.APIServiceSpec{
			Group: api.Group, Version: api.Version, GroupPriorityMinimum: 2000, VersionPriority: 15, CABundle: data["olmCAKey"],
			Service: &apiregistrationv1.ServiceReference{Namespace: o.Name, Name: service, Port: &api.ContainerPort},
		}})
	}
}

func (o olm) call(c *csv, w v1alpha1.WebhookDescription, ca []byte) {
	meta := labelled(c, "")
	meta.GenerateName = w.GenerateName + "-"
	meta.Labels["olm.webhook-description-generate-name"], meta.Labels["olm.webhook-description-hash"] = w.GenerateName, "OLMsHash"
	switch w.Type {
	case v1alpha1.ValidatingAdmissionWebhook:
		hook := w.GetValidatingWebhook(o.Name, nil, ca)
		hook.TimeoutSeconds = new(int32(7)) // The operator has edited it since.
		o.write("olm", &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: meta, Webhooks: []admissionv1.ValidatingWebhook{hook}})
	case v1alpha1.MutatingAdmissionWebhook:
		o.write("olm", &admissionv1.MutatingWebhookConfiguration{ObjectMeta: meta, Webhooks: []admissionv1.MutatingWebhook{w.GetMutatingWebhook(o.Name, nil, ca)}})
	case v1alpha1.ConversionWebhook:
		live := rig.Get[crd](o.Namespace, w.ConversionCRDs[0])
		patch := client.MergeFrom(live.DeepCopy())
		live.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: w.AdmissionReviewVersions,
			ClientConfig: &apiextensionsv1.WebhookClientConfig{CABundle: ca, Service: &apiextensionsv1.ServiceReference{
				Namespace: o.Name, Name: w.DeploymentName + "-service", Path: w.WebhookPath, Port: &w.ContainerPort,
			}},
		}}
		o.Must(o.Client.Patch(o.Context(), live, patch, client.FieldOwner("olm")))
	}
}

// subscribed installs op through a Subscription, whose status has no plan yet.
func (o olm) subscribed(op fixture.Operator, edits ...func(*v1alpha1.SubscriptionSpec)) *subscription {
	o.install(op)
	sub := o.Subscribe(op.Package, edits...)
	sub.Status = v1alpha1.SubscriptionStatus{InstalledCSV: op.Name(), CurrentCSV: op.Name(), State: v1alpha1.SubscriptionStateAtLatest, LastUpdated: metav1.Now()}
	o.status(sub)
	return sub
}

// plan makes one for the whole namespace. next has the CSV that each Subscription gets by it.
func (o olm) plan(name string, phase v1alpha1.InstallPlanPhase, next map[*subscription]string) {
	ip := &installPlan{ObjectMeta: o.Meta(name), Spec: v1alpha1.InstallPlanSpec{Approval: v1alpha1.ApprovalAutomatic, Approved: true, Generation: 1}}
	if phase == v1alpha1.InstallPlanPhaseRequiresApproval {
		ip.Spec.Approval, ip.Spec.Approved = v1alpha1.ApprovalManual, false
	}
	for sub, name := range next {
		ip.OwnerReferences = append(ip.OwnerReferences, reference("Subscription", sub)...)
		ip.Spec.ClusterServiceVersionNames = append(ip.Spec.ClusterServiceVersionNames, name)
	}
	o.write("catalog", ip)
	ip.Status = v1alpha1.InstallPlanStatus{Phase: phase, CatalogSources: []string{o.Catalog}}
	o.status(ip)
	for sub, name := range next {
		sub.Status.CurrentCSV, sub.Status.InstallPlanRef, sub.Status.LastUpdated = name, &corev1.ObjectReference{Namespace: o.Name, Name: ip.Name, UID: ip.UID}, metav1.Now()
		o.status(sub)
	}
}

// controller runs a Deployment with the label of one of OLM's.
func (o olm) controller(app, account string, replicas int32, args ...string) {
	o.Must(client.IgnoreAlreadyExists(o.Client.Create(o.Context(), &corev1.ServiceAccount{ObjectMeta: o.Meta(account)})))
	meta := metav1.ObjectMeta{Namespace: o.Name, Name: app, Labels: labels.Set{"app": app}}
	o.Create(&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: corev1.PodSpec{
			ServiceAccountName: account, Containers: []corev1.Container{{Name: app, Image: "registry.invalid/olm", Args: args}},
		}},
	}})
	o.awaitPods(app)
}

// offer makes operators, oldest first, the content of the catalog's ConfigMap.
func (o olm) offer(operators ...fixture.Operator) {
	var csvs []*csv
	heads := map[string]fixture.Operator{}
	for _, op := range operators {
		csvs, heads[op.Package] = append(csvs, op.CSV()), op
	}
	var crds []*crd
	var packages string
	for _, pkg := range slices.Sorted(maps.Keys(heads)) {
		crds = append(crds, heads[pkg].CRD())
		packages += fmt.Sprintf("- {packageName: %s, channels: [{name: stable, currentCSV: %s}]}\n", pkg, heads[pkg].Name())
	}
	data := map[string]string{"packages": packages, "customResourceDefinitions": string(fixture.YAML(o.TB, crds)), "clusterServiceVersions": string(fixture.YAML(o.TB, csvs))}
	o.Must(client.IgnoreAlreadyExists(o.Client.Create(o.Context(), &corev1.ConfigMap{ObjectMeta: o.Meta(o.Catalog)})))
	rig.Edit(o.Namespace, o.Catalog, func(cm *corev1.ConfigMap) { cm.Data = data })
}

// source serves the ConfigMap of its name from a pod.
func (o olm) source(name, state string) {
	source := &v1alpha1.CatalogSource{ObjectMeta: o.Meta(name), Spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeConfigmap, ConfigMap: name}}
	o.Create(source)
	source.Status.GRPCConnectionState = &v1alpha1.GRPCConnectionState{LastObservedState: state, LastConnectTime: metav1.Now()}
	source.Status.RegistryServiceStatus = &v1alpha1.RegistryServiceStatus{ServiceName: name, ServiceNamespace: o.Name, CreatedAt: metav1.Now()}
	o.status(source)
	meta := metav1.ObjectMeta{Namespace: o.Name, Name: name, Labels: labels.Set{"olm.catalogSource": name}, OwnerReferences: reference("CatalogSource", source)}
	rig.Await[corev1.ServiceAccount](o.Namespace, "default", nil)
	o.write("catalog",
		&corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "server", Image: "registry.invalid/server"}}}},
		&corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Selector: meta.Labels, Ports: []corev1.ServicePort{{Port: 50051}}}})
}
