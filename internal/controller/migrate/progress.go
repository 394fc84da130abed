package migrate

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/apply"
)

const (
	progressFormat = 1
	progressKey    = "progress"
)

// progress lets another manager carry on. It is not kept on the CRD, where
// each write would be large, and a token would give away an object's name.
type progress struct {
	Format int `json:"format"`
	// Generation and Older are those of the CRD, as davit first saw them at Since.
	Generation int64     `json:"generation"`
	Older      []string  `json:"older,omitempty"`
	Since      time.Time `json:"since"`
	// Continue is the token of the first page that is left, and Seen counts the objects before it.
	Continue string `json:"continue,omitempty"`
	Seen     int    `json:"seen"`
	Done     bool   `json:"done,omitempty"`
}

// readProgress returns none for what it cannot read: starting over loses nothing.
func readProgress(text string) progress {
	var p progress
	if json.Unmarshal([]byte(text), &p) != nil || p.Format != progressFormat {
		return progress{}
	}
	return p
}

func (m *migration) holder() *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: "davit-migration-" + string(m.crd.UID), OwnerReferences: []metav1.OwnerReference{{
			APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition", Name: m.crd.Name, UID: m.crd.UID,
		}}},
	}
}

func (m *migration) load(ctx context.Context) (progress, error) {
	holder := m.holder()
	err := m.Direct.Get(ctx, client.ObjectKeyFromObject(holder), holder)
	return readProgress(holder.Data[progressKey]), client.IgnoreNotFound(err)
}

func (m *migration) save(ctx context.Context, p progress) error {
	text, _ := json.Marshal(p) // Strings, numbers and the present time always encode.
	holder := m.holder()
	holder.Data = map[string]string{progressKey: string(text)}
	return apply.Writer{Cached: m.Direct, Direct: m.Direct}.Apply(ctx, holder)
}

func (m *migration) forget(ctx context.Context) error {
	holder := m.holder()
	err := m.Direct.Get(ctx, client.ObjectKeyFromObject(holder), holder)
	if err == nil {
		err = m.Direct.Delete(ctx, holder)
	}
	return client.IgnoreNotFound(err)
}
