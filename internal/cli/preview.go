package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

// preview is what a Subscription would do next.
type preview catalogs.PreviewStatus

// preview asks the manager. The scope matters only where the namespace has no OperatorGroup.
func (a *app) preview(ctx context.Context, sub *subscription, scope catalogs.Scope) (*preview, error) {
	return a.previewWith(ctx, sub, scope, false)
}

func (a *app) previewWith(ctx context.Context, sub *subscription, scope catalogs.Scope, manifests bool) (*preview, error) {
	p := &catalogs.Preview{
		ObjectMeta: metav1.ObjectMeta{Namespace: sub.Namespace, Name: sub.Name},
		Spec: catalogs.PreviewSpec{
			Package:          sub.Spec.Package,
			Channel:          sub.Spec.Channel,
			Catalog:          sub.Spec.CatalogSource,
			CatalogNamespace: sub.Spec.CatalogSourceNamespace,
			StartingCSV:      sub.Spec.StartingCSV,
			Approval:         sub.GetInstallPlanApproval(),
			Scope:            scope,
			Annotations:      steeringOf(sub),
			Manifests:        manifests,
		},
	}
	if err := a.client.Previews.Create(ctx, p); err != nil {
		return nil, err
	}
	return (*preview)(&p.Status), nil
}

func (p *preview) findings() []*finding.Finding { return collect(p.Findings, fromAPI) }

func fromAPI(f catalogs.Finding) *finding.Finding {
	return &finding.Finding{
		Code: finding.Code(f.Code), Object: f.Object, Message: f.Message, Remedy: f.Remedy, Warning: f.Warning,
		Causes: collect(f.Causes, fromAPI),
	}
}

// refused returns an error with the given headline if the plan cannot run.
func (p *preview) refused(format string, args ...any) error {
	causes := finding.Blocking(p.findings())
	if len(causes) == 0 {
		return nil
	}
	// The headline takes the place of one that only counts its causes.
	if f := causes[0]; len(causes) == 1 && len(f.Causes) > 1 && f.Summary() == finding.Join(f.Causes).Summary() {
		causes = f.Causes
	}
	return refusal(format, args...).Because(causes...)
}

// change returns what the plan does to pkg, or nil.
func (p *preview) change(pkg string) *catalogs.Change {
	if i := slices.IndexFunc(p.Changes, func(c catalogs.Change) bool { return c.Package == pkg }); i >= 0 {
		return &p.Changes[i]
	}
	return nil
}

func (p *preview) csvs() []string {
	return collect(p.Changes, func(c catalogs.Change) string { return c.CSV })
}

// holds tells whether the plan is for exactly these CSVs.
func (p *preview) holds(csvs []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(p.csvs())), slices.Sorted(slices.Values(csvs)))
}

// showChanges lists what the plan installs, and its warnings.
func (a *app) showChanges(p *preview) {
	for _, c := range p.Changes {
		a.say("  %s", headline(c))
		a.showKinds(collect(c.Objects, func(o catalogs.Object) string { return o.Kind }))
	}
	a.showWarnings(p)
}

func (a *app) showWarnings(p *preview) {
	for _, f := range p.findings() {
		if f.Warning {
			a.report("warning: ", f)
		}
	}
}

// headline tells a change in one line.
func headline(c catalogs.Change) string {
	from := fmt.Sprintf(" from catalog %s/%s, channel %s", c.CatalogNamespace, c.Catalog, c.Channel)
	if len(c.RequiredBy) > 0 {
		from += ", for " + finding.List(c.RequiredBy)
	}
	switch {
	case c.Rollback:
		return fmt.Sprintf("roll %s back to %s %s", c.Replaces, c.Package, c.Version)
	case c.Replaces != "":
		return fmt.Sprintf("upgrade %s to %s %s%s", c.Replaces, c.Package, c.Version, from)
	}
	return fmt.Sprintf("install %s %s%s", c.Package, c.Version, from)
}

// showKinds counts the objects that one operator brings.
func (a *app) showKinds(kinds []string) {
	counts := map[string]int{}
	for _, kind := range kinds {
		counts[kind]++
	}
	delete(counts, "ClusterServiceVersion") // It is the operator itself.
	if len(counts) > 0 {
		parts := collect(slices.Sorted(maps.Keys(counts)), func(kind string) string { return count(counts[kind], kind) })
		a.say("    with %s", strings.Join(parts, ", "))
	}
}
