package diagnose

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/finding"
)

// stumble is a plan of OLM's that met an error. OLM keeps only the error's
// text, so that tells the kind of cause, and the cluster tells the rest.
type stumble struct {
	*Facts
	problem string
	// pending are the steps that were not applied, and crds all that the plan may write.
	pending []*v1alpha1.Step
	crds    []string
}

// place is where a fault lies, and so whether the same plan can ever succeed.
type place int

const (
	inCluster place = iota
	inEither
	inBundle
)

type obstacle struct {
	*finding.Finding
	place place
}

func (p place) has(f *finding.Finding) []obstacle { return []obstacle{{f, p}} }

// stumbleRules are tried in order, and the first with an answer holds.
var stumbleRules = []func(stumble) []obstacle{
	stumble.deadConverter, stumble.droppedVersion, stumble.rejectedObject,
	stumble.immutableField, stumble.refusedAccount, stumble.passingError,
}

// causes goes behind the error. OLM stops at its first, so what would stop it next is added.
func (s stumble) causes() []obstacle {
	gaps := s.gaps()
	for _, rule := range stumbleRules {
		if causes := rule(s); len(causes) > 0 {
			return append(causes, gaps...)
		}
	}
	if len(gaps) > 0 && s.says("not found on the cluster", "could not find the requested resource", v1alpha1.ErrInvalidInstallPlan.Error()) {
		return gaps
	}
	return append(inEither.has(s.quote(finding.StepFailed).WithRemedy("remove that cause, if it lies in the cluster; deleting a CRD would delete its custom resources")), gaps...)
}

func (s stumble) says(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(s.problem, phrase) })
}

func (s stumble) quote(code finding.Code) *finding.Finding {
	return finding.New(code, "", "OLM says: %s", cmp.Or(s.problem, "nothing"))
}

// crd returns the name of the one that the error is about, or "".
func (s stumble) crd() string {
	for _, name := range s.crds {
		if s.says(strconv.Quote(name)) {
			return name
		}
	}
	return ""
}

func (s stumble) deadConverter() []obstacle {
	if !s.says("conversion webhook") {
		return nil
	}
	// A dead webhook of a CRD that OLM did not stumble over is not this cause.
	suspects := []string{s.crd()}
	if s.crd() == "" {
		suspects = slices.DeleteFunc(slices.Clone(s.crds), func(name string) bool {
			_, group, _ := strings.Cut(name, ".")
			return !s.says(" " + group + "/")
		})
	}
	if dead := s.deadConversions(suspects); len(dead) > 0 {
		return inCluster.has(finding.New(finding.ConversionUnavailable, "", "OLM has to read the existing custom resources before it may start the operator, and cannot").Because(dead...))
	}
	f := s.quote(finding.ConversionUnavailable).WithRemedy("make that webhook answer; do not delete the CRD, which would delete its custom resources")
	if crd := s.CRDs[s.crd()]; crd != nil {
		if at, converts := crd.Converter(); converts && s.Services[at] != nil {
			f.Because(finding.New(finding.Evidence, finding.Ref("Service", at.Namespace, at.Name), "has a ready endpoint now, so the cause may be gone"))
		}
	}
	return inCluster.has(f)
}

func (s stumble) droppedVersion() []obstacle {
	if !s.says("risk of data loss") {
		return nil
	}
	name := s.crd()
	crd := s.CRDs[name]
	if crd == nil {
		return inCluster.has(s.quote(finding.StoredVersionRemoved).
			WithRemedy("rewrite every object, then take that version out of the CRD's status.storedVersions; do not delete the CRD, which would delete them"))
	}
	stored := crd.Status.StoredVersions
	i := slices.IndexFunc(stored, func(version string) bool { return s.says(" version " + version + " ") })
	if i < 0 {
		return inCluster.has(s.quote(finding.StoredVersionRemoved).
			Because(finding.New(finding.Evidence, finding.Ref(kindCRD, "", name), "is stored only in %s now, so the cause is gone", finding.List(stored))))
	}
	f := finding.New(finding.StoredVersionRemoved, finding.Ref(kindCRD, "", name), "may have objects stored in %s (status.storedVersions), which the new CRD drops", stored[i])
	if stored[i] == crd.storage() {
		f.Message += "; new objects are still stored in it too"
		return inBundle.has(f.WithRemedy("first install a version of the operator that has both %s and its successor, and stores the latter; do not delete the CRD, which would delete its custom resources", stored[i]))
	}
	kept, _ := json.Marshal(slices.Delete(slices.Clone(stored), i, i+1)) // Strings always encode.
	return inCluster.has(f.WithRemedy("rewrite them in %s with `kubectl get %s -A -o json | kubectl replace -f -`, and once that has succeeded, run "+
		"`kubectl patch crd %[2]s --subresource status --type merge -p '{\"status\":{\"storedVersions\":%s}}'`; do not delete the CRD, which would delete them", crd.storage(), name, kept))
}

func (s stumble) rejectedObject() []obstacle {
	if !s.says("updated validation is too restrictive", "error validating custom resource against new schema") {
		return nil
	}
	f := finding.New(finding.StoredObjectsInvalid, "", "the new schema of a CRD rejects an existing object, and OLM names only the first")
	if name := s.crd(); name != "" {
		f.Object, f.Message = finding.Ref(kindCRD, "", name), "has an object that its new schema rejects, and OLM names only the first"
	}
	return inCluster.has(f.Because(s.quote(finding.Evidence)).
		WithRemedy("change or delete that object, and others like it; a field under status needs kubectl's --subresource status"))
}

func (s stumble) immutableField() []obstacle {
	if !s.says("field is immutable", "may not change once set", "cannot change roleRef") {
		return nil
	}
	for _, step := range s.pending {
		if r := step.Resource; r.Kind != kindCRD && s.says(strconv.Quote(r.Name)) && s.says(r.Kind+" ", r.Kind+".") {
			return inCluster.has(finding.New(finding.StepFailed, r.Kind+" "+r.Name, "exists, and the bundle changes a field of it that cannot change").
				Because(s.quote(finding.Evidence)).WithRemedy("save a copy of that %s and delete it, so that the plan creates it anew", r.Kind))
		}
	}
	return nil
}

func (s stumble) refusedAccount() []obstacle {
	if !s.says("is forbidden: User ", "is attempting to grant RBAC permissions") {
		return nil
	}
	return inCluster.has(s.quote(finding.AccountLacksRights).
		WithRemedy("grant that to the account, which is the OperatorGroup's spec.serviceAccountName if it has one; OLM names one missing right at a time"))
}

func (s stumble) passingError() []obstacle {
	if !s.says("the object has been modified", "etcdserver: request timed out", "etcdserver: leader changed") {
		return nil
	}
	return inCluster.has(finding.New(finding.StepFailed, "", "it met an error that passes by itself").Because(s.quote(finding.Evidence)))
}

// gaps lists each kind of the remaining steps that the cluster or OLM does not take.
func (s stumble) gaps() []obstacle {
	var out []obstacle
	seen := map[schema.GroupVersionKind]bool{}
	for _, step := range s.pending {
		kind := kindOf(step)
		if seen[kind] {
			continue
		}
		seen[kind] = true
		object, api := kind.Kind+" "+step.Resource.Name, kind.GroupVersion()
		served, known := s.Kinds[api]
		switch {
		case step.Status == v1alpha1.StepStatusUnsupportedResource:
			out = append(out, obstacle{finding.New(finding.KindNotInstallable, object, "is of a kind that bundles may not contain"), inBundle})
		case !known || slices.Contains(served, kind.Kind) || s.brings(kind.Group):
		case builtIn(kind.Group):
			out = append(out, obstacle{finding.New(finding.KindNotServed, object, "is written as %s, which this version of Kubernetes does not serve", api), inBundle})
		default:
			out = append(out, obstacle{finding.New(finding.KindNotServed, object, "needs the kind %s of %s, which the cluster does not serve", kind.Kind, api).
				WithRemedy("install what provides %s", api), inCluster})
		}
	}
	return out
}

// builtIn reports whether a group of the kinds that bundles ship is Kubernetes' own, so that nothing could provide it.
func builtIn(group string) bool {
	return !strings.Contains(group, ".") || slices.Contains([]string{"apiextensions.k8s.io", "networking.k8s.io", "rbac.authorization.k8s.io", "scheduling.k8s.io"}, group)
}

// brings reports whether the plan has yet to create a CRD of that group.
func (s stumble) brings(group string) bool {
	return slices.ContainsFunc(s.pending, func(step *v1alpha1.Step) bool {
		_, own, _ := strings.Cut(step.Resource.Name, ".")
		return step.Resource.Kind == kindCRD && own == group
	})
}

func kindOf(step *v1alpha1.Step) schema.GroupVersionKind {
	kind := schema.GroupVersionKind{Group: step.Resource.Group, Version: step.Resource.Version, Kind: step.Resource.Kind}
	if kind.Kind == "BundleSecret" { // This is OLM's name for a Secret that a bundle ships.
		kind.Kind = "Secret"
	}
	return kind
}

func pendingSteps(plan *v1alpha1.InstallPlan) []*v1alpha1.Step {
	return slices.DeleteFunc(slices.Clone(plan.Status.Plan), func(step *v1alpha1.Step) bool {
		return step == nil || step.Status == v1alpha1.StepStatusCreated || step.Status == v1alpha1.StepStatusPresent
	})
}
