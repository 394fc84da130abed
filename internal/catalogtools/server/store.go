package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"github.com/operator-framework/operator-registry/alpha/model"
	"github.com/operator-framework/operator-registry/pkg/api"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/internal/catalog"
	"github.com/davit/davit/internal/catalogtools/config"
)

// Store is a catalog that is ready to be served. Only its index is in memory.
// Descriptions and manifests are copied unparsed to a file without a name, so
// that no later edit reaches them, and are parsed when they are asked for.
type Store struct {
	Index *catalog.Catalog
	// packages are the locations of the olm.package objects.
	packages map[string]string
	file     *os.File
	size     atomic.Int64
}

// Open reads a file-based catalog. What is dropped is in Index.Problems.
func Open(ctx context.Context, dir string) (*Store, error) {
	file, err := os.CreateTemp("", "davit-serve-")
	if err != nil {
		return nil, err
	}
	s := &Store{file: file, packages: map[string]string{}}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	c, err := config.Skim(ctx, dir, s.put)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	for _, part := range c.Parts() {
		if len(part.Packages) > 0 {
			s.packages[part.Name] = part.Packages[0].Location
		}
	}
	s.Index = c.Index()
	return s, nil
}

// Close gives the disk space back.
func (s *Store) Close() error { return s.file.Close() }

const locationFormat = "%d+%d"

func (s *Store) put(text []byte) (string, error) {
	offset := s.size.Add(int64(len(text))) - int64(len(text))
	_, err := s.file.WriteAt(text, offset)
	return fmt.Sprintf(locationFormat, offset, len(text)), err
}

func load[T declcfg.Package | declcfg.Bundle](s *Store, location string) (value T, err error) {
	if location == "" {
		return value, nil
	}
	var offset, length int64
	if _, err := fmt.Sscanf(location, locationFormat, &offset, &length); err != nil {
		return value, err
	}
	text := make([]byte, length)
	if _, err := s.file.ReadAt(text, offset); err != nil {
		return value, err
	}
	return config.Parse[T](text)
}

// message has operator-registry build an entry's message, so that it is the one that opm sends.
func (s *Store) message(channel *catalog.Channel, e *catalog.Entry, withContent bool) (*api.Bundle, error) {
	b := e.Bundle
	m := model.Bundle{
		Package: &model.Package{Name: b.Package}, Channel: &model.Channel{Name: channel.Name},
		Name: b.Name, Version: b.Version, Image: b.Image, Properties: config.Properties(b.Properties),
		Replaces: e.Replaces, Skips: e.Skips, SkipRange: e.SkipRange,
	}
	var message *api.Bundle
	var err error
	if withContent {
		err = s.addContent(&m, b)
	}
	if err == nil {
		message, err = api.ConvertModelBundleToAPIBundle(m)
	}
	if err != nil {
		return nil, status.Errorf(codes.Internal, "bundle %q of package %q cannot be read: %v", b.Name, b.Package, err)
	}
	message.Deprecation = deprecation(b.Deprecation)
	return message, nil
}

func (s *Store) addContent(m *model.Bundle, b *catalog.Bundle) error {
	whole, err := load[declcfg.Bundle](s, b.Location)
	if err != nil {
		return err
	}
	if err := config.Inflate(&whole); err != nil {
		return err
	}
	if m.Objects, m.CsvJSON = whole.Objects, whole.CsvJSON; m.CsvJSON != "" {
		return nil
	}
	// The rest makes the stand-in for a CSV.
	for _, p := range whole.Properties {
		if p.Type == catalog.PropertyCSVMetadata {
			m.Properties = append(m.Properties, p)
		}
	}
	for _, r := range whole.RelatedImages {
		m.RelatedImages = append(m.RelatedImages, model.RelatedImage(r))
	}
	p, err := load[declcfg.Package](s, s.packages[b.Package])
	m.Package.Description, m.Package.Icon = p.Description, (*model.Icon)(p.Icon)
	return err
}

func deprecation(message string) *api.Deprecation {
	if message == "" {
		return nil
	}
	return &api.Deprecation{Message: message}
}
