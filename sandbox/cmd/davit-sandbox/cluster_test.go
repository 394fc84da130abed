package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/sandbox/sandboxtest"
)

var (
	cluster *sandboxtest.Cluster
	client  *kubernetes.Clientset

	create = metav1.CreateOptions{}
	get    = metav1.GetOptions{}
)

func TestMain(m *testing.M) {
	var err error
	if cluster, err = sandboxtest.Run(); err != nil {
		log.Fatal(err)
	}
	client = kubernetes.NewForConfigOrDie(cluster.Config)
	code := m.Run()
	if err := cluster.Stop(); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func TestVersionIsThatOfTheSource(t *testing.T) {
	want := requirements(t, "../../go.mod")["k8s.io/kubernetes"]
	got, err := client.Discovery().ServerVersion()
	check(t, err)
	if got.GitVersion != want || !strings.HasPrefix(want, "v"+got.Major+"."+got.Minor+".") {
		t.Errorf("got %#v, want %s", got, want)
	}
}

func TestWorkloadsRunAndEndWithTheirNamespace(t *testing.T) {
	t.Parallel()
	ctx, ns := t.Context(), newNamespace(t)
	apps := client.AppsV1()
	_, deploymentErr := apps.Deployments(ns).Create(ctx, deployment("web", "web"), create)
	_, setErr := apps.StatefulSets(ns).Create(ctx, &appsv1.StatefulSet{ObjectMeta: named("set"), Spec: appsv1.StatefulSetSpec{
		Selector: selector("set"), Template: template("set", "set"), Replicas: new(int32(2)),
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: named("data"), Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		}}},
	}}, create)
	_, daemonErr := apps.DaemonSets(ns).Create(ctx, &appsv1.DaemonSet{ObjectMeta: named("daemon"), Spec: appsv1.DaemonSetSpec{
		Selector: selector("daemon"), Template: template("daemon", "daemon"),
	}}, create)
	job := &batchv1.Job{ObjectMeta: named("job"), Spec: batchv1.JobSpec{Template: template("job", "job")}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, jobErr := client.BatchV1().Jobs(ns).Create(ctx, job, create)
	_, serviceErr := client.CoreV1().Services(ns).Create(ctx, &corev1.Service{ObjectMeta: named("web"), Spec: corev1.ServiceSpec{
		Selector: selector("web").MatchLabels, Ports: []corev1.ServicePort{{Port: 80}},
	}}, create)
	check(t, errors.Join(deploymentErr, setErr, daemonErr, jobErr, serviceErr))

	await(t, apps.Deployments(ns).Get, "web", func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == 1 })
	await(t, apps.StatefulSets(ns).Get, "set", func(s *appsv1.StatefulSet) bool { return s.Status.ReadyReplicas == 2 })
	await(t, apps.DaemonSets(ns).Get, "daemon", func(d *appsv1.DaemonSet) bool { return d.Status.NumberReady == 1 })
	await(t, client.BatchV1().Jobs(ns).Get, "job", func(j *batchv1.Job) bool { return j.Status.CompletionTime != nil })
	await(t, client.CoreV1().ConfigMaps(ns).Get, "kube-root-ca.crt", func(c *corev1.ConfigMap) bool {
		return c.Data["ca.crt"] == string(cluster.Config.CAData)
	})
	sandboxtest.Eventually(t, "the Service's endpoint", func() error {
		list, err := client.DiscoveryV1().EndpointSlices(ns).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=web"})
		check(t, err)
		if len(list.Items) != 1 || len(list.Items[0].Endpoints) != 1 || !*list.Items[0].Endpoints[0].Conditions.Ready {
			return fmt.Errorf("got %v", list.Items)
		}
		return nil
	})

	check(t, client.CoreV1().Namespaces().Delete(ctx, ns, metav1.DeleteOptions{}))
	awaitGone(t, client.CoreV1().Namespaces().Get, ns)
}

// The node's own tests cannot tell whether the API server accepts these statuses.
func TestFailingPodsAreReportedAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	pods := client.CoreV1().Pods(metav1.NamespaceDefault)
	for name, tc := range map[string]struct {
		image  string
		policy corev1.RestartPolicy
		want   string
	}{
		"missing":    {"a:missing", corev1.RestartPolicyAlways, "ImagePullBackOff"},
		"crash":      {"a:crash", corev1.RestartPolicyAlways, "CrashLoopBackOff"},
		"crash-once": {"a:crash", corev1.RestartPolicyNever, "Error"},
	} {
		plain := &corev1.Pod{ObjectMeta: named(name), Spec: template(name, tc.image).Spec}
		withInit := &corev1.Pod{ObjectMeta: named(name + "-init"), Spec: template(name, "a").Spec}
		withInit.Spec.InitContainers = []corev1.Container{{Name: "init", Image: tc.image}}
		for _, pod := range []*corev1.Pod{plain, withInit} {
			pod.Spec.RestartPolicy = tc.policy
			_, err := pods.Create(t.Context(), pod, create)
			check(t, err)
			await(t, pods.Get, pod.Name, func(p *corev1.Pod) bool { return strings.Contains(p.Status.String(), "Reason:"+tc.want+",") })
			check(t, pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
			awaitGone(t, pods.Get, pod.Name)
		}
	}
}

func TestAccountsAreBoundByAggregatedRoles(t *testing.T) {
	t.Parallel()
	ctx, ns := t.Context(), newNamespace(t)
	token, err := client.CoreV1().ServiceAccounts(ns).CreateToken(ctx, "default", &authenticationv1.TokenRequest{}, create)
	check(t, err)
	config := rest.AnonymousClientConfig(cluster.Config)
	config.BearerToken = token.Status.Token
	list := func() error {
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(ns).List(ctx, metav1.ListOptions{})
		return err
	}
	if err := list(); !apierrors.IsForbidden(err) {
		t.Fatalf("without a role: got %v, want Forbidden", err)
	}
	_, err = client.RbacV1().RoleBindings(ns).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: named("view"),
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "default"}},
	}, create)
	check(t, err)
	sandboxtest.Eventually(t, "the role to take effect", list)
}

func TestNewKindsAreCollectedAndCounted(t *testing.T) {
	t.Parallel()
	ctx, ns := t.Context(), newNamespace(t)
	anyKind := dynamic.NewForConfigOrDie(cluster.Config)
	crds := anyKind.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	_, err := crds.Create(ctx, object(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: owners.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Owner, plural: owners}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`), create)
	check(t, err)
	owners := anyKind.Resource(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "owners"}).Namespace(ns)
	var owner *unstructured.Unstructured
	sandboxtest.Eventually(t, "the kind to be served", func() (err error) {
		owner, err = owners.Create(ctx, object(t, "apiVersion: example.com/v1\nkind: Owner\nmetadata: {name: owner}"), create)
		return err
	})

	const count = "count/owners.example.com"
	quotas, configMaps := client.CoreV1().ResourceQuotas(ns), client.CoreV1().ConfigMaps(ns)
	_, quotaErr := quotas.Create(ctx, &corev1.ResourceQuota{
		ObjectMeta: named("quota"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{count: resource.MustParse("5")}},
	}, create)
	owned := &corev1.ConfigMap{ObjectMeta: named("owned")}
	owned.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}
	_, err = configMaps.Create(ctx, owned, create)
	check(t, errors.Join(quotaErr, err))
	await(t, quotas.Get, "quota", func(q *corev1.ResourceQuota) bool { return q.Status.Used[count].Equal(resource.MustParse("1")) })

	check(t, owners.Delete(ctx, "owner", metav1.DeleteOptions{}))
	awaitGone(t, configMaps.Get, "owned")
}

// BenchmarkDeploymentAvailable is the sandbox's share of the time that an install takes.
func BenchmarkDeploymentAvailable(b *testing.B) {
	deployments := client.AppsV1().Deployments(newNamespace(b))
	changes, err := deployments.Watch(b.Context(), metav1.ListOptions{})
	check(b, err)
	defer changes.Stop()
	for i := 0; b.Loop(); i++ {
		name := fmt.Sprint("web-", i)
		_, err := deployments.Create(b.Context(), deployment(name, "web"), create)
		check(b, err)
		for available := false; !available; {
			change := <-changes.ResultChan()
			d, ok := change.Object.(*appsv1.Deployment)
			if !ok {
				b.Fatalf("the watch ended: %v", change)
			}
			available = change.Type == watch.Modified && d.Name == name && d.Status.AvailableReplicas == 1
		}
	}
}

type getter[T any] = func(context.Context, string, metav1.GetOptions) (T, error)

func await[T any](tb testing.TB, read getter[T], name string, done func(T) bool) {
	tb.Helper()
	sandboxtest.Eventually(tb, name, func() error {
		obj, err := read(tb.Context(), name, get)
		if err == nil && !done(obj) {
			return fmt.Errorf("it is %v", obj)
		}
		return err
	})
}

func awaitGone[T any](tb testing.TB, read getter[T], name string) {
	tb.Helper()
	sandboxtest.Eventually(tb, name+" to go", func() error {
		if obj, err := read(tb.Context(), name, get); !apierrors.IsNotFound(err) {
			return errors.Join(err, fmt.Errorf("it is %v", obj))
		}
		return nil
	})
}

func newNamespace(tb testing.TB) string {
	tb.Helper()
	ns, err := client.CoreV1().Namespaces().Create(tb.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, create)
	check(tb, err)
	await(tb, client.CoreV1().ServiceAccounts(ns.Name).Get, "default", func(*corev1.ServiceAccount) bool { return true })
	return ns.Name
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func template(app, image string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: selector(app).MatchLabels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image}}},
	}
}

func deployment(name, image string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: named(name), Spec: appsv1.DeploymentSpec{Selector: selector(name), Template: template(name, image)}}
}

func object(tb testing.TB, manifest string) *unstructured.Unstructured {
	tb.Helper()
	obj := &unstructured.Unstructured{}
	check(tb, yaml.Unmarshal([]byte(manifest), obj))
	return obj
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
