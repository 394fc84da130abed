package cluster

import (
	"time"

	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// TolerateConditions extends TolerantInformers to OperatorConditions. Every
// operator may write its own, and the CRD admits times that Go cannot read.
func TolerateConditions(cfg *rest.Config, scheme *runtime.Scheme, next NewInformerFunc) (NewInformerFunc, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.APIPath, cfg.GroupVersion, cfg.ContentType = "/apis", &operatorsv2.GroupVersion, runtime.ContentTypeJSON
	cfg.NegotiatedSerializer = tolerantCodecs{serializer.NewCodecFactory(scheme).WithoutConversion()}
	restClient, err := rest.RESTClientFor(cfg)
	if err != nil {
		return nil, err
	}
	return func(lw cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
		if _, is := example.(*operatorsv2.OperatorCondition); is {
			lw = cache.NewListWatchFromClient(restClient, "operatorconditions", metav1.NamespaceAll, fields.Everything())
		}
		return next(lw, example, resync, indexers)
	}, nil
}
