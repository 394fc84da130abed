package manager

import (
	"context"
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/controller/catalogsource"
)

// setupCatalogs adds the controller that loads CatalogSources.
func (p *parts) setupCatalogs() error {
	directories := map[types.NamespacedName]string{}
	for name, path := range p.Directories {
		directories[types.NamespacedName{Namespace: p.GlobalNamespace, Name: name}] = path
	}
	pods, err := p.setupPods()
	if err != nil {
		return err
	}
	return catalogsource.Setup(p.mgr, catalogsource.Options{
		Sources: p.sources, Directories: directories, CacheDir: p.CacheDir, InsecureRegistries: p.InsecureRegistries, AllowLoopback: p.AllowLoopback,
		Network: p.Network, Registries: p.registries, Pods: pods, FetchThroughPods: p.FetchThroughPods,
		CacheSize: p.CacheSize, NamespaceDisk: p.NamespaceDisk, NamespaceMemory: p.NamespaceMemory, GlobalNamespace: p.GlobalNamespace,
		Marketplace: p.marketplaceOrders(), MarketplacePoll: p.Marketplace.Poll,
	})
}

// addDirectorySources creates a CatalogSource for each directory that has none.
func addDirectorySources(ctx context.Context, c client.Client, o Options) error {
	for name := range o.Directories {
		src := &v1alpha1.CatalogSource{
			ObjectMeta: metav1.ObjectMeta{Namespace: o.GlobalNamespace, Name: name},
			Spec:       v1alpha1.CatalogSourceSpec{SourceType: davit.SourceTypeDirectory, DisplayName: name},
		}
		err := c.Get(ctx, client.ObjectKeyFromObject(src), &v1alpha1.CatalogSource{})
		if apierrors.IsNotFound(err) {
			err = client.IgnoreAlreadyExists(c.Create(ctx, src))
		}
		if err != nil {
			return fmt.Errorf("creating CatalogSource %s/%s: %w", o.GlobalNamespace, name, err)
		}
	}
	return nil
}
