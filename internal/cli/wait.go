package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
)

func (a *app) waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait [PACKAGE|addon/NAME]...",
		Short: "Wait until operators or add-ons run, or until it is clear why they will not",
		Long: `Wait returns once the operators run and no upgrade is under way. It fails with
the cause within seconds if one is blocked, or its install needs approval.

With no PACKAGE it waits for every Subscription in the namespace.`,
		Example: `  kubectl apply -f subscription.yaml && davit wait shop
  davit wait -n shop --timeout 2m
  davit wait addon/registry`,
		ValidArgsFunction: a.completer(a.subscribedNames),
		RunE:              a.connected(a.wait),
	}
	a.namespaceFlag(cmd, "namespace of the Subscriptions (default: where each PACKAGE is, else the context's)")
	a.allNamespacesFlag(cmd)
	a.outputFlag(cmd)
	return cmd
}

// waitReport is what wait prints.
type waitReport struct {
	list[operator]
	Addons []addonReport `json:"addons,omitempty"`
}

func (r waitReport) describe(p *page) {
	for _, x := range r.Addons {
		x.describe(p)
	}
	for _, o := range r.Items {
		o.describe(p)
	}
}

func (a *app) wait(ctx context.Context, args []string) error {
	pkgs, addons, err := a.waitForAddons(ctx, args)
	if err != nil {
		return err
	}
	report := waitReport{list[operator]{[]operator{}}, addons}
	if len(pkgs) == 0 && len(addons) > 0 {
		return a.result(report, report.describe)
	}
	subs, err := a.awaited(ctx, pkgs)
	if err != nil {
		return err
	}
	goals := collect(subs, func(sub *subscription) *goal { return &goal{sub: sub, doubt: true} })
	if err := a.follow(ctx, goals...); err != nil {
		return err
	}
	operators, err := a.operators(ctx, collect(goals, func(g *goal) *subscription { return g.sub }))
	if err != nil {
		return err
	}
	report.Items = operators
	return a.result(report, report.describe)
}

func (a *app) awaited(ctx context.Context, pkgs []string) ([]*subscription, error) {
	if len(pkgs) > 0 && !a.allNamespaces {
		return a.subscribed(ctx, pkgs...)
	}
	all, err := a.subscriptionsIn(ctx, a.scope())
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, refusal("nothing to wait for. %s", a.noSubscriptions(ctx))
	}
	if len(pkgs) == 0 {
		pkgs = packagesOf(all)
	}
	var out []*subscription
	for _, pkg := range slices.Compact(slices.Sorted(slices.Values(pkgs))) {
		subs := subscriptionsTo(pkg, all)
		if len(subs) == 0 {
			return nil, noSubscriptionTo(pkg, "", all)
		}
		out = append(out, subs...)
	}
	return out, nil
}
