package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/resolve"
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
	labels := strings.Split(host, ".")
	if len(labels) < 3 || labels[2] != "svc" || labels[0] == "" || labels[1] == "" {
		return nil
	}
	return &types.NamespacedName{Namespace: labels[1], Name: labels[0]}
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
		n.await(op, since, f)
	}
}

func (n *inquiry) catalogCause(c *Catalog) *finding.Finding {
	if c.Broken != nil {
		return c.Broken
	}
	if cause := n.podsCause(c.Pods); cause != nil && !slices.ContainsFunc(c.Pods, func(pod corev1.Pod) bool { return explain.PodReady(&pod) }) {
		return inPodConfig(cause, "the CatalogSource's spec.grpcPodConfig")
	}
	if status := c.Source.Status; status.Message != "" && status.Reason != v1alpha1.CatalogSourceIntervalInvalidError {
		return finding.New(finding.SourceLoadFailed, "", "OLM says (%s): %s", status.Reason, status.Message).
			WithRemedy("correct the CatalogSource's spec, or allow what the API server refuses")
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

// Unpacking reports whether OLM waits for a bundle image of the namespace, or has given up on one.
func (ns *Namespace) Unpacking() bool {
	return slices.ContainsFunc(ns.Subscriptions, func(sub *v1alpha1.Subscription) bool { return ns.unpacking(sub) != nil })
}

// unpacking is what OLM says of the bundles that it reads for a Subscription.
type unpacking struct {
	failed  bool
	message string
	images  []string
}

func (ns *Namespace) unpacking(sub *v1alpha1.Subscription) *unpacking {
	if c, failed := holds(sub, v1alpha1.SubscriptionBundleUnpackFailed); failed {
		return &unpacking{failed: true, message: c.Message}
	}
	if c, waiting := holds(sub, v1alpha1.SubscriptionBundleUnpacking); waiting {
		return &unpacking{message: c.Message}
	}
	// Older releases make the plan first, and unpack for it.
	if plan := ns.planOf(sub); plan != nil && plan.Status.Phase != v1alpha1.InstallPlanPhaseComplete {
		for _, lookup := range plan.Status.BundleLookups {
			for _, c := range lookup.Conditions {
				if c.Status == corev1.ConditionTrue {
					return &unpacking{failed: plan.Status.Phase == v1alpha1.InstallPlanPhaseFailed, message: c.Message, images: []string{lookup.Path}}
				}
			}
		}
	}
	return nil
}

// UnpackedImage returns the bundle image that a Job reads, or "" if it is no unpack Job of OLM's.
func UnpackedImage(job *batchv1.Job) string {
	for _, c := range job.Spec.Template.Spec.InitContainers {
		if c.Name == "pull" {
			return c.Image
		}
	}
	return ""
}

func (n *inquiry) examineUnpacking(op *operator, changes []resolve.Change) {
	u := n.ns.unpacking(op.sub)
	if u == nil {
		return
	}
	for _, change := range changes {
		u.images = append(u.images, change.Entry.Bundle.Image)
	}
	f := finding.New(finding.BundleUnpackFailed, ref(kindSubscription, op.sub), "OLM cannot unpack a bundle")
	for _, namespace := range n.ns.CatalogNamespaces() {
		for _, unpacker := range n.Unpackers[namespace] {
			// Nothing ties a Job to a Subscription but its image.
			image := UnpackedImage(unpacker.Job)
			if slices.Contains(u.images, image) || strings.Contains(u.message, image) || len(u.images) == 0 && strings.Contains(image, op.Package) {
				if cause := n.unpackerCause(unpacker); cause != nil {
					f.Because(cause)
				}
			}
		}
	}
	switch {
	case len(f.Causes) > 0:
		op.add(Stuck, f)
	case u.failed:
		f.Message += ": " + u.message
		op.add(Stuck, f.WithRemedy("find the failed Job in namespace %s, remove its cause, and delete it with its ConfigMap", SourceOf(op.sub).Namespace))
	default:
		op.add(Progressing, finding.New(finding.InProgress, f.Object, "OLM is unpacking a bundle"))
	}
}

// CatalogNamespaces returns where the namespace's catalogs are, each once.
func (ns *Namespace) CatalogNamespaces() []string {
	var names []string
	for _, c := range ns.Catalogs {
		names = append(names, c.Key.Namespace)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (n *inquiry) unpackerCause(u Unpacker) *finding.Finding {
	// The API server cuts the prefix of a generated name to this length.
	const maxPrefix = 58
	job := u.Job
	f := finding.New(finding.BundleUnpackFailed, ref("Job", job), "does not unpack %s", UnpackedImage(job))
	if cause := n.podsCause(u.Pods); cause != nil {
		f.Because(inPodConfig(cause, "the CatalogSource's spec.grpcPodConfig"))
	} else if len(u.Pods) == 0 {
		// A Job that passes its deadline deletes its pod, whose Events remain.
		prefix := (job.Name + "-")[:min(len(job.Name)+1, maxPrefix)]
		f.Because(explain.Events(n.Events[job.Namespace], func(o corev1.ObjectReference) bool {
			return o.UID == job.UID || o.Kind == "Pod" && strings.HasPrefix(o.Name, prefix)
		})...)
	}
	for _, c := range job.Status.Conditions {
		if c.Type == batchv1.JobFailed && c.Status == corev1.ConditionTrue {
			f.Message += ", and has given up (" + cmp.Or(c.Reason, "Failed") + ")"
			return f.WithRemedy("once the cause is gone, have OLM try again: kubectl -n %s delete job,configmap %s", job.Namespace, job.Name)
		}
	}
	if len(f.Causes) == 0 {
		return nil
	}
	if len(f.Remedies()) == 0 {
		f.Remedy = "provide or allow what its pod needs"
	}
	return f
}
