package tree

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"path"
	"syscall"
	"time"

	"github.com/davit/davit/internal/bundle"
)

// clockTick is the coarsest unit in which a file system keeps times.
const clockTick = 2 * time.Second

type fileID struct{ device, inode uint64 }

func identify(info fs.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // The type of Dev depends on the platform.
}

// FileState is what changes when a file is edited or replaced.
type FileState struct {
	Inode          uint64
	Size, Modified int64
	// Changed is the time of the last status change, which no tool can set back.
	Changed int64
}

// StateOf takes the result of a stat call.
func StateOf(info fs.FileInfo) FileState {
	stat := info.Sys().(*syscall.Stat_t)
	return FileState{stat.Ino, info.Size(), info.ModTime().UnixNano(), changeTime(stat)}
}

// stamp sums up a bundle's files without reading them. It is 0 where it proves
// nothing: a file is out of reach, or so new that the next edit could get the
// same time.
func stamp(fsys fs.FS, dir string, now time.Time) uint64 {
	var list []byte
	for _, sub := range []string{bundle.ManifestsDir, bundle.MetadataDir} {
		sub = path.Join(dir, sub)
		entries, err := fs.ReadDir(fsys, sub)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0
		}
		for _, entry := range entries {
			if bundle.Ignored(entry.Name()) {
				continue
			}
			info, err := follow(fsys, path.Join(sub, entry.Name()), entry)
			if err != nil {
				return 0
			}
			state := StateOf(info)
			if now.Sub(time.Unix(0, state.Changed)) < clockTick {
				return 0
			}
			list = fmt.Appendf(list, "%s/%d/", entry.Name(), state)
		}
		list = append(list, '/')
	}
	sum := fnv.New64a()
	sum.Write(list)
	return sum.Sum64()
}
