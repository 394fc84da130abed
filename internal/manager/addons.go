package manager

import (
	"path/filepath"

	"github.com/davit/davit/internal/controller/addon"
	"github.com/davit/davit/internal/source/image"
)

// setupAddons adds the controller of Addons, which also previews them.
func (p *parts) setupAddons() (*addon.Controller, error) {
	c := &addon.Controller{Namespace: p.Namespace, Cached: p.cached, Direct: p.direct, Inspector: p.inspector, Events: p.events}
	c.Images = &addon.Images{
		Puller: image.NewPuller(image.Options{InsecureRegistries: p.InsecureRegistries, AllowLoopback: p.AllowLoopback, Network: p.Network, Registries: p.registries}),
		Dir:    filepath.Join(p.CacheDir, "addon-images"), Namespace: p.Namespace, Forbidden: p.FetchThroughPods,
	}
	return c, c.Setup(p.mgr)
}
