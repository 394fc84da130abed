package drift

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestDeployment(t *testing.T) {
	const (
		pod       = "spec.template.spec."
		container = `{"f:containers": {"k:{\"name\":\"op\"}": %s}}`
	)
	inContainer := func(fields string) string { return strings.Replace(container, "%s", fields, 1) }
	for name, tc := range map[string]struct {
		// desired and live are pod specs, and owned is what vi owns of it.
		desired, live, owned, want string
	}{
		"defaults": {
			desired: `{serviceAccountName: a, containers: [{name: op, image: "r:5000/op"}]}`,
			live:    `{serviceAccountName: a, serviceAccount: a, dnsPolicy: ClusterFirst, securityContext: {}, containers: [{name: op, image: "r:5000/op", imagePullPolicy: Always}]}`,
			owned:   `{}`,
		},
		"a pull policy that is not the image's default": {
			desired: `{containers: [{name: op, image: "op@sha256:1"}]}`, live: `{containers: [{name: op, image: "op@sha256:1", imagePullPolicy: Always}]}`,
			owned: inContainer(`{"f:imagePullPolicy": {}}`), want: "was edited by vi: " + pod + "containers[op].imagePullPolicy",
		},
		"what admission changed": {
			desired: `{containers: [{name: op, image: op}]}`, live: `{priorityClassName: low, containers: [{name: op, image: mirror/op, workingDir: /w}, {name: proxy}]}`,
			owned: inContainer(`{"f:workingDir": {}}`), want: "was edited by vi: " + pod + "containers[op].workingDir",
		},
		"an argument": {
			desired: `{containers: [{name: op, args: [a, b]}]}`, live: `{containers: [{name: op, args: [a, secret]}]}`,
			owned: inContainer(`{"f:args": {}}`), want: "was edited by vi: " + pod + "containers[op].args[1]",
		},
		"removals, which nobody owns": {
			desired: `{nodeSelector: {a.b/c: d, e: f}, containers: [{name: op, ports: [{containerPort: 1}, {containerPort: 2}]}]}`,
			live:    `{nodeSelector: {e: f}, containers: [{name: op, ports: [{containerPort: 1}]}]}`,
			owned:   `{"f:other": {}}`, want: "was edited: " + pod + "containers[op].ports (shortened), " + pod + "nodeSelector[a.b/c] (removed)",
		},
		"names that repeat": {
			desired: `{containers: [{name: op, volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /b}]}]}`,
			live:    `{containers: [{name: op, volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /b, readOnly: true}]}]}`,
			owned:   inContainer(`{"f:volumeMounts": {"k:{\"mountPath\":\"/b\"}": {"f:readOnly": {}}}}`),
			want:    "was edited by vi: " + pod + "containers[op].volumeMounts[1].readOnly",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var desired, live appsv1.Deployment
			for text, d := range map[*string]*appsv1.Deployment{&tc.desired: &desired, &tc.live: &live} {
				if err := yaml.UnmarshalStrict([]byte(*text), &d.Spec.Template.Spec); err != nil {
					t.Fatal(err)
				}
			}
			live.ManagedFields = []metav1.ManagedFieldsEntry{
				{Manager: "davit", FieldsV1: metav1.NewFieldsV1(`{"f:spec": {}}`)},
				{Manager: "vi", FieldsV1: metav1.NewFieldsV1(`{"f:spec": {"f:template": {"f:spec": ` + tc.owned + `}}}`)},
			}
			got := ""
			if f := Deployment(&live, &desired, "davit"); f != nil {
				got = f.Message
			}
			if got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}
