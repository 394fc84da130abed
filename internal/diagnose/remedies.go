package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

// planName returns the plan that the Subscription refers to, or "". A reference
// can hold any text, and this one goes into commands.
func (op *operator) planName() string {
	if at := op.sub.Status.InstallPlanRef; at != nil && len(validation.IsDNS1123Subdomain(at.Name)) == 0 {
		return at.Name
	}
	return ""
}

// csvArguments names all CSVs of op to kubectl. One that stayed would be OLM's
// rival to whatever comes next.
func (op *operator) csvArguments() []string {
	var names []string
	for _, csv := range op.replaced {
		names = append(names, "csv/"+csv.Name)
	}
	if op.csv != nil {
		names = append(names, "csv/"+op.csv.Name)
	}
	return names
}

// startOver says how to have OLM resolve and install op as if it were new.
func (op *operator) startOver() string {
	objects := op.csvArguments()
	if plan := op.planName(); plan != "" {
		objects = append(objects, "installplan/"+plan)
	}
	text := fmt.Sprintf("run `kubectl -n %s delete %s`", op.Namespace, strings.Join(objects, " "))
	if op.csv != nil {
		text += " (the operator is gone until OLM has installed it again; CRDs and custom resources stay)"
	}
	return text
}

// tryAnother says how to get away from a bundle that cannot be installed.
func (op *operator) tryAnother() string {
	return "change the Subscription's channel or startingCSV, or wait for a corrected bundle, and then " + op.startOver()
}

// rerun says how to have OLM go on with a failed plan, which spares the running version.
func (op *operator) rerun() string {
	return fmt.Sprintf("run `kubectl -n %s patch installplan %s --subresource status --type merge -p '{\"status\":{\"phase\":\"Installing\"}}'`", op.Namespace, op.planName())
}

// withoutMoves puts OLM's way before each remedy in f that is a move, which only davit makes. f may be nil.
func withoutMoves(f *finding.Finding, subscribed []*operator) *finding.Finding {
	if f == nil {
		return nil
	}
	own := *f
	own.Causes = nil
	for _, cause := range f.Causes {
		own.Causes = append(own.Causes, withoutMoves(cause, subscribed))
	}
	const move = "to make the jump on purpose, "
	before, after, found := strings.Cut(f.Remedy, move)
	i := slices.IndexFunc(subscribed, func(op *operator) bool { return mentions(after, "Subscription "+op.Subscription) })
	if found && i >= 0 && strings.Contains(after, davit.AnnotationMove) {
		op := subscribed[i]
		own.Remedy = fmt.Sprintf("%ssince OLM cannot jump, save Subscription %s, run `kubectl -n %s delete subscription/%[2]s %[4]s`, and subscribe again to that version and its channel "+
			"(CRDs and custom resources stay); once davit runs the cluster, you can instead %s", before, op.Subscription, op.Namespace, strings.Join(op.csvArguments(), " "), after)
	}
	return &own
}

// newerVersion tells of a version that may repair op, but that OLM will not take. It may return nil.
func (n *inquiry) newerVersion(op *operator) *finding.Finding {
	if op.csv == nil || op.succeeded() || op.sub.Spec == nil || n.failsForward() {
		return nil
	}
	pkg := n.ns.subscribed(op.sub)
	if pkg == nil {
		return nil
	}
	name := cmp.Or(op.sub.Spec.Channel, pkg.DefaultChannel)
	channel := pkg.Channel(name)
	if channel == nil || channel.Head().Bundle.Version.LTE(op.csv.Spec.Version.Version) {
		return nil
	}
	first := ""
	if op.sub.Spec.StartingCSV != "" {
		first = "remove spec.startingCSV from the Subscription and "
	}
	return finding.New(finding.NewerVersionWaits, ref(kindSubscription, op.sub), "channel %s has the newer %s, which OLM does not install until %s has succeeded",
		name, channel.Head().Bundle.Name, op.CSV).WithRemedy("to pass over %s, %s%s", op.CSV, first, op.startOver())
}

func (n *inquiry) failsForward() bool {
	return len(n.ns.Groups) == 1 && n.ns.Groups[0].UpgradeStrategy() == operatorsv1.UpgradeStrategyUnsafeFailForward
}
