package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta/table"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"
	"sigs.k8s.io/controller-runtime/pkg/client"

	packagesv1 "github.com/davit/davit/api/packages/v1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
)

var packageManifestResource = packagesv1.GroupVersion.WithResource("packagemanifests").GroupResource()

// packageManifests answers each request from the catalogs, and keeps nothing.
type packageManifests struct {
	// reader has the CatalogSources.
	reader  client.Reader
	sources *source.Set
	global  string
	log     logr.Logger
}

var (
	_ rest.Getter = (*packageManifests)(nil)
	_ rest.Lister = (*packageManifests)(nil)
)

func (*packageManifests) New() apiruntime.Object     { return &packagesv1.PackageManifest{} }
func (*packageManifests) NewList() apiruntime.Object { return &packagesv1.PackageManifestList{} }
func (*packageManifests) Destroy()                   {}
func (*packageManifests) NamespaceScoped() bool      { return true }
func (*packageManifests) GetSingularName() string    { return "packagemanifest" }

func (s *packageManifests) Get(ctx context.Context, name string, _ *metav1.GetOptions) (apiruntime.Object, error) {
	o, err := s.find(ctx, name)
	if err != nil {
		return nil, err
	}
	items, err := s.read(ctx, []offer{*o}, labels.Everything())
	if err != nil {
		return nil, err
	}
	return &items[0], nil
}

// find returns the first package of that name that the request's namespace sees.
func (s *packageManifests) find(ctx context.Context, name string) (*offer, error) {
	v, err := s.view(ctx, labels.Everything())
	if err != nil {
		return nil, err
	}
	offers := v.offers(fields.OneTermEqualSelector("metadata.name", name))
	if len(offers) == 0 && len(v.loading) > 0 {
		err := apierrors.NewServiceUnavailable(fmt.Sprintf("package %q is in no catalog so far; still loading: CatalogSource %s", name, finding.List(v.loading)))
		// Clients retry by themselves when they are told a delay.
		err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
		return nil, err
	}
	v.warn(ctx)
	if len(offers) == 0 {
		return nil, apierrors.NewNotFound(packageManifestResource, name)
	}
	return &offers[0], nil
}

// List ignores a limit, as the API conventions allow.
func (s *packageManifests) List(ctx context.Context, options *internalversion.ListOptions) (apiruntime.Object, error) {
	byLabel, byField := options.LabelSelector, options.FieldSelector
	if byLabel == nil {
		byLabel = labels.Everything()
	}
	if byField == nil {
		byField = fields.Everything()
	}
	v, err := s.view(ctx, byLabel)
	if err != nil {
		return nil, err
	}
	v.warn(ctx)
	items, err := s.read(ctx, v.offers(byField), byLabel)
	if err != nil {
		return nil, err
	}
	return &packagesv1.PackageManifestList{Items: items}, nil
}

// read returns the offers that match, with their display data.
func (s *packageManifests) read(ctx context.Context, offers []offer, selector labels.Selector) ([]packagesv1.PackageManifest, error) {
	items := make([]packagesv1.PackageManifest, len(offers))
	unreadable := make([]error, len(offers))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, o := range offers {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			heads := headReader{content: o.content}
			if meta := o.metadata(&heads); selector.Matches(labels.Set(meta.Labels)) {
				items[i] = packagesv1.PackageManifest{ObjectMeta: meta, Status: o.status(&heads)}
			}
			unreadable[i] = heads.err
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	s.reportUnreadable(ctx, offers, unreadable)
	return slices.DeleteFunc(items, func(m packagesv1.PackageManifest) bool { return m.Name == "" }), nil
}

// reportUnreadable keeps the cause from the caller, since it may name the manager's files.
func (s *packageManifests) reportUnreadable(ctx context.Context, offers []offer, errs []error) {
	var names []string
	for i, err := range errs {
		if err != nil {
			names = append(names, offers[i].pkg.Name)
		}
	}
	if len(names) == 0 {
		return
	}
	s.log.Error(cmp.Or(errs...), "Cannot read display data", "packages", finding.List(names))
	warning.AddWarning(ctx, "", finding.Printable("cannot read the description of "+finding.List(names)+"; the manager's log has the cause"))
}

func (*packageManifests) ConvertToTable(_ context.Context, object, options apiruntime.Object) (*metav1.Table, error) {
	rows, err := table.MetaToTableRow(object, func(o apiruntime.Object, _ metav1.Object, name, age string) ([]any, error) {
		m, ok := o.(*packagesv1.PackageManifest)
		if !ok {
			return nil, fmt.Errorf("cannot show a %T as a PackageManifest", o)
		}
		catalog := cmp.Or(m.Status.CatalogSourceDisplayName, m.Status.CatalogSource)
		return []any{finding.Printable(name), finding.Printable(catalog), age}, nil
	})
	out := &metav1.Table{Rows: rows}
	if o, ok := options.(*metav1.TableOptions); !ok || o == nil || !o.NoHeaders {
		out.ColumnDefinitions = []metav1.TableColumnDefinition{
			{Name: "Name", Type: "string", Format: "name", Description: "The name of the package."},
			{Name: "Catalog", Type: "string", Description: "The CatalogSource's display name, or else its name."},
			{Name: "Age", Type: "string", Description: "The age of the CatalogSource."},
		}
	}
	return out, err
}
