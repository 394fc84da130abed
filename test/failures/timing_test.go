package failures

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	"github.com/davit/davit/internal/source/upload"
	"github.com/davit/davit/test/rig"
)

// obstacle is a cause that comes and goes. Both steps return when it has become
// knowable, or is fixed.
type obstacle struct {
	n          *rig.Namespace
	pkg        string
	cause, fix func()
	// says is in the message of Blocked.
	says string
}

// obstacles set up one each, for a package that is new.
var obstacles = map[string]func(b *testing.B, pkg string) obstacle{
	"group": func(b *testing.B, pkg string) obstacle {
		n := shared.Namespace(b, fixture.Operator{Package: pkg, Version: "1.0.0"})
		return obstacle{n, pkg, func() { n.Subscribe(pkg) }, func() { n.Group("own", n.Name) }, "OperatorGroup"}
	},
	"API": func(b *testing.B, pkg string) obstacle {
		api := fixture.Operator{Package: pkg + "-api"}
		n := shared.Tenant(b, fixture.Operator{Package: pkg, Version: "1.0.0", EditCSV: func(c *csv) {
			c.Spec.NativeAPIs = []metav1.GroupVersionKind{{Group: api.Group(), Version: "v1", Kind: "Widget"}}
		}})
		return obstacle{n, pkg, func() { n.Subscribe(pkg) }, func() { n.Create(api.CRD()) }, api.Group()}
	},
	"quota": func(b *testing.B, pkg string) obstacle {
		n := shared.Tenant(b, fixture.Operator{Package: pkg, Version: "1.0.0", Manifests: map[string]string{"map.yaml": bundledMap}})
		quota := noneOf(n, "configmaps")
		return obstacle{n, pkg, func() { n.Subscribe(pkg) }, func() { n.Delete(quota) }, "uota"}
	},
	"policy": func(b *testing.B, pkg string) obstacle {
		n := shared.Tenant(b, fixture.Operator{Package: pkg, Version: "1.0.0"})
		binding := denyDeployments(n)
		return obstacle{n, pkg, func() { n.Subscribe(pkg) }, func() { n.Delete(binding) }, "no Deployments here"}
	},
	"catalog": func(b *testing.B, pkg string) obstacle {
		n := shared.Tenant(b)
		n.Catalog, n.CatalogNamespace = "own", n.Name
		dir := b.TempDir()
		fixture.WriteTree(b, dir, fixture.Operator{Package: pkg, Version: "1.0.0"})
		source, chunks, err := upload.Pack(dir, n.Name, n.Catalog)
		n.Must(err)
		return obstacle{n, pkg, func() { n.Create(source); n.Subscribe(pkg) }, func() { n.Create(chunks[0]) }, "unavailable"}
	},
	// The pod has long been pending when it fails, and nothing but the pod shows that.
	"pod": func(b *testing.B, pkg string) obstacle {
		n := shared.Tenant(b, fixture.Operator{Package: pkg, Version: "1.0.0", Image: "registry.invalid/" + pkg + ":missing"})
		n.Subscribe(pkg)
		n.AwaitBlocked(pkg, finding.PodImageUnavailable)
		n.Must(n.Client.Status().Patch(n.Context(), &csv{ObjectMeta: n.Meta(pkg + ".v1.0.0")}, client.RawPatch(types.MergePatchType,
			fmt.Appendf(nil, `{"status": {"lastTransitionTime": %q}}`, time.Now().Add(-3*time.Minute).UTC().Format(time.RFC3339)))))
		time.Sleep(settling)
		var pods corev1.PodList
		n.List(&pods)
		image := func(tag string) func() {
			return func() {
				rig.Edit(n, pods.Items[0].Name, func(p *corev1.Pod) { p.Spec.Containers[0].Image = "registry.invalid/" + pkg + ":" + tag })
			}
		}
		return obstacle{n, pkg, image("crash"), image("well"), "CrashLoopBackOff"}
	},
	"resource": func(b *testing.B, pkg string) obstacle {
		v := fixture.Chain(pkg, "1.0.0", "2.0.0")
		v[0].Channels = "stable,old"
		v[1].EditCRD = func(c *crd) { c.Spec.Versions[0].Schema.OpenAPIV3Schema.Required = []string{"spec"} }
		n := shared.Tenant(b, v...)
		n.Subscribe(pkg, rig.Channel("old"))
		n.AwaitLatest(pkg, v[0].Name())
		widget := &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": v[0].Group() + "/v1", "kind": "Widget", "metadata": map[string]any{"namespace": n.Name, "name": "bare"},
		}}
		n.Create(widget)
		upgrade := func() { rig.Edit(n, pkg, func(sub *subscription) { sub.Spec.Channel = "stable" }) }
		return obstacle{n, pkg, upgrade, func() { n.Delete(widget) }, "bare"}
	},
}

// settling is longer than anything that the manager does in the wake of an event.
const settling = 4 * time.Second

// denyDeployments returns the binding of a policy for the namespace, once that is in force.
func denyDeployments(n *rig.Namespace) client.Object {
	n.Helper()
	meta := metav1.ObjectMeta{Name: n.Name}
	n.Create(&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: n.Name}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{"apps"}, APIVersions: []string{"v1"}, Resources: []string{"deployments"}},
			}}},
		},
		Validations: []admissionv1.Validation{{Expression: "false", Message: "no Deployments here"}},
	}})
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}
	n.Create(binding)
	probe := fixture.Operator{Package: "probe", Version: "1.0.0"}.CSV().Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec
	sandboxtest.Eventually(n.TB, "the policy", func() error {
		if n.Client.Create(n.Context(), &appsv1.Deployment{ObjectMeta: n.Meta("probe"), Spec: probe}, client.DryRunAll) == nil {
			return errors.New("it is not in force")
		}
		return nil
	})
	return binding
}

// obstacleCount makes package names unique.
var obstacleCount int

// BenchmarkCause reports the longest that it took for a cause to be on the
// Subscription (named-s), and to be off it again once fixed (resumed-s).
// The fix comes when the manager has come to rest. Custom resources are read
// every 20 s, so their worst case is 4 s more than what is reported.
func BenchmarkCause(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(obstacles)) {
		b.Run(name, func(b *testing.B) {
			var named, resumed time.Duration
			for b.Loop() {
				obstacleCount++
				o := obstacles[name](b, fmt.Sprint("obstacle-", obstacleCount))
				o.cause()
				start := time.Now()
				awaitMessage(o.n, o.pkg, davit.ConditionBlocked, o.says)
				named = max(named, time.Since(start))

				time.Sleep(settling)
				o.fix()
				start = time.Now()
				rig.Await(o.n, o.pkg, func(sub *subscription) bool { return !rig.Is(sub, davit.ConditionBlocked) })
				resumed = max(resumed, time.Since(start))
				rig.Await(o.n, o.pkg, func(sub *subscription) bool { return sub.Status.State == v1alpha1.SubscriptionStateAtLatest })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(named.Seconds(), "named-s")
			b.ReportMetric(resumed.Seconds(), "resumed-s")
		})
	}
}

// BenchmarkRestore times a deleted object until it is back.
func BenchmarkRestore(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		obstacleCount++
		n := runningTenant(b, fixture.Operator{Package: fmt.Sprint("restored-", obstacleCount), Version: "1.0.0", Manifests: map[string]string{"map.yaml": bundledMap}})
		time.Sleep(settling)
		b.StartTimer()
		n.Delete(&corev1.ConfigMap{ObjectMeta: n.Meta("settings")})
		rig.Await[corev1.ConfigMap](n, "settings", nil)
	}
}
