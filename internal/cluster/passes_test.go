package cluster

import (
	"testing"
	"time"
)

func TestWhichPassesAreRepeatedBeforeAWrite(t *testing.T) {
	for name, tc := range map[string]struct {
		size            int
		age             time.Duration
		immediate, want bool
	}{
		"straight after the offer": {size: 100, age: time.Second, immediate: true},
		"held up in the queue":     {size: 100, age: 6 * time.Second, immediate: true, want: true},
		"after an approval":        {size: 100, age: time.Second, want: true},
		"large":                    {size: 32 << 10, age: 50 * time.Second},
	} {
		if got := isStale(tc.size, tc.age, tc.immediate); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}
