package fit

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/tenancy"
)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	var out T
	if err := yaml.Unmarshal([]byte(text), &out); err != nil {
		t.Fatal(err)
	}
	return &out
}

// trialOf puts an object into the namespace ns. live may be empty.
func trialOf(t *testing.T, manifest, live string) *Trial {
	object := decode[unstructured.Unstructured](t, manifest)
	object.SetNamespace("ns")
	plural, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	trial := &Trial{Object: Object{Resource: object, For: "it"}, Plural: plural.Resource}
	if live != "" {
		trial.Live = decode[unstructured.Unstructured](t, live)
	}
	if w := ReadWorkload(trial.Key().GroupKind, object); w != nil {
		trial.Pods = &Pods{Workload: *w}
	}
	return trial
}

// wantFound requires one finding with that text, or none for "".
func wantFound(t *testing.T, name string, f *Facts, want string) {
	t.Helper()
	f.Batch = &Batch{Group: tenancy.Group{Namespace: "ns", Targets: []string{"ns"}}}
	found := f.Findings()["it"]
	if want == "" && len(found) > 0 || want != "" && (len(found) != 1 || !strings.Contains(found[0].Error(), want)) {
		t.Errorf("%s: got %v, want %q", name, found, want)
	}
}

func workload(kind string, replicas int, resources, status string) string {
	return fmt.Sprintf("{apiVersion: apps/v1, kind: %s, metadata: {name: w}, spec: {replicas: %d, template: {spec: {containers: [{name: c, resources: %s}]}}}, status: {%s}}",
		kind, replicas, resources, status)
}

func TestQuotasAndLimits(t *testing.T) {
	const one, two = "{requests: {cpu: 1}}", "{requests: {cpu: 2}}"
	settled := workload("Deployment", 1, one, "replicas: 1, updatedReplicas: 1")
	for name, c := range map[string]struct{ object, live, quota, limits, want string }{
		"replicas add up":       {workload("StatefulSet", 3, one, ""), "", "spec: {hard: {cpu: 2}}", "", "cpu 3 (0 of 2 used)"},
		"just fits":             {workload("StatefulSet", 2, one, ""), "", "spec: {hard: {cpu: 2}}", "", ""},
		"a limit is a request":  {workload("Deployment", 1, "{limits: {cpu: 3}}", ""), "", "spec: {hard: {requests.cpu: 2}}", "", "requests.cpu 3"},
		"extended resource":     {workload("Deployment", 1, "{limits: {a.io/gpu: 1}}", ""), "", "spec: {hard: {requests.a.io/gpu: 0}}", "", "requests.a.io/gpu 1"},
		"defaults count":        {workload("Deployment", 2, "{}", ""), "", "spec: {hard: {limits.cpu: 1}}", "{type: Container, default: {cpu: 1}}", "limits.cpu 2"},
		"other scope":           {workload("Deployment", 1, one, ""), "", "spec: {hard: {pods: 0}, scopes: [BestEffort]}", "", ""},
		"its scope":             {workload("Deployment", 1, "{}", ""), "", "spec: {hard: {pods: 0}, scopes: [BestEffort, NotTerminating]}", "", "pods 1"},
		"other class":           {workload("Deployment", 1, one, ""), "", "spec: {hard: {pods: 0}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}}", "", ""},
		"surge":                 {workload("Deployment", 1, two, ""), settled, "{spec: {hard: {cpu: 2}}, status: {used: {cpu: 1}}}", "", "starts a new pod"},
		"no rollout":            {workload("Deployment", 1, one, ""), settled, "{spec: {hard: {cpu: 1}}, status: {used: {cpu: 1}}}", "", ""},
		"four roll in place":    {workload("Deployment", 4, one, ""), workload("Deployment", 4, two, "replicas: 4, updatedReplicas: 4"), "{spec: {hard: {pods: 4}}, status: {used: {pods: 4}}}", "", ""},
		"rollback at the limit": {workload("Deployment", 1, two, ""), workload("Deployment", 1, one, "replicas: 2, updatedReplicas: 1"), "{spec: {hard: {pods: 2}}, status: {used: {pods: 2}}}", "", ""},
		"back to larger pods":   {workload("Deployment", 1, "{requests: {cpu: 5}}", ""), workload("Deployment", 1, one, "replicas: 2, updatedReplicas: 1"), "{spec: {hard: {cpu: 6}}, status: {used: {cpu: 6}}}", "", ""},
		"node ports":            {"{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {type: NodePort, ports: [{port: 1}, {port: 2}]}}", "", "spec: {hard: {services.nodeports: 1}}", "", "services.nodeports 2"},
		"adopted in a full one": {"{apiVersion: v1, kind: Secret, metadata: {name: s}}", "{apiVersion: v1, kind: Secret}", "{spec: {hard: {secrets: 1}}, status: {used: {secrets: 5}}}", "", ""},
		"storage":               {"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: p}, spec: {resources: {requests: {storage: 2Gi}}}}", "", "spec: {hard: {requests.storage: 1Gi}}", "", "requests.storage 2Gi"},
		"pod maximum":           {workload("DaemonSet", 1, "{limits: {cpu: 3}}", ""), "", "{}", "{type: Pod, max: {cpu: 2}}", "the pod has cpu request 3 and limit 3 against the maximum 2"},
		"ratio":                 {workload("Deployment", 1, "{requests: {cpu: 1}, limits: {cpu: 3}}", ""), "", "{}", "{type: Container, maxLimitRequestRatio: {cpu: 2}}", "highest ratio 2"},
		"ratio just met":        {workload("Deployment", 1, "{requests: {cpu: 1}, limits: {cpu: 2}}", ""), "", "{}", "{type: Container, maxLimitRequestRatio: {cpu: 2}}", ""},
	} {
		ns := &Namespace{
			Quotas: []corev1.ResourceQuota{*decode[corev1.ResourceQuota](t, c.quota)},
			Limits: []corev1.LimitRange{*decode[corev1.LimitRange](t, "spec: {limits: ["+c.limits+"]}")},
		}
		wantFound(t, name, &Facts{Trials: []*Trial{trialOf(t, c.object, c.live)}, Namespaces: map[string]*Namespace{"ns": ns}}, c.want)
	}
}

func TestAnAdmittedPodIsNotJudgedAgain(t *testing.T) {
	trial := trialOf(t, workload("Deployment", 1, "{}", ""), "")
	f := &Facts{Trials: []*Trial{trial}, Namespaces: map[string]*Namespace{"ns": {Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}}}
	wantFound(t, "no dry run", f, "runAsNonRoot")
	trial.Pods.Admitted = trial.Pods.Pod()
	wantFound(t, "exempt", f, "")
}

func TestAddresses(t *testing.T) {
	const reserved = "the network or broadcast address of 10.96.0.0/24, which no Service can have"
	const outside = "outside the cluster's range for Services, 10.96.0.0/24, fd00::/112"
	for spec, want := range map[string]string{
		"clusterIP: 10.96.0.10":  "",
		"clusterIP: None":        "",
		"clusterIP: fd00::ffff":  "",
		"clusterIP: 10.96.0.0":   reserved,
		"clusterIP: 10.96.0.255": reserved,
		"clusterIP: 10.96.0.10, clusterIPs: [10.96.0.10, 'fd01::1']": "fd01::1 is " + outside,
		"ports: [{port: 1, nodePort: 80}]":                           "nodePort 80",
	} {
		trial := trialOf(t, "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {"+spec+"}}", "")
		wantFound(t, spec, &Facts{Trials: []*Trial{trial}, Ranges: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/24"), netip.MustParsePrefix("fd00::/112")}}, want)
	}
	fixing := func(name string) *Trial {
		return trialOf(t, "{apiVersion: v1, kind: Service, metadata: {name: "+name+"}, spec: {clusterIP: 10.0.0.1}}", "")
	}
	wantFound(t, "twice", &Facts{Trials: []*Trial{fixing("a"), fixing("b")}}, "ns/b, whose clusterIP 10.0.0.1 is another Service's")
	opening := func(name string) *Trial {
		return trialOf(t, "{apiVersion: v1, kind: Service, metadata: {name: "+name+"}, spec: {ports: [{port: 1, nodePort: 30001}]}}", "")
	}
	wantFound(t, "one node port twice", &Facts{Trials: []*Trial{opening("a"), opening("b")}}, "ns/b, whose nodePort 30001 is also that of Service ns/a")
}

func TestRivals(t *testing.T) {
	const controller = "{apiVersion: apps/v1, kind: Deployment, name: boss, controller: true}"
	csv := func(name string) string { return "{kind: ClusterServiceVersion, name: " + name + "}" }
	b := &Batch{Related: func(key types.NamespacedName) bool { return key.String() == "ns/old" }}
	for metadata, want := range map[string]string{
		"ownerReferences: [" + csv("old") + "]":                                                     "",
		"ownerReferences: [" + csv("old") + ", " + csv("other") + "]":                               "other",
		"ownerReferences: [" + controller + "]":                                                     "boss",
		"ownerReferences: [" + controller + ", " + csv("old") + "]":                                 "",
		"ownerReferences: [{kind: Deployment, name: bystander}]":                                    "",
		"labels: {olm.owner: old, olm.owner.namespace: far, olm.owner.kind: ClusterServiceVersion}": "old",
	} {
		got := ""
		for _, owner := range b.Rivals(decode[corev1.Secret](t, "metadata: {namespace: ns, "+metadata+"}")) {
			got += owner.Name
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", metadata, got, want)
		}
	}
}

func TestOwnership(t *testing.T) {
	settings := func(value string) string {
		return "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: " + value + "}}"
	}
	trial := trialOf(t, settings("x"), settings("z"))
	trial.Owners = []Owner{{GroupVersionKind: CSVKind, Namespace: "far", Name: "secret"}}
	wantFound(t, "hidden owner", &Facts{Trials: []*Trial{trial}}, "belongs to a ClusterServiceVersion of another namespace,")

	for value, want := range map[string]string{"x": "", "z": "which first has too"} {
		a, b := trialOf(t, settings("x"), ""), trialOf(t, settings(value), "")
		a.For, a.Owned, b.Owned = "first", true, true
		wantFound(t, value, &Facts{Trials: []*Trial{a, b}}, want)
	}
}
