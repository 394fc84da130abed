package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/diagnose"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/test/rig"
)

// reader is the user who runs explain. It may get and list, and nothing else.
const reader = "reader"

// leftByOLM writes into a namespace the objects that OLM would have left, and runs explain on them.
type leftByOLM struct {
	*rig.Namespace
	cluster *sandboxtest.Cluster
	// kubeconfig is the reader's, and dir holds the content of the catalog "main".
	kubeconfig, dir string
	// flags go to each run.
	flags []string
}

// newLeftByOLM starts with an OperatorGroup and a catalog that is ready, whose content --catalog gives.
func newLeftByOLM(t *testing.T, cluster *sandboxtest.Cluster, c client.Client) *leftByOLM {
	o := &leftByOLM{Namespace: rig.NewNamespace(t, c, "main"), cluster: cluster, dir: t.TempDir()}
	o.CatalogNamespace, o.flags = o.Name, []string{"--catalog", "main=" + o.dir}
	o.editKubeconfig(func(user *clientcmdapi.AuthInfo, _ *clientcmdapi.Cluster) { user.Impersonate = reader })
	o.Group("group")
	o.catalog("main", "READY", v1alpha1.CatalogSourceSpec{Image: "registry.invalid/catalog"})
	return o
}

func (o *leftByOLM) editKubeconfig(edit func(*clientcmdapi.AuthInfo, *clientcmdapi.Cluster)) {
	config, err := clientcmd.LoadFromFile(o.cluster.Kubeconfig)
	o.Must(err)
	current := config.Contexts[config.CurrentContext]
	current.Namespace = o.Name
	edit(config.AuthInfos[current.AuthInfo], config.Clusters[current.Cluster])
	o.kubeconfig = filepath.Join(o.TempDir(), "kubeconfig")
	o.Must(clientcmd.WriteToFile(*config, o.kubeconfig))
}

func (o *leftByOLM) offer(operators ...fixture.Operator) {
	fixture.WriteTree(o.TB, o.dir, operators...)
}

func (o *leftByOLM) catalog(name, state string, spec v1alpha1.CatalogSourceSpec) {
	source := &v1alpha1.CatalogSource{ObjectMeta: o.Meta(name), Spec: spec}
	if spec.SourceType == "" {
		source.Spec.SourceType = v1alpha1.SourceTypeGrpc
	}
	o.Must(client.IgnoreNotFound(o.Client.Delete(o.Context(), source)))
	o.Create(source)
	source.Status.GRPCConnectionState = &v1alpha1.GRPCConnectionState{LastObservedState: state, LastConnectTime: metav1.Now()}
	o.Must(o.Client.Status().Update(o.Context(), source))
}

// subscribe makes a Subscription. csv is its current and installed one, and plan may be nil.
func (o *leftByOLM) subscribe(pkg, channel, csv string, plan *v1alpha1.InstallPlan, conditions ...v1alpha1.SubscriptionCondition) *v1alpha1.Subscription {
	sub := o.Subscribe(pkg, rig.Channel(channel))
	now := metav1.Now()
	sub.Status = v1alpha1.SubscriptionStatus{
		CurrentCSV: csv, InstalledCSV: csv, LastUpdated: now,
		CatalogHealth: []v1alpha1.SubscriptionCatalogHealth{{CatalogSourceRef: &corev1.ObjectReference{Namespace: o.Name, Name: "main"}, Healthy: true, LastUpdated: &now}},
		Conditions: append(conditions, v1alpha1.SubscriptionCondition{
			Type: v1alpha1.SubscriptionCatalogSourcesUnhealthy, Status: corev1.ConditionFalse, Reason: v1alpha1.AllCatalogSourcesHealthy,
		}),
	}
	if csv != "" {
		sub.Status.State = v1alpha1.SubscriptionStateAtLatest
	}
	if plan != nil {
		sub.Status.InstallPlanRef = &corev1.ObjectReference{Namespace: o.Name, Name: plan.Name, UID: plan.UID}
	}
	o.Must(o.Client.Status().Update(o.Context(), sub))
	return sub
}

func saying(t v1alpha1.SubscriptionConditionType, message string) v1alpha1.SubscriptionCondition {
	return v1alpha1.SubscriptionCondition{Type: t, Status: corev1.ConditionTrue, Message: message}
}

func (o *leftByOLM) plan(op fixture.Operator, phase v1alpha1.InstallPlanPhase, problem string) *v1alpha1.InstallPlan {
	return o.planOf(op.Name(), phase, problem, crdStep(op.CRD().Name))
}

func (o *leftByOLM) planOf(csv string, phase v1alpha1.InstallPlanPhase, problem string, steps ...*v1alpha1.Step) *v1alpha1.InstallPlan {
	pkg, _, _ := strings.Cut(csv, ".")
	plan := &v1alpha1.InstallPlan{ObjectMeta: o.Meta("install-" + pkg), Spec: v1alpha1.InstallPlanSpec{
		ClusterServiceVersionNames: []string{csv}, Approval: v1alpha1.ApprovalAutomatic, Approved: true,
	}}
	if phase == v1alpha1.InstallPlanPhaseRequiresApproval {
		plan.Spec.Approval, plan.Spec.Approved = v1alpha1.ApprovalManual, false
	}
	o.Create(plan)
	plan.Status = v1alpha1.InstallPlanStatus{Phase: phase, CatalogSources: []string{"main"}, Plan: steps}
	if problem != "" {
		plan.Status.Conditions = []v1alpha1.InstallPlanCondition{{
			Type: v1alpha1.InstallPlanInstalled, Status: corev1.ConditionFalse, Reason: v1alpha1.InstallPlanReasonComponentFailed, Message: problem,
		}}
	}
	o.Must(o.Client.Status().Update(o.Context(), plan))
	return plan
}

func (o *leftByOLM) csv(op fixture.Operator, phase v1alpha1.ClusterServiceVersionPhase, reason v1alpha1.ConditionReason, message string, unmet ...v1alpha1.RequirementStatus) {
	csv := op.CSV()
	csv.Namespace = o.Name
	csv.Annotations = map[string]string{"operatorframework.io/properties": fmt.Sprintf(
		`{"properties":[{"type":"olm.package","value":{"packageName":%q,"version":%q}}]}`, op.Package, op.Version)}
	o.Create(csv)
	csv.Status = v1alpha1.ClusterServiceVersionStatus{Phase: phase, Reason: reason, Message: message, RequirementStatus: unmet}
	o.Must(o.Client.Status().Update(o.Context(), csv))
}

// deploy returns the pod of op, once the node has had its say.
func (o *leftByOLM) deploy(op fixture.Operator) *corev1.Pod {
	o.Create(&corev1.ServiceAccount{ObjectMeta: o.Meta(op.Package)})
	o.Create(&appsv1.Deployment{ObjectMeta: o.Meta(op.Package), Spec: op.CSV().Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec})
	rig.Await(o.Namespace, op.Package, func(d *appsv1.Deployment) bool { return d.Status.UpdatedReplicas == 1 })
	return o.awaitPod("app", op.Package)
}

func (o *leftByOLM) awaitPod(label, value string) *corev1.Pod {
	var pods corev1.PodList
	sandboxtest.Eventually(o.TB, "a pod of "+value, func() error {
		o.List(&pods, client.MatchingLabels{label: value})
		if len(pods.Items) == 0 || len(pods.Items[0].Status.ContainerStatuses) == 0 {
			return errors.New("there is none with a status")
		}
		return nil
	})
	return &pods.Items[0]
}

// running leaves op installed and well.
func (o *leftByOLM) running(op fixture.Operator) {
	o.csv(op, v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonInstallSuccessful, "")
	o.deploy(op)
}

func (o *leftByOLM) pod(label, value, image string) *corev1.Pod {
	rig.Await[corev1.ServiceAccount](o.Namespace, "default", nil)
	pod := &corev1.Pod{ObjectMeta: o.Meta(value + "-pod"), Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "server", Image: image, Ports: []corev1.ContainerPort{{Name: "grpc", ContainerPort: 50051}},
	}}}}
	pod.Labels = map[string]string{label: value}
	o.Create(pod)
	return o.awaitPod(label, value)
}

// unpacker makes a Job as OLM does to read a bundle image.
func (o *leftByOLM) unpacker(name, image string) {
	rig.Await[corev1.ServiceAccount](o.Namespace, "default", nil)
	o.Create(&batchv1.Job{ObjectMeta: o.Meta(name), Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, InitContainers: []corev1.Container{{Name: "pull", Image: image}},
		Containers: []corev1.Container{{Name: "extract", Image: "registry.invalid/opm"}},
	}}}})
}

// store creates a custom resource, once its CRD is served.
func (o *leftByOLM) store(object *unstructured.Unstructured) {
	sandboxtest.Eventually(o.TB, "the stored object", func() error { return o.Client.Create(o.Context(), object) })
}

func (o *leftByOLM) conversion(service string) *apiextensionsv1.CustomResourceConversion {
	return &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
		ConversionReviewVersions: []string{"v1"},
		ClientConfig:             &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Namespace: o.Name, Name: service}},
	}}
}

// warn writes an Event as a kubelet would.
func (o *leftByOLM) warn(pod *corev1.Pod, reason, message string) {
	o.Create(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: o.Name, GenerateName: "event-"},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: o.Name, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: message, LastTimestamp: metav1.Now(),
	})
}

func (o *leftByOLM) run(args ...string) (stdout string, status int) {
	o.Helper()
	cmd := exec.CommandContext(o.Context(), program(o.TB, "davit"), slices.Concat([]string{"explain", "--kubeconfig", o.kubeconfig}, o.flags, args)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if len(out) == 0 {
		o.Fatalf("explain printed nothing (%v): %s", err, &stderr)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

// want requires the state of a package, the codes of its findings, and fragments of the text.
func (o *leftByOLM) want(pkg string, state diagnose.State, codes []finding.Code, fragments ...string) *diagnose.Report {
	o.Helper()
	data, _ := o.run(pkg, "-n", o.Name, "-o", "json")
	var report diagnose.Report
	o.Must(json.Unmarshal([]byte(data), &report))
	text, status := o.run(pkg, "-n", o.Name)
	o.Log("\n" + text)
	var got []finding.Code
	for _, f := range report.Items[0].Findings {
		got = append(got, f.Code)
	}
	if len(report.Items) != 1 || report.Items[0].State != state || !slices.Equal(got, codes) {
		o.Errorf("want one item that is %s with %v, got %s", state, codes, data)
	}
	if failed := state == diagnose.Stuck || len(report.Problems) > 0; failed && (status != 1 || !strings.Contains(text, "Next: ")) || !failed && status != 0 {
		o.Errorf("the exit status is %d, or the next step is missing", status)
	}
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			o.Errorf("the text lacks %q", fragment)
		}
	}
	return &report
}

// wantUnsaid requires that nothing in the namespace is explained with that text.
func (o *leftByOLM) wantUnsaid(fragment string) {
	o.Helper()
	if text, _ := o.run(); strings.Contains(text, fragment) {
		o.Errorf("the text has %q: %s", fragment, text)
	}
}

func (o *leftByOLM) awaitSaid(fragment string) {
	sandboxtest.Eventually(o.TB, fragment, func() error {
		if text, _ := o.run(); !strings.Contains(text, fragment) {
			return fmt.Errorf("explain says %s", text)
		}
		return nil
	})
}

func (o *leftByOLM) wantStuck(pkg string, code finding.Code, fragments ...string) {
	o.Helper()
	if report := o.want(pkg, diagnose.Stuck, []finding.Code{code}, fragments...); len(report.Unread) > 0 {
		o.Errorf("something was not read: %v", report.Unread)
	}
}
