package manager

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/davit/davit/internal/cluster"
)

const (
	// createdDefaults, on the OLMConfig, lists the default objects that have had
	// their turn. Without it, a restart would bring back what was deleted on purpose.
	createdDefaults = "davit.dev/created-defaults.v1"
	choreRetry      = 10 * time.Second
)

// defaults are what an OLM install comes with, as far as o asks for it.
func defaults(o Options) (objects []client.Object) {
	if operators := o.DefaultOperatorsNamespace; operators != "" {
		objects = append(objects,
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: operators, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "baseline"}}},
			&operatorsv1.OperatorGroup{ObjectMeta: metav1.ObjectMeta{Namespace: operators, Name: "global-operators"}},
			&operatorsv1.OperatorGroup{
				ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: "olm-operators"},
				Spec:       operatorsv1.OperatorGroupSpec{TargetNamespaces: []string{o.Namespace}},
			})
	}
	if o.DefaultCatalog != "" {
		objects = append(objects, &v1alpha1.CatalogSource{
			ObjectMeta: metav1.ObjectMeta{Namespace: o.GlobalNamespace, Name: "operatorhubio-catalog"},
			Spec: v1alpha1.CatalogSourceSpec{
				SourceType: v1alpha1.SourceTypeGrpc, Image: o.DefaultCatalog, DisplayName: "Community Operators", Publisher: "OperatorHub.io",
				UpdateStrategy: &v1alpha1.UpdateStrategy{RegistryPoll: &v1alpha1.RegistryPoll{RawInterval: "60m"}},
			},
		})
	}
	return objects
}

// setupDefaults has the leader create them. The chart cannot: their kinds do not
// exist when it is installed, and whatever it holds, an uninstall may remove.
func (p *parts) setupDefaults() error {
	if len(defaults(p.Options)) == 0 {
		return nil
	}
	return p.addChore("Cannot create the default objects yet", func(ctx context.Context) error { return createOnce(ctx, p.direct, defaults(p.Options)) })
}

// addChore has the leader call do until it succeeds, and log complaint each time that it fails.
func (p *parts) addChore(complaint string, do func(context.Context) error) error {
	return p.mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		// It fails only by ctx ending.
		_ = wait.PollUntilContextCancel(ctx, choreRetry, true, func(ctx context.Context) (bool, error) {
			err := do(ctx)
			if err != nil && ctx.Err() == nil {
				p.Log.Error(err, complaint)
			}
			return err == nil, nil
		})
		return nil
	}))
}

func createOnce(ctx context.Context, c client.Client, objects []client.Object) error {
	config := &operatorsv1.OLMConfig{}
	if err := c.Get(ctx, client.ObjectKey{Name: cluster.OLMConfigName}, config); err != nil {
		return err
	}
	done := strings.Fields(config.Annotations[createdDefaults])
	before := len(done)
	for _, object := range objects {
		key := strings.TrimPrefix(client.ObjectKeyFromObject(object).String(), "/")
		if slices.Contains(done, key) {
			continue
		}
		if err := createDefault(ctx, c, object); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		done = append(done, key)
	}
	if len(done) == before {
		return nil
	}
	patch := client.MergeFrom(config.DeepCopy())
	metav1.SetMetaDataAnnotation(&config.ObjectMeta, createdDefaults, strings.Join(done, " "))
	return c.Patch(ctx, config, patch)
}

func createDefault(ctx context.Context, c client.Client, object client.Object) error {
	// A second group would stop every operator of the namespace.
	if _, isGroup := object.(*operatorsv1.OperatorGroup); isGroup {
		var groups operatorsv1.OperatorGroupList
		if err := c.List(ctx, &groups, client.InNamespace(object.GetNamespace())); err != nil || len(groups.Items) > 0 {
			return err
		}
	}
	return client.IgnoreAlreadyExists(c.Create(ctx, object))
}
