package subscription

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// moreThanAPoll keeps a poll that found nothing from resolving every namespace that sees the catalog.
var moreThanAPoll = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	withoutPoll := func(o client.Object) *v1alpha1.CatalogSource {
		cs := *o.(*v1alpha1.CatalogSource)
		cs.ResourceVersion, cs.ManagedFields, cs.Status.LatestImageRegistryPoll = "", nil, nil
		return &cs
	}
	resync := e.ObjectOld.GetResourceVersion() == e.ObjectNew.GetResourceVersion()
	return resync || !equality.Semantic.DeepEqual(withoutPoll(e.ObjectOld), withoutPoll(e.ObjectNew))
}}
