package bundle

import "iter"

// ManifestFiles yields the path and the bytes of each file of manifests/.
func (f *Files) ManifestFiles() iter.Seq2[string, []byte] { return contents(f.manifests) }

// MetadataFiles yields the path and the bytes of each file of metadata/.
func (f *Files) MetadataFiles() iter.Seq2[string, []byte] { return contents(f.metadata) }

// Nested returns the directories in either, which are not read.
func (f *Files) Nested() []string { return f.nested }

func contents(files []file) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, file := range files {
			if !yield(file.name, file.data) {
				return
			}
		}
	}
}
