// Package fit judges whether a list of objects, of any kinds, can be written to
// a cluster and whether their pods can start. It knows nothing of bundles. It is
// pure: cluster.Inspector.Survey gathers its Facts.
package fit

import (
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// How is the kind of request that writes an object.
type How int

const (
	// Applied objects are patched, or else created or updated.
	Applied How = iota
	// Created objects are never changed.
	Created
	// Kept objects are created, or updated as render.Update says.
	Kept
	// Patched objects exist.
	Patched
	// Recreated objects exist, and are deleted first.
	Recreated
)

// Object is one that is about to be written.
type Object struct {
	render.Resource
	// For is what it is written for, and the object of its findings.
	For string
	How How
	// Owned objects are marked as belonging to For.
	Owned bool
	// Privileged objects are written with the manager's rights, whatever the group.
	Privileged bool
	// Whole objects replace the live one instead of being applied.
	Whole bool
	// Partial objects may have only the fields that change.
	Partial bool
	// Seen is set if the live object has just been read. Found is then that, or nil.
	Seen  bool
	Found render.Resource
	// Hazard is one that the live object itself does not show.
	Hazard Hazard
}

// Hazard is why an object must not be recreated, and what would lift that. The zero value is none.
type Hazard struct{ Why, Remedy string }

// StandInUID is for owners that do not exist yet.
const StandInUID types.UID = "00000000-0000-0000-0000-000000000000"

// Key identifies an object.
type Key struct {
	schema.GroupKind
	Namespace, Name string
}

// Key is the object's.
func (o Object) Key() Key {
	return Key{o.GetObjectKind().GroupVersionKind().GroupKind(), o.GetNamespace(), o.GetName()}
}

func (k Key) String() string { return finding.Ref(k.Kind, k.Namespace, k.Name) }

// Batch is what is written together.
type Batch struct {
	Objects []Object
	// Group has the account that writes, and the namespaces whose objects findings may name.
	Group tenancy.Group
	// Related tells whether a CSV is one that the batch creates or replaces. It may be nil.
	Related func(csv types.NamespacedName) bool
	// Addon names the one that the batch is for, if any. It judges other Addons' claims itself.
	Addon string
	// Resources is where a user sets the requests and limits of the pods.
	Resources string
	// Readdress words the remedy for a cluster IP that cannot be had, for a user who can edit the manifest. It may be nil.
	Readdress func(address netip.Addr, fault AddressFault) string
	// Unauthorized batches get no dry run, because their account is known to lack rights.
	Unauthorized bool
	// Refused batches cannot be written anyway, so older answers will do for them.
	Refused bool
	// Immediate batches have just been checked, and nothing has held them up since.
	Immediate bool
}

// Facts is what the cluster answered.
type Facts struct {
	*Batch
	// Trials match Objects.
	Trials []*Trial
	// Namespaces has each that an object is in.
	Namespaces map[string]*Namespace
	// Ranges are the cluster's for Services. They are read only if an address is
	// fixed, and are empty where the cluster does not tell them.
	Ranges []netip.Prefix
	// Taken are the fixed addresses that other Services have.
	Taken map[netip.Addr]bool
	// CRDs are the live ones in the groups of the batch's.
	CRDs []*apiextensionsv1.CustomResourceDefinition
	Now  time.Time
}

// Namespace is what bounds the objects in one.
type Namespace struct {
	// Absent namespaces have the labels that the batch gives them, and nothing else.
	Absent bool
	Labels map[string]string
	Quotas []corev1.ResourceQuota
	Limits []corev1.LimitRange
	// Unread is set if the last two could not be listed.
	Unread bool
}

// Trial is how one object fares.
type Trial struct {
	Object
	// Oversize says which limit it is past, if any. It then gets no dry run.
	Oversize string
	// Plural is the name of its resource.
	Plural string
	// Live is nil if there is none. A CRD has no schemas.
	Live render.Resource
	// Owners are those of Rivals that exist.
	Owners []Owner
	// Unchanged is set if Live is Contested, and writing would change only its metadata.
	Unchanged bool
	// KeptAddress is the one that a Service keeps against its manifest.
	KeptAddress string
	Verdict     Verdict
	// Pods is nil for an object that makes none.
	Pods *Pods
}

// Verdict is the answer to a dry run. The zero value is a pass.
type Verdict struct {
	// Skipped says why there is no answer.
	Skipped string
	// Refused and OverQuota are in the API server's words.
	Refused, OverQuota string
	// Immutable are the fields that cannot change, so that the object must be recreated.
	Immutable []string
	Hazard    Hazard
}

// Passed reports whether the object can be written as it is.
func (v Verdict) Passed() bool {
	return v.Skipped == "" && v.Refused == "" && v.OverQuota == "" && len(v.Immutable) == 0
}

// A rule looks at one object.
type rule func(f *Facts, t *Trial) []*finding.Finding

var rules = []rule{
	withinSize,
	notTerminating,
	notAnothers,
	freeCRDNames,
	availableAddresses,
	admitted,
	podsAdmitted,
}

// Findings applies every rule. The result is keyed by Object.For.
func (f *Facts) Findings() map[string][]*finding.Finding {
	out := map[string][]*finding.Finding{}
	for _, t := range f.Trials {
		out[t.For] = append(out[t.For], f.Of(t)...)
	}
	for _, found := range f.Together() {
		out[found.Object] = append(out[found.Object], found)
	}
	return out
}

// Of applies the rules that look at one object.
func (f *Facts) Of(t *Trial) (out []*finding.Finding) {
	for _, rule := range rules {
		out = append(out, rule(f, t)...)
	}
	return out
}

// Together applies the others.
func (f *Facts) Together() []*finding.Finding {
	out := append(f.clashes(), f.withinQuotas()...)
	for _, found := range f.skipped() {
		out = append(out, found...)
	}
	return out
}

func one(f *finding.Finding) []*finding.Finding { return []*finding.Finding{f} }

// about starts a finding about the object.
func (t *Trial) about(code finding.Code, format string, args ...any) *finding.Finding {
	return finding.New(code, t.For, "has %s, "+format, append([]any{t.Key()}, args...)...)
}
