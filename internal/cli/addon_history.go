package cli

import (
	"context"
	"strconv"
	"time"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/finding"
)

// addonRevisionReport is a revision as history prints it.
type addonRevisionReport struct {
	davit.AddonRevision
	Requested bool `json:"requested"`
	Applied   bool `json:"applied"`
}

func (a *app) addonHistory(ctx context.Context, name string) error {
	x, err := a.addonOf(ctx, name)
	if err != nil {
		return err
	}
	if len(x.Status.History) == 0 {
		a.say("Add-on %s has no revision yet.", name)
	}
	revisions := collect(x.Status.History, func(r davit.AddonRevision) addonRevisionReport {
		return addonRevisionReport{r, r.Number == x.Status.RequestedRevision, r.Number == x.Status.AppliedRevision}
	})
	return a.result(list[addonRevisionReport]{revisions}, func(p *page) {
		rows := [][]string{{"REVISION", "TIME", "DIGEST", "SOURCE", "STATE"}}
		for _, r := range revisions {
			rows = append(rows, []string{revisionText(r.Number), r.Time.UTC().Format(time.RFC3339), r.Digest[:min(len(r.Digest), len("sha256:")+12)], r.source(), r.state()})
		}
		p.listing(rows)
	})
}

func (r addonRevisionReport) source() string {
	switch s := r.Source; {
	case s.Image.Reference != "":
		return "image " + s.Image.Reference
	case s.ConfigMap.Name != "":
		return finding.Ref("ConfigMap", s.ConfigMap.Namespace, s.ConfigMap.Name)
	}
	return "upload"
}

func (r addonRevisionReport) state() string {
	switch {
	case r.Applied && r.Completed:
		return "applied"
	case r.Applied:
		return "applied, not completed"
	case r.Requested:
		return "requested"
	case r.Completed:
		return "completed"
	}
	return "never completed"
}

// rollBackAddon asks for the manifests of an earlier revision again. to may be empty.
func (a *app) rollBackAddon(ctx context.Context, name, to string) error {
	x, err := a.addonOf(ctx, name)
	if err != nil {
		return err
	}
	target := addon.Previous(x)
	if to != "" {
		number, _ := strconv.ParseInt(to, 10, 64) // No revision is 0.
		target = addon.Revision(&x.Status, number)
	}
	switch {
	case target == nil && to == "":
		return refusal("add-on %s has no other revision that completed", name).WithRemedy("see `davit history addon/%s`, and pick one with --to", name)
	case target == nil:
		known := collect(x.Status.History, func(r davit.AddonRevision) string { return revisionText(r.Number) })
		return refusal("%s is no revision of add-on %s; those are: %s", to, name, finding.List(known))
	}
	a.say("Going back to the manifests of revision %d. Data that a later one has changed stays as it is.", target.Number)
	spec := x.Spec
	spec.Digest, spec.Source, spec.Namespace = target.Digest, target.Source, target.Namespace
	return a.changeAddon(ctx, x, spec, nil)
}
