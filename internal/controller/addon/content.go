package addon

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/addon"
	"github.com/davit/davit/internal/finding"
)

// uploadGrace is how long an upload may wait for the Addon to name it.
const uploadGrace = 10 * time.Minute

// content returns the manifests that the spec pins, from the store or else from
// their source. It returns nil while an image is being pulled.
func (p *pass) content(ctx context.Context) (*addon.Content, error) {
	spec, subject := p.addon.Spec, addon.Ref(p.addon.Name)
	pinned := addon.Pinned(spec, &p.addon.Status)
	if pinned != "" {
		content, err := p.storedContent(ctx, pinned)
		if content != nil || spec.Source == (davit.AddonSource{}) || finding.From(err, "", "").Code != finding.AddonContentMissing {
			return content, err
		}
	}
	content, err := p.fetch(ctx, spec.Source)
	switch {
	case content == nil:
		return nil, err
	case spec.Digest == "" && !p.preview && !addon.PinsItself(spec.Source):
		return nil, finding.New(finding.AddonDigestMismatch, subject, "has no spec.digest, so whoever can change its source would decide what is applied").
			WithRemedy("if the source is as it should be, set spec.digest to %s", content.Digest)
	case spec.Digest != "" && spec.Digest != content.Digest:
		return nil, finding.New(finding.AddonDigestMismatch, subject, "has a source whose manifests are not those of spec.digest").
			WithRemedy("restore the source or, if it is as it should be, set spec.digest to %s", content.Digest)
	case p.preview:
		return content, nil
	}
	if err := p.Direct.Create(ctx, content.Secret(p.Namespace, p.addon.Name)); client.IgnoreAlreadyExists(err) != nil {
		return nil, err
	}
	p.Images.forget(p.addon.Name)
	return content, nil
}

// storedContent returns a finding for content that is gone or damaged.
func (p *pass) storedContent(ctx context.Context, digest string) (*addon.Content, error) {
	var secret corev1.Secret
	key := client.ObjectKey{Namespace: p.Namespace, Name: addon.SecretName(p.addon.Name, digest)}
	switch err := p.Direct.Get(ctx, key, &secret); {
	case apierrors.IsNotFound(err):
		p.watchNamed(corev1.SchemeGroupVersion.WithKind("Secret"), key.Namespace, key.Name)
		return nil, finding.New(finding.AddonContentMissing, addon.Ref(p.addon.Name), "has the digest %s, whose manifests are not in the cluster", digest).
			WithRemedy("upload them with `davit addon apply %s DIR`, or give it a spec.source", p.addon.Name)
	case err != nil:
		return nil, err
	}
	content, err := addon.Unpack(secret.Data[addon.KeyContent])
	if err == nil && content.Digest == digest {
		return content, nil
	}
	damage := finding.New(finding.StoredBundleLost, finding.Ref("Secret", key.Namespace, key.Name), "does not hold the manifests that it is named after").
		WithRemedy("delete it, and apply the add-on again")
	if err != nil {
		damage.Message += ": " + err.Error()
	}
	return nil, damage
}

func (p *pass) fetch(ctx context.Context, source davit.AddonSource) (*addon.Content, error) {
	switch {
	case source.Image.Reference == "":
		return p.readConfigMap(ctx, source.ConfigMap)
	case p.preview:
		return p.Images.pull(ctx, p.addon.Name, source.Image)
	}
	content, err := p.Images.get(p.addon.Name, p.addon.Generation, source.Image)
	if content == nil && err == nil {
		p.awaited = finding.New(finding.InProgress, addon.Ref(p.addon.Name), "waits for the image %s", source.Image.Reference)
	}
	return content, err
}

func (p *pass) readConfigMap(ctx context.Context, name davit.NamespacedName) (*addon.Content, error) {
	ref := finding.Ref("ConfigMap", name.Namespace, name.Name)
	p.watchNamed(corev1.SchemeGroupVersion.WithKind("ConfigMap"), name.Namespace, name.Name)
	var source corev1.ConfigMap
	switch err := p.Direct.Get(ctx, client.ObjectKey(name), &source); {
	case apierrors.IsNotFound(err):
		return nil, finding.New(finding.AddonContentMissing, ref, "does not exist").WithRemedy("create it, or correct the source")
	case err != nil:
		return nil, err
	}
	data := map[string][]byte{}
	maps.Copy(data, source.BinaryData)
	for key, text := range source.Data {
		data[key] = []byte(text)
	}
	var files []addon.File
	for _, key := range slices.Sorted(maps.Keys(data)) {
		files = append(files, addon.File{Name: ref + ", key " + key, Data: data[key]})
	}
	return addon.Read(ref, files...)
}

// collect deletes the stored manifests that the history does not have. A removed Addon has none.
func (p *pass) collect(ctx context.Context) error {
	secrets := &metav1.PartialObjectMetadataList{}
	secrets.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if err := p.Direct.List(ctx, secrets, client.InNamespace(p.Namespace), client.MatchingLabels{addon.LabelContentOf: p.addon.Name}); err != nil {
		return err
	}
	for _, secret := range secrets.Items {
		holds := func(r davit.AddonRevision) bool { return addon.SecretName(p.addon.Name, r.Digest) == secret.Name }
		awaited := time.Since(secret.CreationTimestamp.Time) < uploadGrace && !slices.ContainsFunc(p.stored.Status.History, holds)
		if p.addon.DeletionTimestamp == nil && (awaited || slices.ContainsFunc(p.addon.Status.History, holds)) {
			continue
		}
		if err := p.Direct.Delete(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: secret.Name}}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
