package cluster

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/internal/check"
)

func TestImageLookupsAreBoundedAndRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		images := NewImages(t.Context(), func(_ context.Context, image string) (bool, error) {
			asked.Add(1)
			switch image {
			case "slow":
				time.Sleep(2 * imageWait)
			case "private":
				return false, errors.New("401")
			}
			return image == "there", nil
		})
		names := []string{"there", "gone", "slow", "private", "there"}
		want := map[string]check.Image{"there": {}, "gone": {Absent: true}, "slow": late, "private": {Unknown: "401"}}
		for range 2 {
			if diff := cmp.Diff(want, images.ask(names)(t.Context())); diff != "" {
				t.Error(diff)
			}
			time.Sleep(2 * imageWait)
			want["slow"] = check.Image{Absent: true}
		}
		if asked.Load() != 4 {
			t.Errorf("%d lookups, want one for each image", asked.Load())
		}
	})
}
