package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/image/imagetest"
	"github.com/davit/davit/test/rig"
)

func Test41_42_47_49_PlanOfAManualSubscription(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "manual")
	o.Manifests = map[string]string{"settings.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"}
	n.Publish(o)
	n.Subscribe(o.Package, rig.Manual)
	first := n.AwaitOffer(o.Package, o.Name())
	rig.Want(n, "state", rig.Get[subscription](n, o.Package).Status.State, v1alpha1.SubscriptionStateUpgradePending)
	rig.Want(n, "approval", fmt.Sprint(first.Spec.Approval, " ", first.Spec.Approved), "Manual false")

	n.Delete(first)
	rig.Await(n, o.Package, func(sub *subscription) bool {
		return sub.Status.InstallPlanRef != nil && sub.Status.InstallPlanRef.UID != first.UID
	})
	second := n.AwaitOffer(o.Package, o.Name())
	n.WantCSVs()

	// An object that is slow to go keeps the plan Installing.
	slow := &corev1.ConfigMap{ObjectMeta: n.Meta("settings")}
	slow.Finalizers = []string{"example.com/slow"}
	n.Create(slow)
	n.Delete(slow)
	n.Approve(second)
	n.AwaitCondition(o.Package, v1alpha1.SubscriptionInstallPlanPending, string(v1alpha1.InstallPlanPhaseInstalling))
	rig.Edit(n, slow.Name, func(cm *corev1.ConfigMap) { cm.Finalizers = nil })
	wantNoConditions(n, n.AwaitLatest(o.Package, o.Name()), v1alpha1.SubscriptionInstallPlanPending, v1alpha1.SubscriptionInstallPlanMissing)
	rig.Want(n, "the plan's phase", rig.Get[installPlan](n, second.Name).Status.Phase, v1alpha1.InstallPlanPhaseComplete)

	n.Delete(second)
	sub := n.AwaitCondition(o.Package, v1alpha1.SubscriptionInstallPlanMissing, v1alpha1.ReferencedInstallPlanNotFound)
	rig.Want(n, "state without the plan", sub.Status.State, v1alpha1.SubscriptionStateAtLatest)
}

func Test43_MissingCatalog(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "lost")
	n.Publish(o)
	n.Subscribe(o.Package, func(spec *v1alpha1.SubscriptionSpec) { spec.CatalogSource = "absent" })
	n.AwaitCondition(o.Package, v1alpha1.SubscriptionCatalogSourcesUnhealthy, v1alpha1.UnhealthyCatalogSourceFound, n.Name+"/absent")

	rig.Edit(n, o.Package, func(sub *subscription) { sub.Spec.CatalogSource = n.Catalog })
	c := n.AwaitLatest(o.Package, o.Name()).Status.GetCondition(v1alpha1.SubscriptionCatalogSourcesUnhealthy)
	rig.Want(n, "CatalogSourcesUnhealthy", fmt.Sprint(c.Status, " ", c.Reason), "False AllCatalogSourcesHealthy")
}

func Test44_45_46_BadSources(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	for sourceType, cause := range map[string]string{"pigeon": "pigeon", "grpc": "spec.image", "internal": "spec.configMap", "configmap": "spec.configMap"} {
		n.Create(&v1alpha1.CatalogSource{ObjectMeta: n.Meta(sourceType), Spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceType(sourceType)}})
		n.Subscribe(sourceType, func(spec *v1alpha1.SubscriptionSpec) { spec.CatalogSource = sourceType })
		sub := n.AwaitCondition(sourceType, v1alpha1.SubscriptionCatalogSourcesUnhealthy, v1alpha1.UnhealthyCatalogSourceFound, cause)
		listed := slices.ContainsFunc(sub.Status.CatalogHealth, func(h v1alpha1.SubscriptionCatalogHealth) bool {
			return h.CatalogSourceRef.Name == sourceType && !h.Healthy
		})
		rig.Want(n, sourceType+" is unhealthy in catalogHealth", listed, true)
		rig.Await(n, sourceType, func(c *v1alpha1.CatalogSource) bool { return c.Status.Reason == v1alpha1.CatalogSourceSpecInvalidError })
	}
}

func Test48_FailedPlanGivesItsReason(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "doomed")
	n.Publish(o)
	n.Subscribe(o.Package, rig.Manual)
	offer := n.AwaitOffer(o.Package, o.Name())
	n.RefuseWrites("rbac.authorization.k8s.io", "roles")
	n.Approve(offer)
	failed := rig.Await(n, offer.Name, func(ip *installPlan) bool { return ip.Status.Phase == v1alpha1.InstallPlanPhaseFailed })
	reason := failed.Status.GetCondition(v1alpha1.InstallPlanInstalled).Reason
	rig.Want(n, "the plan's reason", reason, v1alpha1.InstallPlanReasonComponentFailed)
	wantNoConditions(n, n.AwaitCondition(o.Package, v1alpha1.SubscriptionInstallPlanFailed, string(reason), rig.Refusal), v1alpha1.SubscriptionInstallPlanPending)
}

func Test50_51_ConfigReachesTheDeployment(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	o := operator(n, "configured")
	config := &v1alpha1.SubscriptionConfig{
		Env:          []corev1.EnvVar{{Name: "LEVEL", Value: "1"}},
		Volumes:      []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		VolumeMounts: []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}},
		Tolerations:  []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}},
		Resources:    &corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("128Mi")}},
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
	}
	n.Publish(o)
	n.Subscribe(o.Package, func(spec *v1alpha1.SubscriptionSpec) { spec.Config = config })
	pod := rig.Await[appsv1.Deployment](n, o.Package, nil).Spec.Template.Spec
	c := pod.Containers[0]
	rig.Want(n, "the pod", &v1alpha1.SubscriptionConfig{
		Env:     slices.DeleteFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name != "LEVEL" }),
		Volumes: pod.Volumes, VolumeMounts: c.VolumeMounts, Tolerations: pod.Tolerations, Resources: &c.Resources, NodeSelector: pod.NodeSelector,
	}, config)
}

// bundleImageOf names the image of a bundle, and skips the test without a registry.
func bundleImageOf(t *testing.T, o fixture.Operator) string {
	t.Helper()
	if *registry == "" {
		t.Skip("needs -registry")
	}
	return fmt.Sprintf("%s/%s:v%s", *registry, o.Package, o.Version)
}

// publishImages makes the namespace's catalog a file-based one, with a chain of
// bundle images in the channel "stable". It pushes none of them.
func publishImages(t *testing.T, n *rig.Namespace, chain []fixture.Operator, more ...string) {
	t.Helper()
	pkg := chain[0].Package
	documents := append(slices.Clone(more), fmt.Sprintf("{schema: olm.package, name: %s, defaultChannel: stable}", pkg))
	var entries []string
	for _, o := range chain {
		entries = append(entries, fmt.Sprintf("{name: %s, replaces: %q}", o.Name(), o.CSV().Spec.Replaces))
		documents = append(documents, fmt.Sprintf(
			"{schema: olm.bundle, package: %s, name: %s, image: %q, properties: [{type: olm.package, value: {packageName: %[1]s, version: %[4]q}}]}",
			pkg, o.Name(), bundleImageOf(t, o), o.Version))
	}
	documents = append(documents, fmt.Sprintf("{schema: olm.channel, package: %s, name: stable, entries: [%s]}", pkg, strings.Join(entries, ", ")))
	dir := t.TempDir()
	fixture.WriteFiles(t, dir, map[string][]byte{"catalog.yaml": []byte("---\n" + strings.Join(documents, "\n---\n"))})
	n.Upload(n.Catalog, dir)
}

func pushBundlesOf(t *testing.T, operators ...fixture.Operator) {
	t.Helper()
	for _, o := range operators {
		imagetest.PushBundle(t, bundleImageOf(t, o), o.Files(t))
	}
}

func Test52_53_BundleImageBecomesSteps(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "imaged", "1.0.0")
	v[0].Manifests = map[string]string{"settings.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"}
	pushBundlesOf(t, v...)
	publishImages(t, n, v)
	n.Subscribe(v[0].Package)
	sub := n.AwaitLatest(v[0].Package, v[0].Name())
	wantNoConditions(n, sub, v1alpha1.SubscriptionBundleUnpacking, v1alpha1.SubscriptionBundleUnpackFailed)

	var kinds []string
	for _, step := range rig.Get[installPlan](n, sub.Status.InstallPlanRef.Name).Status.Plan {
		kinds = append(kinds, step.Resource.Kind)
		rig.Want(n, "what a step resolves", step.Resolving, v[0].Name())
	}
	slices.Sort(kinds[2:])
	rig.Want(n, "steps", kinds, []string{"ClusterServiceVersion", "CustomResourceDefinition", "ConfigMap", "Role", "RoleBinding", "ServiceAccount"})
}

func Test54_55_UnpullableBundleAndItsCorrection(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "unpullable", "1.0.0", "1.1.0", "1.2.0")
	v[2].Replaces = v[0].Version
	pushBundlesOf(t, v[0], v[2])
	publishImages(t, n, v[:2])
	n.Subscribe(v[0].Package, rig.Starting(v[0].Name()))
	sub := n.AwaitCondition(v[0].Package, v1alpha1.SubscriptionBundleUnpackFailed, "BundleUnpackFailed", bundleImageOf(t, v[1]))
	rig.Want(n, "currentCSV", sub.Status.CurrentCSV, v[0].Name())

	publishImages(t, n, []fixture.Operator{v[0], v[2]})
	wantNoConditions(n, n.AwaitLatest(v[0].Package, v[2].Name()), v1alpha1.SubscriptionBundleUnpackFailed)
}

// davit needs no annotation to try again.
func Test56_BundlePushedLate(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "late", "1.0.0")
	publishImages(t, n, v)
	n.Subscribe(v[0].Package)
	n.AwaitCondition(v[0].Package, v1alpha1.SubscriptionBundleUnpackFailed, "BundleUnpackFailed")
	pushBundlesOf(t, v...)
	n.AwaitLatest(v[0].Package, v[0].Name())
}

// davit supplies the apiVersion of a CSV, whose kind leaves no doubt.
func Test57_BundleObjectWithoutAPIVersion(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "unversioned", "1.0.0", "1.1.0")
	v[0].EditCSV = func(c *csv) { c.APIVersion = "" }
	v[1].Manifests = map[string]string{"settings.yaml": "{kind: ConfigMap, metadata: {name: settings}}"}
	pushBundlesOf(t, v...)
	publishImages(t, n, v)
	n.Subscribe(v[0].Package, rig.Starting(v[0].Name()))
	n.AwaitCondition(v[0].Package, v1alpha1.SubscriptionBundleUnpackFailed, "BundleUnpackFailed", "settings.yaml", "apiVersion")
	n.AwaitSucceeded(v[0].Name())
	n.WantCSVs(v[0].Name())
}

func Test58_59_60_Deprecations(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "aged", "1.0.0", "2.0.0")
	pkg := v[0].Package
	pushBundlesOf(t, v...)
	deprecations := fmt.Sprintf(`{schema: olm.deprecations, package: %s, entries: [
  {reference: {schema: olm.package}, message: Gone.},
  {reference: {schema: olm.channel, name: stable}, message: Stale.},
  {reference: {schema: olm.bundle, name: %s}, message: Old.}]}`, pkg, v[0].Name())
	wantAdvice := func(sub *subscription, want ...string) {
		t.Helper()
		var got []string
		for _, kind := range []v1alpha1.SubscriptionConditionType{
			v1alpha1.SubscriptionPackageDeprecated, v1alpha1.SubscriptionChannelDeprecated, v1alpha1.SubscriptionBundleDeprecated,
		} {
			if rig.Is(sub, kind) {
				got = append(got, sub.Status.GetCondition(kind).Message)
			}
		}
		rig.Want(n, "advice", got, want)
		rig.Want(n, "Deprecated", sub.Status.GetCondition(v1alpha1.SubscriptionDeprecated).Message, strings.Join(want, "; "))
	}
	ofPackage, ofChannel := "olm.package/"+pkg+": Gone.", "olm.channel/stable: Stale."

	publishImages(t, n, v[:1])
	n.Subscribe(pkg, rig.Channel("stable"))
	wantAdvice(n.AwaitLatest(pkg, v[0].Name()))

	publishImages(t, n, v[:1], deprecations)
	sub := n.AwaitCondition(pkg, v1alpha1.SubscriptionDeprecated, "")
	wantAdvice(sub, ofPackage, ofChannel, "olm.bundle/"+v[0].Name()+": Old.")
	rig.Want(n, "ready all the same", rig.Is(sub, davit.ConditionReady), true)

	publishImages(t, n, v, deprecations)
	wantAdvice(n.AwaitLatest(pkg, v[1].Name()), ofPackage, ofChannel)

	publishImages(t, n, v)
	wantAdvice(rig.Await(n, pkg, func(sub *subscription) bool { return !rig.Is(sub, v1alpha1.SubscriptionDeprecated) }))
}
