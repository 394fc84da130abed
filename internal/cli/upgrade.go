package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	packages "github.com/davit/davit/api/packages/v1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
)

// upgradeRequest is the arguments of upgrade. Its version is the one to stop at.
type upgradeRequest struct {
	wish
	steering steering
	move     bool
}

func (a *app) upgradeCommand() *cobra.Command {
	var r upgradeRequest
	cmd := &cobra.Command{
		Use:   "upgrade PACKAGE",
		Short: "Move an installed operator on to newer versions",
		Long: `Upgrade takes an operator along its channel, one hop at a time, and approves
each hop that needs it. It says so if there is nothing newer, or why a newer
version is held.

A new channel, catalog or annotation is checked before the Subscription is edited.`,
		Example: `  davit upgrade shop
  davit upgrade shop --to 1.1.0
  davit upgrade shop --channel next
  davit upgrade shop --version '<2.0.0' --rollback automatic

  # Jump to a version that no upgrade edge leads to
  davit upgrade shop --channel next --to 2.0.0 --move`,
		Args:              arguments("PACKAGE"),
		ValidArgsFunction: a.firstArgument(a.subscribedNames),
		PreRunE: func(*cobra.Command, []string) error {
			if r.move && r.version == "" {
				return errors.New("--move needs --to")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, args []string) error {
			r.pkg = args[0]
			return a.upgrade(ctx, r)
		}),
	}
	a.namespaceFlag(cmd, "namespace of the Subscription (default: where PACKAGE is)")
	a.catalogFlag(cmd, &r.wish, "catalog to change to")
	a.channelFlag(cmd, &r.wish, "channel to change to")
	cmd.Flags().StringVar(&r.version, "to", "", "`version` to stop at, and never to pass (default: the channel's head)")
	cmd.Flags().BoolVar(&r.move, "move", false, "go to that version in one step, even without an upgrade edge")
	r.steering.flag(cmd, davit.AnnotationVersion, "`range` to stay within from now on; '' removes it")
	r.steering.flags(cmd)
	a.changeFlags(cmd)
	return cmd
}

// route is where an upgrade leads.
type route struct {
	// sub has the spec and annotations that the Subscription is to have.
	sub *subscription
	// repointed tells whether its catalog or channel changes, and annotations which of those do.
	repointed   bool
	annotations []string
	// target is the version to stop at. It is zero for the channel's head.
	target packages.ChannelEntry
}

func (a *app) upgrade(ctx context.Context, w upgradeRequest) error {
	subs, err := a.subscribed(ctx, w.pkg)
	if err != nil {
		return err
	}
	r, err := a.routeFor(ctx, subs[0], w)
	if err != nil {
		return err
	}
	if w.move {
		return a.move(ctx, r, w.version)
	}
	next, err := a.nextHop(ctx, r, "; nothing was changed")
	if err != nil {
		return err
	}
	if r.edited() || next.change(w.pkg) != nil {
		if err := a.startUpgrade(ctx, r, next); err != nil {
			return err
		}
	}
	if a.noWait {
		return a.takeFirstHop(ctx, r, next)
	}
	from := r.sub.Status.InstalledCSV
	if err := a.takeHops(ctx, r, next); err != nil {
		return err
	}
	switch s := statusOf(r.sub); {
	case r.target.Name != "" && !r.arrived():
		f := refusal("%s stays on %s and did not reach %s", w.pkg, r.sub.Status.InstalledCSV, r.target.Version)
		if s.state == stateUpgradeHeld {
			return f.Because(refusal("%s", s.message))
		}
		return f
	case r.sub.Status.InstalledCSV == from && s.state == stateRunning:
		a.say("There is nothing newer for %s in %s.", w.pkg, r.source())
	}
	return a.conclude(ctx, r.sub)
}

func (r *route) edited() bool { return r.repointed || len(r.annotations) > 0 }

func (r *route) arrived() bool {
	return r.target.Name != "" && r.target.Name == r.sub.Status.InstalledCSV
}

func (r *route) source() string {
	if r.sub.Spec.Channel == "" {
		return "catalog " + sourceOf(r.sub).String()
	}
	return "channel " + r.sub.Spec.Channel + " of catalog " + sourceOf(r.sub).String()
}

// annotate has the route set annotations.
func (r *route) annotate(s steering) {
	for _, key := range s.changes(r.sub) {
		metav1.SetMetaDataAnnotation(&r.sub.ObjectMeta, key, s[key])
		r.annotations = append(r.annotations, key)
	}
}

// routeFor checks the flags against the catalog and against what is installed.
func (a *app) routeFor(ctx context.Context, sub *subscription, request upgradeRequest) (*route, error) {
	r, w := &route{sub: sub.DeepCopy()}, request.wish
	r.annotate(request.steering)
	if request.move {
		w.version = "" // It may be on record alone. The preview tells.
	}
	if w == (wish{pkg: w.pkg}) {
		return r, nil
	}
	if w.allowsCatalog(sourceOf(sub)) {
		w.catalog = sourceOf(sub).String()
	}
	w.channel = cmp.Or(w.channel, sub.Spec.Channel)
	c, note, err := a.choose(ctx, sub.Namespace, w)
	if err != nil {
		return nil, err
	}
	a.note(note)
	source := catalogOf(c.offer)
	r.sub.Spec.Channel, r.sub.Spec.CatalogSource, r.sub.Spec.CatalogSourceNamespace = w.channel, source.Name, source.Namespace
	r.repointed = w.channel != sub.Spec.Channel || source != sourceOf(sub)
	if r.target = c.entry; !w.exact() {
		return r, nil
	}

	operators, err := a.operators(ctx, []*subscription{sub})
	switch {
	case err != nil:
		return nil, err
	case newer(operators[0].Version, r.target.Version):
		return nil, refusal("%s is at %s, which is newer than %s, and upgrade does not go back", w.pkg, operators[0].Version, r.target.Version).
			WithRemedy("see `davit rollback --help`, or add --move")
	case sub.GetInstallPlanApproval() != v1alpha1.ApprovalManual && r.target.Name != c.channel.CurrentCSV && r.sub.Annotations[davit.AnnotationVersion] == "":
		return nil, refusal("%s has Automatic approval, so it would not stop at %s; nothing was changed", w.pkg, r.target.Version).
			WithRemedy("pin it with --version %s instead, or first make it Manual with %s", r.target.Version, approvalPatch(sub, v1alpha1.ApprovalManual))
	}
	return r, nil
}

// newer tells whether both are versions, and x comes after y.
func newer(x, y string) bool {
	vx, errX := semver.Parse(x)
	vy, errY := semver.Parse(y)
	return errX == nil && errY == nil && vx.GT(vy)
}

// nextHop previews the next plan, and fails if that is refused or passes the target.
func (a *app) nextHop(ctx context.Context, r *route, suffix string) (*preview, error) {
	if r.arrived() {
		return &preview{}, nil
	}
	pkg := r.sub.Spec.Package
	p, err := a.preview(ctx, r.sub, "")
	if err != nil {
		return nil, err
	}
	if err := p.refused("%s cannot be upgraded%s", pkg, suffix); err != nil {
		return nil, err
	}
	if hop := p.change(pkg); hop != nil && newer(hop.Version, r.target.Version) {
		return nil, refusal("the next hop takes %s from %s straight to %s, past %s%s", pkg, cmp.Or(hop.Replaces, "nothing"), hop.Version, r.target.Version, suffix).
			WithRemedy("accept that with --to %s", hop.Version)
	}
	return p, nil
}

// startUpgrade shows the first hop, asks, and edits the Subscription.
func (a *app) startUpgrade(ctx context.Context, r *route, first *preview) error {
	pkg := r.sub.Spec.Package
	a.say("In namespace %s, davit will:", r.sub.Namespace)
	a.showEdits(r)
	a.showChanges(first)
	if hop := first.change(pkg); hop != nil && hop.CSV != r.target.Name && !a.noWait {
		a.say("  go on hop by hop to %s", cmp.Or(r.target.Version, "the newest version in reach"))
	}
	if err := a.confirm(ctx, "Upgrade "+pkg+"?"); err != nil || !r.edited() {
		return err
	}
	return a.edit(ctx, r)
}

func (a *app) showEdits(r *route) {
	if r.repointed {
		a.say("  point Subscription %s at %s", r.sub.Name, r.source())
	}
	for _, key := range r.annotations {
		if value := r.sub.Annotations[key]; value != "" {
			a.say("  set its annotation %s to %s", key, value)
		} else {
			a.say("  remove its annotation %s", key)
		}
	}
}

// edit gives the Subscription the spec and the annotations of the route.
func (a *app) edit(ctx context.Context, r *route) error {
	patch := kube.Patch{Annotations: map[string]*string{}, Spec: struct {
		Channel         string `json:"channel,omitempty"`
		Source          string `json:"source"`
		SourceNamespace string `json:"sourceNamespace"`
	}{r.sub.Spec.Channel, r.sub.Spec.CatalogSource, r.sub.Spec.CatalogSourceNamespace}}
	for _, key := range r.annotations {
		patch.Annotations[key] = nil
		if value := r.sub.Annotations[key]; value != "" {
			patch.Annotations[key] = &value
		}
	}
	_, err := a.client.Subscriptions.Patch(ctx, r.sub, patch)
	return err
}

// goalFor is to get through the hop that p shows, if it shows one.
func (r *route) goalFor(p *preview) *goal {
	g := &goal{sub: r.sub, enough: r.target.Name}
	if hop := p.change(r.sub.Spec.Package); hop != nil {
		g.leave, g.shown, g.doubt = &hop.Replaces, p, true
	}
	return g
}

// takeFirstHop sets the upgrade going, for --no-wait.
func (a *app) takeFirstHop(ctx context.Context, r *route, first *preview) error {
	g := r.goalFor(first)
	if g.shown != nil && first.Approval == v1alpha1.ApprovalManual {
		g.untilApproved = true
		if err := a.follow(ctx, g); err != nil {
			return err
		}
		a.say("Any later hop needs an approval of its own.")
	}
	return a.conclude(ctx, g.sub)
}

// takeHops follows the Subscription, and approves its hops, until none is left.
func (a *app) takeHops(ctx context.Context, r *route, next *preview) error {
	pkg := r.sub.Spec.Package
	confirmed := r.edited() || next.change(pkg) != nil
	for {
		g := r.goalFor(next)
		err := a.follow(ctx, g)
		if err != nil {
			return err
		}
		r.sub, r.repointed, r.annotations = g.sub, false, nil
		if next, err = a.nextHop(ctx, r, ""); err != nil || next.change(pkg) == nil {
			return err
		}
		if confirmed {
			a.say("Next, davit will:")
			a.showChanges(next)
		} else if err := a.startUpgrade(ctx, r, next); err != nil { // The command began in the middle of a hop.
			return err
		}
		confirmed = true
	}
}
