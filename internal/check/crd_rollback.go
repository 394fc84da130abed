package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/davit/davit/internal/crdschema"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// reverse turns old, the CRD of the version that comes back, into the newer
// one where restoring it would lose something. If that is no way out either,
// old stays as it is, and the rules refuse it.
func (in *Input) reverse(op *render.Operator, live *LiveCRD, old *crd) {
	losses := live.losses(op, old)
	if len(losses) == 0 {
		return
	}
	kept := live.CRD.DeepCopy()
	for _, v := range old.Spec.Versions {
		if is := version(kept, v.Name); is != nil {
			is.Served = is.Served || v.Served
		} else if v.Served {
			v.Storage = false
			kept.Spec.Versions = append(kept.Spec.Versions, *v.DeepCopy())
		}
	}
	thirdParty := in.converterStays(live) && !live.Converter.Replaced && render.Converter(op.CSV, old.Name) == nil
	if thirdParty {
		live.Shipped = live.Converter
	} else if (hasWebhook(kept) || hasWebhook(old)) && !live.convertAs(kept, old) {
		return
	}
	message := fmt.Sprintf("keeps the newer CRD %s, because its own %s", old.Name, strings.Join(losses, ", and "))
	if risks := crdschema.Risks(old, kept); len(risks) > 0 {
		message += "; the newer one is stricter in " + finding.List(risks)
	}
	live.Kept = finding.New(finding.CRDKept, op.CSV.Name, "%s", message).AsWarning()
	left := Stored{Empty: live.Stored.Empty}
	if hasWebhook(kept) && !thirdParty {
		left.Stranded = live.Stored.Stranded // The old converter knows the version no better than the old CRD.
	}
	old.Spec, live.Stored = kept.Spec, left
}

// losses says what restoring old would lose.
func (live *LiveCRD) losses(op *render.Operator, old *crd) []string {
	var out []string
	if live.Keep(old, op.CSV.Name) {
		out = append(out, "would narrow it for "+live.ownerList())
	}
	if m := live.migration(old); m != nil && len(m.dropped) > 0 {
		out = append(out, "lacks the stored version "+finding.List(m.dropped))
	}
	if live.Stored.Stranded.Count > 0 && len(out) == 0 {
		out = append(out, "lacks a version that owns fields of "+live.Stored.Stranded.String())
	}
	// Every object is seen in the first of these, so one tells enough.
	for _, fit := range live.Stored.Fits {
		if fit.Advisory {
			continue
		}
		if fit.Pruned.Count > 0 {
			return append(out, "would drop fields of "+fit.Pruned.String())
		}
		if fit.Rejected.Count > 0 {
			return append(out, "would reject "+fit.Rejected.String())
		}
	}
	if live.Stored.Blind {
		out = append(out, fmt.Sprintf("cannot be held against the objects (%v)", live.Stored.Err))
	}
	return out
}

// convertAs gives kept the conversion of old, which knows only old's versions.
// It reports false if objects may be stored in another.
func (live *LiveCRD) convertAs(kept, old *crd) bool {
	unknown := func(name string) bool { return version(old, name) == nil }
	if !live.Stored.Empty && slices.ContainsFunc(kept.Status.StoredVersions, unknown) {
		return false
	}
	if unknown(storageVersion(kept)) {
		storeIn(kept, storageVersion(old))
	}
	for i := range kept.Spec.Versions {
		v := &kept.Spec.Versions[i]
		v.Served = v.Served && !unknown(v.Name)
	}
	kept.Spec.Conversion = old.Spec.Conversion
	return true
}

// safeCRDRollback has no word on stored objects: where they do not fit, the newer CRD is kept.
func (in *Input) safeCRDRollback(op *render.Operator, live *LiveCRD, old *crd) []*finding.Finding {
	found := slices.Concat(one(storedVersionsKept(op, live, old)), one(in.conversionServed(op, live, old)))
	if live.Keep(old, op.CSV.Name) {
		found = append(found, sharedCRD(op, live))
	}
	if causes := finding.Blocking(found); len(causes) > 0 {
		return one(finding.New(finding.RollbackRefused, op.CSV.Name, "can neither restore its CRD %s nor run with the newer one", old.Name).Because(causes...))
	}
	return slices.Concat(found, one(live.Kept), one(strandedManagers(op, live)))
}
