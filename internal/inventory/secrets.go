package inventory

import (
	"bytes"
	"encoding/json"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/render"
)

// masked returns two versions of a Secret that tell which values change, and no
// more. Even a hash would give a short password away. before may be nil.
func masked(before, after render.Resource) (_, _ render.Resource) {
	old, next := asSecret(before), asSecret(after)
	for key := range old.Data {
		old.StringData[key] = "(hidden)"
	}
	for key, value := range next.Data {
		next.StringData[key] = "(hidden)"
		if was, had := old.Data[key]; had && !bytes.Equal(was, value) {
			next.StringData[key] = "(hidden, changed)"
		}
	}
	if old.Data, next.Data = nil, nil; before == nil {
		return nil, next
	}
	return old, next
}

// asSecret returns a copy that has all its values in Data.
func asSecret(r render.Resource) *corev1.Secret {
	var decoded corev1.Secret
	data, _ := json.Marshal(r)         // API objects always encode.
	_ = json.Unmarshal(data, &decoded) // Preflight tells of a malformed one.
	secret := &corev1.Secret{
		TypeMeta: decoded.TypeMeta, ObjectMeta: decoded.ObjectMeta, Type: decoded.Type, Immutable: decoded.Immutable,
		Data: map[string][]byte{}, StringData: map[string]string{},
	}
	maps.Copy(secret.Data, decoded.Data)
	for key, value := range decoded.StringData {
		secret.Data[key] = []byte(value)
	}
	return secret
}
