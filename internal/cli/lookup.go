package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
)

const generatedByAnnotation = "olm.generated-by"

type subscription = v1alpha1.Subscription

// choose picks the catalog and channel for w among those that namespace sees.
// The note says why, if there was more than one catalog to pick from.
func (a *app) choose(ctx context.Context, namespace string, w wish) (c choice, note string, err error) {
	offers, err := a.client.Packages.List(ctx, kube.Query{Namespace: namespace, Name: w.pkg})
	if err != nil {
		return choice{}, "", err
	}
	if len(offers) == 0 {
		return choice{}, "", a.unknownPackage(ctx, namespace, w.pkg)
	}
	priorities, order := map[types.NamespacedName]int{}, "by priority, then local before global, then by name"
	if len(offers) > 1 {
		priorities, err = a.priorities(ctx, offers)
		if apierrors.IsForbidden(err) {
			order = "local before global, then by name, since you may not read their priorities"
		} else if err != nil {
			return choice{}, "", err
		}
	}
	rank(offers, namespace, priorities)
	all, err := w.choices(offers)
	if err != nil {
		return choice{}, "", err
	}
	if len(all) > 1 {
		catalogs := collect(all, func(c choice) string { return catalogOf(c.offer).String() })
		note = "Several catalogs offer " + w.pkg + ": " + finding.List(catalogs) + " (" + order + "). Taking the first; --catalog picks another."
	}
	return all[0], note, nil
}

func (a *app) note(text string) {
	if text != "" {
		a.say("%s", text)
	}
}

func (a *app) priorities(ctx context.Context, offers []*offer) (map[types.NamespacedName]int, error) {
	out := map[types.NamespacedName]int{}
	for _, o := range offers {
		key := catalogOf(o)
		source, err := a.client.CatalogSources.Get(ctx, key.Namespace, key.Name)
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		out[key] = source.Spec.Priority
	}
	return out, nil
}

// unknownPackage explains why namespace sees no such package.
func (a *app) unknownPackage(ctx context.Context, namespace, pkg string) error {
	// Only a hint depends on this list, so the right to make it is optional.
	if elsewhere, _ := a.client.Packages.List(ctx, kube.Query{Name: pkg}); len(elsewhere) > 0 {
		return refusal("%s is only in catalogs that namespace %s does not see: %s", pkg, namespace, finding.List(catalogsOf(elsewhere))).
			WithRemedy("pass -n %s", catalogOf(elsewhere[0]).Namespace)
	}
	all, err := a.client.Packages.List(ctx, kube.Query{Namespace: namespace})
	switch {
	case err != nil:
		return err
	case len(all) == 0:
		return refusal("no catalog offers %s, or any other package", pkg).
			WithRemedy("see whether one is loaded with `davit catalog list`, or add one with `davit catalog add`")
	}
	return refusal("no catalog offers %s; the nearest names are: %s", pkg, nearest(pkg, names(all))).
		WithRemedy("look for it with `davit search`, or for a catalog that did not load with `davit catalog list`")
}

// subscriptions lists those of the namespace given with -n. Without one it
// looks everywhere, or in the context's namespace if that is not permitted.
func (a *app) subscriptions(ctx context.Context) (subs []*subscription, searched string, err error) {
	subs, err = a.subscriptionsIn(ctx, a.namespace)
	if a.namespace == "" && apierrors.IsForbidden(err) {
		subs, err = a.subscriptionsIn(ctx, a.contextNamespace)
		return subs, a.contextNamespace, err
	}
	return subs, a.namespace, err
}

func (a *app) subscriptionsIn(ctx context.Context, namespace string) ([]*subscription, error) {
	subs, err := a.client.Subscriptions.List(ctx, kube.Query{Namespace: namespace})
	subs = slices.DeleteFunc(subs, func(s *subscription) bool { return s.Spec == nil })
	slices.SortFunc(subs, func(x, y *subscription) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Spec.Package, y.Spec.Package), cmp.Compare(x.Name, y.Name))
	})
	return subs, err
}

// subscribed finds the one Subscription to each of the packages.
func (a *app) subscribed(ctx context.Context, pkgs ...string) ([]*subscription, error) {
	all, searched, err := a.subscriptions(ctx)
	if err != nil {
		return nil, err
	}
	var out []*subscription
	for _, pkg := range pkgs {
		sub, err := subscriptionTo(pkg, all)
		if err != nil {
			return nil, err
		}
		if sub == nil {
			return nil, noSubscriptionTo(pkg, searched, all)
		}
		if !slices.Contains(out, sub) {
			out = append(out, sub)
		}
	}
	return out, nil
}

func noSubscriptionTo(pkg, searched string, all []*subscription) error {
	return refusal("there is no Subscription to %s in %s; subscribed packages: %s", pkg, where(searched), nearest(pkg, packagesOf(all))).
		WithRemedy("install it with `davit install %s`, or see what is installed with `davit list -A`", pkg)
}

// subscriptionsTo returns those to pkg. It leaves out a generated one that a
// user's own is about to replace.
func subscriptionsTo(pkg string, all []*subscription) []*subscription {
	var out []*subscription
	for _, s := range all {
		replaces := func(other *subscription) bool {
			return other.Namespace == s.Namespace && other.Spec.Package == pkg && !generated(other)
		}
		if s.Spec.Package == pkg && (!generated(s) || !slices.ContainsFunc(all, replaces)) {
			out = append(out, s)
		}
	}
	return out
}

// subscriptionTo returns the only Subscription to pkg, or nil for none.
func subscriptionTo(pkg string, all []*subscription) (*subscription, error) {
	found := subscriptionsTo(pkg, all)
	switch len(found) {
	case 0:
		return nil, nil
	case 1:
		return found[0], nil
	}
	namespaces := slices.Compact(collect(found, (*subscription).GetNamespace))
	if len(namespaces) > 1 {
		return nil, refusal("%s is subscribed to in several namespaces: %s", pkg, finding.List(namespaces)).WithRemedy("choose one with -n")
	}
	return nil, refusal("namespace %s has several Subscriptions to %s: %s", namespaces[0], pkg, strings.Join(names(found), ", ")).
		WithRemedy("delete all but one")
}

func generated(s *subscription) bool { return s.Annotations[generatedByAnnotation] != "" }

func packagesOf(subs []*subscription) []string {
	return collect(subs, func(s *subscription) string { return s.Spec.Package })
}

func sourceOf(s *subscription) types.NamespacedName {
	return types.NamespacedName{Namespace: s.Spec.CatalogSourceNamespace, Name: s.Spec.CatalogSource}
}
