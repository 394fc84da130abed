package conformance

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/source/upload"
	"github.com/davit/davit/test/rig"
)

// requiringAPIOf makes o require the Widgets of api.
func requiringAPIOf(api, o fixture.Operator) fixture.Operator {
	o.EditCSV = func(c *csv) {
		c.Spec.CustomResourceDefinitions.Required = api.CSV().Spec.CustomResourceDefinitions.Owned
	}
	return o
}

// providingAPIOf makes o own the Widgets of api, in place of its own.
func providingAPIOf(api, o fixture.Operator) fixture.Operator {
	o.EditCRD = func(c *crd) { *c = *api.CRD() }
	o.EditCSV = func(c *csv) { c.Spec.CustomResourceDefinitions.Owned = api.CSV().Spec.CustomResourceDefinitions.Owned }
	return o
}

// publishAs is Publish for a further catalog of the namespace.
func publishAs(n *rig.Namespace, catalog string, operators ...fixture.Operator) {
	n.Helper()
	other := *n
	other.Catalog = catalog
	other.Publish(operators...)
}

// generatedName is that of the Subscription for a dependency from the namespace's own catalogs.
func generatedName(n *rig.Namespace, o fixture.Operator, channel, catalog string) string {
	return strings.Join([]string{o.Package, channel, catalog, n.Name}, "-")
}

// plannedCSVs has the sorted CSVs of each plan, oldest first.
func plannedCSVs(n *rig.Namespace) [][]string {
	n.Helper()
	var out [][]string
	for _, ip := range n.Plans() {
		out = append(out, slices.Sorted(slices.Values(ip.Spec.ClusterServiceVersionNames)))
	}
	return out
}

func Test20_NewSubscriptionInstallsTheHead(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "head", "1.0.0", "1.1.0")
	properties := install(n, v...).Annotations["operatorframework.io/properties"]
	for _, want := range []string{`"packageName":"` + v[1].Package + `"`, `"version":"1.1.0"`, `"kind":"Widget"`} {
		if !strings.Contains(properties, want) {
			t.Errorf("the properties lack %s: %s", want, properties)
		}
	}
	rig.Want(n, "plans", plannedCSVs(n), [][]string{{v[1].Name()}})
}

func Test21_HandMadeCSVIsUpgraded(t *testing.T) {
	t.Parallel()
	for name, listed := range map[string]bool{"in the catalog": true, "only named by the head": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := tenant(t)
			v := versions(n, "handmade", "1.0.0", "1.1.0")
			published := v
			if !listed {
				// It is not adopted, so it must not compete for an API.
				v[0].EditCSV = func(c *csv) { c.Spec.CustomResourceDefinitions.Owned = nil }
				published = v[1:]
			}
			n.ByHand(v[0])
			n.AwaitSucceeded(v[0].Name())
			rig.Want(n, "spec.replaces", install(n, published...).Spec.Replaces, v[0].Name())
			n.WantCSVs(v[1].Name())
		})
	}
}

func Test22_SkipRangeRecordsWhatItReplaces(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "ranged", "1.0.0", "1.1.0", "2.0.0")
	v[2].EditCSV = func(c *csv) { c.Annotations = map[string]string{"olm.skipRange": "<2.0.0"} }
	install(n, v[0])
	n.Publish(v...)
	n.AwaitLatest(v[0].Package, v[2].Name())
	rig.Want(n, "spec.replaces", rig.Get[csv](n, v[2].Name()).Spec.Replaces, v[0].Name())
	rig.Want(n, "plans", plannedCSVs(n), [][]string{{v[0].Name()}, {v[2].Name()}})
}

func Test23_24_StartingCSVThenEachVersionInTurn(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "hops", "0.9.0", "1.0.0", "1.1.0", "1.2.0")
	n.Publish(v...)
	n.Subscribe(v[0].Package, rig.Starting(v[1].Name()))
	n.AwaitLatest(v[0].Package, v[3].Name())
	rig.Want(n, "plans", plannedCSVs(n), [][]string{{v[1].Name()}, {v[2].Name()}, {v[3].Name()}})
	n.WantCSVs(v[3].Name())
}

func Test25_EdgeIntoAnotherPackage(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	before, after := operator(n, "before"), operator(n, "after")
	after.EditCSV = func(c *csv) { c.Spec.Replaces = before.Name() }
	install(n, after, before)
	rig.Edit(n, before.Package, func(sub *subscription) { sub.Spec.Package = after.Package })
	n.AwaitLatest(before.Package, after.Name())
	n.WantCSVs(after.Name())
}

func Test26_36_ProviderComesInTheSamePlan(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	db := operator(n, "db")
	app := requiringAPIOf(db, operator(n, "app"))
	publishAs(n, "again", db)
	publishAs(n, "and-again", db)
	install(n, db, app)
	n.AwaitLatest(generatedName(n, db, "stable", "local"), db.Name())
	rig.Want(n, "plans", plannedCSVs(n), [][]string{{app.Name(), db.Name()}})
}

func Test27_ProviderInAnotherCatalog(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	db := versions(n, "db", "1.0.0", "1.1.0")
	app := requiringAPIOf(db[0], operator(n, "app"))
	publishAs(n, "other", db[0])
	install(n, app)
	sub := n.AwaitLatest(generatedName(n, db[0], "stable", "other"), db[0].Name())
	rig.Want(n, "its catalog", sub.Spec.CatalogSource, "other")

	sources := map[string][]string{}
	for _, step := range rig.Get[installPlan](n, sub.Status.InstallPlanRef.Name).Status.Plan {
		sources[step.Resolving] = slices.Compact(append(sources[step.Resolving], step.Resource.CatalogSourceNamespace+"/"+step.Resource.CatalogSource))
	}
	rig.Want(n, "the steps' catalogs", sources, map[string][]string{app.Name(): {n.Name + "/local"}, db[0].Name(): {n.Name + "/other"}})

	publishAs(n, "other", db...)
	n.AwaitLatest(sub.Name, db[1].Name())
}

func Test28_ProviderStartsAtTheNewestEntryWithTheAPI(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	api, db := operator(n, "api"), versions(n, "db", "1.0.0", "2.0.0", "3.0.0", "4.0.0")
	db[0], db[2] = providingAPIOf(api, db[0]), providingAPIOf(api, db[2])
	install(n, append(db, requiringAPIOf(api, operator(n, "app")))...)
	sub := n.AwaitLatest(generatedName(n, db[0], "stable", "local"), db[2].Name())
	rig.Want(n, "startingCSV", sub.Spec.StartingCSV, db[2].Name())
}

func Test29_ProvidersDefaultChannelIsPreferred(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	db := versions(n, "db", "1.0.0", "2.0.0")
	db[0].Channels, db[1].Channels, db[1].Replaces = "alpha", "stable", ""
	install(n, db[0], db[1], requiringAPIOf(db[0], operator(n, "app")))
	n.AwaitLatest(generatedName(n, db[1], "stable", "local"), db[1].Name())
}

func Test30_31_32_33_ProvidersCatalog(t *testing.T) {
	t.Parallel()
	// In each case, every rule of a lower rank favours the loser.
	type source struct {
		name     string
		priority int
		global   bool
	}
	for name, tc := range map[string]struct{ winner, loser source }{
		"the dependant's own": {source{name: "local"}, source{name: "a", priority: 100}},
		"higher priority":     {source{name: "z", priority: 100, global: true}, source{name: "a"}},
		"local over global":   {source{name: "z"}, source{name: "a", global: true}},
		"first by name":       {source{name: "a"}, source{name: "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := tenant(t)
			api := operator(n, "api")
			app := requiringAPIOf(api, operator(n, "app"))
			winner, loser := providingAPIOf(api, operator(n, "winner")), providingAPIOf(api, operator(n, "loser"))
			own := []fixture.Operator{app}
			for s, o := range map[source]fixture.Operator{tc.winner: winner, tc.loser: loser} {
				if s.name == n.Catalog {
					own = append(own, o)
					continue
				}
				place := *n
				if place.Catalog = s.name; s.global {
					place.Name, place.Catalog = rig.Global, s.name+"-"+n.Name
					t.Cleanup(func() { withdrawUpload(&place) })
				}
				place.Publish(o)
				rig.Edit(&place, place.Catalog, func(c *v1alpha1.CatalogSource) { c.Spec.Priority = s.priority })
			}
			// This catalog is last, so the manager has seen the others when it has loaded.
			n.Publish(own...)
			n.Subscribe(app.Package, rig.Manual)
			n.AwaitOffer(app.Package, app.Name())
			rig.Want(n, "plans", plannedCSVs(n), [][]string{{app.Name(), winner.Name()}})
		})
	}
}

// withdrawUpload deletes the catalog of n, even after the test has ended.
func withdrawUpload(n *rig.Namespace) {
	n.Helper()
	ctx := context.Background()
	n.Must(n.Client.Delete(ctx, &v1alpha1.CatalogSource{ObjectMeta: n.Meta(n.Catalog)}))
	n.Must(n.Client.DeleteAllOf(ctx, &corev1.ConfigMap{}, client.InNamespace(n.Name), client.MatchingLabels(upload.Labels(n.Catalog))))
}

func Test34_NoSecondBundleOfASelectedPackage(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	api, app := operator(n, "api"), versions(n, "app", "1.0.0", "2.0.0")
	app[0], app[1] = providingAPIOf(api, app[0]), requiringAPIOf(api, app[1])
	// Its name ranks it behind the package's own older bundle.
	other := providingAPIOf(api, operator(n, "other"))
	install(n, other, app[0], app[1])
	n.WantCSVs(app[1].Name(), other.Name())
}

func Test35_InstalledProviderIsReused(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	db := operator(n, "db")
	app, rival := requiringAPIOf(db, operator(n, "app")), providingAPIOf(db, operator(n, "a-rival"))
	install(n, db)
	install(n, db, rival, app)
	rig.Want(n, "plans", plannedCSVs(n), [][]string{{db.Name()}, {app.Name()}})
}

func Test37_APIMovesBetweenPackages(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	api := operator(n, "api")
	app, giver, taker := requiringAPIOf(api, operator(n, "app")), versions(n, "giver", "1.0.0", "2.0.0"), versions(n, "taker", "1.0.0", "2.0.0")
	giver[0], taker[1] = providingAPIOf(api, giver[0]), providingAPIOf(api, taker[1])
	n.Publish(app, giver[0], taker[0])
	for _, o := range []fixture.Operator{giver[0], taker[0], app} {
		n.Subscribe(o.Package)
		n.AwaitLatest(o.Package, o.Name())
	}

	n.Publish(app, giver[0], giver[1], taker[0])
	n.AwaitCondition(giver[0].Package, davit.ConditionUpgradeHeld, string(finding.RequiredByDependant), app.Name())
	n.WantCSVs(app.Name(), giver[0].Name(), taker[0].Name())

	n.Publish(app, giver[0], giver[1], taker[0], taker[1])
	n.AwaitLatest(giver[0].Package, giver[1].Name())
	n.AwaitLatest(taker[0].Package, taker[1].Name())
	n.AwaitLatest(app.Package, app.Name())
	rig.Want(n, "the plans after the first three", plannedCSVs(n)[3:], [][]string{{giver[1].Name(), taker[1].Name()}})
}

func Test38_39_UnprovidedAPI(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	db := operator(n, "db")
	app := requiringAPIOf(db, operator(n, "app"))
	n.Publish(app)
	n.Subscribe(app.Package)
	n.AwaitCondition(app.Package, v1alpha1.SubscriptionResolutionFailed, "ConstraintsNotSatisfiable", "constraints not satisfiable", db.Group())
	rig.Want(n, "plans", plannedCSVs(n), nil)

	n.Publish(app, db)
	wantNoConditions(n, n.AwaitLatest(app.Package, app.Name()), v1alpha1.SubscriptionResolutionFailed)
}

func Test40_CSVWithoutPropertiesIsNotInstalledTwice(t *testing.T) {
	t.Parallel()
	n := tenant(t)
	v := versions(n, "bare", "1.0.0", "2.0.0")
	// The two share no API, Deployment or edge: only their package.
	v[0].Channels, v[1].Channels, v[1].Replaces = "old", "new", ""
	v[1].EditCRD = func(c *crd) { *c = *operator(n, "other").CRD() }
	v[1].EditCSV = func(c *csv) {
		c.Spec.CustomResourceDefinitions = operator(n, "other").CSV().Spec.CustomResourceDefinitions
		declaredDeployment(c, 0).Name = "other"
	}
	n.Publish(v...)
	n.Subscribe(v[0].Package, rig.Channel("old"))
	n.AwaitLatest(v[0].Package, v[0].Name())
	rig.Edit(n, v[0].Name(), func(c *csv) { delete(c.Annotations, "operatorframework.io/properties") })

	second := &subscription{ObjectMeta: n.Meta("second"), Spec: rig.Get[subscription](n, v[0].Package).Spec}
	second.Spec.Channel = "new"
	n.Create(second)
	n.AwaitCondition(second.Name, v1alpha1.SubscriptionResolutionFailed, "ConstraintsNotSatisfiable", v[0].Package)

	// Without the first Subscription, the second adopts the CSV.
	n.Delete(&subscription{ObjectMeta: n.Meta(v[0].Package)})
	n.AwaitCondition(second.Name, davit.ConditionUpgradeHeld, string(finding.NoUpgradeEdge), v[0].Name())
	n.WantCSVs(v[0].Name())
}

func wantNoConditions(n *rig.Namespace, sub *subscription, types ...v1alpha1.SubscriptionConditionType) {
	n.Helper()
	for _, c := range sub.Status.Conditions {
		if slices.Contains(types, c.Type) {
			n.Errorf("%s has the condition %s=%s: %s", sub.Name, c.Type, c.Status, c.Message)
		}
	}
}
