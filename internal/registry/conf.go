package registry

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/BurntSushi/toml"
)

// confFile is what davit reads of containers-registries.conf(5).
type confFile struct {
	Registry []confRegistry
	// Registries is the whole of the format's first version.
	Registries struct {
		Insecure, Block struct{ Registries []string }
	}
}

type confRegistry struct {
	Prefix, Location  string
	Insecure, Blocked bool
	DigestOnly        bool `toml:"mirror-by-digest-only"`
	Mirror            []struct {
		Location string
		Insecure bool
		PullFrom string `toml:"pull-from-mirror"`
	}
}

// addConf takes a registries.conf. A table replaces an earlier file's with the same prefix.
func (c *Config) addConf(text string) error {
	var file confFile
	if _, err := toml.Decode(text, &file); err != nil {
		return err
	}
	// Within one file, the first table of a prefix is the one that counts.
	for i := len(file.Registry) - 1; i >= 0; i-- {
		prefix, r, err := file.Registry[i].rule()
		if err != nil {
			return fmt.Errorf("[[registry]] %d: %w", i+1, err)
		}
		c.rules[prefix] = r
	}
	insecure, err := parsePrefixes(file.Registries.Insecure.Registries, true)
	c.insecure = append(c.insecure, insecure...)
	return errors.Join(err, c.block(file.Registries.Block.Registries))
}

// block rules out each prefix with all below it, and leaves their mirrors.
func (c *Config) block(texts []string) error {
	prefixes, err := parsePrefixes(texts, true)
	for _, prefix := range prefixes {
		if _, found := c.rules[prefix]; !found {
			c.rules[prefix] = rule{}
		}
	}
	for prefix, r := range c.rules {
		r.blocked = r.blocked || coveredBy(prefixes, prefix)
		c.rules[prefix] = r
	}
	return err
}

func (t confRegistry) rule() (prefix string, r rule, err error) {
	r = rule{insecure: t.Insecure, blocked: t.Blocked}
	if prefix, err = parsePrefix(cmp.Or(t.Prefix, t.Location), true); err != nil {
		return "", r, err
	}
	if t.Prefix != "" && t.Location != "" {
		if r.location, err = parsePrefix(t.Location, false); err != nil {
			return "", r, err
		}
	}
	for _, given := range t.Mirror {
		m := mirror{insecure: given.Insecure, digests: true, tags: !t.DigestOnly}
		if m.location, err = parsePrefix(given.Location, false); err != nil {
			return "", r, err
		}
		switch {
		case given.PullFrom != "" && t.DigestOnly:
			return "", r, errors.New("pull-from-mirror cannot be set beside mirror-by-digest-only")
		case given.PullFrom == "digest-only":
			m.tags = false
		case given.PullFrom == "tag-only":
			m.digests = false
		case given.PullFrom != "" && given.PullFrom != "all":
			return "", r, fmt.Errorf("pull-from-mirror is %q, and not all, digest-only or tag-only", given.PullFrom)
		}
		r.mirrors = append(r.mirrors, m)
	}
	return prefix, r, nil
}
