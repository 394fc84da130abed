package appregistry

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
	"github.com/davit/davit/internal/source/unpack"
)

// blobLimits bound what one release unpacks to.
var blobLimits = unpack.Limits{Bytes: 256 << 20, Entries: 20_000}

// unzip reads a blob's tar. The limit covers its headers too, which a tar reader skips by itself.
func unzip(blob io.Reader, read func(io.Reader) error) error {
	stream, err := gzip.NewReader(blob)
	if err != nil {
		return errors.New("it is not a gzip file")
	}
	limited := &io.LimitedReader{R: stream, N: blobLimits.Bytes + 1}
	if err = read(limited); limited.N == 0 {
		return finding.New(finding.ArchiveTooLarge, "", "its blob unpacks to more than the limit of %s", unpack.Size(blobLimits.Bytes))
	}
	return err
}

// verify accepts the hash of the bytes, or of the tar in them, which is what the reference server gives.
func verify(blob []byte, digest string) error {
	if fmt.Sprintf("%x", sha256.Sum256(blob)) == digest {
		return nil
	}
	return unzip(bytes.NewReader(blob), func(archive io.Reader) error {
		sum := sha256.New()
		if _, err := io.Copy(sum, archive); err != nil {
			return err
		}
		if fmt.Sprintf("%x", sum.Sum(nil)) != digest {
			return errors.New("it does not match the release's digest")
		}
		return nil
	})
}

// unpackBlob returns a directory of store that has the blob as package manifests.
func unpackBlob(ctx context.Context, file string, store unpack.Store) (string, error) {
	blob, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer func() { _ = blob.Close() }() // It was only read.
	var files []string
	entry, err := store.Ensure("blob", blobLimits, func(folder *unpack.Folder) error {
		return unzip(blob, func(archive io.Reader) (err error) {
			files, err = extract(ctx, tar.NewReader(archive), folder)
			return err
		})
	})
	switch {
	case err != nil:
		return "", corrupt(err)
	case len(files) != 1:
		return entry.Files(), nil
	}
	flat, err := bundle.ReadFile(os.DirFS(entry.Files()), files[0])
	if err != nil {
		return "", bundle.Unreadable(files[0], err)
	}
	entry, err = store.Ensure("flat", blobLimits, func(folder *unpack.Folder) error { return spread(files[0], flat, folder) })
	return entry.Files(), err
}

// extract returns the names of the regular files.
func extract(ctx context.Context, archive *tar.Reader, folder *unpack.Folder) (files []string, _ error) {
	for ctx.Err() == nil {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		// Like tar itself, this takes an absolute name as a relative one.
		switch name := path.Clean(strings.TrimLeft(header.Name, "/")); {
		// git and macOS add these.
		case header.Typeflag == tar.TypeXGlobalHeader || strings.HasPrefix(path.Base(name), "._"):
			err = folder.Count("metadata")
		case header.Typeflag == tar.TypeDir:
			err = errors.Join(folder.Count(name), folder.Mkdir(name))
		case header.Typeflag == tar.TypeReg:
			files, err = append(files, name), folder.Write(name, header.Size, archive)
		default:
			err = finding.New(finding.ArchiveInvalid, "", "%.100q is neither a file nor a directory", header.Name)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// flatKeys are the lists of a flat blob, and the file that each item becomes.
var flatKeys = []struct {
	key, file string
	needed    bool
}{
	{"packages", "packages-%d.package.json", true},
	{"clusterServiceVersions", "clusterServiceVersions-%d.json", true},
	{"customResourceDefinitions", "customResourceDefinitions-%d.json", false},
}

// spread writes each item of a flat blob's lists to a file, all in one directory.
func spread(name string, text []byte, folder *unpack.Folder) error {
	invalid := func(format string, args ...any) error {
		return finding.New(finding.ReleaseInvalid, name, format, args...)
	}
	docs, err := manifest.Documents(text)
	if err != nil {
		return invalid("%v", err)
	}
	var flat struct {
		Data map[string]string `json:"data"`
	}
	if len(docs) != 1 || json.Unmarshal(docs[0], &flat) != nil || flat.Data == nil {
		return invalid("a blob's only file must be one YAML document whose key data is a map of strings")
	}
	for _, list := range flatKeys {
		items, err := listItems(flat.Data[list.key])
		switch {
		case err != nil:
			return invalid("data.%s: %v", list.key, err)
		case len(items) == 0 && list.needed:
			return invalid("data.%s is missing or empty", list.key)
		case list.key == "packages":
			items = items[:1]
		}
		for i, item := range items {
			if err := folder.Write(fmt.Sprintf(list.file, i+1), int64(len(item)), bytes.NewReader(item)); err != nil {
				return err
			}
		}
	}
	return nil
}

// listItems takes a stream of documents for a list too.
func listItems(text string) (items []json.RawMessage, _ error) {
	docs, err := manifest.Documents([]byte(text))
	for _, doc := range docs {
		var list []json.RawMessage
		if json.Unmarshal(doc, &list) != nil {
			list = []json.RawMessage{doc}
		}
		items = append(items, list...)
	}
	return items, err
}
