package main

import (
	"fmt"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/diagnose"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/test/rig"
)

const (
	rerunPatch = `{"status":{"phase":"Installing"}}`
	rerun      = "--subresource status --type merge -p '" + rerunPatch + "'"
)

// failedUpgrade leaves what a plan that fails does: the old CSV runs on, and the new one waits.
func failedUpgrade(o *leftByOLM, pkg, problem string, steps ...*v1alpha1.Step) {
	versions := fixture.Chain(pkg, "1.0.0", "2.0.0")
	o.offer(versions...)
	o.csv(versions[0], v1alpha1.CSVPhaseReplacing, v1alpha1.CSVReasonBeingReplaced, "")
	o.deploy(versions[0])
	rig.Await(o.Namespace, pkg, func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == 1 })
	o.csv(versions[1], v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet, "")
	o.subscribe(pkg, "stable", versions[1].Name(), o.planOf(versions[1].Name(), v1alpha1.InstallPlanPhaseFailed, problem, steps...),
		saying(v1alpha1.SubscriptionInstallPlanFailed, problem), saying(v1alpha1.SubscriptionResolutionFailed, "both originate from package "+pkg))
}

func step(apiVersion, kind, name string) *v1alpha1.Step {
	gvk := schema.FromAPIVersionAndKind(apiVersion, kind)
	return &v1alpha1.Step{Status: v1alpha1.StepStatusUnknown, Resource: v1alpha1.StepResource{Group: gvk.Group, Version: gvk.Version, Kind: kind, Name: name}}
}

func crdStep(name string) *v1alpha1.Step {
	return step("apiextensions.k8s.io/v1", "CustomResourceDefinition", name)
}

var planFailures = map[string]func(*leftByOLM){
	"the cluster lacks several kinds": func(o *leftByOLM) {
		failedUpgrade(o, "shop", "api-server resource not found installing ServiceMonitor shop: GroupVersionKind monitoring.coreos.com/v1, Kind=ServiceMonitor not found on the cluster",
			step("monitoring.coreos.com/v1", "ServiceMonitor", "shop"), step("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "sizer"),
			step("v1", "BundleSecret", "fine"), step("rbac.authorization.k8s.io/v1", "Role", "fine"),
			crdStep("widgets.own.example.com"), step("own.example.com/v1", "Widget", "fine"))
		o.wantStuck("shop", finding.KindNotServed, "install what provides monitoring.coreos.com/v1", "VerticalPodAutoscaler sizer", rerun)
		o.wantUnsaid("fine")
	},
	"the bundle has what no cluster takes": func(o *leftByOLM) {
		odd := step("apps/v1", "DaemonSet", "agent")
		odd.Status = v1alpha1.StepStatusUnsupportedResource
		failedUpgrade(o, "shop", v1alpha1.ErrInvalidInstallPlan.Error(), odd, step("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "olds.example.com"))
		o.wantStuck("shop", finding.KindNotInstallable, "DaemonSet agent", "v1beta1, which this version of Kubernetes does not serve", "delete csv/shop.v1.0.0 csv/shop.v2.0.0 installplan/install-shop")
		o.wantUnsaid(rerun)
	},
	"a Service's address cannot change": func(o *leftByOLM) {
		failedUpgrade(o, "shop", `error updating service: metrics: Service "metrics" is invalid: spec.clusterIPs[0]: Invalid value: []string{"10.0.0.9"}: may not change once set`,
			step("v1", "ConfigMap", "metrics"), step("v1", "Service", "metrics"))
		o.wantStuck("shop", finding.StepFailed, "Service metrics: exists", "save a copy of that Service", rerun)
	},
	"the new schema rejects an object": func(o *leftByOLM) {
		failedUpgrade(o, "shop", `error validating existing CRs against new CRD's schema for "widgets.shop.example.com": error validating shop.example.com/v1, `+
			`Kind=Widget "team/big": updated validation is too restrictive: [].spec.colour: Required value`, crdStep("widgets.shop.example.com"))
		o.wantStuck("shop", finding.StoredObjectsInvalid, "team/big", "spec.colour", "change or delete that object", rerun, "Stuck, but it has pods that serve")
		o.wantUnsaid("delete csv")
	},
	"a stored version is dropped": func(o *leftByOLM) {
		crd := fixture.Operator{Package: "ledger"}.CRD()
		o.Create(crd)
		failedUpgrade(o, "ledger", fmt.Sprintf("risk of data loss updating %q: new CRD removes version v1 that is listed as a stored version on the existing CRD", crd.Name), crdStep(crd.Name))
		o.wantStuck("ledger", finding.StoredVersionRemoved, "first install a version of the operator that has both v1", "this plan cannot succeed")

		rig.Edit(o.Namespace, crd.Name, func(crd *apiextensionsv1.CustomResourceDefinition) {
			crd.Spec.Versions = append(crd.Spec.Versions, crd.Spec.Versions[0])
			crd.Spec.Versions[0].Storage, crd.Spec.Versions[1].Name = false, "v2"
		})
		o.wantStuck("ledger", finding.StoredVersionRemoved, "rewrite them in v2", `{"status":{"storedVersions":["v2"]}}`, rerun)

		crd = rig.Get[apiextensionsv1.CustomResourceDefinition](o.Namespace, crd.Name)
		crd.Status.StoredVersions = []string{"v2"}
		o.Must(o.Client.Status().Update(o.Context(), crd))
		o.wantStuck("ledger", finding.StoredVersionRemoved, "the cause is gone", rerun)
	},
	"a passing error outlasted the retries": func(o *leftByOLM) {
		failedUpgrade(o, "shop", "error updating CRD: the object has been modified; please apply your changes to the latest version and try again")
		o.wantStuck("shop", finding.StepFailed, "passes by itself", rerun)
		o.wantUnsaid("delete csv")
		patch := client.RawPatch(types.MergePatchType, []byte(rerunPatch))
		o.Must(o.Client.Status().Patch(o.Context(), &v1alpha1.InstallPlan{ObjectMeta: o.Meta("install-shop")}, patch))
		o.want("shop", diagnose.Progressing, []finding.Code{finding.InProgress}, "is being retried")
	},
	"the group's account lacks a right": func(o *leftByOLM) {
		o.offer(shop1)
		plan := o.plan(shop1, v1alpha1.InstallPlanPhaseInstalling, "")
		plan.Status.Message = `retrying execution due to error: roles.rbac.authorization.k8s.io is forbidden: User "system:serviceaccount:a:b" cannot create resource "roles"`
		o.Must(o.Client.Status().Update(o.Context(), plan))
		o.subscribe("shop", "stable", "", plan)
		o.wantStuck("shop", finding.AccountLacksRights, "is being retried", "grant that")
		o.wantUnsaid(rerun)
	},
}

var upgradeFailures = map[string]func(*leftByOLM){
	"the graph has a dead end": func(o *leftByOLM) {
		o.offer(shop1, shop2, fixture.Operator{Package: "shop", Version: "3.0.0", Replaces: "2.0.0", EditCSV: func(csv *v1alpha1.ClusterServiceVersion) {
			csv.Spec.Skips = []string{shop2.Name()}
		}})
		o.running(shop1)
		o.subscribe("shop", "stable", shop1.Name(), nil)
		o.wantStuck("shop", finding.NoUpgradeEdge, "shop.v3.0.0", "OLM cannot jump", "delete subscription/shop csv/shop.v1.0.0")
	},
	"the channel has two heads": func(o *leftByOLM) {
		files := `{"schema":"olm.package","name":"shop","defaultChannel":"stable"}
{"schema":"olm.channel","package":"shop","name":"stable","entries":[{"name":"shop.v1.0.0"},{"name":"shop.v2.0.0"}]}`
		for _, version := range []string{"1.0.0", "2.0.0"} {
			files += fmt.Sprintf(`{"schema":"olm.bundle","package":"shop","name":"shop.v%s","image":"registry.invalid/b",
"properties":[{"type":"olm.package","value":{"packageName":"shop","version":%[1]q}}]}`, version)
		}
		fixture.WriteFiles(o.TB, o.dir, map[string][]byte{"catalog.json": []byte(files)})
		o.running(shop1)
		o.subscribe("shop", "stable", shop1.Name(), nil, saying(v1alpha1.SubscriptionResolutionFailed, "multiple channel heads found in graph"))
		o.wantStuck("shop", finding.CatalogContentDropped, "heads", "shop.v2.0.0")
	},
	"the selector changes": func(o *leftByOLM) {
		next := shop2
		next.EditCSV = func(csv *v1alpha1.ClusterServiceVersion) {
			csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Selector.MatchLabels["tier"] = "control"
		}
		o.offer(shop1, next, store)
		o.csv(shop1, v1alpha1.CSVPhaseReplacing, v1alpha1.CSVReasonBeingReplaced, "")
		o.deploy(shop1)
		// OLM is caught between two failures.
		o.csv(next, v1alpha1.CSVPhaseInstallReady, v1alpha1.CSVReasonRequirementsMet, "")
		csv := rig.Get[v1alpha1.ClusterServiceVersion](o.Namespace, next.Name())
		csv.Status.Conditions = []v1alpha1.ClusterServiceVersionCondition{{Phase: v1alpha1.CSVPhaseFailed, Reason: v1alpha1.CSVReasonComponentFailed, Message: "field is immutable"}}
		o.Must(o.Client.Status().Update(o.Context(), csv))
		rivals := saying(v1alpha1.SubscriptionResolutionFailed, "both originate from package shop")
		o.subscribe("shop", "stable", next.Name(), o.plan(next, v1alpha1.InstallPlanPhaseComplete, ""), rivals)
		o.subscribe("store", "stable", "", nil, rivals)
		o.wantStuck("shop", finding.OperatorFailed, "selector app=shop, which cannot change to the CSV's app=shop,tier=control", "delete deployment shop")
		o.wantStuck("store", finding.BlockedByNeighbour, "delete deployment shop")
	},
	"a fix follows a version that crashes": func(o *leftByOLM) {
		bad := shop2
		bad.Image = "registry.invalid/shop:crash"
		o.offer(shop1, bad, fixture.Operator{Package: "shop", Version: "3.0.0", Replaces: "2.0.0"})
		o.csv(shop1, v1alpha1.CSVPhaseReplacing, v1alpha1.CSVReasonBeingReplaced, "")
		o.csv(bad, v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInstallCheckFailed, "install timeout")
		o.deploy(bad)
		o.subscribe("shop", "stable", bad.Name(), o.plan(bad, v1alpha1.InstallPlanPhaseComplete, ""))
		o.want("shop", diagnose.Stuck, []finding.Code{finding.ContainerCrashing, finding.NewerVersionWaits}, "the newer shop.v3.0.0", "delete csv/shop.v1.0.0 csv/shop.v2.0.0")
		rig.Edit(o.Namespace, "group", func(g *operatorsv1.OperatorGroup) {
			g.Spec.UpgradeStrategy = operatorsv1.UpgradeStrategyUnsafeFailForward
		})
		o.wantStuck("shop", finding.ContainerCrashing)
	},
	"an account was deleted": func(o *leftByOLM) {
		o.offer(shop1)
		o.csv(shop1, v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet, "", v1alpha1.RequirementStatus{Kind: "ServiceAccount", Name: "shop", Status: "NotPresent"})
		o.subscribe("shop", "stable", shop1.Name(), o.plan(shop1, v1alpha1.InstallPlanPhaseComplete, ""))
		o.wantStuck("shop", finding.RequirementsNotMet, "ServiceAccount shop: does not exist", "OLM does not restore", "delete csv/shop.v1.0.0 installplan/install-shop")
	},
	"Kubernetes is too old": func(o *leftByOLM) {
		o.csv(shop1, v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet, "",
			v1alpha1.RequirementStatus{Kind: "ClusterServiceVersion", Name: shop1.Name(), Status: "PresentNotSatisfied", Message: "minKubeVersion (9.0.0) > server version (1.37.2)"})
		o.wantStuck("shop", finding.RequirementsNotMet, "9.0.0", "upgrade Kubernetes")
	},
	"another group holds the API": func(o *leftByOLM) {
		op := fixture.Operator{Package: "contested", Version: "1.0.0"}
		other := rig.NewNamespace(o.TB, o.Client, "")
		group := &operatorsv1.OperatorGroup{ObjectMeta: other.Meta("first")}
		group.Annotations = map[string]string{"olm.providedAPIs": "Widget.v1." + op.Group()}
		o.Create(group)
		group.Status = operatorsv1.OperatorGroupStatus{Namespaces: []string{""}, LastUpdated: new(metav1.Now())}
		o.Must(o.Client.Status().Update(o.Context(), group))
		o.csv(op, v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInterOperatorGroupOwnerConflict, "intersecting operatorgroups provide the same apis")
		o.wantStuck("contested", finding.APIProvidedElsewhere, "Widget.v1.contested.example.com", "OperatorGroup "+other.Name+"/first")
	},
	"another CSV owns the CRD": func(o *leftByOLM) {
		fork := store
		fork.EditCSV = func(csv *v1alpha1.ClusterServiceVersion) {
			csv.Spec.CustomResourceDefinitions = shop1.CSV().Spec.CustomResourceDefinitions
		}
		o.running(shop1)
		o.csv(fork, v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonOwnerConflict, "conflicting CRD owner in namespace")
		o.wantStuck("store", finding.OwnerConflict, "widgets.shop.example.com", o.Name+"/shop.v1.0.0")
	},
}

var catalogFailures = map[string]func(*leftByOLM){
	"Pod Security refuses the catalog's pod": func(o *leftByOLM) {
		o.flags = nil
		source := rig.Get[v1alpha1.CatalogSource](o.Namespace, "main")
		source.Status = v1alpha1.CatalogSourceStatus{Reason: v1alpha1.CatalogSourceRegistryServerError, Message: `error creating new pod: pods "main-x" is forbidden: violates PodSecurity "restricted:latest"`}
		o.Must(o.Client.Status().Update(o.Context(), source))
		o.subscribe("shop", "stable", "", nil)
		o.wantStuck("shop", finding.CatalogUnavailable, "violates PodSecurity", "securityContextConfig to restricted")
	},
	"the catalog loads too slowly": func(o *leftByOLM) {
		o.flags = nil
		o.catalog("main", "TRANSIENT_FAILURE", v1alpha1.CatalogSourceSpec{Image: "registry.invalid/catalog:crash"})
		o.warn(o.pod("olm.catalogSource", "main", "registry.invalid/catalog:crash"), "Unhealthy", "Startup probe failed: timeout: failed to connect service")
		o.subscribe("shop", "stable", "", nil)
		o.wantStuck("shop", finding.CatalogUnavailable, "Startup probe failed", "prebuilt cache")
	},
	"a NetworkPolicy shuts OLM out": func(o *leftByOLM) {
		o.flags = nil
		o.catalog("main", "CONNECTING", v1alpha1.CatalogSourceSpec{Image: "registry.invalid/catalog"})
		o.pod("olm.catalogSource", "main", "registry.invalid/catalog")
		o.Create(&networkingv1.NetworkPolicy{ObjectMeta: o.Meta("deny-all")})
		o.Create(&networkingv1.NetworkPolicy{ObjectMeta: o.Meta("unrelated"), Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}},
		}})
		o.subscribe("shop", "stable", "", nil)
		// A pod this young may just not have been reached yet.
		o.want("shop", diagnose.Progressing, []finding.Code{finding.InProgress}, "main-pod: is ready", "NetworkPolicy "+o.Name+"/deny-all")
		o.wantUnsaid("unrelated")
	},
	"a quota keeps the unpack pod out, for a neighbour too": func(o *leftByOLM) {
		o.offer(shop1, store)
		o.running(store)
		o.Create(&corev1.ResourceQuota{ObjectMeta: o.Meta("full"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: {}}}})
		rig.Await(o.Namespace, "full", func(q *corev1.ResourceQuota) bool { return len(q.Status.Used) > 0 })
		o.unpacker("job", "registry.invalid/shop-bundle:v1")
		unpacking := saying(v1alpha1.SubscriptionBundleUnpacking, "")
		o.subscribe("shop", "stable", "", nil, unpacking)
		o.subscribe("store", "stable", store.Name(), nil, unpacking)
		o.awaitSaid("exceeded quota")
		o.wantStuck("shop", finding.BundleUnpackFailed, "shop-bundle:v1", "exceeded quota: full")
		o.wantStuck("store", finding.BundleUnpackFailed, "shop-bundle:v1")
	},
}
