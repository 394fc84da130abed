// Package examples holds the catalog that a sandbox serves when it is given no
// other. The images that it names do not exist, so its operators run only on
// the sandbox's simulated node.
package examples

import (
	"embed"
	"io/fs"
)

//go:embed catalog
var files embed.FS

// Catalog is a directory of bundles, as PACKAGE/VERSION. It has shop, which
// comes in several versions and depends on database, and telescope, which
// preflight refuses.
var Catalog = func() fs.FS {
	sub, err := fs.Sub(files, "catalog")
	if err != nil {
		panic(err) // Sub fails only on a malformed name.
	}
	return sub
}()
