package cluster

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
)

// gatherFit fills in in.Facts.Fit and in.Facts.Images, once the other facts are
// there. A hand-written plan is tried only where an account bounds it.
func (i *Inspector) gatherFit(ctx context.Context, in *check.Input) error {
	if len(in.Steps) == 0 || in.HandWritten && in.Group.Account == "" {
		return nil
	}
	var subs v1alpha1.SubscriptionList
	var csvs v1alpha1.ClusterServiceVersionList
	for _, list := range []client.ObjectList{&subs, &csvs} {
		if err := i.Cached.List(ctx, list, client.InNamespace(in.Group.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
	}
	s := check.Surroundings{Configs: map[string]*v1alpha1.SubscriptionConfig{}, CSVs: csvs.Items}
	for pkg, sub := range installed.Governing(subs.Items) {
		s.Configs[pkg] = sub.Spec.Config
	}
	var images []string
	for _, op := range in.Operators {
		images = append(images, check.Images(op.CSV)...)
	}
	answers := i.Images.ask(images)

	batch := in.Batch(s)
	batch.Immediate = in.Immediate
	batch.Refused = len(finding.Blocking(slices.Concat(check.Run(*in)...))) > 0
	var err error
	if in.Facts.Fit, err = i.Survey(ctx, batch); err != nil {
		return err
	}
	in.Facts.Images = answers(ctx)
	return ctx.Err()
}
