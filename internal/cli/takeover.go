package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/chart"
	"github.com/davit/davit/internal/cli/gather"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/diagnose"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/takeover"
)

// succession is the part of a setup that concerns OLM.
type succession struct {
	olm takeover.OLM
	// trial is empty unless OLM is live.
	trial string
	// ignored are the catalogs, as NAMESPACE/NAME, that the manager need not be able to read.
	ignored []string
}

func (s *setup) findOLM(ctx context.Context) error {
	kind := schema.GroupVersionKind{Group: "config.openshift.io", Version: "v1", Kind: "ClusterVersion"}
	version, err := kube.Of[takeover.ClusterVersion](s.client, kind, "clusterversions").Find(ctx, "", "version")
	if err != nil {
		return err
	}
	if version != nil && version.Refusal() != nil {
		return version.Refusal()
	}
	if s.olm, err = gather.OLM(ctx, s.client); s.olm.Live() {
		s.trial = rand.Text()
	}
	return err
}

// suitOLM carries over the settings that decide what Subscriptions and users see.
func (s *setup) suitOLM() {
	s.Values.GlobalNamespace = cmp.Or(s.olm.GlobalNamespace(), s.Values.GlobalNamespace)
	if protected := s.olm.ProtectedNamespaces(); protected != "" {
		s.Values.Args = append(s.Values.Args, "--protected-copied-csv-namespaces="+protected)
	}
}

func (a *app) networkPolicies() kube.Resource[networkingv1.NetworkPolicy] {
	return kube.Of[networkingv1.NetworkPolicy](a.client, networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy"), "networkpolicies")
}

// renderTakeover adds what the manager's pods must find when they start.
func (s *setup) renderTakeover(ctx context.Context) error {
	if len(s.olm) == 0 {
		return nil
	}
	at := slices.IndexFunc(s.objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Deployment" })
	var more []runtime.Object
	if s.trial != "" {
		if _, _, err := s.readLedger(ctx, s.Namespace); err != nil {
			return err
		}
		more = append(more, &corev1.ConfigMap{
			TypeMeta: s.client.ConfigMaps.Type(), ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: takeover.LedgerName},
			Data: takeover.Ledger{Trial: s.trial}.Data(),
		})
		// A manager learns of a trial as it starts, so each gets new pods.
		if err := unstructured.SetNestedField(s.objects[at].Object, s.trial, "spec", "template", "metadata", "annotations", davit.Prefix+"trial"); err != nil {
			return err
		}
	}
	policies, err := s.networkPolicies().List(ctx, kube.Query{Namespace: s.Namespace})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(policies, takeover.Isolates) {
		pods, _ := metav1.ParseToLabelSelector(chart.ManagerPods) // It is a constant.
		policy := takeover.Opening(*pods)
		policy.TypeMeta, policy.Namespace, policy.Name = s.networkPolicies().Type(), s.Namespace, chart.Manager
		more = append(more, policy)
	}
	for _, object := range more {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return err
		}
		s.objects = slices.Insert(s.objects, at, &unstructured.Unstructured{Object: fields})
	}
	return nil
}

// readLedger returns no ConfigMap if there is none.
func (a *app) readLedger(ctx context.Context, namespace string) (*corev1.ConfigMap, takeover.Ledger, error) {
	cm, err := a.client.ConfigMaps.Find(ctx, namespace, takeover.LedgerName)
	if err != nil {
		return nil, takeover.Ledger{}, err
	}
	ledger, err := takeover.ReadLedger(cm)
	return cm, ledger, err
}

func (s *setup) describeTakeover(ctx context.Context) error {
	if s.trial == "" {
		return nil
	}
	found, err := gather.Find(ctx, s.client, corev1.NamespaceAll)
	if err != nil {
		return err
	}
	plans, err := s.client.InstallPlans.List(ctx, kube.Query{})
	if err != nil {
		return err
	}
	sources, err := s.client.CatalogSources.List(ctx, kube.Query{})
	if err != nil {
		return err
	}
	known := collect(sources, func(source *v1alpha1.CatalogSource) string { return source.Namespace + "/" + source.Name })
	for _, name := range s.ignored {
		if !slices.Contains(known, name) {
			return refusal("--ignore-catalog %s names no CatalogSource; the nearest are: %s", name, nearest(name, known))
		}
	}
	plans = slices.DeleteFunc(plans, func(ip *v1alpha1.InstallPlan) bool { return !takeover.MadeByOLM(ip) || !takeover.Unfinished(ip) })
	s.describeEstate(found, plans, sources)
	if err := s.describeHolds(ctx, found, plans); err != nil {
		return err
	}
	if global := s.olm.GlobalNamespace(); global != "" && global != s.Values.GlobalNamespace {
		s.say("warning: OLM's global catalogs are in namespace %s, and other namespaces will no longer see them", global)
	}
	s.warn(append(s.olm.Keepers(), collect(plans, takeover.HalfDone)...))
	return nil
}

// warn skips what is nil.
func (a *app) warn(warnings []*finding.Finding) {
	for _, f := range warnings {
		if f != nil {
			a.report("warning: ", f)
		}
	}
}

func (s *setup) describeEstate(found *gather.Found, unfinished []*v1alpha1.InstallPlan, sources []*v1alpha1.CatalogSource) {
	var adopted, deleted []string
	for _, ns := range found.Namespaces {
		for _, csv := range ns.CSVs {
			if name := csv.Namespace + "/" + csv.Name; s.olm.IsPackageServer(csv, s.Namespace, s.Values.GlobalNamespace) {
				deleted = append(deleted, "OLM's package server, the CSV "+name+", after saving it")
			} else {
				adopted = append(adopted, name+" ("+string(cmp.Or(csv.Status.Phase, "no phase"))+")")
			}
		}
	}
	for _, ip := range unfinished {
		deleted = append(deleted, "the unfinished InstallPlan "+ip.Namespace+"/"+ip.Name+", which davit plans anew")
	}
	s.say("OLM runs on this cluster. To take over, davit will:")
	if slices.ContainsFunc(s.objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == s.networkPolicies().Type().Kind }) {
		s.say("  add a NetworkPolicy that lets its own pods' traffic pass, which namespace %s now restricts", s.Namespace)
	}
	s.say("  read %s in its own pod, and go no further if that fails", count(len(sources), "catalog"))
	for _, c := range s.olm {
		s.say("  scale %s from %d to 0", c.Ref(), c.Replicas())
	}
	for _, what := range append(deleted, "the pods and Services that OLM runs for catalogs") {
		s.say("  delete %s", what)
	}
	s.say("  adopt %s under their names, and restart no pod", count(len(adopted), "CSV"))
	for _, name := range adopted {
		s.say("    %s", name)
	}
}

// describeHolds lists what davit would release, as it does not hold a namespace for one Subscription's sake.
func (s *setup) describeHolds(ctx context.Context, found *gather.Found, unfinished []*v1alpha1.InstallPlan) error {
	// The plans are matched by UID, so those of other namespaces do no harm.
	found.Namespaces = slices.DeleteFunc(found.Namespaces, func(ns *diagnose.Namespace) bool { return takeover.Holdup(ns.Subscriptions, unfinished) == "" })
	if len(found.Namespaces) == 0 {
		return nil
	}
	options, err := s.gatherOptions(ctx, nil)
	if err != nil {
		return err
	}
	facts, err := found.Facts(ctx, options)
	if err != nil {
		return refusal("%v while reading OLM's catalogs; nothing was changed", err).WithRemedy("raise --timeout")
	}
	for _, ns := range facts.Namespaces {
		s.say("OLM holds back namespace %s, because %s.", ns.Name, takeover.Holdup(ns.Subscriptions, unfinished))
		next := diagnose.Next(facts, ns)
		for _, sub := range ns.Subscriptions {
			switch from := cmp.Or(sub.Status.InstalledCSV, "nothing"); {
			case next[sub.Name] == "":
			case takeover.HoldAt(sub, ns.CSVs) == "":
				s.say("  %s: %s to %s stays Manual", sub.Name, from, next[sub.Name])
			default:
				s.say("  %s: %s to %s is offered once as a Manual plan", sub.Name, from, next[sub.Name])
			}
		}
		if len(ns.Catalogs) == 0 || slices.ContainsFunc(ns.Catalogs, func(c *diagnose.Catalog) bool { return c.Index == nil }) {
			s.say("  Not all its catalogs could be read from here. Any other upgrade that is due will need approval too.")
		} else if len(next) == 0 {
			s.say("  No upgrade is due there.")
		}
	}
	return nil
}
