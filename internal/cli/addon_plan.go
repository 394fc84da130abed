package cli

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/diff"
)

// addonPlan is what an add-on would do.
type addonPlan struct {
	catalogs.AddonPreviewStatus
	// preview has its findings.
	*preview
}

// addonPlanReport is what plan prints for an add-on.
type addonPlanReport struct {
	Addon    string             `json:"addon"`
	Digest   string             `json:"digest,omitempty"`
	Objects  []objectReport     `json:"objects"`
	Warnings []catalogs.Finding `json:"warnings,omitempty"`
}

func (a *app) previewAddon(ctx context.Context, name string, spec catalogs.AddonPreviewSpec) (*addonPlan, error) {
	p := &catalogs.AddonPreview{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	err := kube.Of[catalogs.AddonPreview](a.client, catalogs.GroupVersion.WithKind("AddonPreview"), "addonpreviews").Create(ctx, p)
	return &addonPlan{p.Status, &preview{Findings: p.Status.Findings}}, err
}

// planAddon is addon apply --dry-run, with the add-on's present settings. path may be empty.
func (a *app) planAddon(ctx context.Context, name, path string) error {
	if err := checkAddonName(name); err != nil {
		return err
	}
	a.dryRun = true
	return a.applyAddon(ctx, name, addonRequest{path: path, given: func(string) bool { return false }})
}

func (p *addonPlan) objects() []objectReport {
	value := func(text string) json.RawMessage {
		if text == "" {
			return nil
		}
		return json.RawMessage(text)
	}
	return collect(p.Objects, func(c catalogs.AddonChange) objectReport {
		fields := collect(c.Fields, func(f catalogs.FieldChange) diff.Field {
			return diff.Field{Path: f.Path, From: value(f.From), To: value(f.To)}
		})
		return objectReport{Action: objectAction(c.Action), Object: c.Object, Fields: fields}
	})
}

func (p *addonPlan) idle() bool {
	return !slices.ContainsFunc(p.Objects, func(c catalogs.AddonChange) bool {
		return c.Action != catalogs.AddonKeep && c.Action != catalogs.AddonLeave
	})
}

func (p *addonPlan) describe(line lineWriter, full bool) {
	kept := 0
	for _, o := range p.objects() {
		switch catalogs.AddonAction(o.Action) {
		case catalogs.AddonKeep:
			kept++
		case catalogs.AddonLeave:
			line("    = %s stays, though it is no longer part of the add-on", ref(o.Object))
		case catalogs.AddonRecreate:
			line("    - %s", ref(o.Object))
			o.Action = actionCreate
			fallthrough
		default:
			o.describe(line, full)
		}
	}
	if kept > 0 {
		line("    = %s unchanged", count(kept, "object"))
	}
}

func (a *app) printAddonPlan(name string, p *addonPlan) error {
	if a.output == "" {
		defer a.showWarnings(p.preview)
	}
	return a.result(addonPlanReport{name, p.Digest, p.objects(), p.preview.Findings}, func(out *page) {
		if p.idle() {
			out.line("There is nothing to write or delete for add-on %s.", name)
		} else {
			out.line("For add-on %s, davit would:", name)
		}
		p.describe(out.line, a.full)
	})
}

// agreeToAddonPlan shows a plan as progress, and asks if it changes any object.
func (a *app) agreeToAddonPlan(ctx context.Context, name string, p *addonPlan, question string) error {
	if p.idle() {
		a.say("There is nothing to write or delete for add-on %s.", name)
	} else {
		a.say("For add-on %s, davit will:", name)
	}
	p.describe(a.say, a.full)
	a.showWarnings(p.preview)
	if p.idle() {
		return nil
	}
	return a.confirm(ctx, question)
}
