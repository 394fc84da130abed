package catalogsource

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/unpack"
)

const (
	// servedMark lies beside an entry's files, where no image can put it, if they are a recording.
	servedMark   = "served"
	serveTimeout = 30 * time.Minute
)

func imageRef(o origin) string { return finding.Ref("image", "", o.image) }

// pullOrRun runs an image only if its catalog cannot be copied out of it. A pod
// shows no labels, so through pods that takes spec.grpcPodConfig.extractContent.
func (r *reader) pullOrRun(ctx context.Context, o origin, store unpack.Store) (unpack.Entry, error) {
	puller := r.pullerFor(o)
	if r.throughPods(o) && o.catalogDir == "" {
		if err := puller.Admit(ctx, o.image); err != nil {
			return unpack.Entry{}, err
		}
		entry, f := r.run(ctx, o, store)
		if f != nil {
			return entry, finding.New(f.Code, imageRef(o), "it cannot be read through a pod").Because(f)
		}
		return entry, nil
	}
	entry, err := puller.PullCatalog(ctx, o.image, o.catalogDir, store)
	if err == nil || finding.From(err, "", "").Code != finding.CatalogLayoutUnknown {
		return entry, err
	}
	entry, f := r.run(ctx, o, store)
	if f != nil {
		return entry, finding.New(finding.CatalogLayoutUnknown, imageRef(o), "it has no catalog in a known place, and running it gives none").Because(f).
			WithRemedy("if it holds a catalog's files, set spec.grpcPodConfig.extractContent.catalogDir")
	}
	return entry, nil
}

// run records what an image's own server answers.
func (r *reader) run(ctx context.Context, o origin, store unpack.Store) (entry unpack.Entry, _ *finding.Finding) {
	ctx, cancel := context.WithTimeout(ctx, serveTimeout)
	defer cancel()
	err := r.pods.Serve(ctx, o.podSource(), o.image, func(dial func(context.Context) (net.Conn, error)) error {
		c, err := record(ctx, "its server", store, dial)
		if c.link.close(); err != nil {
			return err
		}
		entry = c.entry
		return cacheFault(os.WriteFile(filepath.Join(entry.Dir, servedMark), nil, 0o600))
	})
	if err != nil {
		return entry, cmp.Or(unpack.Full(err), finding.From(err, finding.FetchPodFailed, ""))
	}
	return entry, nil
}

func wasServed(entry unpack.Entry) bool {
	_, err := os.Stat(filepath.Join(entry.Dir, servedMark))
	return err == nil
}
