package marketplace

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/davit/davit/api/marketplace"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fixture"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	cnr "github.com/davit/davit/internal/source/appregistry/appregistrytest"
	"github.com/davit/davit/test/rig"
)

type catalogSource = v1alpha1.CatalogSource

func (m *market) push(packages ...string) {
	for _, pkg := range packages {
		m.registry.Push(pkg, "1.0.0", cnr.Flat(m.TB, fixture.Chain(pkg, "1.0.0")...))
	}
}

func (m *market) wantNoDeployment(name string) {
	m.Helper()
	if err := m.Client.Get(m.Context(), client.ObjectKey{Namespace: m.Name, Name: name}, &appsv1.Deployment{}); !apierrors.IsNotFound(err) {
		m.Errorf("Deployment %s exists, though nothing is served: %v", name, err)
	}
}

// awaitPolls returns once each of two sources has had time to ask the registry again.
func (m *market) awaitPolls() {
	m.Helper()
	want := m.registry.Requests("/helm") + 6
	sandboxtest.Eventually(m.TB, "polls", func() error {
		if got := m.registry.Requests("/helm"); got < want {
			return fmt.Errorf("%d requests of %d", got, want)
		}
		return nil
	})
}

func TestPhasesAndChildren(t *testing.T) {
	t.Parallel()
	m := newMarket(t)
	m.push("apple", "pear")
	watcher, err := client.NewWithWatch(world.Config, client.Options{Scheme: cluster.NewScheme()})
	m.Must(err)
	changes, err := watcher.Watch(t.Context(), &api.OperatorSourceList{}, client.InNamespace(home), client.MatchingFields{"metadata.name": m.source})
	m.Must(err)
	defer changes.Stop()
	wantPhases := func(want ...string) {
		t.Helper()
		var got []string
		for len(got) < 2 || got[len(got)-1] != api.PhaseSucceeded {
			got = slices.Compact(append(got, sourcePhase((<-changes.ResultChan()).Object.(*api.OperatorSource)).Name))
		}
		rig.Want(m.Namespace, "the phases", got, want)
	}

	// The config comes first, in the version that has no source.
	old := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "operators.coreos.com/v1", "kind": "CatalogSourceConfig", "metadata": map[string]any{"namespace": home, "name": m.config},
		"spec": map[string]any{"targetNamespace": m.tenant.Name, "packages": "pear, apple"},
	}}
	m.Create(old)
	config := m.awaitConfig(api.PhaseConfiguring, "Unable to resolve the source - no source contains the requested package(s) [apple pear]")
	rig.Want(m.Namespace, "the releases", config.Status.Releases, map[string]string{"apple": "-1", "pear": "-1"})
	m.addSecret(token)
	m.addSource(func(s *api.OperatorSource) {
		s.Labels, s.Spec.Publisher = map[string]string{"team": "fruit"}, "Orchard"
	})
	source := m.awaitSource(api.PhaseSucceeded, "The object has been successfully reconciled")
	wantPhases("", api.PhaseValidating, api.PhaseConfiguring, api.PhaseSucceeded)
	config = m.awaitConfig(api.PhaseSucceeded)
	rig.Want(m.Namespace, "the owners", []any{source.Finalizers, source.Status.Packages, config.Finalizers, config.Spec, config.Status.Releases}, []any{
		[]string{"finalizer.operatorsources.operators.coreos.com"}, "apple,pear", []string{"finalizer.catalogsourceconfigs.operators.coreos.com"},
		api.CatalogSourceConfigSpec{TargetNamespace: m.tenant.Name, Packages: "pear, apple", Source: m.source, DisplayName: "Custom", Publisher: "Custom"},
		map[string]string{"apple": "1.0.0", "pear": "1.0.0"},
	})
	own, offered, deployment := rig.Get[catalogSource](m.Namespace, m.source), rig.Get[catalogSource](m.tenant, m.config), rig.Get[appsv1.Deployment](m.Namespace, m.config)
	configLabels := map[string]string{"csc-owner-name": m.config, "csc-owner-namespace": home}
	rig.Want(m.Namespace, "the children", []any{own.Labels, own.Spec.Publisher, offered.Labels, offered.Spec.DisplayName, deployment.Labels, deployment.Spec.Selector.MatchLabels, *deployment.Spec.Replicas}, []any{
		map[string]string{"opsrc-owner-name": m.source, "opsrc-owner-namespace": home, "team": "fruit", "opsrc-datastore": "true", "olm-visibility": "hidden", "openshift-marketplace": "true"},
		"Orchard", configLabels, "Custom", configLabels, map[string]string{"marketplace.catalogSourceConfig": m.config}, int32(0),
	})

	// What a person adds to a child stays, and a deleted child comes back.
	rig.Edit(m.Namespace, m.source, func(cs *catalogSource) { cs.Spec.Priority, cs.Spec.Publisher = 7, "wrong" })
	rig.Edit(m.Namespace, m.source, func(s *api.OperatorSource) {
		s.Labels, s.Spec.Endpoint = nil, strings.Replace(s.Spec.Endpoint, "127.0.0.1", "localhost", 1)
	})
	own = rig.Await(m.Namespace, m.source, func(cs *catalogSource) bool {
		return cs.Annotations[davit.AnnotationOrder] != own.Annotations[davit.AnnotationOrder]
	})
	m.awaitSource(api.PhaseSucceeded)
	wantPhases(api.PhaseSucceeded, api.PhasePurging, "", api.PhaseValidating, api.PhaseConfiguring, api.PhaseSucceeded)
	rig.Want(m.Namespace, "the edited child", []any{own.Spec.Priority, own.Spec.Publisher, own.Labels["team"]}, []any{7, "Orchard", ""})
	m.Delete(offered)
	m.Delete(deployment)
	rig.Await(m.tenant, m.config, func(cs *catalogSource) bool { return cs.UID != offered.UID })
	rig.Await(m.Namespace, m.config, func(d *appsv1.Deployment) bool { return d.UID != deployment.UID })

	later := &rig.Namespace{TB: t, Client: m.Client, Name: m.tenant.Name + "-later"}
	rig.Edit(m.Namespace, m.config, func(c *api.CatalogSourceConfig) { c.Spec.TargetNamespace = later.Name })
	m.awaitConfig(api.PhaseConfiguring, "Namespace "+later.Name+" does not exist")
	rig.AwaitGone[catalogSource](m.tenant, m.config)
	m.wantNoDeployment(m.config)
	m.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: later.Name}})
	m.awaitConfig(api.PhaseSucceeded)
	rig.Get[catalogSource](later, m.config)

	m.Delete(config)
	m.Delete(source)
	rig.AwaitGone[api.CatalogSourceConfig](m.Namespace, m.config)
	rig.AwaitGone[api.OperatorSource](m.Namespace, m.source)
	rig.AwaitGone[catalogSource](later, m.config)
	rig.AwaitGone[catalogSource](m.Namespace, m.source)
	m.wantNoDeployment(m.config)
	m.wantNoDeployment(m.source)
}

func TestABadTokenIsNamed(t *testing.T) {
	t.Parallel()
	m := newMarket(t)
	m.push("locked")
	m.addConfig("locked")
	m.awaitConfig(api.PhaseConfiguring, "Provided source ("+m.source+") does not exist")
	m.addSource()
	secret := "Secret " + home + "/" + m.source
	setToken := func(value string) {
		rig.Edit(m.Namespace, m.source, func(s *corev1.Secret) { s.Data = map[string][]byte{"token": []byte(value)} })
	}
	m.awaitConfig(api.PhaseConfiguring, secret+": it does not exist")
	m.addSecret("")
	m.awaitConfig(api.PhaseConfiguring, secret+": key token: the token is empty")
	setToken(token + "x")
	m.awaitSource(api.PhaseConfiguring, "401 Unauthorized", secret)
	m.awaitConfig(api.PhaseConfiguring, "401 Unauthorized", secret)
	m.wantNoDeployment(m.config)
	m.tenant.Subscribe("locked")
	rig.Await(m.tenant, "locked", func(sub *v1alpha1.Subscription) bool {
		return strings.Contains(sub.Status.GetCondition(davit.ConditionBlocked).Message, "401 Unauthorized")
	})

	setToken(token)
	m.awaitConfig(api.PhaseSucceeded)
	m.tenant.AwaitLatest("locked", "locked.v1.0.0")

	setToken("basic expired")
	m.awaitConfig(api.PhaseConfiguring, "401 Unauthorized", "What was read last is still served")
	rig.Get[appsv1.Deployment](m.Namespace, m.config)
}

func TestACorruptBlobIsNamed(t *testing.T) {
	t.Parallel()
	m := newMarket(t)
	m.addSecret(token)
	m.addSource()
	m.awaitSource(api.PhaseFailed, "The OperatorSource endpoint returned an empty manifest list")
	m.push("sound")
	blob := cnr.Nested(t, fixture.Chain("torn", "1.0.0")...)
	m.registry.Push("torn", "1.0.0", blob[:len(blob)/2])
	m.addConfig("torn")
	const cause = "repository torn:1.0.0: it cannot be served: its blob is corrupt: unexpected EOF"
	m.awaitConfig(api.PhaseConfiguring, cause)
	m.wantNoDeployment(m.config)
	rig.Want(m.Namespace, "status.packages", m.awaitSource(api.PhaseConfiguring, cause).Status.Packages, "sound")

	rig.Edit(m.Namespace, m.config, func(c *api.CatalogSourceConfig) { c.Spec.Packages = "suond" })
	m.awaitConfig(api.PhaseConfiguring, "Still resolving package(s) - suond. Please make sure these are valid packages within the "+m.source+" OperatorSource. It has: sound")
	rig.Edit(m.Namespace, m.config, func(c *api.CatalogSourceConfig) { c.Spec.Packages = "sound" })
	m.awaitConfig(api.PhaseSucceeded)
	m.registry.Push("torn", "1.0.1", blob)
	rig.Want(m.Namespace, "status.packages", m.awaitSource(api.PhaseSucceeded).Status.Packages, "sound,torn")
}

func TestWhatCannotWorkSaysWhy(t *testing.T) {
	t.Parallel()
	m := newMarket(t)
	m.push("taken")
	m.addSecret(token)
	m.addSource(func(s *api.OperatorSource) { s.Spec.Endpoint = "not a URL" })
	m.awaitSource(api.PhaseFailed, "Invalid OperatorSource endpoint - ")
	rig.Edit(m.Namespace, m.source, func(s *api.OperatorSource) { s.Spec.Endpoint = m.registry.Endpoint })
	m.awaitSource(api.PhaseSucceeded)

	theirs := &catalogSource{ObjectMeta: m.tenant.Meta(m.config), Spec: v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeConfigmap, ConfigMap: "theirs"}}
	m.Create(theirs)
	rig.Await(m.tenant, m.config, func(cs *catalogSource) bool { return cs.Status.Message != "" })
	config := m.addConfig("taken")
	m.awaitConfig(api.PhaseConfiguring, "CatalogSource "+m.config+" exists but belongs to a different object")
	m.Delete(config)
	rig.AwaitGone[api.CatalogSourceConfig](m.Namespace, m.config)
	rig.Want(m.Namespace, "their source", rig.Get[catalogSource](m.tenant, m.config).Spec, theirs.Spec)
}

func TestATenantCannotUseTheMarketplacesToken(t *testing.T) {
	t.Parallel()
	m := newMarket(t)
	m.push("private")
	m.addSecret(token)
	source := m.addSource()
	m.addConfig("private")
	m.awaitConfig(api.PhaseSucceeded)
	m.awaitSource(api.PhaseSucceeded)

	other := world.Tenant(t)
	for _, made := range []*catalogSource{rig.Get[catalogSource](m.tenant, m.config), rig.Get[catalogSource](m.Namespace, m.source)} {
		other.Create(&catalogSource{ObjectMeta: metav1.ObjectMeta{Namespace: other.Name, Name: made.Name, Annotations: made.Annotations}, Spec: made.Spec})
		rig.Await(other, made.Name, func(cs *catalogSource) bool {
			return strings.Contains(cs.Status.Message, "no OperatorSource or CatalogSourceConfig asks for this content here")
		})
	}
	other.Create(&api.OperatorSource{ObjectMeta: other.Meta("own"), Spec: source.Spec})
	own := awaitPhase(other, "own", sourcePhase, api.PhaseFailed, "Will only reconcile resources in the operator's namespace")
	rig.Want(other, "its finalizers", own.Finalizers, nil)

	// Another source of the same namespace has no share in the token, or in what was read with it.
	m.addSource(func(s *api.OperatorSource) { s.Name, s.Spec.AuthorizationToken.SecretName = m.source+"-2", "" })
	stranger := awaitPhase(m.Namespace, m.source+"-2", sourcePhase, api.PhaseConfiguring, "no token is given")
	rig.Want(other, "its packages", stranger.Status.Packages, "")
}

// It runs alone, since it stops the manager.
func TestASettledMarketplaceSeesNoWrites(t *testing.T) {
	m := newMarket(t)
	m.push("quiet")
	m.addSecret(token)
	m.addSource()
	m.addConfig("quiet")
	m.awaitSource(api.PhaseSucceeded)
	m.awaitConfig(api.PhaseSucceeded)
	m.awaitPolls()

	mark, downloads := world.Writes.Mark(), m.registry.Requests("/blobs/")
	m.awaitPolls()
	m.Must(world.StopManager())
	world.StartManager()
	m.awaitPolls()
	rig.Want(m.Namespace, "the writes", world.Writes.Mentioning(mark, "/"+home+"/", m.tenant.Name), []string{})
	rig.Want(m.Namespace, "the downloads", m.registry.Requests("/blobs/"), downloads)
}
