package controllers

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/cache"
	"k8s.io/controller-manager/pkg/informerfactory"
)

const (
	// kindsPeriod is how often the garbage collector and the quota controller ask
	// for the served kinds. In kube-controller-manager it is 30 seconds.
	kindsPeriod = 500 * time.Millisecond
	// discoveryLag is how long discovery may take to show a change to a CRD or an APIService.
	discoveryLag = 3 * time.Second
	// kindsMaxAge covers changes that no object shows, and a lag that is longer.
	kindsMaxAge = 15 * time.Second
)

// servedKinds answers from memory while no CRD or APIService changes, so that
// it can be asked often and still cost an idle cluster nothing.
type servedKinds struct {
	discovery.ServerResourcesInterface

	mu      sync.Mutex
	changed time.Time
	fetched time.Time
	lists   []*metav1.APIResourceList
	err     error
}

func watchServedKinds(client discovery.ServerResourcesInterface, informers informerfactory.InformerFactory) (*servedKinds, error) {
	k := &servedKinds{ServerResourcesInterface: client}
	for _, resource := range []schema.GroupVersionResource{
		{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
		{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
	} {
		informer, err := informers.ForResource(resource)
		if err != nil {
			return nil, err
		}
		_, err = informer.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    k.noteChange,
			UpdateFunc: func(_, obj any) { k.noteChange(obj) },
			DeleteFunc: k.noteChange,
		})
		if err != nil {
			return nil, err
		}
	}
	return k, nil
}

func (k *servedKinds) noteChange(any) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.changed = time.Now()
}

// ServerPreferredResources returns lists that the caller must not change.
func (k *servedKinds) ServerPreferredResources() ([]*metav1.APIResourceList, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.fetched.Before(k.changed.Add(discoveryLag)) || time.Since(k.fetched) > kindsMaxAge {
		k.fetched = time.Now()
		k.lists, k.err = k.ServerResourcesInterface.ServerPreferredResources()
	}
	return k.lists, k.err
}

// ServerPreferredNamespacedResources is the namespaced part of ServerPreferredResources.
func (k *servedKinds) ServerPreferredNamespacedResources() ([]*metav1.APIResourceList, error) {
	lists, err := k.ServerPreferredResources()
	namespaced := func(_ string, r *metav1.APIResource) bool { return r.Namespaced }
	return discovery.FilteredBy(discovery.ResourcePredicateFunc(namespaced), lists), err
}
