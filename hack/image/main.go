// Command image makes the manager's image from programs that are already
// built, one for each platform. It needs no Docker and no base image.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// localName is the chart's default, which no node would look for on the internet.
const localName = "localhost/davit-manager"

type options struct {
	push, save, version string
	insecure            bool
}

func main() {
	var o options
	flag.StringVar(&o.push, "push", "", "the `image` to push; without a tag, that of the version")
	flag.StringVar(&o.save, "save", "dist", "without -push, the `directory` for an archive of each platform")
	flag.StringVar(&o.version, "version", "dev", "davit's version")
	flag.BoolVar(&o.insecure, "insecure", false, "allow plain HTTP")
	flag.Parse()
	if err := run(o, flag.Args(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

// run prints the pushed image with its digest, or the archives' paths.
func run(o options, programs []string, out io.Writer) error {
	if len(programs) == 0 {
		return errors.New("name a program for each platform")
	}
	tag, err := o.tag()
	if err != nil {
		return err
	}
	var index v1.ImageIndex = empty.Index
	for _, program := range programs {
		image, err := build(program, o.version)
		if err != nil {
			return err
		}
		config, err := image.ConfigFile()
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
		if o.push == "" {
			path := filepath.Join(o.save, "davit-manager-"+config.Architecture+".tar")
			if err := tarball.WriteToFile(path, tag, image); err != nil {
				return err
			}
			fmt.Fprintln(out, path)
		}
	}
	if o.push == "" {
		return nil
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag.Name(), err)
	}
	digest, err := index.Digest()
	if err == nil {
		fmt.Fprintf(out, "%s@%s\n", tag.Name(), digest)
	}
	return err
}

func (o options) tag() (name.Tag, error) {
	// Left to the library, a name without a host would go to Docker Hub.
	naming := []name.Option{name.WithDefaultRegistry(""), name.WithDefaultTag(strings.ReplaceAll(o.version, "+", "_"))}
	if o.insecure {
		naming = append(naming, name.Insecure)
	}
	tag, err := name.NewTag(cmp.Or(o.push, localName), naming...)
	if err != nil {
		return tag, err
	}
	if o.push != "" && tag.RegistryStr() == "" {
		return tag, fmt.Errorf("%s names no registry", o.push)
	}
	// An archive gets the name as it was written, so the tag must be part of that.
	return name.NewTag(tag.Name(), naming...)
}
