package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/resolve"
)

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

// examineUnpacking looks at the bundles of the whole namespace, since OLM makes one plan of them.
func (n *inquiry) examineUnpacking(op *operator, result resolve.Result) {
	u := n.ns.unpacking(op.sub)
	if u == nil {
		return
	}
	// Where no image is known, as in a directory of bundles, the package has to do.
	var packages []string
	for _, unit := range result.Units {
		for _, change := range unit.Changes {
			if b := change.Entry.Bundle; b.Image != "" {
				u.images = append(u.images, b.Image)
			} else {
				packages = append(packages, b.Package)
			}
		}
	}
	if len(u.images) == 0 {
		packages = append(packages, op.Package)
	}
	f := finding.New(finding.BundleUnpackFailed, ref(kindSubscription, op.sub), "waits for a bundle of its namespace that OLM cannot unpack")
	for _, namespace := range n.ns.CatalogNamespaces() {
		for _, unpacker := range n.Unpackers[namespace] {
			// Nothing ties a Job to a Subscription but its image.
			image := UnpackedImage(unpacker.Job)
			if slices.Contains(u.images, image) || strings.Contains(u.message, image) ||
				slices.ContainsFunc(packages, func(pkg string) bool { return strings.Contains(image, pkg) }) {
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
			return f.WithRemedy("once the cause is gone, have OLM try again: run `kubectl -n %s delete job,configmap %s`", job.Namespace, job.Name)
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
