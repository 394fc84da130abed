package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
)

// managerProblems tells of a manager that does not run.
func (f *Facts) managerProblems() []*finding.Finding {
	var out []*finding.Finding
	if s := f.Silence; s != nil {
		problem := finding.New(finding.ManagerNotRunning, "", "davit-manager does not answer, so statuses may be out of date").
			WithRemedy("start davit-manager; if it runs, read its log, and check that the API server can reach it")
		switch cause := f.serviceCause(s.Service); {
		case !s.Registered:
			problem.Because(finding.New(finding.Evidence, "", "its API is not registered with the API server"))
		case cause != nil:
			problem.Because(cause)
		case s.Unavailable != "":
			problem.Because(finding.New(finding.Evidence, "", "the API server says: %s", s.Unavailable))
		}
		out = append(out, problem)
	}
	for _, at := range f.Controllers {
		if w := f.Workloads[at]; w != nil && w.Deployment != nil && w.Deployment.Status.AvailableReplicas == 0 {
			problem := finding.New(finding.ManagerNotRunning, ref("Deployment", w.Deployment), "is part of OLM and has no available pod, so statuses may be out of date")
			if cause := f.workloadCause(w); cause != nil {
				problem.Because(cause)
			} else {
				problem.Remedy = "scale it up, or wait for its pod to start"
			}
			out = append(out, problem)
		}
	}
	return out
}

// underDavit takes the chain from the conditions, and adds what a status cannot hold.
func (n *inquiry) underDavit() {
	for _, op := range n.operators {
		if op.sub == nil {
			continue
		}
		told := n.takeConditions(op)
		for _, cause := range n.deploymentCauses(op.csv) {
			if !mentions(told, deepestObject(cause)) {
				op.add(Stuck, cause)
			}
		}
		if op.succeeded() && op.State != Progressing {
			for _, dead := range n.deadConversions(CRDsOf(op.csv)) {
				if !mentions(told, dead.Object) {
					op.add(Stuck, dead)
				}
			}
		}
	}
}

// takeConditions returns the message of Blocked, if that holds.
func (n *inquiry) takeConditions(op *operator) string {
	sub := op.sub
	waiting := Progressing
	if n.Silence != nil {
		waiting = Stuck
	}
	if c, is := holds(sub, davit.ConditionRetrying); is {
		op.add(waiting, finding.New(finding.InProgress, "", "trying again after an error: %s", c.Message))
	}
	if observed, _ := holds(sub, davit.ConditionObserved); observed.Message != davit.ObservedMessage(sub) && sub.Spec != nil {
		op.add(waiting, finding.New(finding.NotObserved, ref(kindSubscription, sub), "davit-manager has not read this version of it"))
		return ""
	}
	ready, isReady := holds(sub, davit.ConditionReady)
	blocked, isBlocked := holds(sub, davit.ConditionBlocked)
	held, isHeld := holds(sub, davit.ConditionUpgradeHeld)
	switch {
	case isBlocked:
		op.add(Stuck, explain.WithEvidence(fromCondition(blocked), n.evidenceFor(blocked.Message)))
	case sub.Spec == nil:
		op.add(Stuck, unreadable(sub))
	case !isReady && ready.Reason == davit.ReasonRequiresApproval:
		op.add(Stuck, fromCondition(ready))
	case !isReady:
		op.add(waiting, finding.New(finding.InProgress, "", "%s", ready.Message))
	case !isHeld && sub.Status.State != v1alpha1.SubscriptionStateAtLatest:
		op.add(waiting, finding.New(finding.InProgress, "", "upgrading from %s", sub.Status.InstalledCSV))
	}
	if isHeld && (isReady || isBlocked) {
		op.add(heldState(finding.Code(held.Reason)), fromCondition(held))
	}
	if c, unhealthy := holds(sub, v1alpha1.SubscriptionCatalogSourcesUnhealthy); unhealthy && !isBlocked {
		c.Reason = string(finding.CatalogUnavailable)
		op.add(Running, fromCondition(c))
	}
	for _, t := range []v1alpha1.SubscriptionConditionType{davit.ConditionCannotHeal, davit.ConditionDrifted} {
		if c, is := holds(sub, t); is && !strings.Contains(blocked.Message, fromCondition(c).Message) {
			op.add(Running, fromCondition(c))
		}
	}
	return blocked.Message
}

// fromCondition parts a message into the chain and the next steps that Finding.Error joined.
func fromCondition(c v1alpha1.SubscriptionCondition) *finding.Finding {
	const next = ". Next: "
	f := &finding.Finding{Code: finding.Code(c.Reason), Message: c.Message}
	if i := strings.LastIndex(c.Message, next); i >= 0 {
		f.Message, f.Remedy = c.Message[:i], c.Message[i+len(next):]
	}
	// Where numbered causes nest, the text does not tell whose each one is.
	if head, rest, found := strings.Cut(f.Message, ": (1) "); found && strings.Count(f.Message, "(1) ") == 1 && strings.Contains(rest, "; (2) ") {
		f.Message = head
		for i, more := 2, true; more; i++ {
			var cause string
			cause, rest, more = strings.Cut(rest, fmt.Sprintf("; (%d) ", i))
			f.Because(finding.New(finding.Evidence, "", "%s", cause))
		}
	}
	return f
}

// evidenceFor returns the evidence about the pods that a message names.
func (n *inquiry) evidenceFor(message string) []*finding.Finding {
	events := n.Events[n.ns.Name]
	var out []*finding.Finding
	live := map[string]bool{}
	for _, at := range slices.SortedFunc(maps.Keys(n.Workloads), func(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) }) {
		for i := range n.Workloads[at].Pods {
			if pod := &n.Workloads[at].Pods[i]; mentions(message, ref("Pod", pod)) && !live[pod.Name] {
				live[pod.Name] = true
				out = append(out, explain.PodEvidence(pod, events)...)
			}
		}
	}
	// Events outlive the pod of a version that was rolled back.
	return append(out, explain.Events(events, func(o corev1.ObjectReference) bool {
		return o.Kind == "Pod" && !live[o.Name] && mentions(message, finding.Ref(o.Kind, o.Namespace, o.Name))
	})...)
}

// mentions reports whether message names the object, and not just one whose name starts alike.
func mentions(message, object string) bool {
	return strings.Contains(message+" ", object+" ") || strings.Contains(message, object+":")
}

func deepestObject(f *finding.Finding) string {
	if len(f.Causes) == 0 {
		return f.Object
	}
	return cmp.Or(deepestObject(f.Causes[0]), f.Object)
}

func unreadable(sub *v1alpha1.Subscription) *finding.Finding {
	return finding.New(finding.SubscriptionUnreadable, ref(kindSubscription, sub), "has a spec that cannot be decoded").
		WithRemedy("correct it; a malformed quantity in spec.config is the usual cause")
}
