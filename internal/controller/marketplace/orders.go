package marketplace

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/davit/davit/api/marketplace"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/appregistry"
)

// Orders tells the loader of catalogs what a marketplace source is to read.
type Orders struct {
	// Live has no cache, since a replica's may be behind the source that the leader wrote.
	Live       client.Reader
	Namespaces []string
}

// Find looks for the owner that wants this order at this source. Nothing on
// the source itself counts, since a tenant may have written it.
func (o Orders) Find(ctx context.Context, source types.NamespacedName, order string) (appregistry.Client, error) {
	for _, namespace := range o.Namespaces {
		for _, k := range []kind{configs, operatorSources} {
			candidate := k.empty()
			err := o.Live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: source.Name}, candidate.object())
			if apierrors.IsNotFound(err) || err == nil && candidate.target() != source.Namespace {
				continue
			}
			var w wish
			if err == nil {
				w, err = candidate.wish(ctx, o.Live)
			}
			if _, halted := errors.AsType[halt](err); err != nil && !halted {
				return appregistry.Client{}, finding.New(finding.SourceLoadFailed, finding.Ref(k.Kind, namespace, source.Name), "it cannot be read: %v", err).
					WithRemedy("check the API server; the load is tried again")
			}
			if err == nil && w.hash(candidate) == order {
				return o.client(ctx, w)
			}
		}
	}
	return appregistry.Client{}, finding.New(finding.SourceSpecInvalid, "", "no OperatorSource or CatalogSourceConfig asks for this content here").
		WithRemedy("see the status of the one of this name, or create one")
}

func (o Orders) client(ctx context.Context, w wish) (c appregistry.Client, err error) {
	c.Order, c.TokenFrom = w.order, "spec.authorizationToken of "+finding.Ref(api.OperatorSourceKind.Kind, w.source.Namespace, w.source.Name)
	if w.secret == "" {
		return c, nil
	}
	c.TokenFrom = finding.Ref("Secret", w.source.Namespace, w.secret)
	var secret corev1.Secret
	switch err := o.Live.Get(ctx, client.ObjectKey{Namespace: w.source.Namespace, Name: w.secret}, &secret); {
	case apierrors.IsNotFound(err):
		return c, finding.New(finding.TokenUnusable, c.TokenFrom, "it does not exist").WithRemedy("create it, with the key %s", api.TokenKey)
	case err != nil:
		return c, finding.New(finding.TokenUnusable, c.TokenFrom, "it cannot be read: %v", err).WithRemedy("check the API server; the load is tried again")
	}
	if c.Token, err = appregistry.ParseToken(secret.Data[api.TokenKey]); err != nil {
		return c, finding.New(finding.TokenUnusable, c.TokenFrom, "key %s: %v", api.TokenKey, err).WithRemedy("set it to the whole Authorization header, as in `basic BASE64`")
	}
	return c, nil
}
