package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

// installRequest is the arguments of install. What was not given is empty.
type installRequest struct {
	wish
	approval v1alpha1.Approval
	scope    catalogs.Scope
	steering steering
}

// wantedApproval is empty if any will do. Whoever names a version expects to stay on it.
func (r installRequest) wantedApproval() v1alpha1.Approval {
	if r.approval == "" && r.exact() {
		return v1alpha1.ApprovalManual
	}
	return r.approval
}

func (a *app) installCommand() *cobra.Command {
	var (
		r      installRequest
		export bool
	)
	cmd := &cobra.Command{
		Use:   "install PACKAGE",
		Short: "Install an operator and its dependencies",
		Long: `Install picks a catalog and a channel, checks the plan, and shows it. Only then
does it create the namespace and an OperatorGroup, where they are missing, and
the Subscription. It waits until the operator runs or the cause is known.

Without -n it uses the namespace where PACKAGE is already subscribed to, else
the one that the operator suggests, else one named after PACKAGE.

Running it again is harmless. It never edits a Subscription that exists.`,
		Example: `  davit install shop
  davit install shop -n team-a --scope OwnNamespace --channel next

  # Get this version and stay on it
  davit install shop --version 1.0.0

  # Follow 1.x, and undo an upgrade that does not come up
  davit install shop --version 1.x --rollback automatic

  # Print pinned objects for Git, and change nothing
  davit install shop --export > shop.yaml`,
		Args:              arguments("PACKAGE"),
		ValidArgsFunction: a.firstArgument(a.packageNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			r.pkg = args[0]
			if export {
				return a.export(ctx, r)
			}
			return a.install(ctx, r)
		}),
	}
	a.installFlags(cmd, &r)
	r.steering.flags(cmd)
	cmd.Flags().BoolVar(&export, "export", false, "print the objects, with it and its dependencies pinned, instead of creating them")
	a.changeFlags(cmd)
	return cmd
}

// installFlags adds those that decide what is installed.
func (a *app) installFlags(cmd *cobra.Command, r *installRequest) {
	a.namespaceFlag(cmd, "namespace to install in")
	a.catalogFlag(cmd, &r.wish, "catalog to install from")
	a.channelFlag(cmd, &r.wish, "channel to follow (default: the package's own default)")
	cmd.Flags().Func("version", "`version` to install and stay on, or a range to stay within (default: the channel's head)", func(value string) error {
		if !isRange(value) {
			r.version = value
			return nil
		}
		return r.steering.set(davit.AnnotationVersion, value)
	})
	cmd.Flags().StringVar(&r.csv, "starting-csv", "", "like --version, by the `name` of its ClusterServiceVersion")
	cmd.MarkFlagsMutuallyExclusive("version", "starting-csv")
	choiceFlag(cmd, &r.approval, "approval", "", "how upgrades are approved (default: Manual with a version, else Automatic)",
		v1alpha1.ApprovalAutomatic, v1alpha1.ApprovalManual)
	choiceFlag(cmd, &r.scope, "scope", "", "what the operator watches (default: the widest that it supports)",
		catalogs.ScopeAllNamespaces, catalogs.ScopeOwnNamespace)
}

func (a *app) install(ctx context.Context, r installRequest) error {
	sub, err := a.subscriptionFor(ctx, r)
	if err != nil {
		return err
	}
	if err := a.checkScope(ctx, sub.Namespace, r.scope); err != nil {
		return err
	}
	g := &goal{sub: sub}
	if sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual {
		g.enough = cmp.Or(sub.Status.InstalledCSV, sub.Spec.StartingCSV)
	}
	if sub.Status.InstalledCSV != "" {
		return a.finish(ctx, g)
	}

	p, err := a.preview(ctx, sub, r.scope)
	if err != nil {
		return err
	}
	if err := p.refused("%s cannot be installed in namespace %s; nothing was changed", r.pkg, sub.Namespace); err != nil {
		return err
	}
	if err := a.carryOut(ctx, sub, p); err != nil {
		return err
	}
	g.leave, g.shown, g.doubt = new(""), p, true
	if a.noWait && p.Approval == v1alpha1.ApprovalManual && len(p.Changes) > 0 {
		g.untilApproved = true
		if err := a.follow(ctx, g); err != nil {
			return err
		}
	}
	return a.finish(ctx, g)
}

// subscriptionFor returns the Subscription that meets r. It has no UID if it has yet to be created.
func (a *app) subscriptionFor(ctx context.Context, r installRequest) (*subscription, error) {
	subs, _, err := a.subscriptions(ctx)
	if err != nil {
		return nil, err
	}
	if existing, err := a.existingFor(ctx, r, subs); existing != nil || err != nil {
		return existing, err
	}
	namespace, c, err := a.place(ctx, r.wish)
	if err != nil {
		return nil, err
	}
	// The first list leaves this namespace out for a user who may not list them all.
	if subs, err = a.subscriptionsIn(ctx, namespace); err != nil {
		return nil, err
	}
	if existing, err := a.existingFor(ctx, r, subs); existing != nil || err != nil {
		return existing, err
	}
	if i := slices.Index(names(subs), r.pkg); i >= 0 {
		return nil, refusal("Subscription %s/%s exists, but is for the package %s", namespace, r.pkg, subs[i].Spec.Package).
			WithRemedy("choose another namespace with -n")
	}
	for _, d := range []string{deprecation(c.offer.Status.Deprecation), deprecation(c.channel.Deprecation), deprecation(c.entry.Deprecation)} {
		if d != "" {
			a.say("warning: deprecated: %s", d)
		}
	}
	return &subscription{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: r.pkg, Annotations: r.steering.given()},
		Spec: &v1alpha1.SubscriptionSpec{
			Package:                r.pkg,
			Channel:                c.channel.Name,
			CatalogSource:          c.offer.Status.CatalogSource,
			CatalogSourceNamespace: c.offer.Status.CatalogSourceNamespace,
			StartingCSV:            c.entry.Name,
			InstallPlanApproval:    cmp.Or(r.wantedApproval(), v1alpha1.ApprovalAutomatic),
		},
	}, nil
}

// place picks the namespace, and the catalog and channel as seen from there.
func (a *app) place(ctx context.Context, w wish) (string, choice, error) {
	namespace := a.namespace
	if namespace == "" && ordinaryNamespace(w.pkg) {
		namespace = w.pkg
	}
	c, note, err := a.choose(ctx, cmp.Or(namespace, a.contextNamespace), w)
	if err != nil {
		return "", choice{}, err
	}
	// A local catalog is not seen from any other namespace.
	if suggested := c.suggestedNamespace(); a.namespace == "" && suggested != "" && suggested != namespace && catalogOf(c.offer).Namespace != namespace {
		namespace = suggested
		if c, note, err = a.choose(ctx, namespace, w); err != nil {
			return "", choice{}, err
		}
	}
	if namespace == "" {
		return "", choice{}, refusal("%s cannot be the name of a new namespace", w.pkg).WithRemedy("choose one with -n")
	}
	a.note(note)
	return namespace, c, nil
}

// A creation is an object that install has to make.
type creation struct {
	what   string
	object kube.Object
	create func(context.Context) error
}

// creations lists what is missing for sub to run, in the order to make it.
func (a *app) creations(ctx context.Context, sub *subscription, scope catalogs.Scope) ([]creation, error) {
	var out []creation
	if scope != "" {
		// A tenant may not read even their own namespace. If it is missing, the next write says so.
		_, err := a.client.Namespaces.Get(ctx, "", sub.Namespace)
		if apierrors.IsNotFound(err) {
			namespace := &corev1.Namespace{TypeMeta: a.client.Namespaces.Type(), ObjectMeta: metav1.ObjectMeta{Name: sub.Namespace}}
			out = append(out, creation{"namespace " + sub.Namespace, namespace, func(ctx context.Context) error {
				return ignoreExists(a.client.Namespaces.Create(ctx, namespace))
			}})
		} else if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		// It has the namespace's name, so that installs that run side by side make one group and not two.
		group := &operatorsv1.OperatorGroup{TypeMeta: a.client.OperatorGroups.Type(), ObjectMeta: metav1.ObjectMeta{Namespace: sub.Namespace, Name: sub.Namespace}}
		watching := "all namespaces"
		if scope == catalogs.ScopeOwnNamespace {
			group.Spec.TargetNamespaces, watching = []string{sub.Namespace}, "its own namespace"
		}
		out = append(out, creation{"OperatorGroup " + group.Name + ", for " + watching, group, func(ctx context.Context) error {
			return ignoreExists(a.client.OperatorGroups.Create(ctx, group))
		}})
	}
	if sub.UID == "" {
		what := fmt.Sprintf("Subscription %s, with %s approval of upgrades", sub.Name, sub.GetInstallPlanApproval())
		out = append(out, creation{what, sub, func(ctx context.Context) error { return a.client.Subscriptions.Create(ctx, sub) }})
	}
	return out, nil
}

func ignoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// carryOut shows the install, asks, and creates its objects.
func (a *app) carryOut(ctx context.Context, sub *subscription, p *preview) error {
	creations, err := a.creations(ctx, sub, p.Scope)
	if err != nil || len(creations)+len(p.Changes) == 0 {
		return err
	}
	a.say("In namespace %s, davit will:", sub.Namespace)
	for _, c := range creations {
		a.say("  create %s", c.what)
	}
	a.showChanges(p)
	switch pkg := sub.Spec.Package; {
	case sub.GetInstallPlanApproval() == v1alpha1.ApprovalManual:
		a.say("Only this first plan will be approved. %s then stays on its version until `davit upgrade %s`.", pkg, pkg)
	case sub.Spec.StartingCSV != "":
		a.say("Approval is Automatic, so %s will go on from there to the head of its channel.", pkg)
	}
	if err := a.confirm(ctx, "Install "+sub.Spec.Package+"?"); err != nil {
		return err
	}
	for _, c := range creations {
		if err := c.create(ctx); err != nil {
			return refusal("could not create %s", c.what).Because(finding.From(err, "", ""))
		}
	}
	return nil
}
