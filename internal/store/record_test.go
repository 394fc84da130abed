package store

import (
	"slices"
	"testing"

	catalogs "github.com/davit/davit/api/catalogs/v1alpha1"
)

func TestRejectionsOutliveRevisions(t *testing.T) {
	var r Record
	want := func(what string, names ...string) {
		t.Helper()
		var got []string
		for _, rejected := range r.Rejected {
			got = append(got, rejected.CSV)
		}
		if !slices.Equal(got, names) {
			t.Errorf("%s: rejected %v, want %v", what, got, names)
		}
	}
	r.add(Revision{CSV: "v1", Action: catalogs.ActionInstall})
	for _, bad := range []string{"v2", "v3", "v4"} {
		r.add(Revision{CSV: bad, Action: catalogs.ActionUpgrade})
		r.add(Revision{CSV: "v1", Action: catalogs.ActionRollback, Undoes: &Rejection{CSV: bad}})
	}
	if len(r.Revisions) != keptRevisions || r.Latest().Number != 7 {
		t.Errorf("got %+v", r.Revisions)
	}
	want("after three rollbacks", "v2", "v3", "v4")
	r.add(Revision{CSV: "v3", Action: catalogs.ActionUpgrade})
	want("once one is taken again", "v2", "v4")
	r.add(Revision{CSV: "v1", Action: catalogs.ActionInstall})
	want("after a fresh install")
}
