package heal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/apply"
	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/fetch"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/installed"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/planner"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/store"
)

const (
	// ReasonAdopted is that of the Event which a Subscription gets once its CSV is recorded.
	ReasonAdopted = "Adopted"
	// refetch is how long an old bundle that cannot be fetched is left alone.
	refetch             = time.Hour
	rememberedUnfetched = 1024
)

// Adopter records the operators that Subscriptions have found running.
//
// A record is authority for RBAC, and anyone may have written the CSV. So it
// gets only the permissions that its accounts hold, and only those manifests of
// the catalog's bundle whose objects exist. Adoption itself writes none of them.
type Adopter struct {
	writer  apply.Writer
	store   *store.Store
	fetcher *fetch.Fetcher
	events  events.EventRecorder
	// unfetched has when the bundle of a CSV last could not be fetched, by UID.
	unfetched *lru.Cache
}

// NewAdopter returns one that has tried nothing yet.
func NewAdopter(writer apply.Writer, s *store.Store, fetcher *fetch.Fetcher, recorder events.EventRecorder) *Adopter {
	return &Adopter{writer: writer, store: s, fetcher: fetcher, events: recorder, unfetched: lru.New(rememberedUnfetched)}
}

// Adoption is how the record of a Subscription's operator stands.
type Adoption struct {
	// Awaits is set while the record is in the making. No upgrade may be planned before.
	Awaits *planner.Wait
	// Gap is what cannot be healed.
	Gap *finding.Finding
}

// adoption is the work for one Subscription.
type adoption struct {
	*Adopter
	Adoption
	state    *planner.State
	sub      *v1alpha1.Subscription
	installs map[types.UID]store.Install
	wake     func()
}

// Adopt returns an Adoption for each Subscription that has an operator, by name,
// even with an error. It never waits for a bundle, and calls wake when one has come.
func (a *Adopter) Adopt(ctx context.Context, state *planner.State, wake func()) (map[string]Adoption, error) {
	installs, err := a.store.Installs(ctx, state.Namespace)
	if err != nil {
		return nil, err
	}
	links, _ := state.Links()
	out := map[string]Adoption{}
	var errs []error
	for i := range state.Subscriptions {
		sub := &state.Subscriptions[i]
		if op := links[sub.Name]; op != nil {
			work := &adoption{Adopter: a, state: state, sub: sub, installs: installs, wake: wake}
			errs = append(errs, work.run(ctx, op))
			out[sub.Name] = work.Adoption
		}
	}
	return out, errors.Join(errs...)
}

// run also records what an upgrade that is under way replaces, oldest first.
func (a *adoption) run(ctx context.Context, op *installed.Operator) error {
	chain := append([]*v1alpha1.ClusterServiceVersion{op.CSV}, op.Replaced...)
	if install, recorded := a.installs[op.CSV.UID]; recorded {
		if install.Action != catalogs.ActionAdopt || install.Catalog != "" {
			return nil
		}
		// Another revision would supersede a plan that may have been approved.
		if a.Gap = partial(op.CSV); a.planned(plan.Waiting, plan.Refused, plan.Running) {
			return nil
		}
		chain = chain[:1]
	} else if a.planned(plan.Running) {
		return nil
	} else if i := slices.IndexFunc(chain, func(csv *v1alpha1.ClusterServiceVersion) bool { return a.installs[csv.UID].Number > 0 }); i >= 0 {
		chain = chain[:i]
	}
	for _, csv := range slices.Backward(chain) {
		err := a.adopt(ctx, csv)
		if cause, needsPerson := errors.AsType[*finding.Finding](err); needsPerson {
			a.unrecorded(csv, cause)
		} else if err != nil {
			a.unrecorded(csv, finding.New(finding.NoRecord, "", "%v", err))
			a.Awaits = &planner.Wait{Message: "trying again to record " + csv.Name}
			return fmt.Errorf("recording %s: %w", csv.Name, err)
		}
		if a.Awaits != nil {
			return nil
		}
	}
	return nil
}

func (a *adoption) planned(states ...plan.State) bool {
	return slices.ContainsFunc(a.state.Plans, func(p *planner.Offered) bool {
		return slices.Contains(states, p.State()) && p.Item(a.sub.Spec.Package) != nil
	})
}

func (a *adoption) unrecorded(csv *v1alpha1.ClusterServiceVersion, cause *finding.Finding) {
	if _, recorded := a.installs[csv.UID]; !recorded {
		a.Gap = finding.New(finding.NoRecord, csv.Name, "has no record, so nothing that is deleted is restored, and its first upgrade cannot be undone").Because(cause)
	}
}

func partial(csv *v1alpha1.ClusterServiceVersion) *finding.Finding {
	return finding.New(finding.PartialRecord, csv.Name, "was adopted without its bundle, so only its accounts and permissions are restored if they are deleted").
		WithRemedy("upgrade it, or subscribe to a catalog that has this version")
}

// adopt returns a *finding.Finding where a person has to act.
func (a *adoption) adopt(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) error {
	if ready, err := a.admitted(ctx, csv); !ready {
		return err
	}
	shipped := a.shipped(csv)
	if _, recorded := a.installs[csv.UID]; a.Awaits != nil || recorded && shipped == nil {
		return nil
	}
	if _, err := a.store.Record(ctx, csv.Namespace, a.sub.Spec.Package); err != nil {
		return err
	}
	content, err := a.content(ctx, csv, shipped)
	if err != nil {
		return err
	}
	spec, gap := a.sub.Spec, partial(csv)
	revision := store.Revision{
		Action: catalogs.ActionAdopt, CSV: csv.Name, CSVUID: csv.UID, Version: csv.Spec.Version.String(), Digest: content.Digest,
		Replaces: csv.Spec.Replaces, Channel: spec.Channel, Time: metav1.Now(),
	}
	if shipped != nil {
		revision.Catalog, revision.CatalogNamespace, gap = spec.CatalogSource, spec.CatalogSourceNamespace, nil
	}
	if err := a.store.Put(ctx, []*store.Content{content}, func() error { return a.store.Append(ctx, csv.Namespace, spec.Package, revision) }); err != nil {
		return err
	}
	a.Gap = gap
	a.events.Eventf(a.sub, csv, corev1.EventTypeNormal, ReasonAdopted, "Adopt", "%s", finding.EventText(csv.Name+" is recorded as it runs"))
	return nil
}

// admitted reports whether the CSV has got as far as its Deployments, and has its rights.
func (a *adoption) admitted(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) (bool, error) {
	phase := csv.Status.Phase
	switch trouble := explain.CSV(csv); {
	case csv.DeletionTimestamp != nil || cluster.Malformed(csv) != nil:
		return false, nil
	case phase == v1alpha1.CSVPhaseSucceeded, phase == v1alpha1.CSVPhaseReplacing, explain.RollingOut(csv):
	case trouble != nil:
		return false, finding.New(finding.NoRecord, "", "it has not started").WithRemedy("meet its requirements, and it is recorded")
	default:
		return false, nil
	}
	// Whoever may write its status can claim any phase.
	accounts := map[string]*cluster.Account{}
	for _, name := range render.Accounts(csv) {
		var err error
		if accounts[name], err = cluster.ReadAccount(ctx, a.writer.Cached, client.ObjectKey{Namespace: csv.Namespace, Name: name}); err != nil {
			return false, err
		}
	}
	if names := unheld(csv, accounts); len(names) > 0 {
		return false, finding.New(finding.NoRecord, "", "it asks for rights that the ServiceAccount %s does not hold", finding.List(names)).
			WithRemedy("grant them, and it is recorded")
	}
	return true, nil
}

// shipped returns the catalog's bundle of that name and version, or nil. It
// sets Awaits while there is no telling.
func (a *adoption) shipped(csv *v1alpha1.ClusterServiceVersion) *store.Content {
	source := a.state.Catalog(a.sub.Spec.CatalogSourceNamespace, a.sub.Spec.CatalogSource)
	if source != nil && source.Loading() {
		a.Awaits = &planner.Wait{Message: "waiting for its catalog, in order to record " + csv.Name, Loading: true}
		return nil
	}
	pkg := a.state.Subscribed(a.sub)
	if pkg == nil || pkg.Bundle(csv.Name) == nil || !pkg.Bundle(csv.Name).Version.EQ(csv.Spec.Version.Version) {
		return nil
	}
	if failed, has := a.unfetched.Get(csv.UID); has && time.Since(failed.(time.Time)) < refetch {
		return nil
	}
	result := a.fetcher.Get(source.Snapshot.Content, pkg.Bundle(csv.Name), csv.Namespace, a.wake)
	if result.Problem != nil {
		a.unfetched.Add(csv.UID, time.Now())
	} else if result.Content == nil {
		a.Awaits = &planner.Wait{Message: "fetching the bundle of " + csv.Name + ", in order to record it", Fetching: result.Began}
	}
	return result.Content
}

// content is the live CSV, with the manifests of shipped or else with its live CRDs.
func (a *adoption) content(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, shipped *store.Content) (_ *store.Content, err error) {
	b := &bundle.Bundle{CSV: shippedCSV(csv)}
	if shipped != nil {
		if b.Manifests, err = a.present(ctx, shipped, csv.Namespace); err != nil {
			return nil, err
		}
		return store.NewContent(b, shipped.Properties)
	}
	if b.Manifests, err = a.liveCRDs(ctx, csv); err != nil {
		return nil, err
	}
	properties, _ := (&installed.Operator{CSV: csv}).Properties(a.sub.Spec.Package) // Its APIs stand in for a malformed annotation.
	return store.NewContent(b, properties)
}

// present leaves out the manifests whose objects do not exist: restoring one would give what was never there.
func (a *adoption) present(ctx context.Context, shipped *store.Content, namespace string) ([]bundle.Manifest, error) {
	manifests := slices.Clone(shipped.Bundle.Manifests)
	for _, part := range partsOf(objectsOf(shipped, "", namespace), false) {
		if part.generated {
			continue
		}
		if live, err := lookUp(ctx, a.writer.Direct, part.ref); err != nil {
			return nil, err
		} else if live == nil {
			manifests = slices.DeleteFunc(manifests, func(m bundle.Manifest) bool { return m.GVK.Kind == part.kind.Kind && m.Name == part.key.Name })
		}
	}
	return manifests, nil
}

// liveCRDs are what a rollback goes back to. It writes them within the group's bounds, as any bundle's.
func (a *adoption) liveCRDs(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) ([]bundle.Manifest, error) {
	var manifests []bundle.Manifest
	for _, described := range csv.GetAllCRDDescriptions() {
		if !csv.OwnsCRD(described.Name) {
			continue
		}
		var live apiextensionsv1.CustomResourceDefinition
		err := a.writer.Direct.Get(ctx, client.ObjectKey{Name: described.Name}, &live)
		if apierrors.IsNotFound(err) || live.Spec.Group == cluster.OLMGroup {
			continue
		} else if err != nil {
			return nil, err
		}
		m, err := shippedCRD(&live)
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, m)
	}
	return manifests, nil
}
