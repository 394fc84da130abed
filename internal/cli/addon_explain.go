package cli

import (
	"context"
	"errors"
	"slices"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

// addonDiagnosis is what explain prints for an add-on.
type addonDiagnosis struct {
	addonReport
	// Cause is set if it is stuck.
	Cause *finding.Finding `json:"cause,omitempty"`
	// NotReady are its objects that are refused, or anything but ready.
	NotReady []davit.AddonObject `json:"notReady,omitempty"`
}

// diagnoseAddons returns that of each add-on, by name.
func (a *app) diagnoseAddons(ctx context.Context) ([]addonDiagnosis, error) {
	all, err := a.addons().List(ctx, kube.Query{})
	peers := peersOf(all)
	return collect(all, func(x *davit.Addon) addonDiagnosis {
		d := addonDiagnosis{addonReport: reportAddon(x), Cause: peers.Stuck(x.Name)}
		d.NotReady = slices.DeleteFunc(slices.Concat(x.Status.Refused, x.Status.Objects), func(o davit.AddonObject) bool { return o.State == davit.ObjectReady })
		return d
	}), err
}

func (a *app) explainAddon(ctx context.Context, name string) error {
	if _, err := a.addonOf(ctx, name); err != nil {
		return err
	}
	all, err := a.diagnoseAddons(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(d addonDiagnosis) bool { return d.Addon == name })
	if i < 0 {
		return refusal("add-on %s was deleted", name)
	}
	if err := a.result(all[i], all[i].describe); err != nil || all[i].Cause == nil {
		return err
	}
	return errors.New("found 1 stuck add-on")
}

func (d addonDiagnosis) describe(p *page) {
	p.line("add-on %s (revision %s requested, %s completed): %s", d.Addon, revisionText(d.RequestedRevision), revisionText(d.CompletedRevision), d.State)
	if d.Cause != nil {
		describeChain(p, "  ", d.Cause)
	} else if d.Message != "" {
		p.line("  %s", d.Message)
	}
	rows := [][]string{{"  OBJECT", "STATE", "CAUSE"}}
	for _, o := range d.NotReady {
		rows = append(rows, []string{"  " + addon.Listed(o).String(), string(o.State), o.Message})
	}
	p.listing(rows)
}
