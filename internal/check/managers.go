package check

import (
	"cmp"
	"slices"
	"strings"

	davit "github.com/davit/davit/api/v1alpha1"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/render"
)

// checkManagers finds the objects whose managedFields name a version that next
// lacks. Server-side apply converts to each version named there, and fails.
func (c storedCheck) checkManagers(next *crd) {
	var dropped []string
	for _, v := range c.live.CRD.Spec.Versions {
		if version(next, v.Name) == nil {
			dropped = append(dropped, v.Name)
		}
	}
	if len(dropped) == 0 {
		return
	}
	stored := &c.live.Stored
	for object, err := range c.objects(c.readable()) {
		if err != nil {
			stored.Err = cmp.Or(stored.Err, err)
			return
		}
		var named []string
		for _, entry := range object.GetManagedFields() {
			if _, name, _ := strings.Cut(entry.APIVersion, "/"); slices.Contains(dropped, name) && !slices.Contains(named, name) {
				named = append(named, name)
			}
		}
		stored.Stranded.add(object, named, c.group)
	}
}

func strandedManagers(op *render.Operator, live *LiveCRD) *finding.Finding {
	if wanted, _ := MigrationWanted(live.CRD); wanted || live.Stored.Stranded.Count == 0 {
		return nil
	}
	return finding.New(finding.ManagedFieldsStranded, op.CSV.Name, "retires a version of the CRD %s that the managedFields of %d objects name, so that server-side apply will fail on them: %s",
		live.CRD.Name, live.Stored.Stranded.Count, live.Stored.Stranded).
		WithRemedy("run `kubectl annotate crd %s %s=true --overwrite`, before or after, and davit corrects them", live.CRD.Name, davit.AnnotationMigrate).AsWarning()
}
