package cluster

import (
	"context"
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/davit/davit/internal/check/fit"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

const (
	// surveyWidth is how many requests one survey has under way.
	surveyWidth = 16
	// surveyTimeout keeps an admission webhook that hangs from holding a worker.
	surveyTimeout = time.Minute
)

// survey is one look at a batch.
type survey struct {
	*Inspector
	*fit.Facts
	trials []*trial
}

// trial is a fit.Trial in the making.
type trial struct {
	*fit.Trial
	// sum and size are those of its JSON.
	sum  digest
	size int
	// settled trials need no dry run, and stale ones need theirs again before a write.
	settled, stale bool
}

// Survey tries a batch of objects against the cluster, and returns what package
// fit finds, by Object.For. It writes nothing.
func (i *Inspector) Survey(ctx context.Context, batch *fit.Batch) (map[string][]*finding.Finding, error) {
	_, found, err := i.survey(ctx, batch)
	return found, err
}

// Try is Survey for a caller that applies the rules itself.
func (i *Inspector) Try(ctx context.Context, batch *fit.Batch) (*fit.Facts, error) {
	facts, _, err := i.survey(ctx, batch)
	return facts, err
}

func (i *Inspector) survey(parent context.Context, batch *fit.Batch) (*fit.Facts, map[string][]*finding.Finding, error) {
	// The API server warns of stand-ins too, such as a certificate that is not issued yet.
	ctx, cancel := context.WithTimeout(log.IntoContext(parent, log.FromContext(parent).V(1)), surveyTimeout)
	defer cancel()
	s := &survey{Inspector: i, Facts: &fit.Facts{Batch: batch, Namespaces: map[string]*fit.Namespace{}, Now: time.Now()}}
	for _, object := range batch.Objects {
		t := &fit.Trial{Object: object}
		s.Trials, s.trials = append(s.Trials, t), append(s.trials, &trial{Trial: t})
	}
	if err := s.readNamespaces(ctx); err != nil {
		return nil, nil, err
	}
	if err := s.readCRDs(ctx); err != nil {
		return nil, nil, err
	}
	s.each(func(t *trial) { s.read(ctx, t) })
	s.readAddresses(ctx)
	s.each(func(t *trial) {
		if !s.recall(t) {
			s.try(ctx, t)
		}
		s.tryPods(ctx, t)
	})
	found := s.Findings()
	if batch.Refused || refuses(found) || !slices.ContainsFunc(s.trials, func(t *trial) bool { return t.stale }) {
		return s.Facts, found, parent.Err()
	}
	s.each(func(t *trial) {
		if t.stale {
			s.try(ctx, t)
		}
	})
	return s.Facts, s.Findings(), parent.Err()
}

func refuses(found map[string][]*finding.Finding) bool {
	for _, findings := range found {
		if len(finding.Blocking(findings)) > 0 {
			return true
		}
	}
	return false
}

func (s *survey) each(do func(*trial)) {
	var group errgroup.Group
	group.SetLimit(surveyWidth)
	for _, t := range s.trials {
		group.Go(func() error {
			do(t)
			return nil
		})
	}
	_ = group.Wait() // None fails.
}

func (s *survey) readNamespaces(ctx context.Context) error {
	for _, t := range s.trials {
		name := t.GetNamespace()
		if name == "" || s.Namespaces[name] != nil {
			continue
		}
		var live corev1.Namespace
		err := s.Cached.Get(ctx, client.ObjectKey{Name: name}, &live)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		ns := &fit.Namespace{Absent: err != nil, Labels: live.Labels}
		if planned := s.Find(fit.Key{GroupKind: schema.GroupKind{Kind: "Namespace"}, Name: name}); planned != nil && ns.Absent {
			ns.Labels = planned.GetLabels()
		}
		if s.Namespaces[name] = ns; ns.Absent {
			continue
		}
		var quotas corev1.ResourceQuotaList
		var limits corev1.LimitRangeList
		ns.Unread = s.Direct.List(ctx, &quotas, client.InNamespace(name)) != nil || s.Direct.List(ctx, &limits, client.InNamespace(name)) != nil
		ns.Quotas, ns.Limits = quotas.Items, limits.Items
	}
	return nil
}

func (s *survey) readCRDs(ctx context.Context) error {
	groups := map[string]bool{}
	for _, t := range s.trials {
		if crd, is := t.Resource.(*apiextensionsv1.CustomResourceDefinition); is {
			groups[crd.Spec.Group] = true
		}
	}
	for group := range groups {
		var crds apiextensionsv1.CustomResourceDefinitionList
		if err := s.Cached.List(ctx, &crds, client.MatchingFields{byGroup: group}, client.UnsafeDisableDeepCopy); err != nil {
			return err
		}
		for i := range crds.Items {
			s.CRDs = append(s.CRDs, &crds.Items[i])
		}
	}
	slices.SortFunc(s.CRDs, func(a, b *apiextensionsv1.CustomResourceDefinition) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

// read finds the live object and its owners, and settles what needs no dry run.
func (s *survey) read(ctx context.Context, t *trial) {
	gvk := t.GetObjectKind().GroupVersionKind()
	if !t.Partial {
		t.readPods(t.Resource)
	}
	guessed, _ := meta.UnsafeGuessKindToResource(gvk)
	t.Plural, t.settled = guessed.Resource, true
	encoded, _ := json.Marshal(t.Resource) // API types always encode.
	t.sum, t.size, t.Oversize = sumOf(encoded), len(encoded), fit.Oversize(t.Resource, encoded)
	if faults := rest.IsValidPathSegmentName(t.GetName()); t.GetName() == "" || len(faults) > 0 {
		t.Verdict.Refused = "metadata.name " + strings.Join(append(faults, "must be a valid name"), ", ")
		return
	}
	mapping, err := s.Direct.RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
	if err == nil {
		if t.Plural, t.Live = mapping.Resource.Resource, t.Found; !t.Seen {
			t.Live, err = s.live(ctx, t.Resource, false)
		}
	}
	if t.Live != nil && t.How != fit.Created {
		t.Owners, err = s.existing(ctx, s.Rivals(t.Live))
	}
	switch {
	case err != nil && (s.Defines(gvk.GroupKind()) == nil || !meta.IsNoMatchError(err)):
		t.Verdict.Skipped = noAnswer(err)
	case t.Oversize != "", t.Live != nil && (t.How == fit.Created || t.Live.GetDeletionTimestamp() != nil):
		t.Unchanged = true // There is nothing to add to what other rules say.
	default:
		t.settled = s.Unauthorized
	}
}

// live returns nil if there is no such object. Only whole CRDs have their schemas.
func (s *survey) live(ctx context.Context, object render.Resource, whole bool) (render.Resource, error) {
	reader := client.Reader(s.Direct)
	switch object.(type) {
	case *corev1.ServiceAccount, *rbacv1.Role, *rbacv1.RoleBinding, *rbacv1.ClusterRole, *rbacv1.ClusterRoleBinding,
		*apiextensionsv1.CustomResourceDefinition, *v1alpha1.ClusterServiceVersion, *v1alpha1.Subscription:
		if !whole {
			reader = s.Cached
		}
	}
	live := reflect.New(reflect.TypeOf(object).Elem()).Interface().(client.Object)
	live.GetObjectKind().SetGroupVersionKind(object.GetObjectKind().GroupVersionKind())
	if err := reader.Get(ctx, client.ObjectKeyFromObject(object), live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// existing returns the owners that are there to stay.
func (i *Inspector) existing(ctx context.Context, owners []fit.Owner) ([]fit.Owner, error) {
	var out []fit.Owner
	for _, owner := range owners {
		var live client.Object
		var err error
		if key := (client.ObjectKey{Namespace: owner.Namespace, Name: owner.Name}); owner.GroupVersionKind == fit.CSVKind {
			live = &v1alpha1.ClusterServiceVersion{}
			err = i.Cached.Get(ctx, key, live, client.UnsafeDisableDeepCopy)
		} else {
			live, err = i.metadata(ctx, owner.GroupVersionKind, key)
		}
		switch {
		case apierrors.IsNotFound(err) || meta.IsNoMatchError(err):
		case err != nil:
			return nil, err
		case live.GetDeletionTimestamp() == nil && (owner.UID == "" || owner.UID == live.GetUID()):
			owner.Namespace = live.GetNamespace()
			out = append(out, owner)
		}
	}
	return out, nil
}

func (i *Inspector) metadata(ctx context.Context, kind schema.GroupVersionKind, key client.ObjectKey) (client.Object, error) {
	live := &metav1.PartialObjectMetadata{}
	live.SetGroupVersionKind(kind)
	return live, i.Direct.Get(ctx, key, live)
}

func (s *survey) readAddresses(ctx context.Context) {
	var fixed []netip.Addr
	for _, t := range s.trials {
		fixed = append(fixed, t.Addresses()...)
	}
	if len(fixed) == 0 {
		return
	}
	if s.Ranges = s.ServiceRanges(ctx); len(s.Ranges) == 0 {
		return
	}
	s.Taken = map[netip.Addr]bool{}
	for _, address := range fixed {
		s.Taken[address] = s.Direct.Get(ctx, client.ObjectKey{Name: address.String()}, &networkingv1.IPAddress{}) == nil
	}
}

// ServiceRanges returns none before Kubernetes 1.33, which has one range for
// each family and tells it in the answer to a dry run.
func (i *Inspector) ServiceRanges(ctx context.Context) (ranges []netip.Prefix) {
	var list networkingv1.ServiceCIDRList
	if i.Direct.List(ctx, &list) != nil {
		return nil
	}
	for _, cidr := range list.Items {
		for _, text := range cidr.Spec.CIDRs {
			r, err := netip.ParsePrefix(text)
			if err == nil && cidr.DeletionTimestamp == nil && !meta.IsStatusConditionFalse(cidr.Status.Conditions, networkingv1.ServiceCIDRConditionReady) {
				ranges = append(ranges, r)
			}
		}
	}
	return ranges
}
