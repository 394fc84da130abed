package succession

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/takeover"
)

// report tells setup what this process has read. The status of the sources is still OLM's to write.
func (g *Guard) report(ctx context.Context) error {
	cm, ledger, err := g.ledger(ctx)
	if err != nil || ledger.Trial != g.trial {
		return err
	}
	var sources v1alpha1.CatalogSourceList
	if err := g.cached.List(ctx, &sources, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	earlier := ledger.Report
	ledger.Report = &takeover.Report{Trial: g.trial}
	for _, cs := range pointers(sources.Items) {
		ledger.Report.Catalogs = append(ledger.Report.Catalogs, reading(cs, g.sources.Get(client.ObjectKeyFromObject(cs))))
	}
	// Replicas load at their own pace, and the one that is ahead speaks for all.
	if earlier != nil && earlier.Trial == g.trial && len(earlier.Catalogs) == len(sources.Items) && progress(earlier) >= progress(ledger.Report) {
		return nil
	}
	slices.SortFunc(ledger.Report.Catalogs, func(a, b takeover.Reading) int { return cmp.Compare(a.Ref(), b.Ref()) })
	if err := g.save(ctx, cm, ledger); !apierrors.IsConflict(err) {
		return err
	}
	return nil
}

func progress(report *takeover.Report) (n int) {
	for _, r := range report.Catalogs {
		if r.Problem != "" {
			n++
		} else if !r.Loading {
			n += 2
		}
	}
	return n
}

func reading(cs *v1alpha1.CatalogSource, state source.State) takeover.Reading {
	r := takeover.Reading{Namespace: cs.Namespace, Name: cs.Name, Loading: state.Loading()}
	switch {
	case state.Problem != nil:
		r.Problem = finding.EventText(state.Problem.Error())
	case state.Snapshot != nil:
		r.Packages = len(state.Snapshot.Catalog.Packages)
		for _, p := range state.Snapshot.Catalog.Problems {
			if !p.Finding.Warning {
				r.Dropped++
			}
		}
	}
	return r
}

// save writes the ledger if it differs from what cm has.
func (g *Guard) save(ctx context.Context, cm *corev1.ConfigMap, ledger takeover.Ledger) error {
	data := ledger.Data()
	if maps.Equal(cm.Data, data) {
		return nil
	}
	if cm.Data = data; cm.ResourceVersion == "" {
		return g.Direct.Create(ctx, cm)
	}
	return g.Direct.Update(ctx, cm)
}
