package check

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/check/fit"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// Scope is what the cluster answered for a group that names an account.
type Scope struct {
	// NoAccount is set if that does not exist.
	NoAccount bool
	// Lacks is by CSV.
	Lacks map[string]Rights
	// Reserved are the API groups that Kubernetes serves itself, or through a
	// server in another namespace.
	Reserved []string
}

// Write is an object that is written as the account.
type Write struct {
	render.Resource
	// CSV is the one that it is written for.
	CSV string
	How fit.How
	// Also are verbs that keeping it up will take.
	Also []string
}

// Writes lists what the account writes for the steps, and afterwards for their
// CSVs. reach is the group with only those targets that exist.
func (in *Input) Writes(reach tenancy.Group) []Write {
	var out []Write
	for _, step := range in.Steps {
		w := Write{Resource: step.Resource, CSV: step.Item.CSV}
		switch typed := step.Resource.(type) {
		case *v1alpha1.ClusterServiceVersion:
			w.How = fit.Created
			out = append(out, running(typed, w.CSV, reach)...)
		case *v1alpha1.Subscription:
			w.How = fit.Created
		case *apiextensionsv1.CustomResourceDefinition:
			if in.CRDWrite(typed, w.CSV) != CRDByAccount {
				continue
			}
			if in.converted(typed) {
				w.Also = []string{"patch"} // An update could undo a conversion that it does not mention.
			}
		}
		out = append(out, w)
	}
	return out
}

func running(csv *v1alpha1.ClusterServiceVersion, name string, reach tenancy.Group) []Write {
	var out []Write
	rotates := len(render.Servers(csv)) > 0
	for _, resource := range render.Running(csv, reach) {
		w := Write{Resource: resource, CSV: name, How: fit.Kept}
		if gvk := resource.GetObjectKind().GroupVersionKind(); rotates && gvk.Group != rbacv1.GroupName && gvk.Kind != "Service" {
			w.Also = []string{"update"}
		}
		out = append(out, w)
	}
	for _, owned := range csv.Spec.CustomResourceDefinitions.Owned {
		if render.Converter(csv, owned.Name) != nil {
			out = append(out, Write{CSV: name, How: fit.Patched, Resource: &apiextensionsv1.CustomResourceDefinition{
				TypeMeta:   metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"},
				ObjectMeta: metav1.ObjectMeta{Name: owned.Name},
			}})
		}
	}
	return out
}

// CRDWrite is what a plan does with a CRD that it ships.
type CRDWrite int

const (
	// CRDByManager is written with davit's own rights.
	CRDByManager CRDWrite = iota
	// CRDByAccount is written as the group's account.
	CRDByAccount
	// CRDMarked stays as it is, but for a mark that it is installed with the CSV too.
	CRDMarked
	// CRDUntouched stays as it is. A mark would let a tenant hold back the
	// upgrades of its owner, and inherit it.
	CRDUntouched
)

// CRDWrite decides that for a CRD of the named CSV.
func (in *Input) CRDWrite(next *apiextensionsv1.CustomResourceDefinition, csv string) CRDWrite {
	live, scoped := in.Facts.CRDs[next.Name], in.Group.Account != ""
	switch {
	case live != nil && live.Keep(next, csv):
	case !scoped:
		return CRDByManager
	case in.converted(next):
		return CRDByAccount
	case live == nil || !live.Foreign:
		return CRDByManager
	case !sameSpec(live.CRD, next):
		return CRDByAccount
	}
	for _, owner := range render.Alongside(live.CRD) {
		if owner.Namespace == in.Group.Namespace {
			return CRDMarked
		}
	}
	if scoped {
		return CRDUntouched
	}
	return CRDMarked
}

// converted reports whether a webhook converts the CRD, now or after the plan.
func (in *Input) converted(next *apiextensionsv1.CustomResourceDefinition) bool {
	live := in.Facts.CRDs[next.Name]
	return hasWebhook(next) || live != nil && hasWebhook(live.CRD)
}

func hasWebhook(crd *apiextensionsv1.CustomResourceDefinition) bool {
	return crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

func sameSpec(live, next *apiextensionsv1.CustomResourceDefinition) bool {
	next = next.DeepCopy()
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(next)
	return equality.Semantic.DeepEqual(live.Spec, next.Spec)
}

func noShadowingCRD(in *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	for _, crd := range op.CRDs {
		if slices.Contains(in.Facts.Scope.Reserved, crd.Spec.Group) && !davitsOwn(crd.Spec.Group) {
			out = append(out, finding.New(finding.ReservedCRD, op.CSV.Name, "ships the CRD %s, whose group is served by Kubernetes itself or by an APIService", crd.Name).
				WithRemedy("ask its authors to use a group of their own"))
		}
	}
	return out
}

func withinAccount(in *Input, op *render.Operator) []*finding.Finding {
	scope, account := in.Facts.Scope, finding.Ref(rbacv1.ServiceAccountKind, in.Group.Namespace, in.Group.Account)
	if scope.NoAccount {
		return one(finding.New(finding.ServiceAccountNotFound, op.CSV.Name, "is to be installed as %s, which does not exist", account).
			WithRemedy("create it, or change spec.serviceAccountName of %s", in.Group.Ref()))
	}
	lacks := scope.Lacks[op.CSV.Name].describe()
	if len(lacks) == 0 {
		return nil
	}
	f := finding.New(finding.AccountLacksRights, op.CSV.Name, "is to be installed as %s, which lacks these rights", account).
		WithRemedy("grant them, and the install goes on")
	for _, text := range lacks {
		f.Because(finding.New(finding.AccountLacksRights, "", "%s", text))
	}
	return one(f)
}

// AboutAccount reports whether the remedy of f lies with whoever manages the group's account.
func AboutAccount(f *finding.Finding) bool {
	return slices.Contains([]finding.Code{finding.ServiceAccountNotFound, finding.AccountLacksRights, finding.DryRunRefused, finding.QuotaExceeded}, f.Code)
}
