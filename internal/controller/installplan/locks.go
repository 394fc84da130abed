package installplan

import "sync"

// locks keeps two plans from checking and writing the same object at once.
type locks struct {
	mu sync.Mutex
	// held has, for each key that is taken, what to call on its release.
	held map[string][]func()
}

// try takes all keys or none. If it returns nil, it calls resume once a key
// that was in the way is free; otherwise the result releases them.
func (l *locks) try(keys []string, resume func()) (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		if waiting, taken := l.held[key]; taken {
			l.held[key] = append(waiting, resume)
			return nil
		}
	}
	if l.held == nil {
		l.held = map[string][]func(){}
	}
	for _, key := range keys {
		l.held[key] = nil
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, key := range keys {
			for _, resume := range l.held[key] {
				resume()
			}
			delete(l.held, key)
		}
	}
}
