package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	imagename "github.com/google/go-containerregistry/pkg/name"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/cli/kube"
	"github.com/davit/davit/internal/source/upload"
)

func (a *app) catalogAddCommand() *cobra.Command {
	var priority int
	cmd := &cobra.Command{
		Use:   "add [NAME] DIR|IMAGE",
		Short: "Add a catalog from a directory or an image",
		Long: `Add makes a CatalogSource and waits until it has loaded. DIR holds a file-based
catalog, bundles or package manifests, and is uploaded in ConfigMaps, so it needs
no registry. NAME defaults to the directory's. IMAGE needs a NAME, and starts with
its registry.

Adding a NAME again replaces its content.`,
		Example: `  davit catalog add ./operators
  davit catalog add team ./catalog -n team-a
  davit catalog add vendor registry.example.com/catalog:v2 --priority 10`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return arguments("DIR")(cmd, args)
			}
			return arguments("NAME", "DIR or IMAGE")(cmd, args)
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	cmd.RunE = a.connected(func(ctx context.Context, args []string) error {
		if cmd.Flags().Changed("priority") {
			return a.addCatalog(ctx, args, &priority)
		}
		return a.addCatalog(ctx, args, nil)
	})
	a.namespaceFlag(cmd, catalogNamespaceUsage)
	cmd.Flags().IntVar(&priority, "priority", 0, "rank among catalogs that have the same package; the highest wins")
	a.changeFlags(cmd)
	return cmd
}

// catalogContent turns the arguments of catalog add into a source and its chunks.
func catalogContent(namespace string, args []string) (*v1alpha1.CatalogSource, []*corev1.ConfigMap, error) {
	name, from := args[0], args[len(args)-1]
	info, err := os.Stat(from)
	image := err != nil && isImage(from)
	switch {
	case image && len(args) == 1:
		return nil, nil, refusal("%s is no directory, and an image needs a name", from).WithRemedy("run `davit catalog add NAME %s`", from)
	case err != nil && !image:
		return nil, nil, refusal("%s is neither a directory (%v) nor an image that starts with its registry", from, errors.Unwrap(err))
	case err == nil && !info.IsDir():
		return nil, nil, refusal("%s is not a directory", from).WithRemedy("pass the directory that holds the catalog")
	case len(args) == 1:
		abs, err := filepath.Abs(from)
		if err != nil {
			return nil, nil, err
		}
		name = strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(filepath.Base(abs)))
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, nil, refusal("%q cannot be the name of a catalog", name).
			WithRemedy("give a NAME of lower-case letters, digits, dots and dashes: `davit catalog add NAME %s`", shellWord(from))
	}
	if !image {
		return upload.Pack(from, namespace, name)
	}
	return &v1alpha1.CatalogSource{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: from},
	}, nil, nil
}

// isImage asks for a registry, or every mistyped path would be an image on Docker Hub.
func isImage(s string) bool {
	ref, err := imagename.ParseReference(s, imagename.WithDefaultRegistry(""))
	return err == nil && ref.Context().RegistryStr() != "" && !strings.HasPrefix(s, ".")
}

func (a *app) addCatalog(ctx context.Context, args []string, priority *int) error {
	want, chunks, err := catalogContent(a.catalogNamespace(ctx), args)
	if err != nil {
		return err
	}
	source, err := a.putCatalog(ctx, want, chunks, priority)
	if err != nil {
		return err
	}
	s := summarizeCatalog(source)
	if !a.noWait {
		if s, err = a.awaitCatalog(ctx, source); err != nil {
			return err
		}
		a.showFaults(s)
	}
	return a.result(s, func(p *page) {
		if s.State == catalogLoaded {
			p.line("Catalog %s/%s is loaded: %s.", s.Namespace, s.Name, s.Message)
		} else {
			p.line("Catalog %s/%s is added. See whether it loads with `davit catalog list -n %s`.", s.Namespace, s.Name, s.Namespace)
		}
	})
}

// putCatalog makes the source of want's name have its content.
func (a *app) putCatalog(ctx context.Context, want *v1alpha1.CatalogSource, chunks []*corev1.ConfigMap, priority *int) (*v1alpha1.CatalogSource, error) {
	source, err := a.ensureCatalog(ctx, want, priority)
	if err != nil {
		return nil, err
	}
	// The new chunks go in before the spec names them and the old go after, so
	// that the spec never names what is not there.
	stale, err := a.uploadChunks(ctx, source, chunks)
	if err != nil {
		return nil, err
	}
	if source, err = a.repoint(ctx, source, want, priority); err != nil {
		return nil, err
	}
	for _, chunk := range stale {
		if err := a.client.ConfigMaps.Delete(ctx, chunk); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return source, nil
}

// ensureCatalog returns the source of want's name. A new one is created at
// once, so that no chunk is ever without an owner.
func (a *app) ensureCatalog(ctx context.Context, want *v1alpha1.CatalogSource, priority *int) (*v1alpha1.CatalogSource, error) {
	source, err := a.client.CatalogSources.Get(ctx, want.Namespace, want.Name)
	if apierrors.IsNotFound(err) {
		source = want.DeepCopy()
		if priority != nil {
			source.Spec.Priority = *priority
		}
		return source, a.client.CatalogSources.Create(ctx, source)
	}
	if err != nil {
		return nil, err
	}
	if source.Spec.SourceType == want.Spec.SourceType {
		return source, nil
	}
	a.say("Catalog %s/%s exists, and its content is to be replaced. It now comes from: %s", source.Namespace, source.Name, summarizeCatalog(source).origin())
	return source, a.confirm(ctx, "Replace it?")
}

// uploadChunks creates the chunks that are missing, and returns those of earlier uploads.
func (a *app) uploadChunks(ctx context.Context, source *v1alpha1.CatalogSource, chunks []*corev1.ConfigMap) ([]*corev1.ConfigMap, error) {
	if len(chunks) == 0 && source.Spec.SourceType != davit.SourceTypeUpload {
		return nil, nil
	}
	stale, err := a.client.ConfigMaps.List(ctx, kube.Query{Namespace: source.Namespace, Labels: labels.Set(upload.Labels(source.Name)).String()})
	if err != nil {
		return nil, err
	}
	owner := upload.OwnerReference(source)
	for n, chunk := range chunks {
		if i := slices.Index(names(stale), chunk.Name); i >= 0 {
			old := stale[i]
			stale = slices.Delete(stale, i, i+1)
			if slices.Contains(old.OwnerReferences, owner) {
				continue
			}
			// Its source was removed, so the garbage collector is about to take it.
			if err := a.client.ConfigMaps.Delete(ctx, old); err != nil && !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
		a.say("Uploading part %d of %d", n+1, len(chunks))
		chunk.OwnerReferences = []metav1.OwnerReference{owner}
		if err := ignoreExists(a.client.ConfigMaps.Create(ctx, chunk)); err != nil {
			return nil, err
		}
	}
	return stale, nil
}

// repoint gives source the content of want, and keeps its other settings.
func (a *app) repoint(ctx context.Context, source, want *v1alpha1.CatalogSource, priority *int) (*v1alpha1.CatalogSource, error) {
	// In a merge patch, null removes a field.
	patch := struct {
		SourceType v1alpha1.SourceType `json:"sourceType"`
		ConfigMap  *string             `json:"configMap"`
		Image      *string             `json:"image"`
		Address    *string             `json:"address"`
		Priority   *int                `json:"priority,omitempty"`
	}{SourceType: want.Spec.SourceType, Priority: priority}
	if want.Spec.Image != "" {
		patch.Image = &want.Spec.Image
	} else {
		patch.ConfigMap = &want.Spec.ConfigMap
	}
	// A source that has seen this image before has to look its tag up again.
	var annotations map[string]*string
	if patch.Image != nil && *patch.Image == source.Spec.Image && source.Status.Conditions != nil {
		annotations = map[string]*string{davit.AnnotationRefresh: new(time.Now().UTC().Format(time.RFC3339Nano))}
	}
	return a.client.CatalogSources.Patch(ctx, source, kube.Patch{Annotations: annotations, Spec: patch})
}

// awaitCatalog shows progress until source has loaded, or has failed to.
func (a *app) awaitCatalog(ctx context.Context, source *v1alpha1.CatalogSource) (catalogSummary, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	updates := a.client.CatalogSources.Watch(ctx, kube.Query{Namespace: source.Namespace, Name: source.Name})
	name := source.Namespace + "/" + source.Name
	a.say("Waiting for catalog %s to load", name)
	var s catalogSummary
	var trouble string
	for {
		var update kube.Update[v1alpha1.CatalogSource]
		select {
		case <-ctx.Done():
			return s, refusal("%v", context.Cause(ctx)).Because(refusal("catalog %s: %s", name, cmp.Or(trouble, s.Message))).
				WithRemedy("the cluster carries on; see how far it is with `davit catalog list -n %s`", source.Namespace)
		case update = <-updates:
		}
		if err := a.watchTrouble(update.Err, &trouble); err != nil {
			return s, err
		}
		if update.Err != nil {
			continue
		}
		now := update.Objects[source.UID]
		if now == nil {
			return s, refusal("catalog %s was deleted while waiting for it", name)
		}
		before := s.Message
		switch s = summarizeCatalog(now); {
		case s.State == catalogLoaded:
			return s, nil
		case s.State == catalogFailed:
			a.showFaults(s)
			return s, refusal("catalog %s did not load: %s", name, s.Message).
				WithRemedy("add it again once that is fixed, or take it away with `davit catalog remove %s -n %s`", source.Name, source.Namespace)
		case s.Message != before && before != "": // The first may date from the middle of the upload.
			a.say("%s: %s", name, s.Message)
		}
	}
}
