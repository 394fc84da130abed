package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/crdschema"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
	"github.com/davit/davit/internal/tenancy"
)

const (
	// maxNamed is how many bytes of a message may name objects. A status has room for 4,096.
	maxNamed = 2400
	// maxFields is how many fields are named for one object.
	maxFields = 5
)

// Objects yields all objects of a CRD in one version, one at a time and in a
// stable order. An error ends it, and quotes no object.
type Objects func(version string) iter.Seq2[*unstructured.Unstructured, error]

// Stored is how the objects of a CRD fare under a new one.
type Stored struct {
	// Empty is set if there are none. That is looked into only where a webhook converts.
	Empty bool
	// Fits has the storage version first.
	Fits []Fit
	// Move is how they fare in the version that a migration would make the storage version.
	Move Fit
	// Stranded are those whose managedFields name a version that goes.
	Stranded Tally
	// Err is why not all could be checked, and Blind is set if that goes for a stored version.
	Err   error
	Blind bool
}

// Fit is how the objects fare under the schema of one version.
type Fit struct {
	Version string
	// AsStored is set if it is the version that they are stored in.
	AsStored bool
	// Advisory is set if they cannot be put right beforehand: the version is
	// new, or the new converter will have its say.
	Advisory         bool
	Rejected, Pruned Tally
}

// Tally counts objects, and names the first of those in the group's namespaces.
type Tally struct {
	Count int
	Named []string
	size  int
}

func (t *Tally) add(object *unstructured.Unstructured, fields []string, group tenancy.Group) {
	if len(fields) == 0 {
		return
	}
	t.Count++
	if visible := group.Covers(object.GetNamespace()) || object.GetNamespace() == group.Namespace; !visible || t.size > maxNamed {
		return
	}
	if rest := len(fields) - maxFields; rest > 0 {
		fields = append(fields[:maxFields], fmt.Sprintf("%d more", rest))
	}
	named := fmt.Sprintf("%s (%.1000s)", finding.Ref(object.GetKind(), object.GetNamespace(), object.GetName()), strings.Join(fields, "; "))
	t.Named, t.size = append(t.Named, named), t.size+len(named)
}

func (t Tally) String() string {
	named := slices.Clone(t.Named)
	if rest := t.Count - len(named); rest > 0 {
		named = append(named, fmt.Sprintf("%d not named here", rest))
	}
	return strings.Join(named, ", ")
}

var errConversionDown = errors.New("its conversion webhook has no server")

// storedCheck reads the objects of one live CRD.
type storedCheck struct {
	live    *LiveCRD
	group   tenancy.Group
	objects Objects
}

// readable is the version in which a read calls no webhook, as far as there is one.
func (c storedCheck) readable() string {
	name := storageVersion(c.live.CRD)
	for _, v := range c.live.CRD.Spec.Versions {
		if !serves(c.live.CRD, name) && v.Served {
			name = v.Name
		}
	}
	return name
}

func (c storedCheck) empty() bool {
	for range c.objects(c.readable()) { //nolint:errcheck // Objects that cannot be read may exist too.
		return false
	}
	return true
}

// run checks each version of next that may refuse or drop anything.
func (c storedCheck) run(ctx context.Context, next *crd) {
	live, stored := c.live.CRD, &c.live.Stored
	down := c.live.Converter.down()
	for i := range next.Spec.Versions {
		now := &next.Spec.Versions[i]
		wasStored := slices.Contains(live.Status.StoredVersions, now.Name)
		// While no webhook answers, a read succeeds only in the version that all are stored in.
		fit := Fit{Version: now.Name, AsStored: now.Name == storageVersion(live) || down && wasStored}
		read := now.Name
		if !serves(live, read) {
			if hasWebhook(live) || hasWebhook(next) {
				continue // Only a converter knows what the objects look like in it.
			}
			read = c.readable()
		}
		fit.Advisory = !fit.AsStored && (read != now.Name || hasWebhook(next))
		startsPruning := live.Spec.PreserveUnknownFields && !next.Spec.PreserveUnknownFields
		if !now.Served && !fit.AsStored || !startsPruning && !narrowsSchema(schemaOf(version(live, read)), schemaOf(now)) {
			continue
		}
		err := errConversionDown
		if !down || wasStored {
			err = c.measure(ctx, &fit, read, schemaOf(now))
		}
		if err != nil {
			stored.Err, stored.Blind = cmp.Or(stored.Err, fmt.Errorf("version %s: %w", now.Name, err)), stored.Blind || wasStored
		}
		if fit.AsStored {
			stored.Fits = slices.Insert(stored.Fits, 0, fit)
		} else {
			stored.Fits = append(stored.Fits, fit)
		}
	}
}

// measure reads the objects in one version, and holds them against a schema.
func (c storedCheck) measure(ctx context.Context, fit *Fit, read string, schema *props) error {
	var validator *crdschema.Validator // Many CRDs are large, and have no objects.
	for object, err := range c.objects(read) {
		if err == nil && validator == nil {
			validator, err = crdschema.NewValidator(schemaOf(version(c.live.CRD, read)), schema)
		}
		if err != nil {
			return err
		}
		fit.Pruned.add(object, validator.Pruned(object.Object), c.group)
		faults, err := validator.Faults(ctx, object.Object)
		if err != nil {
			return err
		}
		fit.Rejected.add(object, faults, c.group)
	}
	return nil
}

// storedObjectsFit tells each thing once, though it may hold for several versions.
func storedObjectsFit(op *render.Operator, live *LiveCRD) []*finding.Finding {
	var out []*finding.Finding
	told := map[string]bool{}
	tell := func(t Tally, f *finding.Finding) {
		key := fmt.Sprint(f.Code, t)
		if blocked, known := told[key]; t.Count > 0 && (!known || !blocked && !f.Warning) {
			told[key], out = !f.Warning, append(out, f)
		}
	}
	for _, fit := range live.Stored.Fits {
		tell(fit.Rejected, rejected(op, live, fit))
		tell(fit.Pruned, pruned(op, live, fit))
	}
	if err := live.Stored.Err; err != nil {
		out = append(out, finding.New(finding.CheckSkipped, op.CSV.Name, "changes the schema of the CRD %s, whose objects cannot be checked: %v", live.CRD.Name, err).AsWarning())
	}
	return out
}

func rejected(op *render.Operator, live *LiveCRD, fit Fit) *finding.Finding {
	f := finding.New(finding.StoredObjectsInvalid, op.CSV.Name, "has a schema for version %s of the CRD %s that rejects %d of its objects: %s",
		fit.Version, live.CRD.Name, fit.Rejected.Count, fit.Rejected)
	if fit.Advisory {
		return f.AsWarning()
	}
	return f.WithRemedy("change or delete those objects; a field that the present CRD lacks must first be added to it as optional")
}

// pruned blocks an install that finds the CRD in place, since nothing says that
// the bundle is meant to succeed whatever wrote those fields.
func pruned(op *render.Operator, live *LiveCRD, fit Fit) *finding.Finding {
	f := finding.New(finding.FieldsPruned, op.CSV.Name, "has a schema for version %s of the CRD %s that drops fields from %d of its objects: %s",
		fit.Version, live.CRD.Name, fit.Pruned.Count, fit.Pruned)
	if live.Replaced != nil || !fit.AsStored {
		return f.AsWarning()
	}
	return f.WithRemedy("choose a version whose CRD has those fields, or take them out of the objects")
}
