package cli

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/policy"
)

// exported is an API object as one keeps it in Git.
type exported struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     json.RawMessage   `json:"spec,omitempty"`
}

// export prints what install would create, or what it has.
func (a *app) export(ctx context.Context, r installRequest) error {
	sub, err := a.subscriptionFor(ctx, r)
	if err != nil {
		return err
	}
	if sub.UID == "" && r.approval == "" {
		sub.Spec.InstallPlanApproval = v1alpha1.ApprovalAutomatic // The pin holds it.
	}
	var objects []kube.Object
	if sub.Status.InstalledCSV == "" {
		objects, err = a.toInstall(ctx, sub, r.scope)
	} else {
		objects, err = a.asInstalled(ctx, sub)
	}
	if err != nil {
		return err
	}
	items := make([]exported, len(objects))
	for i, object := range objects {
		data, err := json.Marshal(object)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(data, &items[i]); err != nil {
			return err
		}
	}
	if a.output == formatJSON {
		return a.result(struct {
			metav1.TypeMeta
			list[exported]
		}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, list[exported]{items}}, nil)
	}
	var p page
	for _, item := range items {
		p.line("---")
		if err := encode(&p.Buffer, formatYAML, item); err != nil {
			return err
		}
	}
	_, err = p.WriteTo(a.out)
	return err
}

func (a *app) toInstall(ctx context.Context, sub *subscription, scope catalogs.Scope) ([]kube.Object, error) {
	if err := a.checkScope(ctx, sub.Namespace, scope); err != nil {
		return nil, err
	}
	p, err := a.preview(ctx, sub, scope)
	if err != nil {
		return nil, err
	}
	if err := p.refused("%s cannot be installed in namespace %s", sub.Spec.Package, sub.Namespace); err != nil {
		return nil, err
	}
	a.showWarnings(p)
	if p.change(sub.Spec.Package) == nil {
		return nil, refusal("it is not known yet which version of %s will be installed", sub.Spec.Package).WithRemedy("try again once it is installed")
	}
	creations, err := a.creations(ctx, sub, p.Scope)
	if err != nil {
		return nil, err
	}
	objects := slices.DeleteFunc(collect(creations, func(c creation) kube.Object { return c.object }), func(o kube.Object) bool { return o == sub })
	for _, c := range p.Changes {
		s := &subscription{
			ObjectMeta: metav1.ObjectMeta{Namespace: sub.Namespace, Name: c.Package},
			Spec:       &v1alpha1.SubscriptionSpec{Package: c.Package, Channel: c.Channel, CatalogSource: c.Catalog, CatalogSourceNamespace: c.CatalogNamespace},
		}
		if c.Package == sub.Spec.Package {
			s = sub
		}
		objects = append(objects, a.pinned(s, c.CSV, c.Version))
	}
	return objects, nil
}

// asInstalled returns the Subscriptions of sub and of all that it requires.
func (a *app) asInstalled(ctx context.Context, sub *subscription) ([]kube.Object, error) {
	subs, err := a.subscriptionsIn(ctx, sub.Namespace)
	if err != nil {
		return nil, err
	}
	order, _, err := a.withRequired(ctx, sub.Namespace, []string{sub.Spec.Package})
	if err != nil {
		return nil, err
	}
	var objects []kube.Object
	for _, pkg := range slices.Backward(order) {
		for _, s := range subscriptionsTo(pkg, subs) {
			version, err := a.installedVersion(ctx, s)
			if err != nil {
				return nil, err
			}
			objects = append(objects, a.pinned(s, s.Status.InstalledCSV, version))
		}
	}
	return objects, nil
}

// pinned returns a Subscription that installs this version. It stays there,
// unless sub has a range of its own.
func (a *app) pinned(sub *subscription, csv, version string) *subscription {
	out := &subscription{
		TypeMeta:   a.client.Subscriptions.Type(),
		ObjectMeta: metav1.ObjectMeta{Namespace: sub.Namespace, Name: sub.Name, Annotations: steeringOf(sub)},
		Spec:       sub.Spec.DeepCopy(),
	}
	if generated(sub) {
		out.Name = sub.Spec.Package
	}
	out.Spec.StartingCSV = csv
	switch {
	case out.Annotations[davit.AnnotationVersion] != "":
	case policy.Check(davit.AnnotationVersion, version) == nil:
		metav1.SetMetaDataAnnotation(&out.ObjectMeta, davit.AnnotationVersion, version)
	default: // A range cannot spell every pre-release.
		out.Spec.InstallPlanApproval = v1alpha1.ApprovalManual
	}
	return out
}
