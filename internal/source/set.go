package source

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/finding"
)

// State is what this process knows of one CatalogSource. The zero State means
// that its first load has not ended yet.
type State struct {
	// Snapshot is the last good content, or nil if there never was any.
	Snapshot *Snapshot
	// Problem is why the latest load failed.
	Problem *finding.Finding
	// Order is what the latest load of a marketplace source was for.
	Order Order
}

// Order is a value of davit.dev/order on one CatalogSource, and not on a later one of its name.
type Order struct {
	Source types.UID
	Hash   string
}

// Loading reports whether the first load has yet to end.
func (s State) Loading() bool { return s.Snapshot == nil && s.Problem == nil }

// Set holds the state of every CatalogSource. The zero Set is ready for use.
type Set struct {
	mu        sync.RWMutex
	states    map[types.NamespacedName]State
	listeners []func(types.NamespacedName)
}

// Get returns the state of one source.
func (s *Set) Get(key types.NamespacedName) State {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.states[key]
}

// All returns the state of every source that has one.
func (s *Set) All() map[types.NamespacedName]State {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Clone(s.states)
}

// Put records a state and tells the listeners. The zero State forgets the source.
func (s *Set) Put(key types.NamespacedName, state State) {
	s.mu.Lock()
	if s.states == nil {
		s.states = map[types.NamespacedName]State{}
	}
	if state.Loading() {
		delete(s.states, key)
	} else {
		s.states[key] = state
	}
	listeners := s.listeners
	s.mu.Unlock()
	for _, tell := range listeners {
		tell(key)
	}
}

// OnChange calls tell after each Put. It must not block.
func (s *Set) OnChange(tell func(types.NamespacedName)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, tell)
}
