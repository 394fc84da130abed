package diagnose

import (
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
)

// Down reports whether OLM says that it cannot use the catalog.
func (c *Catalog) Down() bool {
	if c.Source == nil {
		return false
	}
	status := c.Source.Status
	if status.GRPCConnectionState == nil {
		return status.Reason != "" && status.Reason != v1alpha1.CatalogSourceIntervalInvalidError
	}
	state := status.GRPCConnectionState.LastObservedState
	return state != "READY" && state != "IDLE"
}

// ServiceAt returns the Service that a host name of the cluster's DNS stands
// for. It is nil for any other host.
func ServiceAt(host string) *types.NamespacedName {
	parts := strings.Split(host, ".")
	if len(parts) < 3 || parts[2] != "svc" || parts[0] == "" || parts[1] == "" {
		return nil
	}
	return &types.NamespacedName{Namespace: parts[1], Name: parts[0]}
}

// examineCatalogs looks at all that the namespace sees: OLM needs every one.
func (n *inquiry) examineCatalogs(op *operator) {
	for _, c := range n.ns.Catalogs {
		object, own := finding.Ref(v1alpha1.CatalogSourceKind, c.Key.Namespace, c.Key.Name), c.Key == SourceOf(op.sub)
		if c.Missing && own {
			op.add(Stuck, finding.New(finding.CatalogNotFound, object, "does not exist, or is not visible from namespace %s", n.ns.Name).
				WithRemedy("create it, or correct spec.source and spec.sourceNamespace of Subscription %s", op.Subscription))
		}
		if !c.Down() && c.Broken == nil {
			continue
		}
		f := finding.New(finding.CatalogUnavailable, object, "does not serve")
		if state := c.Source.Status.GRPCConnectionState; state != nil && c.Down() {
			f.Message += " (" + state.LastObservedState + ")"
		}
		if !own {
			f.Message += ", and OLM resolves nothing while any catalog that the namespace sees is down"
			f.Remedy = "repair that CatalogSource, or delete it if nothing needs it"
		}
		if cause := n.catalogCause(c); cause != nil {
			op.add(Stuck, f.Because(cause))
			continue
		}
		since := c.Source.CreationTimestamp
		for _, pod := range c.Pods {
			if since.Before(&pod.CreationTimestamp) {
				since = pod.CreationTimestamp
			}
		}
		f.Remedy = "check that its server runs, and that no NetworkPolicy or firewall keeps OLM's catalog-operator from it"
		if cause := c.unreached(); cause != nil {
			f.Remedy = "let OLM's catalog-operator reach port 50051 of that pod; a policy on the traffic that leaves OLM's namespace counts too"
			f.Because(cause)
		}
		n.await(op, since, f)
	}
}

// ReadyPod returns one that serves the catalog, or nil.
func (c *Catalog) ReadyPod() *corev1.Pod {
	for i := range c.Pods {
		if explain.PodReady(&c.Pods[i]) {
			return &c.Pods[i]
		}
	}
	return nil
}

// unreached tells what stands between OLM and a pod that is ready. It is nil if none is.
func (c *Catalog) unreached() *finding.Finding {
	pod := c.ReadyPod()
	if pod == nil {
		return nil
	}
	f := finding.New(finding.Evidence, ref("Pod", pod), "is ready, so it is the way there that fails")
	for _, policy := range c.Policies {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err == nil && selector.Matches(labels.Set(pod.Labels)) && slices.Contains(policy.Spec.PolicyTypes, "Ingress") {
			f.Because(finding.New(finding.Evidence, finding.Ref("NetworkPolicy", pod.Namespace, policy.Metadata.Name), "governs the traffic to it"))
		}
	}
	return f
}

func (n *inquiry) catalogCause(c *Catalog) *finding.Finding {
	if c.Broken != nil {
		return c.Broken
	}
	if cause := n.podsCause(c.Pods); cause != nil && c.ReadyPod() == nil {
		if strings.Contains(cause.Error(), "Startup probe failed") {
			cause.Remedy = "if its log has no error, the catalog loads more slowly than OLM's probe allows: use an image with a prebuilt cache, a smaller catalog or a faster node; " + cause.Remedy
		}
		return inPodConfig(cause, "the CatalogSource's spec.grpcPodConfig")
	}
	if status := c.Source.Status; status.Message != "" && status.Reason != v1alpha1.CatalogSourceIntervalInvalidError {
		f := finding.New(finding.SourceLoadFailed, "", "OLM says (%s): %s", status.Reason, status.Message)
		if strings.Contains(status.Message, "violates PodSecurity") {
			return f.WithRemedy("set the CatalogSource's spec.grpcPodConfig.securityContextConfig to restricted, or let its namespace admit that pod")
		}
		return f.WithRemedy("correct the CatalogSource's spec, or allow what the API server refuses")
	}
	host, _, _ := strings.Cut(c.Source.Spec.Address, ":")
	if service := ServiceAt(host); service != nil {
		return n.serviceCause(*service)
	}
	return nil
}

// inPodConfig rewords a remedy that was meant for an operator's pod.
func inPodConfig(f *finding.Finding, where string) *finding.Finding {
	switch f.Code {
	case finding.PodUnschedulable:
		f.Remedy = "make room, or set nodeSelector or tolerations in " + where
	case finding.ContainerNotStarted:
		f.Remedy = "provide what the container refers to, or correct " + where
	}
	return f
}
