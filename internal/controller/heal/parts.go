package heal

import (
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/rbac"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/store"
	"github.com/davit/davit/internal/tenancy"
)

// The functions here are pure.

// ref names an object.
type ref struct {
	kind schema.GroupVersionKind
	key  client.ObjectKey
}

func refOf(o render.Resource) ref { return ref{o.GetObjectKind().GroupVersionKind(), keyOf(o)} }

func (r ref) String() string { return finding.Ref(r.kind.Kind, r.key.Namespace, r.key.Name) }

// part is as much of a bundle's object as it takes to tell that it is missing.
type part struct {
	ref
	owned bool
	// cached is set for accounts and RBAC, of which the manager has all.
	cached bool
	// generated is set for the roles and bindings of the CSV's permissions.
	generated bool
	// grant is what those give, if the CSV was adopted. Whoever installed it chose other names.
	grant *grant
}

type grant struct {
	account     string
	rules       []rbacv1.PolicyRule
	clusterWide bool
}

func (g *grant) heldBy(a *cluster.Account) bool {
	held := a.InNamespace
	if g.clusterWide {
		held = a.Everywhere
	}
	return rbac.Covers(held, g.rules...)
}

// objectsOf renders what may be restored, which is neither the CSV nor a CRD.
func objectsOf(content *store.Content, pkg, namespace string) []render.Object {
	return render.Bundle(render.Input{Package: pkg, Bundle: content.Bundle, Group: tenancy.Group{Namespace: namespace}}).Objects
}

func partsOf(objects []render.Object, adopted bool) []part {
	grants := map[client.ObjectKey]*grant{}
	parts := make([]part, len(objects))
	for i, o := range objects {
		_, untyped := o.Resource.(*unstructured.Unstructured)
		_, labelled := render.LabelledOwner(o) // A bundle's own RBAC is stripped of these.
		parts[i] = part{ref: refOf(o), owned: o.Owned, cached: !untyped, generated: !untyped && labelled}
		if !adopted || !parts[i].generated {
			continue
		}
		g := grants[keyOf(o)]
		if g == nil {
			g = &grant{clusterWide: o.GetNamespace() == ""}
		}
		grants[keyOf(o)], parts[i].grant = g, g
		switch o := o.Resource.(type) {
		case *rbacv1.Role:
			g.rules = o.Rules
		case *rbacv1.ClusterRole:
			g.rules = o.Rules
		case *rbacv1.RoleBinding:
			g.account = o.Subjects[0].Name
		case *rbacv1.ClusterRoleBinding:
			g.account = o.Subjects[0].Name
		}
	}
	return parts
}

func owns(parts []part, r ref) bool {
	return slices.ContainsFunc(parts, func(p part) bool { return p.ref == r && p.owned })
}

const (
	// An object is restored at once this many times in a row. After that the
	// pause doubles each time, so that davit does not race whatever deletes it.
	promptRestores         = 5
	firstPause, finalPause = 5 * time.Second, 5 * time.Minute
	// calm is how long an object must last for the count to start over.
	calm = 2 * finalPause
)

// streak is how often an object has been restored lately.
type streak struct {
	count int
	last  time.Time
}

func (s streak) next(now time.Time) streak {
	if now.Sub(s.last) > calm {
		s.count = 0
	}
	return streak{s.count + 1, now}
}

// wait returns how long the object must stay deleted.
func (s streak) wait(now time.Time) time.Duration {
	if s.count < promptRestores {
		return 0
	}
	const maxDoublings = 10
	pause := min(firstPause<<min(s.count-promptRestores, maxDoublings), finalPause)
	return max(0, s.last.Add(pause).Sub(now))
}
