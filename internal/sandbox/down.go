package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/davit/davit/internal/sandbox/protocol"
)

const (
	// lockPoll is how often to look at a lock or a process, neither of which can be watched.
	lockPoll = 10 * time.Millisecond
	// reapGrace bounds the wait for an ended process to leave the process table.
	// In a container with no init it never does.
	reapGrace = 2 * time.Second
)

// Down ends the sandbox in dir, or in DefaultDir if that is empty, and deletes
// its cluster and credentials. It keeps the logs and the catalog cache. Where no
// sandbox runs it succeeds, so that scripts can call it on every way out.
func Down(ctx context.Context, dir string) error {
	d, err := resolveDir(dir)
	if err != nil {
		return err
	}
	if _, err := os.Stat(d.Private()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	lock, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := evict(ctx, d, lock); err != nil {
		return fmt.Errorf("ending the sandbox in %s: %w", d, err)
	}
	return discard(d)
}

// evict signals the sandbox until all its processes have let go of the lock.
func evict(ctx context.Context, dir protocol.Dir, lock *os.File) error {
	start, signalled := time.Now(), 0
	err := wait.PollUntilContextCancel(ctx, lockPoll, true, func(context.Context) (bool, error) {
		if free, err := tryLock(lock); free || err != nil {
			return free, err
		}
		waited := time.Since(start)
		if waited > 2*stopGrace {
			return false, errors.New("a process that cannot be signalled from here still has the directory locked")
		}
		pid := owner(dir)
		switch {
		case pid <= 0:
			return false, nil
		case waited > stopGrace:
			return false, signal(pid, syscall.SIGKILL)
		case pid != signalled:
			signalled = pid
			return false, signal(pid, syscall.SIGTERM)
		}
		return false, nil
	})
	if err == nil && signalled > 0 {
		_ = wait.PollUntilContextTimeout(ctx, lockPoll, reapGrace, true, func(context.Context) (bool, error) {
			return syscall.Kill(signalled, 0) != nil, nil
		})
	}
	return err
}

// owner returns the process id of the directory's davit-sandbox. It is not
// positive if that is yet to start, has ended, or is in another pid namespace.
func owner(dir protocol.Dir) int {
	f, err := os.Open(dir.Owner())
	if err != nil {
		return 0
	}
	defer f.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if syscall.FcntlFlock(f.Fd(), syscall.F_GETLK, &holder) != nil || holder.Type == syscall.F_UNLCK {
		return 0
	}
	return int(holder.Pid)
}

func signal(pid int, sig syscall.Signal) error {
	if err := syscall.Kill(pid, sig); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("signalling process %d: %w", pid, err)
	}
	return nil
}
