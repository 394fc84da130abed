package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/sandbox/protocol"
)

// claim locks dir and clears away what an earlier sandbox left in it.
func claim(dir protocol.Dir) (*os.File, error) {
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return nil, fmt.Errorf("creating the sandbox's directory: %w", err)
	}
	lock, err := os.Open(string(dir))
	if err != nil {
		return nil, err
	}
	free, err := tryLock(lock)
	switch {
	case free:
		err = prepare(dir)
	case err == nil:
		err = fmt.Errorf("%w in %s; use its kubeconfig, %s, or end it with \"davit sandbox down --dir %s\"",
			ErrRunning, dir, dir.Kubeconfig(), dir)
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// tryLock takes the lock on an open directory, unless a sandbox has it.
func tryLock(dir *os.File) (bool, error) {
	err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil && !errors.Is(err, syscall.EWOULDBLOCK) {
		return false, fmt.Errorf("locking %s: %w", dir.Name(), err)
	}
	return err == nil, nil
}

func prepare(dir protocol.Dir) error {
	if exists(dir.Kubeconfig()) && !ownsKubeconfig(dir) {
		return fmt.Errorf("%s exists, and is not just this sandbox's; move it away, or choose another directory", dir.Kubeconfig())
	}
	if entries, _ := os.ReadDir(dir.Private()); len(entries) > 0 && !ownsPrivate(dir) {
		return fmt.Errorf("%s was not written by this version of davit; move it away, or choose another directory", dir.Private())
	}
	if err := errors.Join(discard(dir), os.RemoveAll(dir.Logs()), os.MkdirAll(dir.Private(), 0o700)); err != nil {
		return err
	}
	return errors.Join(
		os.Chmod(dir.Private(), 0o700),
		os.WriteFile(dir.Format(), fmt.Appendln(nil, protocol.Version), 0o600),
		os.Mkdir(dir.Logs(), 0o700),
		os.Mkdir(dir.Run(), 0o700),
	)
}

// discard removes a cluster's data and credentials. The caller holds the lock.
func discard(dir protocol.Dir) error {
	var errs []error
	if ownsKubeconfig(dir) {
		errs = append(errs, os.Remove(dir.Kubeconfig()))
	}
	if ownsPrivate(dir) {
		errs = append(errs, os.RemoveAll(dir.Run()))
	}
	return errors.Join(errs...)
}

func ownsPrivate(dir protocol.Dir) bool {
	format, err := os.ReadFile(dir.Format())
	return err == nil && strings.TrimSpace(string(format)) == strconv.Itoa(protocol.Version)
}

// ownsKubeconfig goes by content, because kubectl rewrites the file to switch
// namespaces, and other tools add their clusters to whatever KUBECONFIG names.
func ownsKubeconfig(dir protocol.Dir) bool {
	config, err := clientcmd.LoadFromFile(dir.Kubeconfig())
	return err == nil && ownsPrivate(dir) && len(config.Clusters) == 1 && config.Clusters[protocol.Name] != nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
