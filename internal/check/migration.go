package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

// MigrationWanted reads the annotation that asks for a migration.
func MigrationWanted(c *apiextensionsv1.CustomResourceDefinition) (bool, *finding.Finding) {
	value, found := c.Annotations[davit.AnnotationMigrate]
	if value = strings.TrimSpace(value); !found || value == "true" || value == "false" {
		return value == "true", nil
	}
	return false, finding.New(finding.InvalidAnnotation, crdRef(c), `has the malformed annotation %s: %.200q: it must be "true" or "false"`, davit.AnnotationMigrate, value).
		WithRemedy("correct or remove that annotation")
}

// migration is what must happen to the objects before a CRD can be replaced.
type migration struct {
	// dropped are stored versions that the new CRD lacks, and unconverted those
	// that it has but can no longer convert.
	dropped, unconverted []string
	// target is the version to store them in, or nil if the converter knows none that stays.
	target *apiextensionsv1.CustomResourceDefinitionVersion
	// moves is set unless target is the storage version already.
	moves bool
}

// migration returns nil if none is needed.
func (live *LiveCRD) migration(next *crd) *migration {
	m, wanted := &migration{}, version(next, storageVersion(next))
	if wanted == nil {
		return nil // The API server refuses such a CRD.
	}
	unconverts := hasWebhook(live.CRD) && !hasWebhook(next) && !live.Stored.Empty
	for _, name := range live.CRD.Status.StoredVersions {
		switch kept := schemaOf(version(next, name)); {
		case version(next, name) == nil:
			m.dropped = append(m.dropped, name)
		case unconverts && (narrowsSchema(kept, schemaOf(wanted)) || narrowsSchema(schemaOf(wanted), kept)):
			m.unconverted = append(m.unconverted, name)
		}
	}
	if len(m.dropped)+len(m.unconverted) == 0 {
		return nil
	}
	candidates := []string{storageVersion(live.CRD), wanted.Name}
	for _, v := range next.Spec.Versions {
		if v.Served && !unconverts {
			candidates = append(candidates, v.Name)
		}
	}
	for _, name := range candidates {
		if m.target == nil && version(next, name) != nil && !slices.Contains(m.unconverted, name) {
			m.target = version(live.CRD, name)
		}
	}
	if m.target == nil && (!hasWebhook(live.CRD) || live.Stored.Empty) {
		m.target = wanted
	}
	m.moves = m.target != nil && m.target.Name != storageVersion(live.CRD)
	return m
}

// checkMove finds what a new storage version would lose. Without a webhook, an
// object changes its version by changing its apiVersion alone.
func (c storedCheck) checkMove(ctx context.Context, next *crd) {
	m := c.live.migration(next)
	if m == nil || !m.moves || hasWebhook(c.live.CRD) {
		return
	}
	stored := &c.live.Stored
	stored.Move.Version = m.target.Name
	if err := c.measure(ctx, &stored.Move, c.readable(), schemaOf(m.target)); err != nil {
		stored.Err, stored.Blind = fmt.Errorf("version %s: %w", m.target.Name, err), true
	}
}

// obstacle says why the storage version cannot be moved, or returns nil.
func (m *migration) obstacle(live *LiveCRD) *finding.Finding {
	switch move := live.Stored.Move; {
	case m.target == nil:
		return finding.New(finding.MigrationFailed, "", "its conversion webhook knows no version that they could be rewritten in").
			WithRemedy("go through a version of the operator that has both the old and the new version of the CRD")
	case !m.moves:
		return nil
	case live.Converter.down() && !live.Stored.Empty:
		return finding.New(finding.ConversionUnavailable, "", "rewriting them takes its conversion webhook").Because(live.Converter.cause(live.CRD)).
			WithRemedy("bring back the server behind that Service")
	case live.Stored.Blind:
		return finding.New(finding.MigrationFailed, "", "they cannot be read: %v", live.Stored.Err).WithRemedy("list them with kubectl to see why")
	case move.Pruned.Count > 0:
		return finding.New(finding.MigrationFailed, "", "no webhook converts them, and %s lacks fields of %d: %s", move.Version, move.Pruned.Count, move.Pruned).
			WithRemedy("take those fields out of the objects")
	case move.Rejected.Count > 0:
		return finding.New(finding.MigrationFailed, "", "no webhook converts them, and %s rejects %d: %s", move.Version, move.Rejected.Count, move.Rejected).
			WithRemedy("change or delete those objects")
	}
	return nil
}

func storedVersionsKept(op *render.Operator, live *LiveCRD, next *crd) *finding.Finding {
	m := live.migration(next)
	if m == nil {
		return nil
	}
	f := finding.New(finding.StoredVersionRemoved, op.CSV.Name, "drops %s from the CRD %s, where objects may still be stored in it: risk of data loss",
		finding.List(m.dropped), next.Name)
	if len(m.dropped) == 0 {
		f = finding.New(finding.ConversionRemoved, op.CSV.Name, "has no conversion webhook for the CRD %s, where objects may still be stored as %s: risk of data loss",
			next.Name, finding.List(m.unconverted))
	}
	wanted, malformed := MigrationWanted(live.CRD)
	failed := apihelpers.FindCRDCondition(live.CRD, davit.ConditionMigrationFailed)
	switch obstacle := m.obstacle(live); {
	case obstacle != nil:
		return f.Because(obstacle)
	case malformed != nil:
		return f.Because(malformed)
	case !wanted:
		return f.WithRemedy("%s", m.steps(live.CRD))
	case failed != nil:
		return f.Because(finding.New(finding.MigrationFailed, "", "their migration fails: %s", failed.Message))
	}
	return f.WithRemedy("wait: davit rewrites them as %s, as %s asks, once nothing else is in the way", m.target.Name, davit.AnnotationMigrate)
}

func (m *migration) steps(live *crd) string {
	var first string
	switch {
	case version(live, m.target.Name) == nil:
		first = fmt.Sprintf("add %s to the CRD as its storage version, ", m.target.Name)
	case m.moves:
		first = fmt.Sprintf("make %s the CRD's storage version, ", m.target.Name)
	}
	return fmt.Sprintf("run `kubectl annotate crd %s %s=true --overwrite`, and davit will %srewrite every object as %s, take %s out of the CRD's status.storedVersions and go on; "+
		"or take those steps yourself", live.Name, davit.AnnotationMigrate, first, m.target.Name, finding.List(slices.Concat(m.dropped, m.unconverted)))
}

// StorageMove is the first step of a migration out of the storage version. The
// rest needs no bundle, and follows from the CRD alone.
type StorageMove struct {
	// CRD is the live one, resource version and all, with Version as its storage version.
	CRD     *apiextensionsv1.CustomResourceDefinition
	Version string
	// As is the group whose account must write it, or zero.
	As tenancy.Group
}

// StorageMoves returns those that were asked for and are safe. They cannot be
// undone, so there are none while anything but a migration blocks the plan.
func (in *Input) StorageMoves() []StorageMove {
	var moves []StorageMove
	for _, op := range in.Operators {
		for _, next := range op.CRDs {
			if move := in.storageMove(op, next); move != nil {
				moves = append(moves, *move)
			}
		}
	}
	if len(moves) == 0 || slices.ContainsFunc(finding.Blocking(slices.Concat(Run(*in)...)), besidesMigration) {
		return nil
	}
	return moves
}

func besidesMigration(f *finding.Finding) bool {
	if f.Code == finding.RollbackRefused {
		return slices.ContainsFunc(f.Causes, besidesMigration)
	}
	return f.Code != finding.StoredVersionRemoved && f.Code != finding.ConversionRemoved
}

func (in *Input) storageMove(op *render.Operator, next *crd) *StorageMove {
	live := in.Facts.CRDs[next.Name]
	if live == nil {
		return nil
	}
	if wanted, _ := MigrationWanted(live.CRD); !wanted || live.movingByItself() {
		return nil
	}
	m, how := live.migration(next), in.CRDWrite(next, op.CSV.Name)
	if m == nil || !m.moves || m.obstacle(live) != nil || how != CRDByManager && how != CRDByAccount {
		return nil
	}
	move := &StorageMove{CRD: live.CRD.DeepCopy(), Version: m.target.Name}
	if how == CRDByAccount {
		move.As = in.Group
	}
	if version(move.CRD, move.Version) == nil {
		move.CRD.Spec.Versions = append(move.CRD.Spec.Versions, *m.target.DeepCopy())
	}
	storeIn(move.CRD, move.Version)
	version(move.CRD, move.Version).Served = true
	return move
}

// movingByItself reports whether the installed CSV is about to make the move that its plan put off.
func (live *LiveCRD) movingByItself() bool {
	if live.Replaced == nil || live.Replaced.Status.Phase != v1alpha1.CSVPhaseSucceeded {
		return false
	}
	_, deferred := render.DeferredStorage(live.CRD, types.NamespacedName{Namespace: live.Replaced.Namespace, Name: live.Replaced.Name})
	return deferred
}

func storeIn(c *crd, name string) {
	for i := range c.Spec.Versions {
		c.Spec.Versions[i].Storage = c.Spec.Versions[i].Name == name
	}
}
