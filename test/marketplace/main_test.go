// Package marketplace tests OperatorSources and CatalogSourceConfigs against an app registry on loopback.
package marketplace

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/davit/davit/api/marketplace"
	"github.com/davit/davit/internal/manager"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
	cnr "github.com/davit/davit/internal/source/appregistry/appregistrytest"
	"github.com/davit/davit/test/host"
	"github.com/davit/davit/test/rig"
)

const (
	home  = "openshift-marketplace"
	token = "basic dXNlcjpzZWNyZXQ="
)

var world *host.World

func TestMain(m *testing.M) {
	host.ParseFlags()
	var err error
	world, err = host.NewWorld(func(h *host.Host) {
		h.Options.Marketplace = manager.Marketplace{Namespaces: []string{"marketplace", home}, Poll: time.Second}
	})
	if err == nil {
		m.Run()
		err = world.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// market is one test's registry, its view of the marketplace's namespace, and its own namespace.
type market struct {
	*rig.Namespace
	registry *cnr.Server
	tenant   *rig.Namespace
	// source and config are the names of its two objects. Its Secret has the first.
	source, config string
}

func newMarket(t *testing.T) *market {
	t.Helper()
	tenant := world.Tenant(t)
	sandboxtest.Eventually(t, "the marketplace's kinds", func() error { return world.Client.List(t.Context(), &api.CatalogSourceConfigList{}) })
	m := &market{
		Namespace: &rig.Namespace{TB: t, Client: world.Client, Name: home}, registry: cnr.Start(t, token), tenant: tenant,
		source: tenant.Name + "-source", config: tenant.Name + "-config",
	}
	tenant.Catalog, tenant.CatalogNamespace = m.config, tenant.Name
	return m
}

func (m *market) addSecret(value string) {
	m.Helper()
	m.Create(&corev1.Secret{ObjectMeta: m.Meta(m.source), StringData: map[string]string{"token": value}})
}

func (m *market) addSource(edits ...func(*api.OperatorSource)) *api.OperatorSource {
	m.Helper()
	s := &api.OperatorSource{ObjectMeta: m.Meta(m.source), Spec: api.OperatorSourceSpec{
		Type: api.TypeAppRegistry, Endpoint: m.registry.Endpoint, RegistryNamespace: cnr.Namespace, AuthorizationToken: api.AuthorizationToken{SecretName: m.source},
	}}
	for _, edit := range edits {
		edit(s)
	}
	m.Create(s)
	m.removeAtEnd(s)
	return s
}

func (m *market) addConfig(packages string, edits ...func(*api.CatalogSourceConfig)) *api.CatalogSourceConfig {
	m.Helper()
	c := &api.CatalogSourceConfig{ObjectMeta: m.Meta(m.config), Spec: api.CatalogSourceConfigSpec{TargetNamespace: m.tenant.Name, Packages: packages, Source: m.source}}
	for _, edit := range edits {
		edit(c)
	}
	m.Create(c)
	m.removeAtEnd(c)
	return c
}

func (m *market) removeAtEnd(object client.Object) {
	ctx := context.WithoutCancel(m.Context())
	m.Cleanup(func() { m.Must(client.IgnoreNotFound(m.Client.Delete(ctx, object))) })
}

// awaitPhase returns an object once it has that phase, and every fragment in its message.
func awaitPhase[T any, P rig.Object[T]](n *rig.Namespace, name string, phaseOf func(P) api.Phase, want string, fragments ...string) P {
	n.Helper()
	var object P
	sandboxtest.Eventually(n.TB, name+" to be "+want, func() error {
		object = rig.Get[T, P](n, name)
		phase := phaseOf(object)
		matches := phase.Name == want
		for _, fragment := range fragments {
			matches = matches && strings.Contains(phase.Message, fragment)
		}
		if strings.Contains(phase.Message, cnr.Private) || strings.Contains(phase.Message, strings.Fields(token)[1]) {
			n.Fatalf("the message tells too much: %s", phase.Message)
		}
		if !matches {
			return fmt.Errorf("it is %v, and should mention %q", phase, fragments)
		}
		return nil
	})
	return object
}

func sourcePhase(s *api.OperatorSource) api.Phase { return s.Status.CurrentPhase.Phase }

func (m *market) awaitSource(phase string, fragments ...string) *api.OperatorSource {
	m.Helper()
	return awaitPhase(m.Namespace, m.source, sourcePhase, phase, fragments...)
}

func (m *market) awaitConfig(phase string, fragments ...string) *api.CatalogSourceConfig {
	m.Helper()
	return awaitPhase(m.Namespace, m.config, func(c *api.CatalogSourceConfig) api.Phase { return c.Status.CurrentPhase.Phase }, phase, fragments...)
}
