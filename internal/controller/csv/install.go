package csv

import (
	"context"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/render"
)

// install writes all that the CSV stands for, as its group's account if there
// is one. It returns how that stands, and when a certificate next changes.
func (c *Controller) install(own context.Context, s *surroundings) (r rollout, after time.Duration, err error) {
	ctx := apply.As(own, s.group)
	in := render.Setting{Group: s.group, Config: s.config()}
	if in.Proxy, err = c.proxy.variables(ctx); err != nil {
		return r, 0, err
	}
	if err := c.promote(own, s); err != nil {
		return r, 0, err
	}
	callers, err := c.callers(ctx, s)
	if err != nil {
		return r, 0, err
	}
	if in.Certificates, after, err = c.keepServers(ctx, s, callers); err != nil {
		return r, 0, err
	}
	s.noteCertificates(in.Certificates)
	// Callers learn of a CA before any pod is told to use it.
	if _, _, err := c.keepCallers(ctx, s.csv, in, &rollout{}); err != nil {
		return r, 0, err
	}
	if err := c.keepConversion(ctx, s.csv, in); err != nil {
		return r, 0, err
	}
	deployments, err := c.keepDeployments(ctx, s.csv, in, &r)
	if err != nil {
		return r, 0, err
	}
	after = wake.Sooner(after, c.Healer.NoteDrift(ctx, s.csv, deployments))
	if r.recreating {
		after = wake.Sooner(after, recreationPoll)
	}
	wanted, complete, err := c.keepCallers(ctx, s.csv, in, &r)
	if err == nil && complete {
		if err = c.remove(own, without(callers, wanted)); err == nil {
			err = c.removeLegacy(own, s)
		}
	}
	if err != nil {
		return r, 0, err
	}
	return r, after, c.deleteDeployments(own, s.csv, deployments)
}

// config returns that of the CSV's Subscription, or nil.
func (s *surroundings) config() *v1alpha1.SubscriptionConfig {
	governing := installed.Governing(s.subs)
	links := s.operators.Link(governing, nil)
	for _, sub := range governing {
		if links[sub.Name] == s.operator {
			return sub.Spec.Config
		}
	}
	return nil
}
