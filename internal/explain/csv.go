package explain

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/davit/davit/internal/finding"
)

// RollingOut reports whether it is the Deployments that csv waits for, so that
// their pods may know more than its status does.
func RollingOut(csv *v1alpha1.ClusterServiceVersion) bool {
	switch csv.Status.Reason {
	case v1alpha1.CSVReasonWaiting, v1alpha1.CSVReasonInstallCheckFailed, v1alpha1.CSVReasonComponentUnhealthy:
		return true
	default:
		return false
	}
}

// CSV returns the cause that the status of csv gives for its not running, or
// nil if it merely needs time.
func CSV(csv *v1alpha1.ClusterServiceVersion) *finding.Finding {
	code := finding.OperatorFailed
	switch status := csv.Status; {
	case status.Reason == v1alpha1.CSVReasonRequirementsNotMet:
		code = finding.RequirementsNotMet
	case status.Phase != v1alpha1.CSVPhaseFailed:
		return nil
	case status.Reason == v1alpha1.CSVReasonComponentUnhealthy:
		return nil // Any pod that moves to another node causes this.
	case status.Reason == v1alpha1.CSVReasonUnsupportedOperatorGroup:
		code = finding.UnsupportedInstallMode
	case status.Reason == v1alpha1.CSVReasonOwnerConflict:
		code = finding.OwnerConflict
	}
	return finding.New(code, finding.Ref(v1alpha1.ClusterServiceVersionKind, csv.Namespace, csv.Name), "is %s (%s): %s",
		csv.Status.Phase, csv.Status.Reason, csv.Status.Message)
}
