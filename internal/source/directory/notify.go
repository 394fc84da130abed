package directory

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/fsnotify/fsnotify"
)

// gitDir changes with every git command, and holds nothing of a catalog.
const gitDir = ".git"

// notifier has an inotify watch on each directory of a tree. It follows no
// symbolic link: a load follows only those that stay within the tree. A nil
// notifier never has an event.
type notifier struct {
	watcher *fsnotify.Watcher
	root    string
	watched map[string]bool
	// stale is set when some directory may be without a watch.
	stale bool
}

func newNotifier(root string) (*notifier, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	n := &notifier{watcher: watcher, root: root, watched: map[string]bool{}}
	if err := n.add(root); err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

// add watches each directory before it lists it, so that none slips between.
// Its error is the system's limit; a load tells of a directory that is unreadable.
func (n *notifier) add(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // The rest of the tree is still to be watched.
		}
		if entry.Name() == gitDir {
			return fs.SkipDir
		}
		err = n.watcher.Add(path)
		if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.ENOMEM) {
			return err
		}
		n.watched[path] = err == nil
		return nil
	})
}

// handle keeps the watches whole, and reports whether the event is a change.
func (n *notifier) handle(event fsnotify.Event) bool {
	if filepath.Base(event.Name) == gitDir {
		return false
	}
	switch watched := n.watched[event.Name]; {
	case event.Has(fsnotify.Remove):
		delete(n.watched, event.Name)
		// A new root may get the old one's inode, and pass for it.
		n.stale = n.stale || event.Name == n.root
	case event.Has(fsnotify.Rename):
		// The watches below a moved directory go on under their old names.
		n.stale = n.stale || watched
	case event.Has(fsnotify.Create), event.Has(fsnotify.Chmod) && !watched:
		if info, err := os.Lstat(event.Name); err == nil && info.IsDir() && n.add(event.Name) != nil {
			n.stale = true
		}
	}
	return true
}

func (n *notifier) lost() bool { return n != nil && n.stale }

func (n *notifier) events() <-chan fsnotify.Event {
	if n == nil {
		return nil
	}
	return n.watcher.Events
}

func (n *notifier) errors() <-chan error {
	if n == nil {
		return nil
	}
	return n.watcher.Errors
}

func (n *notifier) close() {
	if n != nil {
		_ = n.watcher.Close() // Nothing is left to do about it.
	}
}
