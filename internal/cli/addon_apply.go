package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/cli/kube"
)

// addonRequest is what the flags of addon apply ask for.
type addonRequest struct {
	// path is a directory, a file, "-" or empty.
	path               string
	configMap, account string
	image              davit.AddonImage
	dependsOn          []string
	prune              davit.PrunePolicy
	// given tells whether a flag was passed. What the others set stays as it is.
	given func(flag string) bool
}

func (a *app) addonApplyCommand() *cobra.Command {
	var r addonRequest
	cmd := &cobra.Command{
		Use:   "apply NAME [DIR|FILE|-]",
		Short: "Check a set of manifests, and have it kept applied",
		Long: `Apply checks all the manifests against the cluster, and writes nothing if any is
refused. Otherwise it stores them in the cluster as the add-on's next revision,
and waits until every object is healthy. Objects that an earlier revision had and
this one lacks are then deleted.

Settings that no flag gives stay as they are, and so do the manifests.`,
		Example: `  davit addon apply registry ./registry
  kubectl kustomize ./metrics-server | davit addon apply metrics-server -
  davit addon apply console --image registry.example/console:1.2 --depends-on registry
  davit addon apply registry ./registry --dry-run`,
		Args: addonArguments("DIR"),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) == 1 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.firstArgument(a.addonNames)(cmd, args, prefix)
		},
		PreRunE: func(cmd *cobra.Command, args []string) error {
			r.path, r.given = strings.Join(args[1:], ""), cmd.Flags().Changed
			return r.check()
		},
		RunE: a.connected(func(ctx context.Context, args []string) error { return a.applyAddon(ctx, args[0], r) }),
	}
	flags := cmd.Flags()
	a.namespaceFlag(cmd, "namespace for the objects that name none (default: default)")
	flags.StringVar(&r.configMap, "configmap", "", "take the manifests from the ConfigMap `NAMESPACE/NAME`")
	flags.StringVar(&r.image.Reference, "image", "", "take the manifests from an `image`, which the manager pulls")
	flags.StringVar(&r.image.Path, "path", "", "`directory` of the manifests in the image (default: /manifests)")
	flags.StringVar(&r.image.PullSecret, "pull-secret", "", "`name` of a pull secret in the manager's namespace")
	flags.StringSliceVar(&r.dependsOn, "depends-on", nil, "`add-ons` that must be ready first; an empty value removes them")
	flags.StringVar(&r.account, "service-account", "", "write with the rights of the account `NAMESPACE/NAME`; an empty value removes it")
	choiceFlag(cmd, &r.prune, "prune", "", "what is deleted once it leaves the set; Safe keeps CRDs, namespaces and volume claims", davit.PruneSafe, davit.PruneAll, davit.PruneNone)
	completeFlag(cmd, "depends-on", a.completer(a.addonNames))
	a.dryRunFlag(cmd)
	a.fullFlag(cmd)
	a.changeFlags(cmd)
	return cmd
}

func (r addonRequest) check() error {
	sources := slices.DeleteFunc([]string{r.path, r.configMap, r.image.Reference}, func(s string) bool { return s == "" })
	switch {
	case len(sources) > 1:
		return errors.New("give only one of DIR, --configmap and --image")
	case r.given("image") && r.image.Reference == "", r.given("configmap") && r.configMap == "":
		return errors.New("the source is empty")
	case r.image.Reference == "" && r.image != davit.AddonImage{}:
		return errors.New("--path and --pull-secret need --image")
	}
	for flag, value := range map[string]string{"configmap": r.configMap, "service-account": r.account} {
		name := namespacedName(value)
		if value != "" && len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
			return fmt.Errorf("--%s %q is not NAMESPACE/NAME", flag, value)
		}
	}
	for _, name := range r.dependsOn {
		if err := checkAddonName(name); err != nil {
			return fmt.Errorf("--depends-on: %w", err)
		}
	}
	return nil
}

func namespacedName(text string) davit.NamespacedName {
	namespace, name, _ := strings.Cut(text, "/")
	return davit.NamespacedName{Namespace: namespace, Name: name}
}

// over returns a spec with the changes that were asked for. A new source has no digest yet.
func (r addonRequest) over(spec davit.AddonSpec, namespace string) davit.AddonSpec {
	if r.path != "" || r.configMap != "" || r.image.Reference != "" {
		spec.Digest, spec.Source = "", davit.AddonSource{ConfigMap: namespacedName(r.configMap), Image: r.image}
	}
	if r.given("depends-on") {
		spec.DependsOn = slices.Compact(slices.Sorted(slices.Values(r.dependsOn)))
	}
	if r.given("service-account") {
		spec.ServiceAccount = namespacedName(r.account)
	}
	spec.Namespace, spec.Prune = cmp.Or(namespace, spec.Namespace), cmp.Or(r.prune, spec.Prune)
	return spec
}

// readManifests reads a directory, a file, or with "-" the standard input.
func (a *app) readManifests(path string) (*addon.Content, error) {
	name, from := "standard input", a.in
	if path != "-" {
		open, err := os.Open(path)
		if failed, is := errors.AsType[*fs.PathError](err); is {
			return nil, refusal("cannot read %s: %v", path, failed.Err)
		}
		defer open.Close()
		if info, err := open.Stat(); err == nil && info.IsDir() {
			return addon.ReadDir(os.DirFS(path), path)
		}
		name, from = path, open
	}
	file, err := addon.ReadFile(name, from)
	if err != nil {
		return nil, err
	}
	return addon.Read(name, file)
}

func (a *app) applyAddon(ctx context.Context, name string, r addonRequest) (err error) {
	var upload *addon.Content
	if r.path != "" {
		if upload, err = a.readManifests(r.path); err != nil {
			return err
		}
	}
	x, err := a.addons().Find(ctx, "", name)
	if err != nil {
		return err
	}
	if x == nil {
		x = &davit.Addon{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	spec := r.over(x.Spec, a.namespace)
	if upload == nil && spec.Digest == "" && spec.Source == (davit.AddonSource{}) {
		return refusal("there is no add-on %s yet, so it needs manifests", name).WithRemedy("give a directory, a file, or - for the standard input")
	}
	return a.changeAddon(ctx, x, spec, upload)
}

// changeAddon previews a spec and, unless that is refused, gives it to x, which need not exist. upload may be nil.
func (a *app) changeAddon(ctx context.Context, x *davit.Addon, spec davit.AddonSpec, upload *addon.Content) error {
	if x.DeletionTimestamp != nil {
		return refusal("add-on %s is being removed", x.Name).WithRemedy("wait until it is gone; `davit explain addon/%s` says what is left", x.Name)
	}
	asked := catalogs.AddonPreviewSpec{Addon: spec}
	if upload != nil {
		asked.Upload = base64.StdEncoding.EncodeToString(upload.Packed)
	}
	p, err := a.previewAddon(ctx, x.Name, asked)
	if err != nil {
		return err
	}
	if err := p.refused("add-on %s is refused; nothing was changed", x.Name); err != nil {
		return err
	}
	if a.dryRun {
		return a.printAddonPlan(x.Name, p)
	}
	spec.Digest = p.Digest
	if err := a.agreeToAddonPlan(ctx, x.Name, p, "Apply it?"); err != nil {
		return err
	}
	undo, err := a.storeUpload(ctx, x.Name, p.StoreNamespace, upload)
	if err != nil {
		return err
	}
	if x, err = a.putAddon(ctx, x, spec); err != nil {
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) { // After any other error, it may have been written.
			undo()
		}
		return err
	}
	if state, _ := addon.State(x); state == davit.AddonBlocked { // The preview has shown that its cause is gone.
		return a.finishAddon(ctx, x, addonRecheck)
	}
	return a.finishAddon(ctx, x, addonGrace)
}

// storeUpload returns what takes the manifests away again, if they were not there before.
func (a *app) storeUpload(ctx context.Context, name, namespace string, upload *addon.Content) (undo func(), _ error) {
	if upload == nil {
		return func() {}, nil
	}
	secrets, secret := kube.Of[corev1.Secret](a.client, corev1.SchemeGroupVersion.WithKind("Secret"), "secrets"), upload.Secret(namespace, name)
	if stored, err := secrets.Find(ctx, namespace, secret.Name); stored != nil && err == nil {
		return func() {}, nil
	}
	err := secrets.Create(ctx, secret)
	if apierrors.IsAlreadyExists(err) {
		return func() {}, nil
	}
	return func() { _ = secrets.Delete(ctx, secret) }, err // The error that led here is the one to tell.
}

// putAddon creates x, or changes its spec unless someone else has since it was read.
func (a *app) putAddon(ctx context.Context, x *davit.Addon, spec davit.AddonSpec) (*davit.Addon, error) {
	if x.UID == "" {
		x.Spec = spec
		return x, a.addons().Create(ctx, x)
	}
	if equality.Semantic.DeepEqual(x.Spec, spec) {
		return x, nil
	}
	changed, err := a.addons().ReplaceSpec(ctx, x, spec)
	if err != nil {
		if now, _ := a.addons().Find(ctx, "", x.Name); now != nil && (now.UID != x.UID || now.Generation != x.Generation) {
			return nil, refusal("someone else changed add-on %s meanwhile", x.Name).WithRemedy("run the command again")
		}
	}
	return changed, err
}
