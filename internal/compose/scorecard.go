package compose

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"strings"

	"github.com/davit/davit/internal/bundle"
	"github.com/davit/davit/internal/finding"
)

const (
	// ScorecardDir is where operator-sdk keeps a bundle's tests.
	ScorecardDir = "tests/scorecard"

	testAnnotationPrefix = "operators.operatorframework.io.test."
	testConfigAnnotation = testAnnotationPrefix + "config.v1"
)

// addScorecard reads the tests of a bundle, and keeps its annotations from
// pointing at any that the result will lack.
func (s *Source) addScorecard(fsys fs.FS, origin string) error {
	s.scorecard = map[string][]byte{}
	err := fs.WalkDir(fsys, ScorecardDir, func(name string, entry fs.DirEntry, err error) error {
		if name == ScorecardDir && errors.Is(err, fs.ErrNotExist) || err == nil && entry.IsDir() {
			return nil
		}
		if err == nil {
			s.scorecard[name], err = bundle.ReadFile(fsys, name)
		}
		if err != nil {
			return bundle.Unreadable(path.Join(origin, name), err)
		}
		if s.size += len(s.scorecard[name]); s.size > bundle.MaxSize || len(s.scorecard) > bundle.MaxFiles {
			return invalid(path.Join(origin, ScorecardDir), "is past a bundle's limits of %d MiB and %d files", bundle.MaxSize>>20, bundle.MaxFiles)
		}
		return nil
	})
	dir := s.metadata.Annotations[testConfigAnnotation]
	if err == nil && dir != "" && (path.Clean(dir) != ScorecardDir || len(s.scorecard) == 0) {
		maps.DeleteFunc(s.metadata.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, testAnnotationPrefix) })
		s.warnings = append(s.warnings, finding.New(finding.ComponentPartLeftOut, origin,
			"its tests in %s are left out, with the annotations that name them: only %s of a directory is read", dir, ScorecardDir).AsWarning())
	}
	return err
}
