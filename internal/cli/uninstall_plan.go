package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

const crdKind = "CustomResourceDefinition"

type metadata = metav1.PartialObjectMetadata

// removal is what uninstall does, and prints.
type removal struct {
	Namespace string `json:"namespace"`
	// Operators are in the order of their removal.
	Operators []*departure `json:"operators"`
	// Unneeded are dependencies that stay although nothing needs them.
	Unneeded []string `json:"unneeded,omitempty"`

	reminders []*corev1.ConfigMap
}

// departure is the removal of one operator.
type departure struct {
	Package         string            `json:"package"`
	Subscriptions   []string          `json:"subscriptions,omitempty"`
	Goes            []catalogs.Object `json:"goes"`
	Stays           []staying         `json:"stays"`
	CustomResources []*resources      `json:"customResources,omitempty"`

	subs []*subscription
	csvs []string
	// lasting are those of Goes that the CSV does not take with it.
	lasting []catalogs.Object
}

type staying struct {
	catalogs.Object
	Reason string `json:"reason"`
}

// resources counts the objects of one CRD.
type resources struct {
	CRD     string `json:"crd"`
	Deleted int    `json:"deleted"`
	Kept    int    `json:"kept"`
	// Unread is why they could not be counted.
	Unread string `json:"unread,omitempty"`

	client kube.Resource[metadata]
	doomed []*metadata
}

func (a *app) departureOf(ctx context.Context, c census, pkg string, r uninstallRequest) (*departure, error) {
	install := c.installs[pkg]
	d := &departure{Package: pkg, Goes: []catalogs.Object{}, Stays: []staying{}, csvs: install.CSVs}
	d.subs = slices.DeleteFunc(slices.Clone(c.subs), func(s *subscription) bool { return s.Spec.Package != pkg })
	d.Subscriptions = names(d.subs)
	for _, part := range install.Parts {
		if part.Object.Kind != crdKind {
			continue
		}
		found, err := a.resourcesOf(ctx, part, install.Targets, r)
		if err != nil && (r.resources || r.crds) {
			return nil, refusal("the custom resources of %s cannot be listed; nothing was changed", part.Object.Name).Because(finding.From(err, "", ""))
		} else if err != nil {
			found.Unread = finding.From(err, "", "").Summary()
		}
		d.CustomResources = append(d.CustomResources, found)
	}
	d.sort(install.Parts, r)
	if len(install.CSVs) > 0 && (len(d.subs) == 0 || statusOf(d.subs[0]).ready) {
		return d, nil
	}
	return d, d.checkFinalizers()
}

// addLeftCRDs gives an install whose CSV is gone the CRDs that still have its label.
func (a *app) addLeftCRDs(ctx context.Context, namespace, pkg string, install *catalogs.InstallStatus) error {
	label := render.ComponentLabel(pkg, namespace)
	if len(install.CSVs) > 0 || len(validation.IsQualifiedName(label)) > 0 {
		return nil
	}
	object := catalogs.Object{Group: apiextensionsv1.GroupName, Version: apiextensionsv1.SchemeGroupVersion.Version, Kind: crdKind}
	crds, err := kube.Holding[metadata](a.client, object).ListMetadata(ctx, kube.Query{Labels: label})
	if apierrors.IsForbidden(err) {
		a.say("warning: you may not list CRDs, so any that %s has left stay", pkg)
		return nil
	} else if err != nil || len(crds) == 0 {
		return err
	}
	csvs, err := a.client.CSVs.List(ctx, kube.Query{Labels: "!" + v1alpha1.CopiedLabelKey})
	if err != nil {
		return refusal("it cannot be told who else uses the CRDs that %s has left; nothing was changed", pkg).Because(finding.From(err, "", ""))
	}
	used := map[string]bool{}
	for _, csv := range csvs {
		for _, crd := range slices.Concat(csv.Spec.CRDs.Owned, csv.Spec.CRDs.Required) {
			used[crd.Name] = true
		}
	}
	for _, crd := range crds {
		object.Name = crd.Name
		// Another label may be that of an operator which is between two CSVs.
		shared := used[crd.Name] || len(render.ComponentLabels(crd)) > 1
		install.Parts = append(install.Parts, catalogs.Part{Object: object, Lasting: true, Shared: shared})
	}
	return nil
}

// resourcesOf finds the objects of a CRD, and which of them are to go.
func (a *app) resourcesOf(ctx context.Context, part catalogs.Part, targets []string, r uninstallRequest) (*resources, error) {
	out := &resources{CRD: part.Object.Name}
	crd, err := kube.Holding[apiextensionsv1.CustomResourceDefinition](a.client, part.Object).Find(ctx, "", out.CRD)
	if crd == nil {
		return out, err
	}
	// The storage version needs no conversion webhook.
	version := ""
	for _, v := range crd.Spec.Versions {
		if v.Served && (v.Storage || version == "") {
			version = v.Name
		}
	}
	out.client = kube.Of[metadata](a.client, schema.GroupVersionKind{Group: crd.Spec.Group, Version: version, Kind: crd.Spec.Names.Kind}, crd.Spec.Names.Plural)
	all, err := out.client.ListMetadata(ctx, kube.Query{})
	for _, o := range all {
		watched := slices.Contains(targets, o.Namespace) || slices.Contains(targets, corev1.NamespaceAll)
		if o.Namespace == "" {
			watched = !part.Shared
		}
		if r.crds && !part.Shared || (r.crds || r.resources) && watched && !r.spareShared {
			out.doomed = append(out.doomed, o)
		}
	}
	out.Deleted, out.Kept = len(out.doomed), len(all)-len(out.doomed)
	return out, err
}

// sort decides what goes and what stays.
func (d *departure) sort(parts []catalogs.Part, r uninstallRequest) {
	inUse := slices.ContainsFunc(d.CustomResources, func(c *resources) bool { return c.Kept > 0 || c.Unread != "" })
	for _, part := range parts {
		reason := ""
		switch isCRD := part.Object.Kind == crdKind; {
		case !part.Lasting:
		case part.Shared:
			reason = "another operator uses it"
		case isCRD && !r.crds:
			reason = "--delete-crds deletes it"
		case !isCRD && inUse:
			reason = "what the custom resources stand for may use it"
		default:
			d.lasting = append(d.lasting, part.Object)
		}
		if reason == "" {
			d.Goes = append(d.Goes, part.Object)
		} else {
			d.Stays = append(d.Stays, staying{part.Object, reason})
		}
	}
}

// checkFinalizers fails if custom resources would wait for the operator, which does not run.
func (d *departure) checkFinalizers() error {
	for _, c := range d.CustomResources {
		if i := slices.IndexFunc(c.doomed, func(o *metadata) bool { return len(o.Finalizers) > 0 }); i >= 0 {
			return refusal("%s does not run, so it cannot clean up after its custom resources; nothing was changed", d.Package).Because(c.held(c.doomed[i]))
		}
	}
	return nil
}

func (c *resources) held(o *metadata) *finding.Finding {
	return finding.New("", finding.Ref(c.client.Type().Kind, o.Namespace, o.Name), "has the finalizers %s", finding.List(o.Finalizers)).
		WithRemedy("get the operator to run, or clean up by hand and remove the finalizers; then run this command again")
}

func (r *removal) describe(line lineWriter, verb string) {
	line("In namespace %s, davit %s:", r.Namespace, verb)
	for _, d := range r.Operators {
		line("  remove %s", d.Package)
		for _, c := range d.CustomResources {
			if c.Deleted > 0 {
				line("    - %s of %s", count(c.Deleted, "custom resource"), c.CRD)
			}
		}
		for _, name := range d.Subscriptions {
			line("    - %s", finding.Ref("Subscription", r.Namespace, name))
		}
		for _, o := range d.Goes {
			line("    - %s", ref(o))
		}
	}
	line("These stay:")
	for _, d := range r.Operators {
		for _, s := range d.Stays {
			line("  %s%s: %s", ref(s.Object), d.holding(s.Object), s.Reason)
		}
	}
	for _, pkg := range r.Unneeded {
		line("  the dependency %s, which nothing needs any more: --with-dependencies removes it", pkg)
	}
	line("  the namespace and its OperatorGroup")
}

// holding tells what a CRD that stays will have.
func (d *departure) holding(o catalogs.Object) string {
	for _, c := range d.CustomResources {
		switch {
		case o.Kind != crdKind || c.CRD != o.Name:
		case c.Unread != "":
			return fmt.Sprintf(", with its custom resources (not counted: %s)", c.Unread)
		default:
			return ", with " + count(c.Kept, "custom resource")
		}
	}
	return ""
}
