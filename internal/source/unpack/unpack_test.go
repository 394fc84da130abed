package unpack_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

var small = unpack.Limits{Bytes: 10, Entries: 4}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write takes pairs of a name and its content.
func write(pairs ...string) func(*unpack.Folder) error {
	return func(f *unpack.Folder) error {
		for i := 0; i < len(pairs); i += 2 {
			if err := f.Write(pairs[i], int64(len(pairs[i+1])), strings.NewReader(pairs[i+1])); err != nil {
				return err
			}
		}
		return nil
	}
}

func add(t *testing.T, store unpack.Store, id string) unpack.Entry {
	t.Helper()
	entry, err := store.Ensure(id, small, write("id", id))
	must(t, err)
	return entry
}

func age(t *testing.T, path string, by time.Duration) {
	t.Helper()
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-by)))
}

func TestAnArchiveAtItsLimitsIsUnpacked(t *testing.T) {
	entry, err := unpack.Store{Dir: t.TempDir()}.Ensure("id", small, func(f *unpack.Folder) error {
		return errors.Join(write("a/b", "12345")(f), f.Copy("link", "a/b"), f.Mkdir("a"), f.Mkdir("empty"))
	})
	must(t, err)
	info, err := os.Lstat(filepath.Join(entry.Files(), "link"))
	must(t, err)
	data, err := os.ReadFile(filepath.Join(entry.Files(), "link"))
	must(t, err)
	if !info.Mode().IsRegular() || string(data) != "12345" {
		t.Errorf("the link is %v with %q, want a copy", info.Mode(), data)
	}
}

func TestARefusedArchiveLeavesNothing(t *testing.T) {
	outer := t.TempDir()
	store := unpack.Store{Dir: filepath.Join(outer, "store")}
	for _, c := range []struct {
		name string
		fill func(*unpack.Folder) error
		code finding.Code
		want string
	}{
		{"parent", write("../../x", ""), finding.ArchiveInvalid, "leaves its folder"},
		{"parent within", write("a/../../x", ""), finding.ArchiveInvalid, "leaves its folder"},
		{"absolute", write(filepath.Join(outer, "x"), ""), finding.ArchiveInvalid, "leaves its folder"},
		{"directory outside", func(f *unpack.Folder) error { return f.Mkdir("../x") }, finding.ArchiveInvalid, "leaves its folder"},
		{"not UTF-8", write("\xff", ""), finding.ArchiveInvalid, `"\xff"`},
		{"file over directory", write("a/b", "", "a", ""), finding.ArchiveInvalid, "both a file and a directory"},
		{"directory over file", write("a", "", "a/b", ""), finding.ArchiveInvalid, "both a file and a directory"},
		{"bytes", write("a", "123456", "b", "12345"), finding.ArchiveTooLarge, "10 bytes"},
		{"copies count", func(f *unpack.Folder) error { return errors.Join(write("a", "123456")(f), f.Copy("b", "a")) }, finding.ArchiveTooLarge, "10 bytes"},
		{"parents count", write("a/b/c/d/e", ""), finding.ArchiveTooLarge, "4 files and directories"},
		{"deep", write(strings.Repeat("a/", 32)+"b", ""), finding.ArchiveTooLarge, "32 levels"},
		{"long", write(strings.Repeat("a", 1025), ""), finding.ArchiveTooLarge, "1024 bytes"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := store.Ensure(c.name, small, c.fill)
			if f := finding.From(err, "", ""); f.Code != c.code || !strings.Contains(f.Error(), c.want) {
				t.Errorf("got %s: %v, want %s with %q", f.Code, err, c.code, c.want)
			}
			must(t, filepath.WalkDir(outer, func(path string, _ fs.DirEntry, err error) error {
				if path != outer && path != store.Dir {
					t.Errorf("%s is left", path)
				}
				return err
			}))
		})
	}
}

func TestShortContentAndLinksToTheOutsideFail(t *testing.T) {
	store := unpack.Store{Dir: t.TempDir()}
	_, err := store.Ensure("short", small, func(f *unpack.Folder) error { return f.Write("a", 5, strings.NewReader("123")) })
	if !errors.Is(err, io.EOF) {
		t.Errorf("short content gave %v", err)
	}
	must(t, os.WriteFile(filepath.Join(store.Dir, "outside"), nil, 0o600))
	if _, err := store.Ensure("link", small, func(f *unpack.Folder) error { return f.Copy("a", "../outside") }); err == nil {
		t.Error("a file outside the folder was copied")
	}
}

func TestCallersShareAnEntry(t *testing.T) {
	store := unpack.Store{Dir: t.TempDir()}
	var filling, done sync.WaitGroup
	filling.Add(3)
	for range 3 {
		done.Go(func() {
			_, err := store.Ensure("id", small, func(f *unpack.Folder) error {
				filling.Done()
				filling.Wait()
				return write("a", "1")(f)
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
	_, err := store.Ensure("id", small, func(*unpack.Folder) error { return errors.New("it was filled again") })
	must(t, err)
	if left, _ := os.ReadDir(store.Dir); len(left) != 1 {
		t.Errorf("the store has %v", left)
	}
}

func TestTrimAndKeep(t *testing.T) {
	store := unpack.Store{Dir: t.TempDir()}
	for i, id := range []string{"a", "b", "c"} {
		age(t, add(t, store, id).Dir, time.Duration(3-i)*time.Minute)
	}
	abandoned, busy := filepath.Join(store.Dir, "staging-1"), filepath.Join(store.Dir, "staging-2")
	must(t, errors.Join(os.Mkdir(abandoned, 0o700), os.Mkdir(busy, 0o700)))
	age(t, abandoned, 2*time.Hour)
	expect := func(want ...string) {
		t.Helper()
		for _, path := range want {
			_, err := os.Stat(path)
			must(t, err)
		}
		if left, _ := os.ReadDir(store.Dir); len(left) != len(want) {
			t.Errorf("the store has %v, want %v", left, want)
		}
	}
	used, _ := store.Find("a")
	must(t, store.Trim(2))
	expect(used.Dir, store.Entry("c").Dir, busy)
	must(t, store.Keep(used))
	expect(used.Dir)
}

func TestRecallGivesTheLatest(t *testing.T) {
	store := unpack.Store{Dir: t.TempDir()}
	a, b := add(t, store, "a"), add(t, store, "b")
	for _, want := range []unpack.Entry{a, b, a} {
		marks, _ := filepath.Glob(filepath.Join(store.Dir, "*", "name-*"))
		for _, mark := range marks {
			age(t, mark, time.Minute)
		}
		must(t, want.Remember("tag"))
		if got, _ := store.Recall("tag"); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	if got, found := store.Recall("other"); found {
		t.Errorf("another name gives %v", got)
	}
}
