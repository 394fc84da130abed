package check

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/check/fit"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// Surroundings is what shapes an operator's Deployments besides its bundle.
type Surroundings struct {
	// Configs are those of the Subscriptions, by package.
	Configs map[string]*v1alpha1.SubscriptionConfig
	// CSVs are the namespace's.
	CSVs []v1alpha1.ClusterServiceVersion
}

// Batch lists what the steps write, and what is then written for their CSVs,
// once the other Facts are there. It leaves out what another rule refuses.
func (in *Input) Batch(s Surroundings) *fit.Batch {
	scope := in.Facts.Scope
	b := &fit.Batch{
		Group: in.Group, Resources: "spec.config.resources in the Subscription", Unauthorized: scope.NoAccount || len(scope.Lacks) > 0,
		Related: func(key types.NamespacedName) bool {
			return key.Namespace == in.Group.Namespace && !slices.ContainsFunc(in.Neighbours, func(csv *v1alpha1.ClusterServiceVersion) bool { return csv.Name == key.Name })
		},
	}
	misnamed := map[string]bool{}
	for _, step := range in.Steps {
		o := fit.Object{Resource: step.Resource, For: step.Item.CSV, Owned: step.Owned}
		gvk := step.GetObjectKind().GroupVersionKind()
		var later []fit.Object
		switch typed := step.Resource.(type) {
		case *v1alpha1.ClusterServiceVersion:
			misnamed[o.For] = Name(typed) != nil
			o.How, later = fit.Created, in.later(step, typed, s)
		case *v1alpha1.Subscription:
			o.How = fit.Created
		case *apiextensionsv1.CustomResourceDefinition:
			how := in.CRDWrite(typed, o.For)
			if o.Privileged = how == CRDByManager; !o.Privileged && how != CRDByAccount || davitsOwn(typed.Spec.Group) {
				continue
			}
			live := in.Facts.CRDs[typed.Name]
			o.Whole = live != nil && live.Whole(typed)
		}
		if answer, asked := in.Facts.Kinds[gvk]; !misnamed[o.For] && (!asked || answer.Yes || in.brings(gvk)) {
			b.Objects = append(append(b.Objects, o), later...)
		}
	}
	return b
}

// later is what the CSV controller will write. Promoted roles repeat the plan's
// own, and the bindings outside the namespace get whichever name is free.
func (in *Input) later(step plan.Step, csv *v1alpha1.ClusterServiceVersion, s Surroundings) []fit.Object {
	if in.HandWritten || Supported(csv) != nil || len(Webhooks(csv)) > 0 {
		return nil
	}
	csv = csv.DeepCopy()
	csv.UID = fit.StandInUID
	var out []fit.Object
	add := func(r render.Resource, hazard fit.Hazard) {
		out = append(out, fit.Object{Resource: r, For: step.Item.CSV, How: fit.Kept, Hazard: hazard})
	}
	setting := render.Setting{Group: in.Group, Config: s.Configs[step.Item.Package]}
	for _, r := range render.Running(csv, tenancy.Group{Namespace: csv.Namespace, UID: fit.StandInUID, Targets: []string{csv.Namespace}}) {
		_, isDeployment := r.(*appsv1.Deployment)
		_, isAPI := r.(*apiregistrationv1.APIService)
		outside := r.GetObjectKind().GroupVersionKind().Group == rbacv1.GroupName && len(r.GetOwnerReferences()) == 0
		if !isDeployment && !outside && (!isAPI || in.Facts.APIServices[r.GetName()] == nil) {
			add(r, fit.Hazard{})
		}
	}
	for _, d := range render.Deployments(csv, setting) {
		declares := func(other *v1alpha1.ClusterServiceVersion) bool {
			return slices.ContainsFunc(other.Spec.InstallStrategy.StrategySpec.DeploymentSpecs, func(o v1alpha1.StrategyDeploymentSpec) bool { return o.Name == d.Name })
		}
		if !slices.ContainsFunc(in.Neighbours, declares) {
			add(d, in.lockout(d, step.Item.From, s.CSVs))
		}
	}
	return out
}

// lockout says how a webhook of the replaced CSV, which is down while its
// Deployment is recreated, would keep d or its pods from being created.
func (in *Input) lockout(d *appsv1.Deployment, replaced string, csvs []v1alpha1.ClusterServiceVersion) fit.Hazard {
	i := slices.IndexFunc(csvs, func(csv v1alpha1.ClusterServiceVersion) bool { return csv.Name == replaced })
	if i < 0 || !in.Group.Covers(d.Namespace) {
		return fit.Hazard{}
	}
	for _, w := range csvs[i].Spec.WebhookDefinitions {
		if w.DeploymentName == d.Name && ptr.Deref(w.FailurePolicy, admissionv1.Fail) == admissionv1.Fail &&
			(intercepts(w, "", "pods", d.Spec.Template.Labels) || intercepts(w, appsv1.GroupName, "replicasets", d.Spec.Template.Labels) ||
				intercepts(w, appsv1.GroupName, "deployments", d.Labels)) {
			return fit.Hazard{
				Why:    "its own webhook " + w.GenerateName + " would be down, and refuse the new one or its pods",
				Remedy: "set that webhook's failurePolicy to Ignore in the CSV " + replaced,
			}
		}
	}
	return fit.Hazard{}
}

func intercepts(w v1alpha1.WebhookDescription, group, resource string, set labels.Set) bool {
	if selector, err := metav1.LabelSelectorAsSelector(w.ObjectSelector); w.ObjectSelector != nil && err == nil && !selector.Matches(set) {
		return false
	}
	return slices.ContainsFunc(w.Rules, func(r admissionv1.RuleWithOperations) bool {
		return (slices.Contains(r.Operations, admissionv1.Create) || slices.Contains(r.Operations, admissionv1.OperationAll)) && slices.Contains(r.APIGroups, group) &&
			slices.ContainsFunc(r.Resources, func(name string) bool { return name == resource || name == "*" || name == "*/*" })
	})
}

func objectsFit(in *Input, op *render.Operator) []*finding.Finding { return in.Facts.Fit[op.CSV.Name] }

// planSize is told once, of the last operator. A step refers to its bundle, so only thousands add up.
func planSize(in *Input, op *render.Operator) []*finding.Finding {
	const referenceSize = 256
	if op != in.Operators[len(in.Operators)-1] {
		return nil
	}
	size, reference := 0, strings.Repeat("x", referenceSize)
	for _, step := range in.Steps {
		encoded, _ := json.Marshal(step.Status(reference)) // API types always encode.
		size += len(encoded)
	}
	if size <= fit.StoredLimit {
		return nil
	}
	return one(finding.New(finding.ObjectTooLarge, op.CSV.Name, "needs an InstallPlan of %d steps and about %d bytes, and the most that fits etcd is %d", len(in.Steps), size, fit.StoredLimit).
		WithRemedy("ask its authors to ship fewer objects"))
}
