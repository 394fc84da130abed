package pod

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/finding"
	"github.com/davit/davit/internal/source/grpc"
	"github.com/davit/davit/internal/source/image"
	"github.com/davit/davit/internal/source/pod/helper"
)

// Dial connects to a catalog's server.
type Dial = func(context.Context) (net.Conn, error)

// Serve runs a catalog image, and calls read with the way to its Registry API.
func (r *Runner) Serve(ctx context.Context, s Source, ref string, read func(Dial) error) error {
	return r.run(ctx, s, server(s, ref), func(pod *corev1.Pod) error {
		dial := func(ctx context.Context) (net.Conn, error) { return r.Dial(ctx, pod.Namespace, pod.Name, grpc.Port) }
		// gRPC would not tell a failed forward from a failed server.
		conn, err := dial(ctx)
		if err != nil {
			return unreadable{err}
		}
		_ = conn.Close()
		return read(dial)
	})
}

// Nodes copies files out of a source's images.
func (r *Runner) Nodes(s Source) image.Nodes {
	return func(ctx context.Context, ref string, dirs []string, use func(string, image.Opener) error) error {
		if r.HelperImage == "" {
			return finding.New(finding.FetchPodFailed, "", "no pod can copy its files, since the manager does not know its own image").
				WithRemedy("start the manager with --helper-image")
		}
		return r.run(ctx, s, copier(s, ref, r.HelperImage, dirs), func(pod *corev1.Pod) error {
			stream := &archive{}
			err := use(imageID(pod), func() (io.ReadCloser, error) {
				return stream, stream.open(ctx, func(ctx context.Context) (net.Conn, error) { return r.Dial(ctx, pod.Namespace, pod.Name, helper.Port) })
			})
			if stream.trouble != nil {
				return unreadable{stream.trouble}
			}
			return err
		})
	}
}

// imageID falls back on the pod's own ID, for which nothing is ever cached.
func imageID(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == content {
			return cmp.Or(status.ImageID, string(pod.UID))
		}
	}
	return string(pod.UID)
}

// archive is the helper's stream. It notes whether that is what failed.
type archive struct {
	conn    net.Conn
	stop    func() bool
	from    io.Reader
	trouble error
}

func (a *archive) open(ctx context.Context, dial Dial) error {
	if a.conn, a.trouble = dial(ctx); a.trouble != nil {
		return a.trouble
	}
	a.stop = context.AfterFunc(ctx, func() { _ = a.conn.Close() })
	unpacked, err := gzip.NewReader(a.conn)
	if err != nil {
		a.trouble = err
		return errors.Join(err, a.Close())
	}
	unpacked.Multistream(false)
	a.from = unpacked
	return nil
}

func (a *archive) Read(p []byte) (int, error) {
	n, err := a.from.Read(p)
	if err != nil && err != io.EOF {
		a.trouble = err
	}
	return n, err
}

func (a *archive) Close() error {
	a.stop()
	return a.conn.Close()
}
