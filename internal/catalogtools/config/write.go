package config

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"unicode"
	"unicode/utf16"

	"github.com/operator-framework/operator-registry/alpha/declcfg"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/manifest"
)

// Format is how objects are written.
type Format string

// The formats of opm.
const (
	JSON Format = "json"
	YAML Format = "yaml"
)

// Write writes one stream of objects, as opm render does. It holds one package at a time.
func (c *Catalog) Write(ctx context.Context, w io.Writer, format Format) error {
	for _, p := range c.Parts() {
		text, err := p.encode(ctx, format)
		if err == nil {
			_, err = w.Write(text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Files hands over PACKAGE/catalog.json, or .yaml, for each package.
func (c *Catalog) Files(ctx context.Context, format Format, write func(name string, text []byte) error) error {
	for _, p := range c.Parts() {
		if p.Name != "" && len(validation.IsDNS1123Label(p.Name)) > 0 {
			return fmt.Errorf("%q cannot be the name of a package, nor of its directory", p.Name)
		}
	}
	for _, p := range c.Parts() {
		text, err := p.encode(ctx, format)
		if err == nil {
			err = write(path.Join(p.Name, "catalog."+string(format)), text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// WriteDir writes Files into dir, which must be empty or missing, and stays so after an error.
func (c *Catalog) WriteDir(ctx context.Context, dir string, format Format) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if entries, err := os.ReadDir(dir); err != nil {
		return err
	} else if len(entries) > 0 {
		return fmt.Errorf("the directory %s is not empty", dir)
	}
	var made []string
	err := c.Files(ctx, format, func(name string, text []byte) error {
		name = filepath.Join(dir, name)
		if parent := filepath.Dir(name); parent != filepath.Clean(dir) {
			if err := os.Mkdir(parent, 0o777); err != nil {
				return err
			}
			made = append(made, parent)
		}
		made = append(made, name)
		return os.WriteFile(name, text, 0o666)
	})
	for i := 0; err != nil && i < len(made); i++ {
		_ = os.RemoveAll(made[i]) // The first error is the one to tell.
	}
	return err
}

func (p *Part) encode(ctx context.Context, format Format) ([]byte, error) {
	cfg, err := p.Config(ctx)
	if err != nil {
		return nil, err
	}
	var raw bytes.Buffer
	if err := declcfg.WriteJSON(*cfg, &raw); err != nil {
		return nil, err
	}
	text := escapeControls(raw.Bytes())
	if format == JSON {
		return text, nil
	}
	var out []byte
	for decoder := json.NewDecoder(bytes.NewReader(text)); decoder.More(); {
		var doc json.RawMessage
		if err := decoder.Decode(&doc); err != nil {
			return nil, err
		}
		if doc, err = yaml.JSONToYAML(doc); err != nil {
			return nil, err
		}
		if doc, err = manifest.Visible(doc); err != nil {
			return nil, err
		}
		out = append(append(out, "---\n"...), doc...)
	}
	return out, nil
}

// escapeControls escapes what JSON allows in a string, but steers a terminal or
// stops a YAML parser.
func escapeControls(text []byte) []byte {
	const deleteChar = 0x7f
	steers := func(r rune) bool { return r >= deleteChar && !unicode.IsGraphic(r) && utf16.RuneLen(r) == 1 }
	if !bytes.ContainsFunc(text, steers) {
		return text
	}
	out := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if steers(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = append(out, string(r)...)
		}
	}
	return out
}
