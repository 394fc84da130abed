package directory

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/davit/davit/internal/fixture"
)

// watched is a directory whose callback reads a file, as a load would.
type watched struct {
	*testing.T
	top, dir string
	file     atomic.Value
	read     chan string
}

func (w *watched) path(name string) string { return filepath.Join(w.top, name) }

func (w *watched) write(name, text string) {
	fixture.WriteFiles(w.T, w.top, map[string][]byte{name: []byte(text)})
}

func (w *watched) move(from, to string) { must(w.T, os.Rename(w.path(from), w.path(to))) }

// expect makes a change, and waits for a callback that finds text in a file.
// Then it lets the callbacks end, so that the next change needs one of its own.
func (w *watched) expect(file, text string, change func()) {
	w.Helper()
	w.file.Store(file)
	change()
	for timeout := time.After(30 * time.Second); ; {
		select {
		case got := <-w.read:
			if got == text {
				w.drain()
				return
			}
		case <-timeout:
			w.Fatalf("no callback found %q in %s", text, file)
		}
	}
}

func (w *watched) drain() {
	for {
		select {
		case <-w.read:
		case <-time.After(checkEvery + quiet):
			return
		}
	}
}

func (w *watched) expectWrite(file, text string) {
	w.Helper()
	w.expect(file, text, func() { w.write(filepath.Join("root", file), text) })
}

func (w *watched) changed() {
	name, _ := w.file.Load().(string)
	data, _ := os.ReadFile(filepath.Join(w.dir, name)) // A missing file reads as empty.
	select {
	case w.read <- string(data):
	case <-w.Context().Done():
	}
}

func TestWatch(t *testing.T) {
	ways := map[string]func(string) (*notifier, error){
		"polled":       nil,
		"at the limit": func(string) (*notifier, error) { return nil, syscall.ENOSPC },
	}
	if runtime.GOOS == "linux" {
		ways["notified"] = newNotifier
	}
	scripts := map[string]func(*watched){
		"edits": func(w *watched) {
			w.expectWrite("a/b/file", "2")
			w.expectWrite("new/deep/file", "3")
			w.expectWrite("new/deep/file", "4")
			w.expect("a/b/file", "", func() { must(w.T, os.RemoveAll(w.path("root/a"))) })
			w.expectWrite("a/b/file", "5")
			w.expectWrite("a/b/file", "6")
		},
		"moves": func(w *watched) {
			w.write("staged/b/file", "2")
			w.expect("in/b/file", "2", func() { w.move("staged", "root/in") })
			w.expect("moved/b/file", "2", func() { w.move("root/in", "root/moved") })
			w.expectWrite("moved/b/c/file", "3")
			w.expectWrite("moved/b/c/file", "4")
		},
		"root renamed over": func(w *watched) {
			w.write("staged/a/file", "2")
			w.expect("a/file", "2", func() { w.move("root", "old"); w.move("staged", "root") })
			w.expectWrite("a/file", "3")
		},
		"root removed and made again": func(w *watched) {
			w.expect("a/file", "2", func() { must(w.T, os.RemoveAll(w.dir)); w.write("root/a/file", "2") })
			w.expectWrite("a/file", "3")
			w.expect("a/file", "", func() { must(w.T, os.RemoveAll(w.dir)) })
			w.expectWrite("a/file", "4")
		},
		"link swapped": func(w *watched) {
			w.expect("a/b/file", "1", func() { w.move("root", "v1"); must(w.T, os.Symlink("v1", w.dir)) })
			w.write("v2/a/file", "2")
			w.expect("a/file", "2", func() { must(w.T, os.Symlink("v2", w.path("next"))); w.move("next", "root") })
			w.expectWrite("a/file", "3")
		},
	}
	for way, notify := range ways {
		for name, script := range scripts {
			if way == "at the limit" && name != "root renamed over" {
				continue
			}
			t.Run(way+"/"+name, func(t *testing.T) {
				t.Parallel()
				w := newWatched(t)
				must(t, watch(t.Context(), w.dir, w.changed, notify))
				script(w)
			})
		}
	}
}

func newWatched(t *testing.T) *watched {
	w := &watched{T: t, top: t.TempDir(), read: make(chan string)}
	w.dir = w.path("root")
	w.write("root/a/b/file", "1")
	return w
}

func TestWatchSurvivesAnOverflow(t *testing.T) {
	t.Parallel()
	w := newWatched(t)
	held, release := make(chan struct{}), make(chan struct{})
	holdOnce := sync.OnceFunc(func() {
		close(held)
		<-release
	})
	must(t, Watch(t.Context(), w.dir, func() {
		holdOnce()
		w.changed()
	}))
	w.write("root/first", "")
	<-held
	// The kernel queues 16,384 events by default, and merges equal ones in a row.
	for i := range 20_000 {
		must(t, os.Chmod(w.path([]string{"root/first", "root/a/b/file"}[i%2]), 0o600))
	}
	w.write("root/unseen/file", "2")
	w.expect("unseen/file", "2", func() { close(release) })
	w.expectWrite("unseen/file", "3")
}

// BenchmarkWatchLatency is the time from a change to the callback.
func BenchmarkWatchLatency(b *testing.B) {
	dir, told := b.TempDir(), make(chan struct{}, 1)
	must(b, Watch(b.Context(), dir, func() { told <- struct{}{} }))
	for i := 0; b.Loop(); i++ {
		must(b, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), nil, 0o600))
		<-told
	}
}

// BenchmarkWatchCorpus is the time to watch 19,000 directories, and to list them once.
func BenchmarkWatchCorpus(b *testing.B) {
	dir := fixture.Corpus(b, "bundles")
	b.Run("Notifier", func(b *testing.B) {
		if runtime.GOOS != "linux" {
			b.Skip("needs inotify")
		}
		for b.Loop() {
			n, err := newNotifier(dir)
			must(b, err)
			n.close()
		}
	})
	b.Run("Poller", func(b *testing.B) {
		for b.Loop() {
			newPoller(dir)
		}
	})
}
