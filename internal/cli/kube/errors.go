package kube

import (
	"context"
	"errors"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	packages "github.com/davit/davit/api/packages/v1"
	"github.com/davit/davit/internal/finding"
)

const checkCluster = "check that the cluster runs, and that --kubeconfig and --context name the right one"

func problem(format string, args ...any) *finding.Finding {
	return finding.New("", "", format, args...)
}

// explained is a failed request as a person should read it, and as it failed.
type explained struct {
	*finding.Finding
	cause error
}

func (e explained) Unwrap() []error { return []error{e.Finding, e.cause} }

// explain adds the next step to the errors that any request can meet.
func (e endpoint) explain(ctx context.Context, err error) error {
	transport, unreachable := errors.AsType[*url.Error](err)
	switch {
	case ctx.Err() != nil:
		return problem("%v while waiting for the cluster at %s", context.Cause(ctx), e.host).WithRemedy(checkCluster)
	case unreachable:
		return explained{problem("cannot reach the cluster at %s: %v", e.host, transport.Err).WithRemedy(checkCluster), err}
	case unserved(err):
		// It hides the NotFound, which callers would take for a missing object.
		return problem("davit does not run on the cluster at %s: it does not serve %s.%s", e.host, e.plural, e.kind.Group).
			WithRemedy("run `davit setup`, choose another cluster with --context, or try `davit sandbox up`; if davit is set up there, `kubectl get events -A --field-selector reason=%s` says why its API is away", finding.ManagerAPIUnreachable)
	case e.managerAway(err):
		return explained{problem("davit-manager, which serves %s.%s, does not answer: %v", e.plural, e.kind.Group, err).
			WithRemedy("check that davit-manager runs and read its log; `kubectl describe apiservice %s.%s` gives the cluster's view", e.kind.Version, e.kind.Group), err}
	case apierrors.IsUnauthorized(err):
		return explained{problem("the cluster at %s does not accept your credentials", e.host).
			WithRemedy("log in again, or choose another user with --context"), err}
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return explained{problem("%v", err).WithRemedy("wait until the namespace is gone, or choose another with -n"), err}
	case apierrors.IsForbidden(err):
		return explained{problem("%v", err).
			WithRemedy("ask the cluster's administrator for that right, or choose another namespace with -n or another user with --context"), err}
	}
	return err
}

// managerAway tells whether the API server could not pass a request on to the manager.
func (e endpoint) managerAway(err error) bool {
	aggregated := e.kind.Group == packages.GroupVersion.Group || e.kind.Group == catalogs.GroupVersion.Group
	return aggregated && apierrors.IsServiceUnavailable(err)
}

// unserved tells a 404 for a whole resource from one for an object.
func unserved(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) {
		return false
	}
	details := status.ErrStatus.Details
	return details == nil || details.Name == "" || apierrors.IsUnexpectedServerError(err)
}
