package heal

import (
	"slices"
	"testing"
	"time"
)

func TestPausesGrowWhileAnObjectKeepsBeingDeleted(t *testing.T) {
	var s streak
	var pauses []time.Duration
	now := time.Now()
	for range 100 {
		pause := s.wait(now)
		now = now.Add(pause)
		s, pauses = s.next(now), append(pauses, pause/time.Second)
	}
	if want := []time.Duration{0, 0, 0, 0, 0, 5, 10, 20, 40, 80, 160, 300, 300}; !slices.Equal(pauses[:len(want)], want) || pauses[99] != 300 {
		t.Errorf("the pauses are %d seconds, want %d and so on", pauses, want)
	}
	now = now.Add(calm + time.Second)
	if pause := s.next(now).wait(now); pause != 0 {
		t.Errorf("after a calm, the pause is %s", pause)
	}
}
