package wake

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata/fake"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// tally is a queue that only notes who was woken.
type tally struct {
	queue
	woken []string
}

func (t *tally) Add(req reconcile.Request)                       { t.woken = append(t.woken, req.Name) }
func (t *tally) AddAfter(req reconcile.Request, _ time.Duration) { t.Add(req) }

func TestLookout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // Its clock is simulated.
		kind := corev1.SchemeGroupVersion.WithKind("Secret")
		scheme, mapper := fake.NewTestScheme(), meta.NewDefaultRESTMapper(nil)
		mapper.Add(kind, meta.RESTScopeNamespace)
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		must(metav1.AddMetaToScheme(scheme))
		secret := func(name string) *metav1.PartialObjectMetadata {
			return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: name}}
		}
		api, resource := fake.NewSimpleMetadataClient(scheme, secret("a"), secret("b")), corev1.SchemeGroupVersion.WithResource("secrets")
		l, q := newLookout(api, mapper), &tally{}
		must(l.Start(t.Context(), q))
		want := func(what string, woken ...string) {
			t.Helper()
			time.Sleep(time.Minute)
			l.mu.Lock()
			defer l.mu.Unlock()
			if slices.Sort(q.woken); !slices.Equal(q.woken, woken) {
				t.Errorf("%s: woke %v, want %v", what, q.woken, woken)
			}
			q.woken = nil
		}
		scope, a := Scope{Kind: kind}, client.ObjectKey{Namespace: "n", Name: "a"}
		all, one := reconcile.Request{NamespacedName: client.ObjectKey{Name: "all"}}, reconcile.Request{NamespacedName: client.ObjectKey{Name: "one"}}

		l.Keep(all, Interest{Scope: scope}, Interest{Scope: Scope{Kind: corev1.SchemeGroupVersion.WithKind("Unserved")}})
		want("a new watch", "all")
		l.Keep(one, Interest{Scope: scope, Gone: a})
		want("a new interest", "one")
		l.Keep(one, Interest{Scope: scope, Gone: a})
		want("the same interest")

		for range 50 {
			must(api.Tracker().Update(resource, secret("a"), "n"))
		}
		must(api.Tracker().Delete(resource, "n", "b"))
		want("a burst of other changes", "all", "all", "all")

		l.Keep(all)
		seen := l.Sees(scope, a)
		must(api.Tracker().Delete(resource, "n", "a"))
		want("its deletion", "one", "one", "one")
		if !seen || l.Sees(scope, a) {
			t.Errorf("it is seen before its deletion: %t, and after: %t", seen, l.Sees(scope, a))
		}
		if l.Keep(one); len(l.posts)+len(l.held)+len(l.stirred) > 0 {
			t.Errorf("without interests it keeps %v, %v and %v", l.posts, l.held, l.stirred)
		}
	})
}
