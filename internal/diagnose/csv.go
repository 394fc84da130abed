package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/tenancy"
)

const kindCRD = "CustomResourceDefinition"

// CRDsOf returns the names of those that csv owns or requires. csv may be nil.
func CRDsOf(csv *v1alpha1.ClusterServiceVersion) []string {
	if csv == nil {
		return nil
	}
	var names []string
	for _, crd := range slices.Concat(csv.Spec.CustomResourceDefinitions.Owned, csv.Spec.CustomResourceDefinitions.Required) {
		names = append(names, crd.Name)
	}
	return names
}

// DeploymentsOf returns those that csv declares. csv may be nil.
func DeploymentsOf(csv *v1alpha1.ClusterServiceVersion) []types.NamespacedName {
	if csv == nil {
		return nil
	}
	var keys []types.NamespacedName
	for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		keys = append(keys, types.NamespacedName{Namespace: csv.Namespace, Name: d.Name})
	}
	return keys
}

// examineCSV follows an install from its CSV down.
func (n *inquiry) examineCSV(op *operator) {
	csv := op.csv
	if csv == nil {
		return
	}
	self, status := ref(kindCSV, csv), csv.Status
	if csv.DeletionTimestamp != nil {
		n.await(op, *csv.DeletionTimestamp, finding.New(finding.NoProgress, self, "is being deleted, and waits for its finalizers (%s)", finding.List(csv.Finalizers)).
			WithRemedy("check that the controllers which own those finalizers run"))
		return
	}
	causes := n.csvCauses(op, csv)
	// The new CSV does not start before the old one has given way.
	for _, old := range op.replaced {
		if len(causes) == 0 && !op.succeeded() && old.Status.Phase != v1alpha1.CSVPhaseReplacing && old.Status.Phase != v1alpha1.CSVPhaseDeleting {
			for _, cause := range n.csvCauses(op, old) {
				causes = append(causes, finding.New(cause.Code, self, "waits for the version that it replaces").Because(cause))
			}
		}
	}
	// While its own pods start or fail, a dead webhook is only a consequence.
	if len(causes) == 0 && op.succeeded() || status.Phase == v1alpha1.CSVPhasePending && len(causes) > 0 {
		causes = append(causes, n.deadConversions(CRDsOf(csv))...)
	}
	for _, cause := range causes {
		op.add(Stuck, cause)
	}
	if len(causes) == 0 && !op.succeeded() && n.noGroup == nil {
		f := finding.New(finding.NoProgress, self, "is %s (%s): %s", status.Phase, status.Reason, strings.TrimSuffix(status.Message, "."))
		if status.Phase == v1alpha1.CSVPhaseNone {
			f.Message = "has no status"
		}
		n.await(op, *cmp.Or(status.LastTransitionTime, &csv.CreationTimestamp),
			f.WithRemedy("read kubectl -n %s get events, and the log of the manager", csv.Namespace))
	}
}

func (n *inquiry) csvCauses(op *operator, csv *v1alpha1.ClusterServiceVersion) []*finding.Finding {
	status := csv.Status
	if cause := n.changedSelector(csv); cause != nil {
		return []*finding.Finding{cause}
	}
	if explain.RollingOut(csv) || status.Phase == v1alpha1.CSVPhaseSucceeded || status.Phase == v1alpha1.CSVPhaseInstalling ||
		status.Phase == v1alpha1.CSVPhaseInstallReady || status.Reason == v1alpha1.CSVReasonNeedsReinstall {
		if causes := n.deploymentCauses(csv); len(causes) > 0 {
			return causes
		}
	}
	if cause := n.statusCause(op, csv); cause != nil {
		return []*finding.Finding{cause}
	}
	return nil
}

// statusCause goes behind the reason in the status of csv.
func (n *inquiry) statusCause(op *operator, csv *v1alpha1.ClusterServiceVersion) *finding.Finding {
	self, status := ref(kindCSV, csv), csv.Status
	var cause *finding.Finding
	switch status.Reason {
	case v1alpha1.CSVReasonNoOperatorGroup, v1alpha1.CSVReasonTooManyOperatorGroups, v1alpha1.CSVReasonNoTargetNamespaces:
		if n.noGroup != nil {
			return nil // It is told already.
		}
	case v1alpha1.CSVReasonUnsupportedOperatorGroup:
		if n.group.Name != "" {
			cause = n.group.Admit(csv)
		}
	case v1alpha1.CSVReasonInterOperatorGroupOwnerConflict, v1alpha1.CSVReasonCannotModifyStaticOperatorGroupProvidedAPIs:
		cause = n.rivalGroup(csv)
	case v1alpha1.CSVReasonOwnerConflict:
		cause = n.rivalOwner(op, csv)
	case v1alpha1.CSVReasonRequirementsNotMet:
		if causes := n.unmetRequirements(op, csv); len(causes) > 0 {
			return finding.New(finding.RequirementsNotMet, self, "is %s: its requirements are not met", status.Phase).Because(causes...)
		}
	case v1alpha1.CSVReasonOperatorConditionNotUpgradeable:
		return finding.New(finding.OperatorConditionNotUpgradeable, self, "may not replace %s: %s", csv.Spec.Replaces, status.Message).
			WithRemedy("wait for the operator, or put Upgradeable=True into spec.overrides of OperatorCondition %s", csv.Spec.Replaces)
	}
	if cause != nil {
		cause.Object = self
		return cause
	}
	if cause = explain.CSV(csv); cause == nil {
		cause = repeatedFailure(csv)
	}
	if cause != nil && len(cause.Remedies()) == 0 && !strings.Contains(cause.Message, ". Next: ") {
		cause.Remedy = "remove that cause; the CSV is then tried again"
		if strings.Contains(cause.Message, "field is immutable") {
			cause.Remedy = "delete the object with the immutable field, so that it is created anew; the operator stops until then"
		}
	}
	return cause
}

// repeatedFailure catches a CSV between two turns of a loop through Failed.
func repeatedFailure(csv *v1alpha1.ClusterServiceVersion) *finding.Finding {
	var last *v1alpha1.ClusterServiceVersionCondition
	for _, c := range slices.Backward(csv.Status.Conditions) {
		switch {
		case c.Phase == v1alpha1.CSVPhaseSucceeded || csv.Status.Phase == v1alpha1.CSVPhaseSucceeded:
			return nil
		case c.Phase != v1alpha1.CSVPhaseFailed:
		case last == nil:
			last = &c
		case c.Reason == last.Reason:
			return finding.New(finding.OperatorFailed, ref(kindCSV, csv), "keeps failing (%s): %s", last.Reason, last.Message)
		}
	}
	return nil
}

func (n *inquiry) rivalGroup(csv *v1alpha1.ClusterServiceVersion) *finding.Finding {
	if n.group.Name == "" {
		return nil
	}
	others := make([]tenancy.Group, len(n.AllGroups))
	for i := range n.AllGroups {
		others[i] = tenancy.Published(&n.AllGroups[i])
	}
	return n.group.Claim(csv, others)
}

// rivalOwner finds the CSV of the namespace that owns one of the same CRDs, or returns nil.
func (n *inquiry) rivalOwner(op *operator, csv *v1alpha1.ClusterServiceVersion) *finding.Finding {
	for _, other := range n.ns.CSVs {
		for _, crd := range csv.Spec.CustomResourceDefinitions.Owned {
			if !op.has(other.Name) && other.OwnsCRD(crd.Name) {
				return finding.New(finding.OwnerConflict, "", "claims the CRD %s, which belongs to %s", crd.Name, ref(kindCSV, other)).
					WithRemedy("remove one of the two, or install them in different namespaces")
			}
		}
	}
	return nil
}

// changedSelector compares instead of reading the status, which keeps changing while OLM loops. It may return nil.
func (n *inquiry) changedSelector(csv *v1alpha1.ClusterServiceVersion) *finding.Finding {
	if n.Manager != OLM || !slices.ContainsFunc(csv.Status.Conditions, failedToInstall) || csv.Status.Phase == v1alpha1.CSVPhaseSucceeded {
		return nil
	}
	for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		w := n.Workloads[types.NamespacedName{Namespace: csv.Namespace, Name: d.Name}]
		if w == nil || w.Deployment == nil || equality.Semantic.DeepEqual(w.Deployment.Spec.Selector, d.Spec.Selector) {
			continue
		}
		return finding.New(finding.OperatorFailed, ref(kindCSV, csv), "fails again and again").Because(
			finding.New(finding.OperatorFailed, ref("Deployment", w.Deployment), "has the selector %s, which cannot change to the CSV's %s",
				metav1.FormatLabelSelector(w.Deployment.Spec.Selector), metav1.FormatLabelSelector(d.Spec.Selector)).
				WithRemedy("run `kubectl -n %s delete deployment %s`; the operator stops until OLM has created it anew", csv.Namespace, d.Name))
	}
	return nil
}

func failedToInstall(c v1alpha1.ClusterServiceVersionCondition) bool {
	return c.Reason == v1alpha1.CSVReasonComponentFailed
}
