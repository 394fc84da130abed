package takeover

import (
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/policy"
)

const annotationGeneratedBy = "olm.generated-by"

// Restraint returns what holds an Automatic Subscription that OLM would not
// see, or "". Such a Subscription is handed back as Manual.
func Restraint(sub *v1alpha1.Subscription) string {
	if sub.Spec == nil || sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual {
		return ""
	}
	p, malformed := policy.Read(sub)
	switch {
	case malformed != nil:
		return "a malformed " + davit.Prefix + " annotation"
	case p.Paused:
		return davit.AnnotationPaused
	case p.Version != nil:
		return davit.AnnotationVersion
	case p.HeldAt != "" && (p.HeldAt == sub.Status.InstalledCSV || sub.Status.InstalledCSV == ""):
		return davit.AnnotationHeldAt
	case sub.Status.GetCondition(davit.ConditionBlocked).Reason == string(finding.RolledBack),
		sub.Status.GetCondition(davit.ConditionUpgradeHeld).Reason == string(finding.RolledBack):
		return "a rollback"
	}
	return ""
}

// Unchecked warns of a version that davit's preflight refuses, and that OLM will try. It may return nil.
func Unchecked(sub *v1alpha1.Subscription) *finding.Finding {
	refusal := sub.Status.GetCondition(v1alpha1.SubscriptionInstallPlanFailed)
	if !Observed(sub) || sub.Spec == nil || sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual || Restraint(sub) != "" ||
		refusal.Status != corev1.ConditionTrue || refusal.Reason != string(v1alpha1.InstallPlanReasonInstallCheckFailed) {
		return nil
	}
	return finding.New(finding.Code(sub.Status.GetCondition(davit.ConditionBlocked).Reason), finding.Ref(v1alpha1.SubscriptionKind, sub.Namespace, sub.Name),
		"davit refuses its next version, and OLM will try it").WithRemedy("see `davit explain`, and make it Manual if that must not happen").AsWarning()
}

// Abandoned reports whether a plan is davit's and unfinished.
func Abandoned(ip *v1alpha1.InstallPlan) bool {
	return ownedBy(ip, v1alpha1.SubscriptionKind) && madeByDavit(ip) && Unfinished(ip)
}

// Marked reports whether the status of sub is davit's. One whose spec cannot be read has only Ready.
func Marked(sub *v1alpha1.Subscription) bool {
	return Observed(sub) || sub.Status.GetCondition(davit.ConditionReady).Reason != ""
}

// StatusForOLM returns the status of sub without what OLM would never clear or
// would misread. plans are those that stay. OLM makes a plan only where the
// current CSV is the installed one.
func StatusForOLM(sub *v1alpha1.Subscription, plans []*v1alpha1.InstallPlan) v1alpha1.SubscriptionStatus {
	status := *sub.Status.DeepCopy()
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c v1alpha1.SubscriptionCondition) bool {
		return c.Type != v1alpha1.SubscriptionCatalogSourcesUnhealthy && !strings.HasSuffix(string(c.Type), string(v1alpha1.SubscriptionDeprecated))
	})
	if ref := status.InstallPlanRef; ref == nil || !slices.ContainsFunc(plans, func(ip *v1alpha1.InstallPlan) bool { return ip.UID == ref.UID }) {
		status.InstallPlanRef, status.Install = nil, nil
	}
	// OLM numbers its next plan one above the Subscriptions', and makes none if a plan has that number.
	status.InstallPlanGeneration = 0
	for _, ip := range plans {
		if ip.Namespace == sub.Namespace {
			status.InstallPlanGeneration = max(status.InstallPlanGeneration, ip.Spec.Generation)
		}
	}
	if status.CurrentCSV, status.State = status.InstalledCSV, v1alpha1.SubscriptionStateAtLatest; status.InstalledCSV == "" {
		status.State = v1alpha1.SubscriptionStateNone
	}
	return status
}

// StaleAnnotations are those of sub that must go before it gets StatusForOLM.
func StaleAnnotations(sub *v1alpha1.Subscription, plans []*v1alpha1.InstallPlan) []string {
	keys := []string{davit.AnnotationHeldAt}
	// Without a plan in the status, OLM goes back to the one that generated the
	// Subscription. If that is gone, it resolves nothing in the namespace.
	if Marked(sub) && StatusForOLM(sub, plans).InstallPlanRef == nil {
		keys = append(keys, annotationGeneratedBy)
	}
	return slices.DeleteFunc(keys, func(key string) bool { return !metav1.HasAnnotation(sub.ObjectMeta, key) })
}

// Unreadable warns of a source that only davit can read, or returns nil.
func Unreadable(source *v1alpha1.CatalogSource) *finding.Finding {
	ref := finding.Ref(v1alpha1.CatalogSourceKind, source.Namespace, source.Name)
	switch kind := source.Spec.SourceType; {
	case strings.HasPrefix(string(kind), davit.Prefix):
		remedy := "build a catalog image of its content and point the source at that, or delete it"
		if kind == davit.SourceTypeMarketplace {
			remedy = "move its Subscriptions to another catalog, and delete the OperatorSource or CatalogSourceConfig of this name first"
		}
		return finding.New(finding.SourceUnsupported, ref, "has the type %s, which OLM cannot read; that can hold up every namespace that sees it", kind).
			WithRemedy("%s", remedy).AsWarning()
	case source.Spec.Address == "" && meta.IsStatusConditionTrue(source.Status.Conditions, davit.ConditionContentDropped):
		return finding.New(finding.CatalogRefusedByOpm, ref, "has broken parts that davit leaves out, and for which OLM may refuse all of it").
			WithRemedy("correct what its condition %s lists first", davit.ConditionContentDropped).AsWarning()
	}
	return nil
}

// AddedConditions are the types that davit adds to other kinds than Subscription.
func AddedConditions(kind string) []string {
	return map[string][]string{
		v1alpha1.CatalogSourceKind: {davit.ConditionLoaded, davit.ConditionContentDropped, davit.ConditionContentWarnings, davit.ConditionSpecIgnored, davit.ConditionRefreshed},
		v1alpha1.InstallPlanKind:   {"Warnings"},
		"OperatorGroup":            {"Unusable"},
		"CustomResourceDefinition": {davit.ConditionMigrationFailed},
	}[kind]
}
