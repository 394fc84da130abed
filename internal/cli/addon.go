package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/cli/kube"
)

// addonPrefix tells an add-on from a package, in the commands that take both.
const addonPrefix = "addon/"

// addonRemoved is the state in the report of an add-on that went while a command waited.
const addonRemoved davit.AddonState = "Removed"

// addonReport is an add-on as the commands print it.
type addonReport struct {
	Addon             string           `json:"addon"`
	State             davit.AddonState `json:"state"`
	Ready             bool             `json:"ready"`
	RequestedRevision int64            `json:"requestedRevision"`
	CompletedRevision int64            `json:"completedRevision"`
	Objects           int              `json:"objects"`
	Reason            string           `json:"reason,omitempty"`
	Message           string           `json:"message,omitempty"`
}

func reportAddon(x *davit.Addon) addonReport {
	state, ready := addon.State(x)
	r := addonReport{
		Addon: x.Name, State: state, Ready: ready.Status == metav1.ConditionTrue, RequestedRevision: x.Status.RequestedRevision, CompletedRevision: x.Status.CompletedRevision,
		Objects: len(slices.DeleteFunc(slices.Clone(x.Status.Objects), addon.Left)),
	}
	if !r.Ready {
		r.Reason, r.Message = ready.Reason, ready.Message
	}
	return r
}

func (r addonReport) describe(p *page) {
	switch r.State {
	case davit.AddonReady:
		p.line("Add-on %s is ready at revision %d, with %s.", r.Addon, r.CompletedRevision, count(r.Objects, "object"))
	case davit.AddonRemoving:
		p.line("Add-on %s is being removed.", r.Addon)
	default:
		p.line("Add-on %s is %s.", r.Addon, strings.ToLower(string(r.State)))
	}
}

func (a *app) addonCommand() *cobra.Command {
	cmd := group("addon", "Keep plain manifests applied",
		a.addonApplyCommand(), a.addonListCommand(), a.addonPauseCommand(true), a.addonPauseCommand(false), a.addonRemoveCommand())
	cmd.Long = `An add-on is a set of plain manifests that davit checks as a whole, applies in
order, keeps applied and prunes.

The commands plan, explain, history, rollback and wait take one as addon/NAME.`
	return cmd
}

// addonArguments requires NAME, and allows the rest.
func addonArguments(rest ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := arguments(append([]string{"NAME"}, rest...)[:min(max(len(args), 1), len(rest)+1)]...)(cmd, args); err != nil {
			return err
		}
		args[0] = strings.TrimPrefix(args[0], addonPrefix)
		return checkAddonName(args[0])
	}
}

func checkAddonName(name string) error {
	if len(name) > validation.DNS1123LabelMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%q is no name for an add-on: use up to 63 lower-case letters, digits, dashes and dots", name)
	}
	return nil
}

func (a *app) addons() kube.Resource[davit.Addon] {
	return kube.Of[davit.Addon](a.client, davit.GroupVersion.WithKind(davit.AddonKind), "addons")
}

func (a *app) addonNames(ctx context.Context, _ []string) ([]string, error) {
	all, err := a.addons().List(ctx, kube.Query{})
	return names(all), err
}

// addonOf returns an add-on that has to exist.
func (a *app) addonOf(ctx context.Context, name string) (*davit.Addon, error) {
	if err := checkAddonName(name); err != nil {
		return nil, err
	}
	x, err := a.addons().Find(ctx, "", name)
	if x != nil || err != nil {
		return x, err
	}
	known, err := a.addonNames(ctx, nil)
	if err != nil {
		return nil, err
	}
	return nil, refusal("there is no add-on %s; the nearest names are: %s", name, nearest(name, known)).WithRemedy("see all with `davit addon list`")
}

// asAddon tells whether an argument stands for an add-on: it has the prefix, or
// it is the name of one and of no package that is subscribed to.
func (a *app) asAddon(ctx context.Context, arg string) (name string, is bool) {
	if name, is = strings.CutPrefix(arg, addonPrefix); is || a.namespace != "" || checkAddonName(arg) != nil {
		return name, is
	}
	// Most users may not read add-ons, and mean none.
	if x, err := a.addons().Find(ctx, "", arg); x == nil || err != nil {
		return arg, false
	}
	subs, _, err := a.subscriptions(ctx)
	return arg, err == nil && len(subscriptionsTo(arg, subs)) == 0
}

// orAddon runs forAddon in place of an action whose first argument stands for an add-on.
func (a *app) orAddon(forOperator action, forAddon func(ctx context.Context, name string) error) action {
	return func(ctx context.Context, args []string) error {
		if len(args) > 0 {
			if name, is := a.asAddon(ctx, args[0]); is {
				return forAddon(ctx, name)
			}
		}
		return forOperator(ctx, args)
	}
}

func (a *app) addonListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list",
		Short:             "List the add-ons, with the cause for each that is not ready",
		Example:           `  davit addon list`,
		Args:              arguments(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.connected(a.listAddons),
	}
	a.outputFlag(cmd)
	return cmd
}

func (a *app) listAddons(ctx context.Context, _ []string) error {
	all, err := a.addons().List(ctx, kube.Query{})
	if err != nil {
		return err
	}
	if len(all) == 0 {
		a.say("There are no add-ons. Make one with `davit addon apply NAME DIR`.")
	}
	reports := collect(all, reportAddon)
	return a.result(list[addonReport]{reports}, func(p *page) {
		rows := [][]string{{"NAME", "STATE", "REQUESTED", "COMPLETED", "OBJECTS", "MESSAGE"}}
		for _, r := range reports {
			message := strings.TrimPrefix(r.Message, addon.Ref(r.Addon)+": ")
			rows = append(rows, []string{r.Addon, string(r.State), revisionText(r.RequestedRevision), revisionText(r.CompletedRevision), strconv.Itoa(r.Objects), message})
		}
		p.listing(rows)
	})
}

func revisionText(number int64) string {
	return cmp.Or(strings.TrimPrefix(strconv.FormatInt(number, 10), "0"), "-")
}

func (a *app) addonPauseCommand(pause bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "pause NAME", Short: "Stop all writes to an add-on's objects", Example: `  davit addon pause metrics-server`,
		Args:              addonArguments(),
		ValidArgsFunction: a.firstArgument(a.addonNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			x, err := a.addonOf(ctx, args[0])
			if err != nil {
				return err
			}
			spec := x.Spec
			spec.Paused = pause
			if x, err = a.putAddon(ctx, x, spec); err != nil {
				return err
			}
			return a.finishAddon(ctx, x, addonGrace)
		}),
	}
	if !pause {
		cmd.Use, cmd.Short, cmd.Example = "resume NAME", "Let a paused add-on go on", `  davit addon resume metrics-server`
	}
	a.outputFlag(cmd)
	cmd.Flags().BoolVar(&a.noWait, "no-wait", false, "return once the change is made, without waiting for its result")
	return cmd
}
