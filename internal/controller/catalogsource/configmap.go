package catalogsource

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source"
	"github.com/davit/davit/internal/source/configmap"
	"github.com/davit/davit/internal/source/unpack"
)

// configMapFile is a v1 ConfigMap with its name and data alone. The copy lets
// the last good content outlast a bad edit and a restart.
const configMapFile = "configmap.v1.json"

func (r *reader) configMap(ctx context.Context, o origin, store unpack.Store) (c content, err error) {
	if faults := validation.IsDNS1123Subdomain(o.configMap); len(faults) > 0 {
		return c, invalid("spec.configMap %q is not the name of a ConfigMap", o.configMap).
			WithRemedy("set it to a ConfigMap in namespace %s", o.key.Namespace)
	}
	cm, err := r.get(ctx, o.key.Namespace, o.configMap)
	if err != nil {
		return c, err
	}
	if cm == nil {
		return c, finding.New(finding.SourceConfigMapMissing, finding.Ref("ConfigMap", o.key.Namespace, o.configMap), "it does not exist").
			WithRemedy("create it, or correct spec.configMap")
	}
	c.configMap = &metav1.ObjectMeta{
		Namespace: cm.Namespace, Name: cm.Name, UID: cm.UID, ResourceVersion: cm.ResourceVersion, OwnerReferences: cm.OwnerReferences,
	}
	data, err := json.Marshal(corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: cm.Namespace, Name: cm.Name}, Data: cm.Data, BinaryData: cm.BinaryData})
	if err != nil {
		return c, err
	}
	size := int64(len(data))
	c.entry, err = store.Ensure(fmt.Sprintf("%s %x", configMapFile, sha256.Sum256(data)), unpack.Limits{Bytes: size, Entries: 1}, func(folder *unpack.Folder) error {
		return folder.Write(configMapFile, size, bytes.NewReader(data))
	})
	return c, err
}

func openConfigMap(entry unpack.Entry) (*source.Snapshot, error) {
	data, err := os.ReadFile(filepath.Join(entry.Files(), configMapFile))
	if err != nil {
		return nil, err
	}
	cm := &corev1.ConfigMap{}
	if err := json.Unmarshal(data, cm); err != nil {
		return nil, fmt.Errorf("its copy in the manager's cache is damaged: %w", err)
	}
	return configmap.Load(cm)
}
