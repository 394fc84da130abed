package addon

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/controller/wake"
	"github.com/davit/davit/internal/finding"
)

const (
	// maxWatched bounds an Addon's watches for single objects, and for namespaces' admission.
	maxWatched = 20
	// resync covers what no watch does. It only reads.
	resync = 5 * time.Minute
	// firstRetry doubles with each pass in a row that fails to write, up to wake.Recheck.
	firstRetry = 100 * time.Millisecond

	// An object is restored at most this often within the window.
	maxRestores   = 5
	restoreWindow = time.Minute
)

func (p *pass) watchNamed(kind schema.GroupVersionKind, namespace, name string) {
	if len(p.named) < maxWatched {
		p.named = append(p.named, wake.Interest{Scope: wake.Scope{Kind: kind, Namespace: namespace, Name: name}})
	}
}

// interests are the add-on's own objects, and whatever may end its trouble.
func (p *pass) interests() []wake.Interest {
	scopes, namespaces := sets.New[wake.Scope](), sets.New[string]()
	status := &p.addon.Status
	for _, o := range status.Objects {
		scopes.Insert(wake.Scope{Kind: schema.FromAPIVersionAndKind(o.APIVersion, o.Kind), Labels: davit.LabelAddon + "=" + p.addon.Name})
	}
	for _, o := range slices.Concat(status.Refused, status.Objects) {
		if o.State == davit.ObjectRefused || o.Reason == string(finding.StepFailed) || o.Reason == string(finding.PruneRefused) {
			namespaces.Insert(o.Namespace)
			p.watchNamed(schema.FromAPIVersionAndKind(o.APIVersion, o.Kind), o.Namespace, o.Name)
		}
	}
	if p.applied != nil {
		for _, i := range p.applied.items {
			if i.live != nil && addon.Owner(i.live) != p.addon.Name || i.entry.State == davit.ObjectSkipped {
				p.watchNamed(i.GroupVersionKind(), i.GetNamespace(), i.GetName())
			}
			if i.pods != "" && len(scopes) < 4*maxWatched {
				scopes.Insert(wake.Scope{Kind: corev1.SchemeGroupVersion.WithKind("Pod"), Namespace: i.GetNamespace(), Labels: i.pods})
			}
		}
	}
	if p.refused != nil {
		for _, o := range p.refused.Objects {
			namespaces.Insert(o.GetNamespace())
		}
		scopes.Insert(wake.Scope{Kind: networkingv1.SchemeGroupVersion.WithKind("ServiceCIDR")}, wake.Scope{Kind: addon.CRDKind.WithVersion("v1")})
	}
	if account := p.addon.Spec.ServiceAccount; account.Name != "" && len(namespaces) > 0 {
		scopes.Insert(wake.Scope{Kind: corev1.SchemeGroupVersion.WithKind("ServiceAccount"), Namespace: account.Namespace, Name: account.Name})
		for _, kind := range []string{"Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"} {
			scopes.Insert(wake.Scope{Kind: rbacv1.SchemeGroupVersion.WithKind(kind)})
		}
	}
	interests := p.named
	for scope := range scopes {
		interests = append(interests, wake.Interest{Scope: scope})
	}
	for _, namespace := range sets.List(namespaces)[:min(len(namespaces), maxWatched)] {
		interests = append(interests, wake.Admission(cmp.Or(namespace, metav1.NamespaceDefault))...)
	}
	return interests
}

// again is when to look once more, should no watch tell of a change.
func (p *pass) again() time.Duration {
	m := p.memory()
	retry := p.applied != nil && slices.ContainsFunc(p.applied.items, func(i *item) bool { return i.retry }) ||
		slices.ContainsFunc(p.addon.Status.Objects, func(o davit.AddonObject) bool { return o.Reason == string(finding.StepFailed) })
	if retry {
		m.retry = min(max(2*m.retry, firstRetry), wake.Recheck)
		return m.retry
	}
	m.retry = 0
	if state, _ := verdict(p.addon, p.outcome); state == davit.AddonReady {
		return resync
	}
	return wake.Recheck
}

// memory is what lasts from one reconcile of an Addon to the next, and may be lost.
type memory struct {
	retry time.Duration

	mu       sync.Mutex
	restores map[addon.Key][]time.Time
}

func (p *pass) memory() *memory {
	m, _ := p.memories.LoadOrStore(p.addon.Name, &memory{})
	return m.(*memory)
}

// contested keeps davit and another controller from undoing each other's writes as fast as they can.
func (m *memory) contested(key addon.Key) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.restores, func(_ addon.Key, times []time.Time) bool { return time.Since(times[0]) > restoreWindow })
	return len(m.restores[key]) >= maxRestores
}

func (m *memory) restored(key addon.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.restores == nil {
		m.restores = map[addon.Key][]time.Time{}
	}
	m.restores[key] = append(m.restores[key], time.Now())
}
