package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/cli/gather"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/diagnose"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/takeover"
)

const (
	// catalogPatience gives the manager time to try a catalog that has failed a few times more.
	catalogPatience = 4 * time.Second
	// planPatience is how long OLM itself tries a plan.
	planPatience = time.Minute

	stillOLMs = "OLM still runs, and davit's pod only waits for it to stop, until `davit teardown` removes it"
)

// takeOver follows the start of the manager, which does the rest once OLM has stopped.
func (s *setup) takeOver(ctx context.Context) error {
	if s.trial == "" {
		return nil
	}
	return runSteps(ctx, s.proveCatalogs, s.awaitOLMsPlans, s.stopOLM)
}

// patiently calls check until it is done, through errors that may pass.
func (a *app) patiently(ctx context.Context, check wait.ConditionWithContextFunc) error {
	var trouble string
	return wait.PollUntilContextCancel(ctx, managerPoll, true, func(ctx context.Context) (bool, error) {
		done, err := check(ctx)
		return done && err == nil, a.watchTrouble(err, &trouble)
	})
}

// proveCatalogs has the manager read them, with its own credentials and from its own place in the network.
func (s *setup) proveCatalogs(ctx context.Context) error {
	s.say("Waiting for davit to read the catalogs")
	var (
		report  *takeover.Report
		verdict takeover.Proof
		podless *finding.Finding
		// fine is when nothing was last seen to be wrong.
		fine = time.Now()
	)
	err := s.patiently(ctx, func(ctx context.Context) (_ bool, err error) {
		_, ledger, err := s.readLedger(ctx, s.Namespace)
		if err != nil {
			return false, err
		}
		if report = ledger.Report; report == nil || report.Trial != s.trial {
			if report, podless = nil, nil; ledger.Trial == "" {
				return true, nil // Someone else has stopped OLM, and the manager has gone ahead.
			}
			if _, podless, err = s.rollout(ctx); podless == nil {
				fine = time.Now()
			}
			return time.Since(fine) > podPatience, err
		}
		sources, err := s.client.CatalogSources.List(ctx, kube.Query{})
		podless, verdict = nil, report.Judge(s.excused(sources))
		if len(verdict.Failures) == 0 {
			fine = time.Now()
			return len(verdict.Loading) == 0, err
		}
		return time.Since(fine) > catalogPatience, err
	})
	switch {
	case podless != nil:
		return refusal("the manager's pod does not run; %s", stillOLMs).Because(podless).
			WithRemedy("look with `kubectl -n %s describe pods -l %s`, and run `davit setup` again", s.Namespace, chart.ManagerPods)
	case len(verdict.Failures) > 0:
		return refusal("davit cannot read every catalog; %s", stillOLMs).Because(verdict.Failures...).
			WithRemedy("run `davit setup` again with the credentials, CAs or mirrors that the nodes have, or with --ignore-catalog NAMESPACE/NAME")
	case ctx.Err() != nil && report != nil:
		return refusal("%v while davit was reading %s; %s", context.Cause(ctx), finding.List(verdict.Loading), stillOLMs).WithRemedy("run `davit setup` again, with a longer --timeout")
	case ctx.Err() != nil:
		return refusal("%v before the manager had reported; %s", context.Cause(ctx), stillOLMs).WithRemedy("run `davit setup` again")
	case err != nil || report == nil:
		return err
	}
	for _, r := range report.Catalogs {
		if r.Problem == "" && !r.Loading {
			s.say("  %s: %s", r.Ref(), count(r.Packages, "package"))
		}
	}
	s.warn(verdict.Warnings)
	return nil
}

// excused returns why a catalog need not be readable, by NAMESPACE/NAME.
func (s *setup) excused(sources []*v1alpha1.CatalogSource) map[string]string {
	why := map[string]string{}
	for _, source := range sources {
		if (&diagnose.Catalog{Source: source}).Down() {
			why[source.Namespace+"/"+source.Name] = "it is down under OLM too"
		}
	}
	for _, name := range s.ignored {
		why[name] = "--ignore-catalog names it"
	}
	return why
}

// awaitOLMsPlans keeps the stop from falling into the middle of a plan that would have completed.
func (s *setup) awaitOLMsPlans(ctx context.Context) error {
	var told string
	err := s.patiently(ctx, func(ctx context.Context) (bool, error) {
		plans, err := s.client.InstallPlans.List(ctx, kube.Query{})
		i := slices.IndexFunc(plans, func(ip *v1alpha1.InstallPlan) bool {
			return ip.Status.Phase == v1alpha1.InstallPlanPhaseInstalling && ip.Status.StartTime != nil && time.Since(ip.Status.StartTime.Time).Abs() < planPatience
		})
		if i >= 0 && told != plans[i].Name {
			told = plans[i].Name
			s.say("Waiting for OLM to finish InstallPlan %s/%s", plans[i].Namespace, told)
		}
		return i < 0, err
	})
	if ctx.Err() != nil {
		return refusal("%v; %s", context.Cause(ctx), stillOLMs).WithRemedy("run `davit setup` again")
	}
	return err
}

type replicas struct {
	Replicas int32 `json:"replicas"`
}

func (s *setup) stopOLM(ctx context.Context) error {
	s.say("Stopping OLM")
	olm, err := gather.OLM(ctx, s.client)
	for _, c := range olm {
		if err == nil && c.Replicas() > 0 {
			_, err = s.managerDeployments().Patch(ctx, c.Deployment, kube.Patch{
				Annotations: map[string]*string{takeover.AnnotationReplicas: new(fmt.Sprint(c.Replicas()))}, Spec: replicas{0},
			})
		}
	}
	if err == nil {
		err = s.patiently(ctx, func(ctx context.Context) (_ bool, err error) {
			olm, err = gather.OLM(ctx, s.client)
			return !olm.Live() || slices.ContainsFunc(olm, func(c takeover.Controller) bool { return c.Replicas() > 0 }), err
		})
	}
	const remedy = "run `davit setup` again to go on, or `davit teardown --hand-back` to go back; operators run on meanwhile"
	switch {
	case err != nil:
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return refusal("OLM has not stopped yet").Because(finding.From(err, "", "")).WithRemedy(remedy)
	case olm.Live():
		return finding.New(finding.OLMKept, olm.Refusal().Object, "was scaled up again at once").WithRemedy("stop whatever does that, and then " + remedy)
	}
	s.say("OLM has stopped. `davit list -A` shows what awaits approval, and `davit teardown --hand-back` goes back.")
	return nil
}
