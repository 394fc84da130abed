package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/finding"
)

// patience is how long a step may take without a cause before it counts as
// stuck. It is OLM's own limit for an install.
const patience = 5 * time.Minute

// State sums up an operator.
type State string

// The states.
const (
	// Running means that nothing was found.
	Running State = "Running"
	// Held means that it runs, and that an upgrade waits as someone intended.
	Held State = "Held"
	// Unknown means that too little could be read.
	Unknown State = "Unknown"
	// Progressing means that it needs only time.
	Progressing State = "Progressing"
	// Stuck means that an install or an upgrade needs a person, or that the operator does not run.
	Stuck State = "Stuck"
)

var severity = []State{Running, Held, Unknown, Progressing, Stuck}

// Report is the answer for a cluster.
type Report struct {
	Manager Manager `json:"manager"`
	// Problems are those of the manager itself.
	Problems []*finding.Finding `json:"problems,omitempty"`
	Items    []*Item            `json:"items"`
	Unread   []*finding.Finding `json:"unread,omitempty"`
}

// Item is the answer for one Subscription, or for a CSV that has none.
type Item struct {
	Package      string `json:"package"`
	Namespace    string `json:"namespace"`
	Subscription string `json:"subscription,omitempty"`
	CSV          string `json:"csv,omitempty"`
	State        State  `json:"state"`
	// Available tells whether pods of some version serve, so that a stuck upgrade is no outage.
	Available bool `json:"available"`
	// Findings that make it stuck come first. The others are warnings.
	Findings []*finding.Finding `json:"findings,omitempty"`
}

// Is reports whether a person could mean this item by name.
func (i *Item) Is(name string) bool {
	return name == i.Package || name == i.Subscription || name == i.CSV
}

// add records f, which may be nil, and the state that it implies.
func (i *Item) add(state State, f *finding.Finding) {
	if f == nil {
		return
	}
	if slices.Index(severity, state) > slices.Index(severity, i.State) {
		i.State = state
	}
	own := *f // Neighbours share findings.
	own.Warning = state != Stuck
	at := len(i.Findings)
	if state == Stuck {
		at = len(finding.Blocking(i.Findings))
	}
	i.Findings = slices.Insert(i.Findings, at, &own)
}

// Diagnose judges every operator in f.
func Diagnose(f *Facts) *Report {
	r := &Report{Manager: f.Manager, Problems: f.managerProblems(), Items: []*Item{}, Unread: f.Unread}
	for _, ns := range f.Namespaces {
		n := newInquiry(f, ns)
		if f.Manager == Davit {
			n.underDavit()
		} else {
			n.underOLM()
		}
		for _, op := range n.operators {
			if op.sub == nil {
				op.add(Stuck, n.noGroup)
				n.examineCSV(op)
			}
			op.Available = f.available(op.csv) || slices.ContainsFunc(op.replaced, f.available)
			r.Items = append(r.Items, op.Item)
		}
	}
	slices.SortFunc(r.Items, func(a, b *Item) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Package, b.Package),
			cmp.Compare(a.Subscription, b.Subscription), cmp.Compare(a.CSV, b.CSV))
	})
	return r
}

// Names returns all by which a person could mean an operator of the namespace.
func (ns *Namespace) Names() []string {
	var names []string
	for _, op := range survey(ns) {
		names = append(names, op.Package, op.Subscription, op.CSV)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// await records a step that needs time, unless it has had enough.
func (f *Facts) await(op *operator, since metav1.Time, step *finding.Finding) {
	if f.Now.Sub(since.Time) < patience {
		step.Code, step.Remedy = finding.InProgress, ""
		op.add(Progressing, step)
		return
	}
	step.Message += ", since " + since.UTC().Format(time.RFC3339)
	op.add(Stuck, step)
}

// heldState tells an upgrade that someone holds on purpose from one that no
// wait or approval will bring about.
func heldState(code finding.Code) State {
	switch code {
	case finding.DependencyNotFound, finding.NoUpgradeEdge, finding.OperatorConflict,
		finding.InvalidConstraint, finding.CatalogContentDropped, finding.ResolutionTooComplex:
		return Stuck
	default:
		return Held
	}
}

// holds returns a condition of sub, and whether it is True.
func holds(sub *v1alpha1.Subscription, t v1alpha1.SubscriptionConditionType) (v1alpha1.SubscriptionCondition, bool) {
	c := sub.Status.GetCondition(t)
	return c, c.Status == "True"
}
