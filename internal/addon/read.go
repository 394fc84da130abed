package addon

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/manifest"
)

// maxEntries bounds a walk, which links could lead in circles.
const maxEntries = 10_000

// File is YAML or JSON, with the name that findings give it.
type File struct {
	Name string
	Data []byte
}

// ReadFile reads no more than Read would take.
func ReadFile(name string, r io.Reader) (File, error) {
	data, err := io.ReadAll(io.LimitReader(r, manifest.MaxSize+1))
	if err != nil {
		return File{}, invalid(name, "cannot be read: %v", err)
	}
	return File{name, data}, nil
}

// ReadDir reads the .yaml, .yml and .json files below the top of dir, by name.
// It follows links, since to pass over one would prune its objects. Findings
// put name before each path.
func ReadDir(dir fs.FS, name string) (*Content, error) {
	w := &walker{FS: dir, name: name}
	if err := w.walk("."); err != nil {
		return nil, err
	}
	return Read(name, w.files...)
}

type walker struct {
	fs.FS
	name          string
	files         []File
	entries, size int
}

func (w *walker) walk(dir string) error {
	entries, err := fs.ReadDir(w.FS, dir)
	if err != nil {
		return w.unreadable(dir, err)
	}
	if w.entries += len(entries); w.entries > maxEntries {
		return invalid(w.name, "has more than the limit of %d files and directories", maxEntries)
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		at := path.Join(dir, entry.Name())
		info, err := fs.Stat(w.FS, at)
		switch extension := strings.ToLower(path.Ext(at)); {
		case err != nil:
			return w.unreadable(at, err)
		case info.IsDir():
			err = w.walk(at)
		case strings.EqualFold(strings.TrimSuffix(entry.Name(), path.Ext(at)), "kustomization"):
			err = needsKustomize(path.Join(w.name, at))
		case info.Mode().IsRegular() && slices.Contains([]string{".yaml", ".yml", ".json"}, extension):
			err = w.read(at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) read(at string) error {
	open, err := w.Open(at)
	if err != nil {
		return w.unreadable(at, err)
	}
	defer open.Close()
	file, err := ReadFile(path.Join(w.name, at), open)
	if w.size += len(file.Data); w.size > MaxSize {
		return tooLarge("the files in %s have more than the limit of %d MiB", w.name, MaxSize>>20)
	}
	w.files = append(w.files, file)
	return err
}

func (w *walker) unreadable(at string, err error) error {
	if inner, is := errors.AsType[*fs.PathError](err); is {
		err = inner.Err
	}
	return invalid(path.Join(w.name, at), "cannot be read: %v", err)
}

func needsKustomize(file string) error {
	return invalid(file, "is for kustomize, which davit does not run").WithRemedy("pipe the output of `kubectl kustomize` to `davit addon apply NAME -`")
}

func invalid(object, format string, args ...any) *finding.Finding {
	return finding.New(finding.AddonInvalid, object, format, args...)
}

// Read makes the content of files, which are together called name. Errors are findings.
func Read(name string, files ...File) (*Content, error) {
	type origin struct {
		file  string
		index int
	}
	var manifests []json.RawMessage
	seen := map[Key]origin{}
	for _, file := range files {
		values, err := manifest.Objects(file.Data)
		if err != nil {
			return nil, invalid(file.Name, "%v", err)
		}
		for _, placed := range values {
			key, encoded, err := normal(placed.Value)
			if key.Group == "kustomize.config.k8s.io" {
				return nil, needsKustomize(file.Name)
			}
			if err != nil {
				return nil, invalid(file.Name, "%s %v", cmp.Or(key.named(), placed.Place), err)
			}
			switch first, again := seen[key]; {
			case again && !bytes.Equal(manifests[first.index], encoded):
				return nil, invalid(file.Name, "has %s, which %s has already, with other content", key, first.file).WithRemedy("remove one of the two")
			case again:
			case len(manifests) == MaxObjects:
				return nil, tooLarge("%s has more than the limit of %d objects", name, MaxObjects)
			default:
				seen[key] = origin{file.Name, len(manifests)}
				manifests = append(manifests, encoded)
			}
		}
	}
	// A generator that fails prints nothing, and that must not prune everything.
	if len(manifests) == 0 {
		return nil, invalid(name, "has no manifests").WithRemedy("give it YAML or JSON; to remove an add-on, use `davit addon remove`")
	}
	return pack(manifests)
}

// normal checks a document, and returns it without what only a live object has.
func normal(value any) (Key, json.RawMessage, error) {
	fields, isObject := value.(map[string]any)
	if !isObject {
		return Key{}, nil, errors.New("is no Kubernetes object")
	}
	u := &unstructured.Unstructured{Object: fields}
	if _, err := parse(u); err != nil {
		return KeyOf(u), nil, err
	}
	encoded, err := manifest.Encode(fields)
	if err == nil {
		_, err = addresses(encoded)
	}
	return KeyOf(u), encoded, err
}
