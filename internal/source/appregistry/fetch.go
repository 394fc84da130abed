package appregistry

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

const (
	// indexFile lies beside the blobs, which are named by their digests.
	indexFile = "releases.v1.json"
	// parallel requests are made at once, and as many blobs are in memory.
	parallel     = 4
	fetchTimeout = 30 * time.Minute
)

var entryLimits = unpack.Limits{Bytes: 1 << 30, Entries: maxRepositories + 1}

// index is what a fetch found.
type index struct {
	// Origin is the registry's namespace, for messages.
	Origin string `json:"origin"`
	// Strict is set where each repository was asked for by name.
	Strict       bool         `json:"strict,omitempty"`
	Repositories []repository `json:"repositories"`
}

type repository struct {
	Name    string `json:"name"`
	Release string `json:"release"`
	Digest  string `json:"digest,omitempty"`
	// Fault is why there is no blob.
	Fault *finding.Finding `json:"fault,omitempty"`
}

// dropped says that r is not served.
func (r *repository) dropped(cause *finding.Finding) *finding.Finding {
	f := finding.New(cause.Code, "repository "+strings.TrimSuffix(r.Name+":"+r.Release, ":"), "it cannot be served").Because(cause)
	if len(cause.Remedies()) == 0 {
		f.Remedy = "push a sound release"
	}
	return f
}

func (x *index) encode() []byte {
	data, _ := json.Marshal(x) // It has only strings.
	return data
}

func readIndex(entry unpack.Entry) (*index, error) {
	x := &index{}
	if entry.Dir == "" {
		return x, os.ErrNotExist
	}
	data, err := os.ReadFile(filepath.Join(entry.Files(), indexFile))
	if err == nil {
		err = json.Unmarshal(data, x)
	}
	return x, err
}

// Fetch brings the blobs of the Order to an entry of store, for Open. It
// downloads none that previous has, and returns that if nothing has changed.
// previous may be zero. The error is a finding.
func (c *Client) Fetch(ctx context.Context, store unpack.Store, previous unpack.Entry) (unpack.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	entry, err := c.fetch(ctx, store, previous)
	if err != nil {
		return entry, unreadable(c.ref(), finding.From(err, finding.AppRegistryFailed, ""))
	}
	return entry, nil
}

func unreadable(origin string, cause *finding.Finding) *finding.Finding {
	if cause.Object == "" {
		cause.Object = origin
		return cause
	}
	return finding.New(cause.Code, origin, "it cannot be read").Because(cause)
}

func (c *Client) fetch(ctx context.Context, store unpack.Store, previous unpack.Entry) (unpack.Entry, error) {
	repositories, f := c.list(ctx)
	if f != nil {
		return unpack.Entry{}, f
	}
	x := &index{Origin: c.ref(), Strict: len(c.Wanted) > 0, Repositories: repositories}
	if err := x.each(func(r *repository) *finding.Finding { return c.pin(ctx, r) }); err != nil {
		return unpack.Entry{}, err
	}
	id := string(x.encode())
	last, _ := readIndex(previous) // Without it, all is downloaded.
	if id == string(last.encode()) {
		return previous, nil
	}
	if entry, found := store.Find(id); found {
		if known, err := readIndex(entry); err == nil && id == string(known.encode()) {
			return entry, nil
		}
		// That one lacks blobs, which are to be tried again.
		id += time.Now().String()
	}
	entry, err := store.Ensure(id, entryLimits, func(folder *unpack.Folder) error { return c.fill(ctx, x, previous, folder) })
	if err == nil && bytes.Equal(x.encode(), last.encode()) {
		return previous, nil
	}
	return entry, err
}

func (c *Client) fill(ctx context.Context, x *index, previous unpack.Entry, folder *unpack.Folder) error {
	var (
		mu      sync.Mutex
		written error
	)
	err := x.each(func(r *repository) (f *finding.Finding) {
		var blob []byte
		if previous.Dir != "" {
			blob, _ = os.ReadFile(filepath.Join(previous.Files(), r.Digest)) // It is only a short cut.
		}
		if len(blob) == 0 {
			if blob, f = c.blob(ctx, r); f != nil {
				return f
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if written == nil {
			written = folder.Write(r.Digest, int64(len(blob)), bytes.NewReader(blob))
		}
		if written != nil {
			return finding.New(finding.SourceLoadFailed, "", "%v", written)
		}
		return nil
	})
	switch data := x.encode(); {
	case written != nil:
		return written
	case err != nil:
		return err
	default:
		return folder.Write(indexFile, int64(len(data)), bytes.NewReader(data))
	}
}

// ownFaults are those of one repository. Any other is the registry's, and fails the whole fetch.
var ownFaults = []finding.Code{finding.ReleaseInvalid, finding.AppRegistryDenied, finding.ArchiveInvalid, finding.ArchiveTooLarge}

// each does a step for the repositories that have no fault yet, and notes those that it finds.
func (x *index) each(step func(*repository) *finding.Finding) error {
	var (
		group  errgroup.Group
		failed atomic.Bool
	)
	fatal := func(r repository) bool {
		return r.Fault != nil && (x.Strict || !slices.Contains(ownFaults, r.Fault.Code))
	}
	group.SetLimit(parallel)
	for i := range x.Repositories {
		if r := &x.Repositories[i]; r.Fault == nil && !failed.Load() {
			group.Go(func() error {
				if r.Fault = step(r); fatal(*r) {
					failed.Store(true)
				}
				return nil
			})
		}
	}
	_ = group.Wait() // The faults are in x.
	// The first by name, and not by time, so that a repeat reads the same.
	if i := slices.IndexFunc(x.Repositories, fatal); i >= 0 {
		return x.Repositories[i].dropped(x.Repositories[i].Fault)
	}
	return nil
}
