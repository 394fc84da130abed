package migrate

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestProgressFormat(t *testing.T) {
	for text, want := range map[string]progress{
		`{"format":1,"generation":3,"older":["v1"],"since":"2026-01-02T03:04:05Z","continue":"token","seen":200,"done":true}`: {
			Format: 1, Generation: 3, Older: []string{"v1"}, Since: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Continue: "token", Seen: 200, Done: true,
		},
		`{"format":2,"generation":3,"done":true}`: {},
		`{"format":1,"generation":3,"done":tr`:    {},
	} {
		if diff := cmp.Diff(want, readProgress(text)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", text, diff)
		}
	}
}
