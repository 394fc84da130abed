// Package helper is the program that runs inside a catalog or bundle image,
// which may have none of its own, to hand its files to the manager.
package helper

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path"
	"strconv"
)

const (
	// Command is the first argument of davit-manager that makes it the helper.
	Command = "helper"
	// Install copies the program to a file.
	Install = "install"
	// Serve offers directories.
	Serve = "serve"
	// Port is open on the pod's loopback alone, which only port forwarding reaches.
	Port = 50052
)

// Main takes the arguments after Command.
func Main(args []string) error {
	switch {
	case len(args) == 2 && args[0] == Install:
		return install(args[1])
	case len(args) > 1 && args[0] == Serve:
		listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(Port)))
		if err != nil {
			return err
		}
		return Offer(listener, os.DirFS("/"), args[1:])
	}
	return fmt.Errorf("want %s FILE, or %s DIRECTORY", Install, Serve)
}

func install(target string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	from, err := os.Open(self)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }() // Only read.
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

// Offer sends each caller a tar archive of those of dirs that exist. gzip's
// checksum tells the caller that it is whole. It returns once a file cannot be read.
func Offer(listener net.Listener, root fs.FS, dirs []string) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		err = send(conn, root, dirs)
		_ = conn.Close()
		// A caller that hangs up may call again.
		if _, hungUp := errors.AsType[*net.OpError](err); err != nil && !hungUp {
			return err
		}
	}
}

func send(to io.Writer, root fs.FS, dirs []string) error {
	packed, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // The level is valid.
	archive := tar.NewWriter(packed)
	for _, dir := range dirs {
		top := path.Join(".", dir)
		if _, err := fs.Stat(root, top); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := fs.WalkDir(root, top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return add(archive, root, name, entry)
		}); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return packed.Close()
}

func add(archive *tar.Writer, root fs.FS, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name}
	switch mode := info.Mode(); {
	case mode.IsDir():
		header.Typeflag = tar.TypeDir
	case mode.IsRegular():
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	case mode&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = fs.ReadLink(root, name); err != nil {
			return err
		}
	default:
		return fmt.Errorf("/%s is neither a file nor a directory", name)
	}
	if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // Only read.
	_, err = io.CopyN(archive, file, header.Size)
	return err
}
