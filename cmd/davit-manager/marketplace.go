package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/internal/manager"
)

// marketplaceFlags adds the flags of manager.Marketplace. Call what it returns once they are parsed.
func marketplaceFlags(flags *pflag.FlagSet, m *manager.Marketplace) (finish func() error) {
	on := flags.Bool("marketplace", false, "serve OperatorSources and CatalogSourceConfigs, which read app registries")
	namespaces := flags.StringSlice("marketplace-namespaces", []string{"marketplace", "openshift-marketplace"}, "the `NAMESPACES` in which those count; they are created if missing")
	flags.DurationVar(&m.Poll, "marketplace-poll", time.Hour, "how often app registries are asked for new releases")
	return func() error {
		switch {
		case !*on && (flags.Changed("marketplace-namespaces") || flags.Changed("marketplace-poll")):
			return errors.New("--marketplace-namespaces and --marketplace-poll need --marketplace")
		case !*on:
			return nil
		case m.Poll < time.Second:
			return errors.New("--marketplace-poll must be at least 1s")
		case len(*namespaces) == 0 || slices.ContainsFunc(*namespaces, func(name string) bool { return len(validation.IsDNS1123Label(name)) > 0 }):
			return fmt.Errorf("--marketplace-namespaces %q: want names of namespaces", *namespaces)
		}
		m.Namespaces = slices.Compact(slices.Sorted(slices.Values(*namespaces)))
		return nil
	}
}
