package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	packages "github.com/davit/davit/api/packages/v1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

// existingFor returns the Subscription among subs to r's package, or nil. It
// fails if that is not what r asks for.
func (a *app) existingFor(ctx context.Context, r installRequest, subs []*subscription) (*subscription, error) {
	sub, err := subscriptionTo(r.pkg, subs)
	if sub == nil {
		return nil, err
	}
	operators, err := a.operators(ctx, []*subscription{sub})
	if err != nil {
		return nil, err
	}
	if r.version != "" && sub.Spec.StartingCSV != "" {
		// Only the catalog knows the version of a CSV that is not installed.
		if c, _, err := a.choose(ctx, sub.Namespace, wish{pkg: r.pkg, catalog: sourceOf(sub).String(), version: r.version}); err == nil {
			r.csv = c.entry.Name
		}
	}
	if differences := r.differences(sub, operators[0].Version); len(differences) > 0 {
		return nil, refusal("Subscription %s/%s exists and is not what you ask for; nothing was changed", sub.Namespace, sub.Name).Because(differences...)
	}
	a.say("Subscription %s/%s exists already.", sub.Namespace, sub.Name)
	return sub, nil
}

// differences lists where sub, which has the given version installed, goes against r.
func (r installRequest) differences(sub *subscription, version string) []*finding.Finding {
	var out []*finding.Finding
	upgrade := fmt.Sprintf("davit upgrade %s -n %s", r.pkg, sub.Namespace)
	if !r.allowsCatalog(sourceOf(sub)) {
		out = append(out, refusal("its catalog is %s, not %s", sourceOf(sub), r.catalog).
			WithRemedy("change it with `%s --catalog %s`", upgrade, r.catalog))
	}
	if r.channel != "" && r.channel != sub.Spec.Channel {
		out = append(out, refusal("its channel is %s, not %s", cmp.Or(sub.Spec.Channel, "unset"), r.channel).
			WithRemedy("change it with `%s --channel %s`", upgrade, r.channel))
	}
	if want := r.wantedApproval(); want != "" && want != sub.GetInstallPlanApproval() {
		f := refusal("its approval is %s, not %s", sub.GetInstallPlanApproval(), want)
		if r.approval == "" {
			f = refusal("its approval is Automatic, so it would not stay on one version")
		}
		out = append(out, f.WithRemedy("change it with %s", approvalPatch(sub, want)))
	}
	for _, key := range r.steering.changes(sub) {
		out = append(out, refusal("its annotation %s is %q, not %q", key, sub.Annotations[key], r.steering[key]).
			WithRemedy("change it with `%s --%s %s`", upgrade, strings.TrimPrefix(key, davit.Prefix), shellWord(r.steering[key])))
	}
	installed := sub.Status.InstalledCSV
	// With Automatic approval a version is only where to start.
	onlyStart := installed == "" || r.wantedApproval() == v1alpha1.ApprovalAutomatic
	switch {
	case !r.exact(), onlyStart && r.csv != "" && r.csv == sub.Spec.StartingCSV:
	case installed == "":
		out = append(out, refusal("it starts from %s, not %s", cmp.Or(sub.Spec.StartingCSV, "the channel's head"), cmp.Or(r.version, r.csv)).
			WithRemedy("delete it with `kubectl delete subscription.operators.coreos.com %s -n %s`, and install again", sub.Name, sub.Namespace))
	case !r.names(packages.ChannelEntry{Name: installed, Version: version}):
		out = append(out, refusal("it has %s installed, not %s", installed, cmp.Or(r.version, r.csv)).
			WithRemedy("move to a newer version with `%s --to VERSION`", upgrade))
	}
	return out
}

func approvalPatch(sub *subscription, to v1alpha1.Approval) string {
	return fmt.Sprintf("`kubectl patch subscription.operators.coreos.com %s -n %s --type merge -p '{\"spec\":{\"installPlanApproval\":%q}}'`", sub.Name, sub.Namespace, to)
}

// checkScope fails if the namespace has an OperatorGroup that goes against --scope.
func (a *app) checkScope(ctx context.Context, namespace string, want catalogs.Scope) error {
	if want == "" {
		return nil
	}
	groups, err := a.client.OperatorGroups.List(ctx, kube.Query{Namespace: namespace})
	for _, g := range groups {
		if have := scopeOf(g); have != want {
			return refusal("OperatorGroup %s/%s exists and its scope is %s, not %s; nothing was changed", namespace, g.Name, cmp.Or(have, "other namespaces"), want).
				WithRemedy("leave out --scope, or choose another namespace with -n")
		}
	}
	return err
}

// scopeOf is empty for a group that targets particular other namespaces.
func scopeOf(g *operatorsv1.OperatorGroup) catalogs.Scope {
	selector := cmp.Or(g.Spec.Selector, &metav1.LabelSelector{})
	switch {
	case slices.Equal(g.Spec.TargetNamespaces, []string{g.Namespace}):
		return catalogs.ScopeOwnNamespace
	case len(g.Spec.TargetNamespaces)+len(selector.MatchLabels)+len(selector.MatchExpressions) == 0:
		return catalogs.ScopeAllNamespaces
	}
	return ""
}
