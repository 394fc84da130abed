package store

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Install is the newest revision that installed or adopted a CSV.
type Install struct {
	Revision
	Package string
}

// Installs returns what the readable records of a namespace say, by the UID of
// the CSV. A name is no authority: anyone who may create a CSV can take that of
// an operator which was uninstalled.
func (s *Store) Installs(ctx context.Context, namespace string) (map[types.UID]Install, error) {
	var secrets corev1.SecretList
	labels := client.MatchingLabels{LabelStored: StoredRecord, labelNamespace: namespace}
	if err := s.Cached.List(ctx, &secrets, client.InNamespace(s.Namespace), labels, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	installs := map[types.UID]Install{}
	for i := range secrets.Items {
		record, unreadable := decodeRecord(&secrets.Items[i])
		if unreadable != nil {
			continue // Its own Subscription tells of that.
		}
		for _, revision := range record.Revisions {
			if known, found := installs[revision.CSVUID]; !found || known.Package == record.Package || known.Time.Before(&revision.Time) {
				installs[revision.CSVUID] = Install{revision, record.Package}
			}
		}
	}
	return installs, nil
}

// Concerns returns the namespace that a Secret is a record for.
func (s *Store) Concerns(secret metav1.Object) (namespace string, isRecord bool) {
	namespace = secret.GetLabels()[labelNamespace]
	return namespace, namespace != "" && secret.GetNamespace() == s.Namespace
}
