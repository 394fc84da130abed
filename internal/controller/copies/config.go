package copies

import (
	"context"
	"slices"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/davit/davit/internal/controller/wake"
)

// The reasons of OLMConfig's condition.
const (
	reasonEnabled  = "CopiedCSVsEnabled"
	reasonDisabled = "CopiedCSVsDisabled"
)

// recount is how often copies are counted while they are being deleted. To do
// so at each deletion would take quadratic time.
const recount = 500 * time.Millisecond

// reporter writes OLMConfig's status, and tells operators that they have no copies.
type reporter struct {
	*Controller
	// told are the CSVs that have had their Event. It is nil until the first pass.
	told sets.Set[types.UID]
}

// Reconcile has a single key, so it never runs twice at once.
func (r *reporter) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	config, err := r.config(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	if config == nil {
		r.told = sets.New[types.UID]()
		return reconcile.Result{}, nil
	}
	var (
		p        = r.policy(config)
		affected []original
		remain   bool
		after    time.Duration
	)
	if p.disabled {
		if affected, err = r.originals(ctx); err != nil {
			return reconcile.Result{}, err
		}
		affected = slices.DeleteFunc(affected, func(o original) bool { return !o.global() })
		if remain, err = r.remain(ctx, p, affected); err != nil {
			return reconcile.Result{}, err
		}
	}
	if remain {
		after = recount
	}
	r.tell(config, affected)
	if !meta.SetStatusCondition(&config.Status.Conditions, condition(p.disabled, remain, config.Generation)) {
		return wake.Result(after, nil)
	}
	return wake.Result(after, client.IgnoreNotFound(r.Cached.Status().Update(ctx, config)))
}

// remain reports whether one of originals still has a copy that p forbids.
func (r *reporter) remain(ctx context.Context, p policy, originals []original) (bool, error) {
	for _, o := range originals {
		named, err := r.named(ctx, o.Name)
		if err != nil || slices.ContainsFunc(named, func(m metav1.PartialObjectMetadata) bool {
			return cachedFingerprint(&m.ObjectMeta).origin == o.Namespace && p.forbids(o, m.Namespace)
		}) {
			return true, err
		}
	}
	return false, nil
}

// tell gives each of originals one Event. After a restart, the condition shows that they have had it.
func (r *reporter) tell(config *operatorsv1.OLMConfig, originals []original) {
	shown := meta.FindStatusCondition(config.Status.Conditions, operatorsv1.DisabledCopiedCSVsConditionType)
	restarted := r.told == nil && shown != nil && shown.Reason == reasonDisabled
	told := sets.New[types.UID]()
	for _, o := range originals {
		if told.Insert(o.UID); !restarted && !r.told.Has(o.UID) {
			r.Events.Eventf(o.csv, nil, corev1.EventTypeWarning, operatorsv1.DisabledCopiedCSVsConditionType, "Copy",
				"OLMConfig %s turns copies off, so the namespaces that this operator serves do not show it", config.Name)
		}
	}
	r.told = told
}

func condition(disabled, remain bool, generation int64) metav1.Condition {
	c := metav1.Condition{Type: operatorsv1.DisabledCopiedCSVsConditionType, Status: metav1.ConditionFalse, Reason: reasonDisabled, ObservedGeneration: generation}
	switch {
	case !disabled:
		c.Reason, c.Message = reasonEnabled, "CSVs are copied to the namespaces that they serve"
	case remain:
		c.Message = "copies of operators for all namespaces are being deleted"
	default:
		c.Status, c.Message = metav1.ConditionTrue, "operators for all namespaces have no copies outside protected namespaces"
	}
	return c
}
