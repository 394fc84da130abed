package marketplace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/davit/davit/api/marketplace"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/appregistry"
)

// kind is what differs between OperatorSources and CatalogSourceConfigs, as data.
type kind struct {
	schema.GroupVersionKind
	finalizer string
	// labelPrefix starts the two labels that tie children to their owner, and podLabel selects its pods.
	labelPrefix, podLabel string
	empty                 func() owner
}

var (
	operatorSources = kind{
		api.OperatorSourceKind, api.OperatorSourceFinalizer, "opsrc-owner-", "marketplace.operatorSource",
		func() owner { return operatorSource{&api.OperatorSource{}} },
	}
	configs = kind{
		api.CatalogSourceConfigKind, api.CatalogSourceConfigFinalizer, "csc-owner-", "marketplace.catalogSourceConfig",
		func() owner { return config{&api.CatalogSourceConfig{}} },
	}
)

func (k kind) ownerLabels(key types.NamespacedName) map[string]string {
	return map[string]string{k.labelPrefix + "name": key.Name, k.labelPrefix + "namespace": key.Namespace}
}

func (k kind) owns(key types.NamespacedName, child client.Object) bool {
	labels := child.GetLabels()
	return child.GetName() == key.Name && labels[k.labelPrefix+"name"] == key.Name && labels[k.labelPrefix+"namespace"] == key.Namespace
}

// owner is an object of either kind.
type owner interface {
	object() client.Object
	phase() *api.CurrentPhase
	// target is the namespace of its CatalogSource.
	target() string
	// wish fills in the defaults of the spec, and returns what that asks for. An error may be a halt.
	wish(ctx context.Context, c client.Reader) (wish, error)
	// serves puts the releases of the repositories that are served into the status.
	serves(releases map[string]string)
}

// wish is the CatalogSource that an owner asks for.
type wish struct {
	order appregistry.Order
	// secret is in the owner's namespace, and may be empty.
	secret                 string
	displayName, publisher string
	// labels come on top of those that name the owner.
	labels map[string]string
	// source is the OperatorSource behind it.
	source *api.OperatorSource
}

// hash is the value of davit.dev/order.
func (w wish) hash(o owner) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q", o.object().GetUID(), w.order.Endpoint, w.order.Namespace, w.order.Wanted, w.secret))
	return fmt.Sprintf("%x", sum[:16])
}

// halt is a phase in which an owner stays until something changes.
type halt api.Phase

func (h halt) Error() string { return h.Message }

func failed(format string, args ...any) halt {
	return halt{api.PhaseFailed, fmt.Sprintf(format, args...)}
}

func pending(format string, args ...any) halt {
	return halt{api.PhaseConfiguring, fmt.Sprintf(format, args...)}
}

type operatorSource struct{ *api.OperatorSource }

func (s operatorSource) object() client.Object    { return s.OperatorSource }
func (s operatorSource) phase() *api.CurrentPhase { return &s.Status.CurrentPhase }
func (s operatorSource) target() string           { return s.Namespace }

func (s operatorSource) serves(releases map[string]string) {
	s.Status.Packages = strings.Join(slices.Sorted(maps.Keys(releases)), ",")
}

func (s operatorSource) wish(context.Context, client.Reader) (wish, error) {
	w := wish{secret: s.Spec.AuthorizationToken.SecretName, displayName: s.Spec.DisplayName, publisher: s.Spec.Publisher, source: s.OperatorSource}
	var err error
	switch w.order, err = appregistry.NewOrder(s.Spec.Endpoint, s.Spec.RegistryNamespace); {
	case errors.Is(err, appregistry.ErrEndpoint):
		return w, failed("Invalid OperatorSource endpoint - %v", err)
	case err != nil:
		return w, failed("Invalid OperatorSource registryNamespace - %v", err)
	case w.secret != "" && len(validation.IsDNS1123Subdomain(w.secret)) > 0:
		return w, failed("Invalid OperatorSource authorizationToken - %.100q is not the name of a Secret", w.secret)
	}
	w.labels = map[string]string{}
	for key, value := range s.Labels {
		if !strings.HasPrefix(key, configs.labelPrefix) {
			w.labels[key] = value
		}
	}
	maps.Copy(w.labels, map[string]string{"opsrc-datastore": "true", "olm-visibility": "hidden", "openshift-marketplace": "true"})
	return w, nil
}

type config struct{ *api.CatalogSourceConfig }

func (c config) object() client.Object    { return c.CatalogSourceConfig }
func (c config) phase() *api.CurrentPhase { return &c.Status.CurrentPhase }
func (c config) target() string           { return c.Spec.TargetNamespace }

func (c config) serves(releases map[string]string) {
	wanted, _ := appregistry.ParseWanted(c.Spec.Packages) // The phase tells of a bad list.
	c.Status.Releases = map[string]string{}
	for _, w := range wanted {
		c.Status.Releases[w.Name] = cmp.Or(releases[w.Name], "-1")
	}
}

func (c config) wish(ctx context.Context, r client.Reader) (wish, error) {
	c.Spec.DisplayName, c.Spec.Publisher = cmp.Or(c.Spec.DisplayName, "Custom"), cmp.Or(c.Spec.Publisher, "Custom")
	if c.Status.Releases == nil {
		c.serves(nil)
	}
	wanted, err := appregistry.ParseWanted(c.Spec.Packages)
	switch {
	case err != nil:
		return wish{}, failed("Invalid CatalogSourceConfig packages - %v", err)
	case len(validation.IsDNS1123Label(c.target())) > 0:
		return wish{}, failed("Invalid CatalogSourceConfig targetNamespace - %.100q is not the name of a namespace", c.target())
	}
	source, err := c.source(ctx, r, wanted)
	if err != nil {
		return wish{}, err
	}
	w, err := operatorSource{source}.wish(ctx, r)
	if err != nil {
		return w, pending("Provided source (%s) is invalid: %v", source.Name, err)
	}
	w.order.Wanted, w.displayName, w.publisher, w.labels = wanted, c.Spec.DisplayName, c.Spec.Publisher, nil
	return w, nil
}

// source returns the one that the spec names, after filling that in.
func (c config) source(ctx context.Context, r client.Reader, wanted []appregistry.Wanted) (*api.OperatorSource, error) {
	var sources api.OperatorSourceList
	if err := r.List(ctx, &sources, client.InNamespace(c.Namespace)); err != nil {
		return nil, err
	}
	slices.SortFunc(sources.Items, func(a, b api.OperatorSource) int { return strings.Compare(a.Name, b.Name) })
	var names, packages []string
	for _, w := range wanted {
		packages = append(packages, w.Name)
	}
	for _, s := range sources.Items {
		offered := strings.Split(s.Status.Packages, ",")
		lacks := func(name string) bool { return !slices.Contains(offered, name) }
		if s.DeletionTimestamp == nil && (s.Name == c.Spec.Source || c.Spec.Source == "" && !slices.ContainsFunc(packages, lacks)) {
			c.Spec.Source = s.Name
			return &s, nil
		}
		names = append(names, s.Name)
	}
	if c.Spec.Source != "" {
		return nil, pending("Provided source (%s) does not exist", c.Spec.Source)
	}
	return nil, pending("Unable to resolve the source - no source contains the requested package(s) [%s]. The OperatorSources here: %s. Next: see their status, or set spec.source",
		strings.Join(packages, " "), finding.List(names))
}
