package cli

import (
	"context"
	"slices"

	"github.com/davit/davit/internal/finding"
)

func (r *trialRun) upgrade(ctx context.Context) error {
	pkg, name := r.bundle.Package, r.bundle.CSV.Name
	subs, err := r.subscriptionsIn(ctx, r.namespace)
	if err != nil {
		return err
	}
	sub, err := subscriptionTo(pkg, subs)
	if err != nil {
		return err
	}
	if sub == nil || sub.Status.InstalledCSV == "" {
		return refusal("%s is not installed in namespace %s", pkg, r.namespace).WithRemedy("%s", r.lookElsewhere(ctx, pkg, "install it with `davit run bundle`"))
	}
	source, err := r.ownCatalog(ctx, r.catalog().Name)
	if err != nil {
		return err
	}
	installed := sub.Status.InstalledCSV
	if installed == name {
		return r.again(ctx, sub, source)
	}
	if err := r.checkCatalogUsers(ctx); err != nil {
		return err
	}
	switch version, err := r.installedVersion(ctx, sub); {
	case err != nil:
	case r.bundle.OlderThan(version):
		r.say("warning: %s is older than %s, so this is a downgrade", name, installed)
	case !r.bundle.Succeeds(installed, version):
		r.say("warning: the replaces, skips and skipRange of %s do not cover %s, so a catalog that follows them would not offer this upgrade", name, installed)
	}
	if from := sourceOf(sub); from != r.catalog() {
		r.say("Subscription %s is to leave catalog %s, which stays as it is.", sub.Name, from)
	}
	before := statusOf(sub)
	r.aim(sub)
	p, err := r.previewUpgrade(ctx, sub, before)
	if err != nil {
		// A catalog that the Subscription uses keeps the bundle, for a next step that moves a dependency along with it.
		r.undo(ctx, nil)
		return err
	}
	return r.carry(ctx, sub, p)
}

// previewUpgrade uploads the bundle, and fails unless the upgrade to it can run.
func (r *trialRun) previewUpgrade(ctx context.Context, sub *subscription, before status) (*preview, error) {
	name := r.bundle.CSV.Name
	if err := r.publish(ctx, sub.Status.InstalledCSV); err != nil {
		return nil, err
	}
	p, err := r.preview(ctx, sub, "")
	if err != nil {
		return nil, err
	}
	if c := p.change(r.bundle.Package); c != nil && c.CSV == name || len(finding.Blocking(p.findings())) > 0 {
		return p, p.refused("%s cannot be upgraded to %s", sub.Status.InstalledCSV, name)
	}
	// An upgrade that needs no approval starts as soon as the catalog has loaded.
	if _, installs, err := r.withRequired(ctx, r.namespace, []string{r.bundle.Package}); err == nil && slices.Contains(installs[r.bundle.Package].CSVs, name) {
		return p, nil
	}
	causes := p.findings()
	// An upgrade that has failed keeps the next one out, and only the status tells why.
	if before.state == stateBlocked && !before.ready {
		causes = []*finding.Finding{refusal("%s", before.message)}
	}
	return nil, refusal("%s cannot be upgraded to %s", sub.Status.InstalledCSV, name).Because(causes...)
}

// lookElsewhere returns the next step for a package that a.namespace lacks.
func (a *app) lookElsewhere(ctx context.Context, pkg, otherwise string) string {
	// Only a hint depends on this list, so the right to make it is optional.
	all, _ := a.subscriptionsIn(ctx, "")
	for _, sub := range subscriptionsTo(pkg, all) {
		if sub.Namespace != a.namespace {
			return "pass -n " + sub.Namespace + ", where it is subscribed to"
		}
	}
	return otherwise
}
