package csv

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/check"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/render"
)

// callerKinds are those through which the API server calls an operator.
func callerKinds() []client.ObjectList {
	return append(webhookKinds(), &apiregistrationv1.APIServiceList{})
}

func webhookKinds() []client.ObjectList {
	return []client.ObjectList{&admissionv1.ValidatingWebhookConfigurationList{}, &admissionv1.MutatingWebhookConfigurationList{}}
}

// callers returns those of the CSV, and those of its predecessors that call a
// Service which it takes over.
func (c *Controller) callers(ctx context.Context, s *surroundings) ([]render.Resource, error) {
	all, err := c.labelled(ctx, client.ObjectKeyFromObject(s.csv), callerKinds())
	if err != nil || s.operator.CSV.Name != s.csv.Name {
		return all, err
	}
	servers := render.Servers(s.csv)
	for _, old := range s.operator.Replaced {
		theirs, err := c.labelled(ctx, client.ObjectKeyFromObject(old), callerKinds())
		if err != nil {
			return nil, err
		}
		for _, caller := range theirs {
			service, _ := render.Called(caller)
			if slices.ContainsFunc(servers, func(server render.Server) bool { return render.ServiceName(server.Deployment) == service }) {
				all = append(all, caller)
			}
		}
	}
	return all, nil
}

// dropDeadWebhooks is for a CSV that gives way because it is rolled back or has
// never run. A webhook of it that nothing answers could refuse the very objects
// and pods of its successor, which sets up its own once it has pods.
func (c *Controller) dropDeadWebhooks(ctx context.Context, s *surroundings) error {
	successor := s.operator.CSV
	if successor.Name == s.csv.Name || (&installed.Operator{CSV: s.csv}).HasRun() && successor.Spec.Version.GTE(s.csv.Spec.Version.Version) {
		return nil
	}
	configurations, err := c.labelled(ctx, client.ObjectKeyFromObject(s.csv), webhookKinds())
	if err != nil {
		return err
	}
	var dead []render.Resource
	for _, w := range s.csv.Spec.WebhookDefinitions {
		var d appsv1.Deployment
		if err := c.Cached.Get(ctx, client.ObjectKey{Namespace: s.csv.Namespace, Name: w.DeploymentName}, &d, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return err
		}
		// The pods that are left may be the successor's, which answer only what that declares.
		if d.Status.AvailableReplicas > 0 && slices.ContainsFunc(successor.Spec.WebhookDefinitions, func(next v1alpha1.WebhookDescription) bool {
			return next.GenerateName == w.GenerateName
		}) {
			continue
		}
		for _, configuration := range configurations {
			if render.Configures(configuration, w) {
				dead = append(dead, configuration)
			}
		}
	}
	return c.remove(ctx, dead)
}

// claimedAPIService returns why the CSV may not have one of its APIServices, or nil.
func (c *Controller) claimedAPIService(ctx context.Context, s *surroundings) (*finding.Finding, error) {
	for _, api := range s.csv.Spec.APIServiceDefinitions.Owned {
		var live apiregistrationv1.APIService
		if err := c.Cached.Get(ctx, client.ObjectKey{Name: api.GetName()}, &live, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return nil, err
		} else if err == nil {
			// A successor that is being deleted has left the chain, and hands it back when it goes.
			if problem := check.APIServiceConflict(s.csv, &live, s.operator.Has); problem != nil {
				return problem, nil
			}
		}
	}
	return nil, nil
}

// keepCallers updates the callers that exist, and creates those whose
// server has pods according to r. It returns all that are wanted, and whether all exist.
func (c *Controller) keepCallers(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, in render.Setting, r *rollout) (wanted []render.Resource, complete bool, _ error) {
	existing, err := c.labelled(ctx, client.ObjectKeyFromObject(csv), callerKinds())
	if err != nil {
		return nil, false, err
	}
	complete = true
	for _, server := range render.Servers(csv) {
		callers := server.Callers(in)
		render.InheritNames(callers, existing)
		for _, desired := range callers {
			wanted = append(wanted, desired)
			// A webhook for pods would refuse the very pod that is to answer it.
			early, read := !r.withPods[server.Deployment], c.uncached
			if early {
				read = c.live
			}
			live, err := read(ctx, desired)
			if err != nil {
				return nil, false, err
			}
			if live == nil && early {
				complete = false
				continue
			}
			if live, _, err = c.write(ctx, live, desired); err != nil {
				return nil, false, err
			}
			if api, is := live.(*apiregistrationv1.APIService); is {
				r.addAPIService(api)
			}
		}
	}
	return wanted, complete, nil
}

func (r *rollout) addAPIService(api *apiregistrationv1.APIService) {
	available := helper.GetAPIServiceConditionByType(api, apiregistrationv1.Available)
	switch {
	case available == nil:
		r.unready = cmp.Or(r.unready, fmt.Sprintf("waiting for APIService %s to become available", api.Name))
	case available.Status != apiregistrationv1.ConditionTrue:
		// Its message has addresses that change at each try.
		down := fmt.Sprintf("APIService %s is not available (%s)", api.Name, available.Reason)
		r.unready, r.unhealthy = cmp.Or(r.unready, down), cmp.Or(r.unhealthy, down)
	}
}
