package apiserver

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/sandbox/sandboxtest"
)

func TestPausesGrowUntilTheAPIIsReached(t *testing.T) {
	r, now := reach{timing: defaultTiming}, time.Unix(1, 0)
	try := func() time.Duration {
		equal(t, "patience", r.unavailable(now), 45*time.Second)
		equal(t, "patience later", r.unavailable(now.Add(40*time.Second)), 5*time.Second)
		equal(t, "pause while there is patience", r.withdrawn(now), 0)
		now = now.Add(45 * time.Second)
		equal(t, "patience in the end", r.unavailable(now), 0)
		pause := r.withdrawn(now)
		now = now.Add(pause)
		return pause / time.Minute
	}
	equal(t, "minutes", []time.Duration{try(), try(), try(), try(), try()}, []time.Duration{2, 4, 8, 15, 15})
	r.unavailable(now.Add(-time.Hour))
	r.available()
	equal(t, "minutes after a success", try(), 2)
}

// TestKind24_BlockedPort has a server that listens on 127.0.0.1 alone, and a cluster that dials 127.0.0.2.
func TestKind24_BlockedPort(t *testing.T) {
	r := newRig(t)
	r.Advertise, r.State, r.timing = "127.0.0.2", &State{}, timing{patience: 2 * time.Second, firstPause: 2 * time.Second, lastPause: 8 * time.Second}
	r.launch()
	first := registered(t, catalogsAPI)
	port := *first.Spec.Service.Port
	bystander := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: newNamespace(t)}}
	must(t, admin.Delete(t.Context(), bystander))

	sandboxtest.Eventually(t, "an Event names the port", func() error {
		var events corev1.EventList
		must(t, admin.List(t.Context(), &events, client.InNamespace(r.Namespace)))
		if !slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
			return e.Reason == string(finding.ManagerAPIUnreachable) && strings.Contains(e.Message, fmt.Sprint("127.0.0.2 on port ", port))
		}) {
			return fmt.Errorf("there are %v", events.Items)
		}
		return nil
	})
	equal(t, "unreachable", r.State.Unreachable(), true)
	sandboxtest.Eventually(t, "discovery works", func() error {
		_, _, err := api(sandbox.Config).ServerGroupsAndResources()
		return err
	})
	awaitGone(t, bystander)

	forward(t, fmt.Sprint("127.0.0.2:", port), fmt.Sprint("127.0.0.1:", port))
	r.awaitAPIs()
	if registered(t, catalogsAPI).UID == first.UID {
		t.Error("the APIService was never withdrawn")
	}
	sandboxtest.Eventually(t, "the API counts as reached", func() error {
		if r.State.Unreachable() {
			return errors.New("not yet")
		}
		return nil
	})
}

// forward opens the firewall.
func forward(t *testing.T, from, to string) {
	socket, err := new(net.ListenConfig).Listen(t.Context(), "tcp", from)
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			in, err := socket.Accept()
			if err != nil {
				return
			}
			out, err := net.Dial("tcp", to)
			if err != nil {
				_ = in.Close()
				continue
			}
			go pipe(in, out)
			go pipe(out, in)
		}
	}()
}

// This is what helm uninstall and a GitOps prune count on: the manager is gone by then.
func TestKind24_APIsGoWithTheirOwner(t *testing.T) {
	r := newRig(t)
	binding := &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}}
	must(t, admin.Create(t.Context(), binding))
	r.OwnerBinding = binding.Name
	r.start().stop()
	must(t, admin.Delete(t.Context(), binding))
	awaitGone(t, apiService(packagesAPI))
	awaitGone(t, apiService(catalogsAPI))
	awaitGone(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: secretName}})
}

func TestAFollowerServesWithTheLeadersCertificate(t *testing.T) {
	leader := newRig(t)
	leader.elect = true
	leader.start()
	follower := &rig{t: t, Options: leader.Options, timing: defaultTiming, elect: true}
	follower.State = &State{}
	follower.launch()

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: leader.Namespace, Name: secretName}}
	awaitShared := func() {
		sandboxtest.Eventually(t, "the follower has the Secret's certificate", func() error {
			if err := admin.Get(t.Context(), client.ObjectKeyFromObject(secret), secret); err != nil {
				return err
			}
			want, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
			must(t, err)
			got, err := follower.State.GetCertificate(nil)
			if err == nil && !got.Leaf.Equal(want.Leaf) {
				return errors.New("it has another")
			}
			return err
		})
	}
	awaitShared()
	must(t, admin.Delete(t.Context(), secret))
	awaitShared()
	equal(t, "the follower's writes", follower.writes.take(), nil)

	leader.stop()
	sandboxtest.Eventually(t, "the follower leads", func() error { return follower.logs.has("Registered an API") })
	follower.awaitAPIs()
}
