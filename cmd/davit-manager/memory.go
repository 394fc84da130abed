package main

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	trimEvery = 20 * time.Second
	// busyBytes, allocated within trimEvery, mean that work is going on.
	busyBytes = 16 << 20
	// leastSurplus is what makes a collection worth its while.
	leastSurplus = 2 << 20
)

// heap is in bytes.
type heap struct {
	// allocated counts from the start of the process.
	allocated uint64
	// held is what objects take, garbage included, and what is free but not yet returned.
	held, live uint64
}

func readHeap() heap {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/gc/heap/live:bytes"},
	}
	metrics.Read(samples)
	return heap{samples[0].Value.Uint64(), samples[1].Value.Uint64() + samples[2].Value.Uint64(), samples[3].Value.Uint64()}
}

// worthTrimming is true once work has ended and left memory behind. What was live at the last
// collection may be garbage by now, so the first quiet turn after work always counts.
func worthTrimming(before, now heap, sinceTrim uint64) bool {
	if now.allocated-before.allocated > busyBytes {
		return false
	}
	return sinceTrim > max(busyBytes, now.live) || now.held > now.live+max(leastSurplus, now.live/10)
}

// trimAtRest returns spare memory to the system. Go keeps room for the heap to
// double, which suits a busy program, and the manager is at rest nearly always.
func trimAtRest(ctx context.Context) {
	var before, trimmed heap
	for ticks := time.Tick(trimEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		now := readHeap()
		if worthTrimming(before, now, now.allocated-trimmed.allocated) {
			debug.FreeOSMemory()
			trimmed = now
		}
		before = now
	}
}
