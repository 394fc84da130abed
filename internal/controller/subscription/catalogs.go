package subscription

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/finding"
)

const (
	stateReady      = "READY"
	stateConnecting = "CONNECTING"
)

// connection is read from the CatalogSource's status rather than from this
// process, so that a restart changes no Subscription.
func connection(source *v1alpha1.CatalogSource) string {
	if state := source.Status.GRPCConnectionState; state != nil {
		return state.LastObservedState
	}
	return ""
}

func (r *report) catalogHealth() []v1alpha1.SubscriptionCatalogHealth {
	var out []v1alpha1.SubscriptionCatalogHealth
	for _, c := range r.state.Catalogs {
		health := v1alpha1.SubscriptionCatalogHealth{
			CatalogSourceRef: &corev1.ObjectReference{
				APIVersion: v1alpha1.CatalogSourceCRDAPIVersion, Kind: v1alpha1.CatalogSourceKind,
				Namespace: c.Source.Namespace, Name: c.Source.Name, UID: c.Source.UID,
			},
			Healthy:     connection(c.Source) == stateReady,
			LastUpdated: &r.now,
		}
		for _, old := range r.Subscription.Status.CatalogHealth {
			if old.CatalogSourceRef != nil && old.Equals(health) {
				health = old
			}
		}
		out = append(out, health)
	}
	return out
}

// catalogsCondition counts only the catalogs that the Subscription needs.
func (r *report) catalogsCondition() condition {
	spec := r.Subscription.Spec
	ref := finding.Ref(v1alpha1.CatalogSourceKind, spec.CatalogSourceNamespace, spec.CatalogSource)
	c := holds(v1alpha1.SubscriptionCatalogSourcesUnhealthy, v1alpha1.UnhealthyCatalogSourceFound, "")
	switch target := r.state.Catalog(spec.CatalogSourceNamespace, spec.CatalogSource); {
	case len(r.state.Catalogs) == 0:
		c.Reason, c.Message = v1alpha1.NoCatalogSourcesFound, "this namespace sees no CatalogSource"
	case target == nil:
		c.Message = ref + " is missing, or not visible from this namespace"
	case r.Blocked != nil && r.Blocked.Code == finding.CatalogUnavailable:
		c.Message = r.Blocked.Error()
	case connection(target.Source) == stateReady:
		c.Status, c.Reason, c.Message = corev1.ConditionFalse, v1alpha1.AllCatalogSourcesHealthy, "the catalogs that it needs are healthy"
	case target.Source.Status.Reason == "":
		c.Status, c.Reason, c.Message = corev1.ConditionFalse, v1alpha1.CatalogSourcesAdded, ref+" is loading"
	default:
		c.Message = ref + " is unhealthy: " + cmp.Or(target.Source.Status.Message, string(target.Source.Status.Reason))
	}
	return c
}

var deprecationTypes = []conditionType{
	v1alpha1.SubscriptionPackageDeprecated, v1alpha1.SubscriptionChannelDeprecated,
	v1alpha1.SubscriptionBundleDeprecated, v1alpha1.SubscriptionDeprecated,
}

// deprecationConditions describe the installed CSV. Without its catalog, what
// was last said stands.
func (r *report) deprecationConditions() []condition {
	if r.Operator == nil {
		return nil
	}
	pkg := r.state.Subscribed(r.Subscription)
	if pkg == nil {
		return slices.DeleteFunc(slices.Clone(r.Subscription.Status.Conditions), func(c condition) bool {
			return !slices.Contains(deprecationTypes, c.Type)
		})
	}
	var out []condition
	var messages []string
	add := func(t conditionType, schema, name, advice string) {
		if advice = strings.Join(strings.Fields(advice), " "); advice != "" {
			message := fmt.Sprintf("%s/%s: %s", schema, name, advice)
			out, messages = append(out, holds(t, "", message)), append(messages, message)
		}
	}
	add(v1alpha1.SubscriptionPackageDeprecated, "olm.package", pkg.Name, pkg.Deprecation)
	if channel := pkg.Channel(r.Subscription.Spec.Channel); channel != nil {
		add(v1alpha1.SubscriptionChannelDeprecated, "olm.channel", channel.Name, channel.Deprecation)
	}
	if b := pkg.Bundle(r.Operator.CSV.Name); b != nil {
		add(v1alpha1.SubscriptionBundleDeprecated, "olm.bundle", b.Name, b.Deprecation)
	}
	if len(out) > 0 {
		out = append(out, holds(v1alpha1.SubscriptionDeprecated, "", strings.Join(messages, "; ")))
	}
	return out
}
