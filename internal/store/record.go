package store

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
)

const (
	recordFormat   = 1
	keyRecord      = "record"
	keptRevisions  = 5
	keptRejections = 50
	labelNamespace = davit.Prefix + "namespace"
)

// Record is what was installed of one package in one namespace. It outlives
// the Subscription, its plans and its CSVs, and goes a while after the last of those.
type Record struct {
	Format    int    `json:"format"`
	Namespace string `json:"namespace"`
	Package   string `json:"package"`
	// Revisions are the latest few, oldest first.
	Revisions []Revision `json:"revisions"`
	// Rejected are the versions that were rolled back since the last fresh install.
	Rejected []Rejection `json:"rejected,omitempty"`
}

// Rejection is a version that was rolled back.
type Rejection struct {
	CSV     string `json:"csv"`
	Version string `json:"version"`
	// Cause is what was wrong with it, if that was known.
	Cause string `json:"cause,omitempty"`
	// Automatic means that it missed its deadline.
	Automatic bool `json:"automatic,omitempty"`
	// Move is the annotation that the Subscription had. If that led to this version, it is spent.
	Move string `json:"move,omitempty"`
}

// Revision is one bundle that a plan installed, or that was found running.
type Revision struct {
	// Number counts from 1, and is never used twice.
	Number           int         `json:"number"`
	CSV              string      `json:"csv"`
	Version          string      `json:"version"`
	Digest           string      `json:"digest"`
	Replaces         string      `json:"replaces,omitempty"`
	Catalog          string      `json:"catalog"`
	CatalogNamespace string      `json:"catalogNamespace"`
	Channel          string      `json:"channel"`
	Plan             string      `json:"plan"`
	PlanUID          types.UID   `json:"planUID"`
	Time             metav1.Time `json:"time"`

	// CSVUID ties the revision to the object that was installed or adopted.
	CSVUID types.UID       `json:"csvUID,omitempty"`
	Action catalogs.Action `json:"action,omitempty"`
	// Undoes is set on a rollback, unless it only went along with another.
	Undoes *Rejection `json:"undoes,omitempty"`
}

// add numbers revision and appends it.
func (r *Record) add(revision Revision) {
	revision.Number = r.Latest().Number + 1
	passed := r.passedBy(revision)
	r.Revisions = append(r.Revisions, revision)
	r.Revisions = r.Revisions[max(0, len(r.Revisions)-keptRevisions):]
	r.Rejected = slices.DeleteFunc(r.Rejected, func(old Rejection) bool {
		return revision.Action == catalogs.ActionInstall || old.CSV == revision.CSV || revision.Undoes != nil && old.CSV == revision.Undoes.CSV
	})
	if revision.Undoes != nil {
		r.Rejected = append(append(r.Rejected, passed...), *revision.Undoes)
		r.Rejected = r.Rejected[max(0, len(r.Rejected)-keptRejections):]
	}
}

// passedBy returns the versions that a rollback goes back past. Unless they are
// rejected too, the next upgrade would undo part of it at once.
func (r *Record) passedBy(rollback Revision) []Rejection {
	if rollback.Undoes == nil {
		return nil
	}
	var passed []Rejection
	for _, then := range r.Revisions {
		known := func(other Rejection) bool { return other.CSV == then.CSV }
		if older(rollback.Version, then.Version) && older(then.Version, rollback.Undoes.Version) &&
			!slices.ContainsFunc(r.Rejected, known) && !slices.ContainsFunc(passed, known) {
			passed = append(passed, Rejection{CSV: then.CSV, Version: then.Version})
		}
	}
	return passed
}

func older(a, b string) bool {
	x, errA := semver.Parse(a)
	y, errB := semver.Parse(b)
	return errA == nil && errB == nil && x.LT(y)
}

// Latest returns the newest revision, which is zero in an empty record.
func (r *Record) Latest() Revision {
	if len(r.Revisions) == 0 {
		return Revision{}
	}
	return r.Revisions[len(r.Revisions)-1]
}

// Record returns the record of a package, which is empty if there is none.
func (s *Store) Record(ctx context.Context, namespace, pkg string) (*Record, error) {
	record, _, err := s.record(ctx, namespace, pkg)
	if apierrors.IsNotFound(err) {
		return &Record{}, nil
	}
	return record, err
}

// Append adds a revision and numbers it. Doing so again for the same plan
// changes nothing.
func (s *Store) Append(ctx context.Context, namespace, pkg string, revision Revision) error {
	record, secret, err := s.record(ctx, namespace, pkg)
	if err != nil || revision.PlanUID != "" && record.Latest().PlanUID == revision.PlanUID {
		return err
	}
	record.add(revision)
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	secret.Data = map[string][]byte{keyRecord: data}
	if secret.ResourceVersion == "" {
		return s.Cached.Create(ctx, secret)
	}
	return s.Cached.Update(ctx, secret)
}

// record returns a record with its Secret, both new if need be. NotFound means
// that the namespace does not exist.
func (s *Store) record(ctx context.Context, namespace, pkg string) (*Record, *corev1.Secret, error) {
	var ns corev1.Namespace
	if err := s.Cached.Get(ctx, client.ObjectKey{Name: namespace}, &ns); err != nil {
		return nil, nil, err
	}
	// By UID, so that a new namespace inherits nothing from its namesake.
	name := "davit-record-" + digest([]byte(string(ns.UID) + "/" + pkg))[:32]
	secret := &corev1.Secret{}
	err := s.Cached.Get(ctx, s.key(name), secret)
	if apierrors.IsNotFound(err) {
		secret.Type = davit.Prefix + StoredRecord
		secret.ObjectMeta = metav1.ObjectMeta{
			Name:            name,
			Namespace:       s.Namespace,
			Labels:          map[string]string{LabelStored: StoredRecord, labelNamespace: namespace},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: ns.Name, UID: ns.UID}},
		}
		return &Record{Format: recordFormat, Namespace: namespace, Package: pkg}, secret, nil
	}
	if err != nil {
		return nil, nil, err
	}
	record, err := decodeRecord(secret)
	return record, secret, err
}

func decodeRecord(secret *corev1.Secret) (*Record, error) {
	var record Record
	err := json.Unmarshal(secret.Data[keyRecord], &record)
	if err == nil && record.Format != recordFormat {
		err = fmt.Errorf("it has format %d, and this version of davit reads format %d", record.Format, recordFormat)
	}
	if err != nil {
		return nil, finding.New(finding.RecordUnreadable, finding.Ref("Secret", secret.Namespace, secret.Name), "is not a readable record: %v", err).
			WithRemedy("run the davit that wrote it, or delete it to forget that operator's history")
	}
	return &record, nil
}

func (s *Store) records(ctx context.Context, labels client.MatchingLabels) ([]*Record, error) {
	var secrets corev1.SecretList
	if err := s.Cached.List(ctx, &secrets, client.InNamespace(s.Namespace), labels); err != nil {
		return nil, err
	}
	var records []*Record
	for i := range secrets.Items {
		record, err := decodeRecord(&secrets.Items[i])
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}
