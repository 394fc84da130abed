package heal

import (
	"context"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/drift"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/takeover"
)

// edits are those that one generation of a Deployment has.
type edits struct {
	uid        types.UID
	generation int64
	cause      *finding.Finding
}

// NoteDrift compares the CSV's Deployments with what was written for them. It
// returns when to call again, or zero.
func (h *Healer) NoteDrift(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, desired []render.Resource) time.Duration {
	m, found := h.memory(csv), map[string]edits{}
	var causes []*finding.Finding
	for _, d := range desired {
		e, err := h.edits(ctx, d.(*appsv1.Deployment), m.drift[d.GetName()])
		if err != nil {
			return soon
		}
		if found[d.GetName()] = e; e.cause != nil {
			causes = append(causes, e.cause)
		}
	}
	m.drift = found
	h.Notices.post(csv, davit.ConditionDrifted, finding.Join(causes))
	return 0
}

func (h *Healer) edits(ctx context.Context, desired *appsv1.Deployment, known edits) (edits, error) {
	var cached, live appsv1.Deployment
	if err := h.Writer.Cached.Get(ctx, keyOf(desired), &cached); err != nil || cached.Generation == 1 {
		return edits{}, err
	}
	if cached.UID == known.uid && cached.Generation <= known.generation {
		return known, nil
	}
	// The cache has no managed fields.
	if err := h.Writer.Direct.Get(ctx, keyOf(desired), &live); err != nil || !render.Current(&live, desired, render.LabelDeploymentHash) {
		return edits{}, err
	}
	return edits{live.UID, live.Generation, drift.Deployment(&live, desired, apply.FieldManager, takeover.CSVFieldManager)}, nil
}
