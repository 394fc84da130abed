package unpack

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/davit/davit/internal/finding"
)

// put makes an entry of that many blocks, and returns the code of its failure.
func put(s Store, id string, size int64, downloads *int) finding.Code {
	_, err := s.Ensure(id, Limits{Bytes: 1 << 30, Entries: 9}, func(f *Folder) error {
		*downloads++
		return f.Write("file", size*block, strings.NewReader(strings.Repeat("x", int(size*block))))
	})
	if err != nil {
		return finding.From(err, "Other", "").Code
	}
	return ""
}

func TestBoundsOfTheDisk(t *testing.T) {
	dir, downloads := t.TempDir(), 0
	disk := NewDisk(100*block, 30*block, "olm")
	in := func(namespace string) Store {
		return Store{Dir: filepath.Join(dir, namespace), Disk: disk, Namespace: namespace}
	}
	want := func(namespace, id string, size int64, code finding.Code) {
		t.Helper()
		if got := put(in(namespace), id, size, &downloads); got != code {
			t.Errorf("%s in %s: got %q, want %q", id, namespace, got, code)
		}
	}
	want("a", "first", 20, "")
	want("a", "second", 20, finding.BudgetExceeded)
	before := downloads
	if want("a", "second", 20, finding.BudgetExceeded); downloads != before {
		t.Error("what cannot fit was downloaded again")
	}
	want("b", "first", 20, "")
	want("c", "first", 20, finding.CacheFull)
	want("olm", "first", 50, "")
	want("olm", "second", 20, finding.CacheFull)

	if err := in("a").Keep(); err != nil {
		t.Fatal(err)
	}
	want("a", "second", 20, "")

	// After a restart, what is there counts, and so does an index.
	disk = NewDisk(100*block, 30*block, "olm")
	in("a").Survey()
	want("a", "third", 20, finding.BudgetExceeded)
	entry := in("a").Entry("second")
	if err := in("a").Settle(entry, block); err != nil {
		t.Error(err)
	}
	if err := in("a").Settle(entry, 20*block); err == nil {
		t.Error("a large spool passes the budget")
	}
	if err := os.WriteFile(entry.Index(), make([]byte, 20*block), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := in("a").Settle(entry, 0); finding.From(err, "", "").Code != finding.BudgetExceeded {
		t.Errorf("with a large index, got %v", err)
	}
	want("a", "small", 5, "")

	draft, err := os.Create(filepath.Join(dir, "draft"))
	if err != nil {
		t.Fatal(err)
	}
	defer draft.Close()
	metered, release := in("a").Meter(draft)
	defer release()
	if _, err := metered.Write(make([]byte, 20*block)); err == nil {
		t.Error("a temporary file passes the budget")
	}
}

func TestSpareEntriesMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, downloads := Store{Dir: t.TempDir(), Disk: NewDisk(25*block, 0, ""), Spare: true}, 0
		put(s, "old", 10, &downloads)
		time.Sleep(time.Second)
		put(s, "new", 10, &downloads)
		if code := put(s, "next", 10, &downloads); code != finding.CacheFull {
			t.Errorf("an entry that may be in use was removed: %q", code)
		}
		time.Sleep(inUse)
		code := put(s, "next", 10, &downloads)
		_, old := s.Find("old")
		if _, recent := s.Find("new"); code != "" || old || !recent {
			t.Errorf("got %q; the old one is there: %v; the new one: %v", code, old, recent)
		}

		// The file system's own refusal leaves nothing behind, and frees what is spare.
		time.Sleep(inUse)
		_, err := s.Ensure("last", Limits{Bytes: 9, Entries: 9}, func(f *Folder) error {
			return f.Write("file", 9, io.MultiReader(strings.NewReader("x"), iotest.ErrReader(&fs.PathError{Path: s.Dir, Err: syscall.ENOSPC})))
		})
		if left, _ := os.ReadDir(s.Dir); finding.From(err, "", "").Code != finding.CacheFull || strings.Contains(err.Error(), s.Dir) || len(left) > 0 || s.Disk.used != 0 {
			t.Errorf("got %v; %d entries and %d bytes are left", err, len(left), s.Disk.used)
		}
		if code := put(s, "last", 1, &downloads); code != "" {
			t.Errorf("with room again, got %q", code)
		}
	})
}
