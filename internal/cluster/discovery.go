package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/check"
)

// discoveryTimeout keeps a hanging aggregated API from holding a worker.
const discoveryTimeout = 5 * time.Second

// Discovery asks the API server what it is and what it serves. Nothing is
// cached: the answers are small, and a stale one would refuse a good plan.
type Discovery struct {
	Client rest.Interface
}

// Version returns the version of Kubernetes, such as v1.37.2.
func (d Discovery) Version(ctx context.Context) (string, error) {
	var info version.Info
	if err := d.get(ctx, "/version", &info); err != nil {
		return "", fmt.Errorf("reading the cluster's version: %w", err)
	}
	return info.GitVersion, nil
}

// Serves answers for each kind, with one request for each group version.
func (d Discovery) Serves(ctx context.Context, kinds []schema.GroupVersionKind) map[schema.GroupVersionKind]check.Served {
	type answer struct {
		resources []metav1.APIResource
		err       error
	}
	answers := map[schema.GroupVersion]answer{}
	out := make(map[schema.GroupVersionKind]check.Served, len(kinds))
	for _, gvk := range kinds {
		a, asked := answers[gvk.GroupVersion()]
		if !asked {
			a.resources, a.err = d.resources(ctx, gvk.GroupVersion())
			answers[gvk.GroupVersion()] = a
		}
		out[gvk] = check.Served{Err: a.err, Yes: slices.ContainsFunc(a.resources, func(r metav1.APIResource) bool { return r.Kind == gvk.Kind })}
	}
	return out
}

func (d Discovery) resources(ctx context.Context, gv schema.GroupVersion) ([]metav1.APIResource, error) {
	// Both come from a bundle, and must not steer the manager to another path.
	if gv.Version == "" || len(rest.IsValidPathSegmentName(gv.Version))+len(rest.IsValidPathSegmentName(gv.Group)) > 0 {
		return nil, nil
	}
	prefix := "/apis"
	if gv.Group == "" {
		prefix = "/api"
	}
	var list metav1.APIResourceList
	err := d.get(ctx, path.Join(prefix, gv.Group, gv.Version), &list)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return list.APIResources, err
}

func (d Discovery) get(ctx context.Context, path string, into any) error {
	body, err := d.Client.Get().AbsPath(path).SetHeader("Accept", "application/json").Timeout(discoveryTimeout).Do(ctx).Raw()
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}
