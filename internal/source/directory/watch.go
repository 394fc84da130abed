package directory

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/go-logr/logr"
)

const (
	// quiet lets a copy or a checkout end before the load, and patience keeps
	// one that does not end from putting the load off.
	quiet    = 75 * time.Millisecond
	patience = 400 * time.Millisecond
	// checkEvery is the period of what no event tells.
	checkEvery = 250 * time.Millisecond
)

// Watch calls changed soon after anything in or below dir changes, and when dir
// itself is replaced, removed or created. It returns once it is watching, so a
// load that starts later misses no change. The calls come one at a time, from
// another goroutine, until ctx ends.
func Watch(ctx context.Context, dir string, changed func()) error {
	// kqueue takes a descriptor for every file, which would leave none for
	// the rest of the process.
	if runtime.GOOS != "linux" {
		return watch(ctx, dir, changed, nil)
	}
	return watch(ctx, dir, changed, newNotifier)
}

// watcher follows a path to whichever directory it names. It has a notifier, or
// else a poller.
type watcher struct {
	path string
	log  logr.Logger
	// notify is nil once notifications have failed, or where there are none.
	notify func(dir string) (*notifier, error)

	root     os.FileInfo
	notifier *notifier
	poller   *poller
}

func watch(ctx context.Context, dir string, changed func(), notify func(string) (*notifier, error)) error {
	path, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	w := &watcher{path: path, log: logr.FromContextOrDiscard(ctx), notify: notify}
	w.restart()
	go w.run(ctx, changed)
	return nil
}

// restart watches anew. The caller reports a change, which covers the gap.
func (w *watcher) restart() {
	w.notifier.close()
	w.notifier, w.poller = nil, nil
	w.root, _ = os.Stat(w.path) // A missing directory is waited for.
	dir, err := filepath.EvalSymlinks(w.path)
	if err != nil || w.root == nil {
		w.root = nil
		return
	}
	if w.notify != nil {
		if w.notifier, err = w.notify(dir); err == nil {
			return
		}
		w.log.Error(err, "Cannot watch the catalog, so it is polled; raise fs.inotify.max_user_watches or max_user_instances", "directory", w.path)
		w.notify = nil
	}
	w.poller = newPoller(dir)
}

func (w *watcher) run(ctx context.Context, changed func()) {
	defer func() { w.notifier.close() }()
	check := time.NewTicker(checkEvery)
	defer check.Stop()
	// deadline is zero while no change waits to be told.
	var deadline time.Time
	var due <-chan time.Time
	for ctx.Err() == nil {
		seen := false
		select {
		case <-ctx.Done():
		case <-due:
			if w.notifier.lost() {
				w.restart()
			}
			deadline, due = time.Time{}, nil
			changed()
		case event := <-w.notifier.events():
			seen = w.notifier.handle(event)
		case err := <-w.notifier.errors():
			// The kernel's queue overflowed, perhaps with news of a directory.
			w.log.V(1).Info("Events were lost, so the catalog is watched anew", "cause", err)
			w.notifier.stale, seen = true, true
		case <-check.C:
			seen = w.check()
		}
		if seen {
			if deadline.IsZero() {
				deadline = time.Now().Add(patience)
			}
			due = time.After(min(quiet, time.Until(deadline)))
		}
	}
}

// check looks at the path, because a swap of any link or directory on it sends
// no event to the directory that is watched.
func (w *watcher) check() (changed bool) {
	root, _ := os.Stat(w.path)
	if (root == nil) != (w.root == nil) || root != nil && !os.SameFile(root, w.root) {
		w.restart()
		return true
	}
	return w.poller != nil && w.poller.changed()
}
