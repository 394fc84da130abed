package addons

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

// A serial manager wrote the first 14 of these objects, failed at the last, and started over without end.
func TestFixedAddressOutsideTheRange(t *testing.T) {
	u := newUser(t)
	files, err := filepath.Glob("testdata/platform/*")
	u.Must(err)
	var all string
	for _, file := range files {
		text, err := os.ReadFile(file)
		u.Must(err)
		all += "---\n" + string(text)
	}
	cause := []string{"Service default/docker-registry", "10.3.0.25", "172.18.0.0/16", "remove spec.clusterIP", "$(DAVIT_SERVICE_IP_25)", "add a ServiceCIDR"}
	address := func() string { return rig.Get[corev1.Service](u.in("default"), "docker-registry").Spec.ClusterIP }

	mark := shared.Writes.Mark()
	u.run(1, "", "addon apply platform testdata/platform", cause...)
	wantAbsent[davit.Addon](u.Namespace, "platform")

	u.submit("platform", all)
	x := u.await("platform", davit.AddonBlocked, cause...)
	u.wantState(x, "Service default/docker-registry", davit.ObjectRefused)
	if s := x.Status; s.RequestedRevision != 1 || s.AppliedRevision+s.CompletedRevision != 0 {
		t.Errorf("the status is %+v", s)
	}
	u.run(1, "", "explain addon/platform", append(cause, "[AddressUnavailable]")...)
	u.run(1, "", "wait addon/platform", cause...)
	for _, write := range shared.Writes.Mentioning(mark, "platform", "docker-registry") {
		if !strings.HasPrefix(write, "PATCH /apis/davit.dev/v1alpha1/addons/platform") {
			t.Errorf("the manager wrote: %s", write)
		}
	}

	u.run(0, strings.Replace(all, "10.3.0.25", "$(DAVIT_SERVICE_IP_25)", 1), "addon apply platform -", "is ready at revision 2, with 15 objects")
	if got := address(); got != "172.18.0.25" {
		t.Errorf("the Service has the address %s", got)
	}
	u.run(0, "", "addon remove platform")
	wantAbsent[deployment](u.in("kube-system"), "platform-console")

	u.run(0, strings.Replace(all, "  clusterIP: 10.3.0.25\n", "", 1), "addon apply platform -", "is ready at revision 1, with 15 objects")
	if got := address(); !strings.HasPrefix(got, "172.18.") {
		t.Errorf("the Service has the address %s", got)
	}
	u.run(0, "", "addon remove platform")

	u.submit("platform", all)
	u.await("platform", davit.AddonBlocked)
	u.Create(&networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{"10.3.0.0/24"}}})
	u.await("platform", davit.AddonReady)
	if got := address(); got != "10.3.0.25" {
		t.Errorf("the Service has the address %s", got)
	}
	u.run(0, "", "addon remove platform")
}

func TestMetricsServerFromKustomize(t *testing.T) {
	dir := filepath.Join(fixture.Corpus(t, "field"), "addons", "metrics-server")
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Skip("needs kubectl")
	}
	u := newUser(t)
	built, err := exec.CommandContext(t.Context(), "kubectl", "kustomize", dir).Output()
	u.Must(err)
	system := u.in("kube-system")
	args := func() string {
		return strings.Join(rig.Get[deployment](system, "metrics-server").Spec.Template.Spec.Containers[0].Args, " ")
	}

	u.run(1, "", "addon apply metrics-server "+dir, "kustomization.yaml", "kubectl kustomize")
	u.run(0, string(built), "addon apply metrics-server -", "+ APIService v1beta1.metrics.k8s.io", "is ready at revision 1, with 9 objects")
	u.run(0, string(built), "addon apply metrics-server -", "nothing to write", "is ready at revision 1")

	var kept []string
	for document := range strings.SplitSeq(strings.Replace(string(built), "resolution=15s", "resolution=30s", 1), "\n---\n") {
		if !strings.Contains(document, "system:aggregated-metrics-reader") {
			kept = append(kept, document)
		}
	}
	changed := strings.Join(kept, "\n---\n")
	u.run(0, changed, "plan addon/metrics-server -", "~ Deployment kube-system/metrics-server", "resolution=30s", "- ClusterRole system:aggregated-metrics-reader", "7 objects unchanged")
	u.wantIn("the arguments after a plan", args(), "resolution=15s")
	u.run(0, changed, "addon apply metrics-server -", "is ready at revision 2, with 8 objects")
	u.wantIn("the arguments", args(), "resolution=30s")
	wantAbsent[rbacv1.ClusterRole](system, "system:aggregated-metrics-reader")

	u.run(0, "", "rollback metrics-server", "is ready at revision 3, with 9 objects")
	u.wantIn("the arguments after a rollback", args(), "resolution=15s")
	rig.Get[rbacv1.ClusterRole](system, "system:aggregated-metrics-reader")
	if out := u.run(0, "", "history addon/metrics-server"); strings.Count(out, "completed") != 2 || strings.Count(out, "applied") != 1 {
		t.Errorf("the history is:\n%s", out)
	}
	u.run(0, "", "addon remove metrics-server")
}

func TestAddressesThatCannotBeHad(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	service := func(name, spec string) string {
		return "{apiVersion: v1, kind: Service, metadata: {name: " + name + "}, spec: {" + spec + "}}"
	}
	const nodePort = "type: NodePort, ports: [{port: 80, nodePort: 30999}]"
	out := u.apply(1, []string{
		settings("last", `a: "$(DAVIT_SERVICE_IP_65534)"`), settings("beyond", `a: "$(DAVIT_SERVICE_IP_9) $(DAVIT_SERVICE_IP_65535)"`),
		service("far", `clusterIP: "$(DAVIT_SERVICE_IP_70000)", ports: [{port: 80}]`), service("broadcast", "clusterIP: 172.18.255.255, ports: [{port: 80}]"),
		service("one", nodePort), service("two", nodePort),
	}, "NAME/beyond, which asks for $(DAVIT_SERVICE_IP_65535)", "NAME/far, which asks for", "172.18.0.0/16, has only 65534 addresses", "broadcast address of 172.18.0.0/16", "remove nodePort")
	for _, unwanted := range []string{"/last", "set it to", "free that one"} {
		if strings.Contains(out, unwanted) {
			t.Errorf("the refusal has %q:\n%s", unwanted, out)
		}
	}
}
