package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/crdschema"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

type crd = apiextensionsv1.CustomResourceDefinition

// LiveCRD is a CRD in the cluster.
type LiveCRD struct {
	// CRD has schemas only if the plan ships one of that name.
	CRD *apiextensionsv1.CustomResourceDefinition
	// Owners are the live CSVs that it was installed with, but for those that
	// the plan creates or replaces.
	Owners []types.NamespacedName
	// Foreign is set in a scoped group unless it was installed for that namespace alone.
	Foreign bool
	// Replaced is the CSV that the one which ships it replaces. A first install has none.
	Replaced *v1alpha1.ClusterServiceVersion
	// Converter is behind its conversion webhook, and Shipped behind the one in the bundle's CRD.
	Converter, Shipped Backend

	// Stored is how its objects fare under the plan's schema.
	Stored Stored
	// Risks are the plan's changes that may break its clients.
	Risks []string
	// Kept is the warning of a rollback that does not restore it.
	Kept *finding.Finding
}

func noReservedCRD(_ *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	for _, crd := range op.CRDs {
		if Reserved(crd.Name) {
			out = append(out, finding.New(finding.ReservedCRD, op.CSV.Name, "ships the CRD %s, whose group is davit's to manage", crd.Name).
				WithRemedy("ask its authors to leave that CRD out"))
		}
	}
	return out
}

func davitsOwn(group string) bool {
	return slices.Contains([]string{"operators.coreos.com", "packages.operators.coreos.com", "davit.dev"}, group) || strings.HasSuffix(group, ".davit.dev")
}

// Reserved reports whether a CRD's group is davit's to manage.
func Reserved(crd string) bool {
	_, group, _ := strings.Cut(crd, ".")
	return davitsOwn(group)
}

// CRDChange judges a change of a CRD that is written as it stands, with no
// bundle around it. The findings are about subject. successor is set if that wrote the live one.
func CRDChange(ctx context.Context, subject string, present, next *apiextensionsv1.CustomResourceDefinition, successor bool, objects Objects) []*finding.Finding {
	op, live := &render.Operator{CSV: &v1alpha1.ClusterServiceVersion{}}, &LiveCRD{CRD: present, Risks: crdschema.Risks(present, next)}
	if op.CSV.Name = subject; successor {
		live.Replaced = op.CSV
	}
	stored := storedCheck{live, tenancy.Group{Targets: []string{metav1.NamespaceAll}}, objects}
	if live.Stored.Empty = stored.empty(); !live.Stored.Empty {
		stored.run(ctx, next)
		stored.checkManagers(next)
	}
	dropped := storedVersionsKept(op, live, next)
	if m := live.migration(next); m != nil && m.moves { // Only an operator's plan moves the storage version.
		dropped.Causes = nil
		dropped.WithRemedy("first apply a CRD that keeps the old version and stores %s, then run `kubectl annotate crd %s %s=true`", m.target.Name, next.Name, davit.AnnotationMigrate)
	}
	return slices.Concat(one(dropped), storedObjectsFit(op, live), one(strandedManagers(op, live)), one(risky(op, live)))
}

// Keep reports whether the live CRD must stay as it is, because next would
// take something from another install. Installs of the same CSV lose nothing.
func (live *LiveCRD) Keep(next *apiextensionsv1.CustomResourceDefinition, csv string) bool {
	shared := slices.ContainsFunc(live.Owners, func(owner types.NamespacedName) bool { return owner.Name != csv })
	return shared && narrows(live.CRD, next)
}

// Whole reports whether next must replace the CRD whole. Server-side apply would
// leave behind what next does not mention, such as a rotated CA bundle.
func (live *LiveCRD) Whole(next *apiextensionsv1.CustomResourceDefinition) bool {
	return hasWebhook(live.CRD) && !hasWebhook(next) || live.CRD.Spec.PreserveUnknownFields && !next.Spec.PreserveUnknownFields
}

// Examine completes the facts about a live CRD from its objects, and turns next
// into what the plan will write: that may keep the live conversion webhook or,
// in a rollback, all of the newer CRD.
func (in *Input) Examine(ctx context.Context, op *render.Operator, live *LiveCRD, next *apiextensionsv1.CustomResourceDefinition, objects Objects) {
	in.carryConverter(op, live, next)
	stored := storedCheck{live, in.Group, objects}
	live.Stored = Stored{Empty: (hasWebhook(live.CRD) || hasWebhook(next)) && stored.empty()}
	if !live.Stored.Empty && !live.Keep(next, op.CSV.Name) {
		stored.run(ctx, next)
		stored.checkManagers(next)
	}
	if op.Rollback {
		in.reverse(op, live, next)
	} else {
		live.Risks = crdschema.Risks(live.CRD, next)
	}
	stored.checkMove(ctx, next)
}

func safeCRDUpdates(in *Input, op *render.Operator) []*finding.Finding {
	var out []*finding.Finding
	for _, next := range op.CRDs {
		switch live := in.Facts.CRDs[next.Name]; {
		case live == nil:
			out = append(out, one(in.unservedConverter(op, next))...)
		case op.Rollback:
			out = append(out, in.safeCRDRollback(op, live, next)...)
		case live.Keep(next, op.CSV.Name):
			out = append(out, sharedCRD(op, live))
		default:
			out = slices.Concat(out, one(in.conversionServed(op, live, next)), one(storedVersionsKept(op, live, next)),
				storedObjectsFit(op, live), one(strandedManagers(op, live)), one(risky(op, live)))
		}
	}
	return out
}

func risky(op *render.Operator, live *LiveCRD) *finding.Finding {
	if len(live.Risks) == 0 {
		return nil
	}
	return finding.New(finding.SchemaNarrowed, op.CSV.Name, "changes the CRD %s in ways that may break manifests and clients: %s", live.CRD.Name, finding.List(live.Risks)).AsWarning()
}

// sharedCRD names the other owner even if it is in another namespace: anyone
// who may read CRDs can read that from the annotations.
func sharedCRD(op *render.Operator, live *LiveCRD) *finding.Finding {
	f := finding.New(finding.SharedCRD, op.CSV.Name, "would narrow the CRD %s, which also belongs to %s", live.CRD.Name, live.ownerList())
	for _, owned := range op.CSV.Spec.CustomResourceDefinitions.Owned {
		if owned.Name == live.CRD.Name && !apihelpers.HasServedCRDVersion(live.CRD, owned.Version) {
			f.Message += fmt.Sprintf(", and as it is the CRD does not serve %s", owned.Version)
			return f.WithRemedy("uninstall the other owner, or choose a version whose CRD keeps what it has")
		}
	}
	f.Message += ", so the CRD stays as it is"
	return f.AsWarning()
}

func (live *LiveCRD) ownerList() string {
	var owners []string
	for _, owner := range live.Owners {
		owners = append(owners, owner.String())
	}
	return finding.List(owners)
}

func crdRef(c *crd) string { return finding.Ref("CustomResourceDefinition", "", c.Name) }

func version(c *crd, name string) *apiextensionsv1.CustomResourceDefinitionVersion {
	return crdschema.Version(c, name)
}

func serves(c *crd, name string) bool { return apihelpers.HasServedCRDVersion(c, name) }

// storageVersion is empty for a CRD that the API server would refuse.
func storageVersion(c *crd) string {
	name, _ := apihelpers.GetCRDStorageVersion(c)
	return name
}
