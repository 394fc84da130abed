package csv

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const proxyCRD = "proxies.config.openshift.io"

// clusterProxy reads OpenShift's proxy settings, on clusters that have the API.
type clusterProxy struct {
	cache cache.Cache
	// watch has changes of the Proxy wake every CSV.
	watch   func(client.Object) error
	mu      sync.Mutex
	watched bool
}

func (p *clusterProxy) variables(ctx context.Context) ([]corev1.EnvVar, error) {
	var api crd
	if err := p.cache.Get(ctx, client.ObjectKey{Name: proxyCRD}, &api, client.UnsafeDisableDeepCopy); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if !apihelpers.IsCRDConditionTrue(&api, apiextensionsv1.Established) || !apihelpers.HasServedCRDVersion(&api, "v1") {
		return nil, nil
	}
	proxy := &unstructured.Unstructured{}
	proxy.SetAPIVersion(api.Spec.Group + "/v1")
	proxy.SetKind(api.Spec.Names.Kind)
	if err := p.follow(proxy.DeepCopy()); err != nil {
		return nil, err
	}
	if err := p.cache.Get(ctx, client.ObjectKey{Name: "cluster"}, proxy); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	var env []corev1.EnvVar
	for _, v := range []struct{ name, field string }{{"HTTP_PROXY", "httpProxy"}, {"HTTPS_PROXY", "httpsProxy"}, {"NO_PROXY", "noProxy"}} {
		if value, _, _ := unstructured.NestedString(proxy.Object, "status", v.field); value != "" {
			env = append(env, corev1.EnvVar{Name: v.name, Value: value})
		}
	}
	return env, nil
}

func (p *clusterProxy) follow(kind client.Object) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.watched {
		err = p.watch(kind)
		p.watched = err == nil
	}
	return err
}
