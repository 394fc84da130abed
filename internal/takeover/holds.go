package takeover

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

// madeByDavit reports whether an object has any label or annotation of davit's.
func madeByDavit(o metav1.Object) bool {
	for _, keys := range []map[string]string{o.GetLabels(), o.GetAnnotations()} {
		for key := range keys {
			if strings.HasPrefix(key, davit.Prefix) {
				return true
			}
		}
	}
	return false
}

func ownedBy(o metav1.Object, kind string) bool {
	return slices.ContainsFunc(o.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.Kind == kind })
}

// MadeByOLM reports whether a plan is neither davit's nor hand-written.
func MadeByOLM(ip *v1alpha1.InstallPlan) bool {
	return ownedBy(ip, v1alpha1.SubscriptionKind) && !madeByDavit(ip)
}

// Unfinished reports whether a plan has work left. Neither manager can read the other's steps.
func Unfinished(ip *v1alpha1.InstallPlan) bool {
	return ip.Status.Phase != v1alpha1.InstallPlanPhaseComplete
}

// Observed reports whether davit has written the status of sub.
func Observed(sub *v1alpha1.Subscription) bool {
	return sub.Status.GetCondition(davit.ConditionObserved).Message != ""
}

// LeftByOLM reports whether OLM has written the status of some of subs, and davit of none.
func LeftByOLM(subs []*v1alpha1.Subscription) bool {
	return !slices.ContainsFunc(subs, Observed) && slices.ContainsFunc(subs, func(sub *v1alpha1.Subscription) bool { return !sub.Status.LastUpdated.IsZero() })
}

// Holdup returns why OLM upgrades nothing by itself in the namespace that has
// these Subscriptions and plans, or "" if it does.
func Holdup(subs []*v1alpha1.Subscription, plans []*v1alpha1.InstallPlan) string {
	subs = slices.SortedFunc(slices.Values(subs), func(a, b *v1alpha1.Subscription) int { return cmp.Compare(a.Name, b.Name) })
	for _, sub := range subs {
		if sub.Spec != nil && sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual {
			return "Subscription " + sub.Name + " is Manual"
		}
	}
	for _, sub := range subs {
		for _, failure := range []v1alpha1.SubscriptionConditionType{
			v1alpha1.SubscriptionResolutionFailed, v1alpha1.SubscriptionBundleUnpackFailed, v1alpha1.SubscriptionCatalogSourcesUnhealthy, v1alpha1.SubscriptionInstallPlanFailed,
		} {
			if sub.Status.GetCondition(failure).Status == corev1.ConditionTrue {
				return "Subscription " + sub.Name + " has " + string(failure)
			}
		}
		ref := sub.Status.InstallPlanRef
		switch i := slices.IndexFunc(plans, func(ip *v1alpha1.InstallPlan) bool { return ref != nil && ip.UID == ref.UID && Unfinished(ip) }); {
		case i < 0:
		case !plans[i].Spec.Approved:
			return "InstallPlan " + plans[i].Name + " is not approved"
		case plans[i].Status.Phase == v1alpha1.InstallPlanPhaseFailed:
			return "InstallPlan " + plans[i].Name + " has failed"
		}
	}
	return ""
}

// HoldAt returns the value of davit.AnnotationHeldAt for a Subscription of a
// namespace that OLM holds up, or "" if it needs none. csvs are those that exist there.
func HoldAt(sub *v1alpha1.Subscription, csvs []*v1alpha1.ClusterServiceVersion) string {
	if sub.Spec == nil || sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual {
		return ""
	}
	// OLM may have been stopped before it noted the CSV that its plan had made.
	if slices.ContainsFunc(csvs, func(csv *v1alpha1.ClusterServiceVersion) bool { return csv.Name == sub.Status.CurrentCSV }) {
		return sub.Status.CurrentCSV
	}
	return cmp.Or(sub.Status.InstalledCSV, davit.NothingInstalled)
}

// HalfDone warns of a plan that has written some of its objects, or returns nil.
func HalfDone(ip *v1alpha1.InstallPlan) *finding.Finding {
	written := slices.ContainsFunc(ip.Status.Plan, func(step *v1alpha1.Step) bool {
		return step != nil && (step.Status == v1alpha1.StepStatusCreated || step.Status == v1alpha1.StepStatusPresent)
	})
	if !Unfinished(ip) || !written {
		return nil
	}
	return finding.New(finding.PlanHalfDone, finding.Ref(v1alpha1.InstallPlanKind, ip.Namespace, ip.Name), "has written only a part of %s, and will not be finished", finding.List(ip.Spec.ClusterServiceVersionNames)).
		WithRemedy("let it finish first; or afterwards delete those CSVs if they stay Pending, to have them planned again").AsWarning()
}

// ServesCatalog reports whether a pod or a Service is one that OLM made for a CatalogSource.
func ServesCatalog(o metav1.Object, source *v1alpha1.CatalogSource) bool {
	return !madeByDavit(o) && slices.ContainsFunc(o.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == source.UID })
}

// Dialled reports whether the address of any source leads to the Service or the pods that OLM runs for one.
func Dialled(source *v1alpha1.CatalogSource, service *corev1.Service, pods []corev1.Pod, all []v1alpha1.CatalogSource) bool {
	return slices.ContainsFunc(all, func(other v1alpha1.CatalogSource) bool {
		host, _, _ := net.SplitHostPort(strings.ToLower(strings.TrimPrefix(other.Spec.Address, "dns:///"))) // Without a port it leads nowhere.
		name, rest, _ := strings.Cut(host, ".")
		namespace, _, _ := strings.Cut(rest, ".")
		return name == source.Status.RegistryServiceStatus.ServiceName && cmp.Or(namespace, source.Namespace) == source.Namespace ||
			slices.Contains(service.Spec.ClusterIPs, host) ||
			slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
				ip := pod.Status.PodIP
				return ip != "" && (host == ip || name == strings.ReplaceAll(ip, ".", "-"))
			})
	})
}
