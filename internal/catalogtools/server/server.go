// Package server answers the Registry API, as opm serve does.
package server

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/operator-framework/operator-registry/pkg/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
)

// grace is how long running calls may take once the server is told to stop.
const grace = 5 * time.Second

// IsFault reports whether a call failed because of the catalog, and not of its request.
func IsFault(err error) bool { return status.Code(err) == codes.Internal }

// Serve serves until ctx ends, with health and reflection. It tells log of
// every call, and of how it ended.
func Serve(ctx context.Context, listener net.Listener, store *Store, log func(method string, err error)) error {
	server := grpc.NewServer(
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			reply, err := handle(ctx, request)
			log(info.FullMethod, err)
			return reply, err
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			err := handle(service, stream)
			log(info.FullMethod, err)
			return err
		}),
	)
	api.RegisterRegistryServer(server, registry{Store: store})
	checks := health.NewServer()
	// operator-registry's client asks for the short name, and probes for none.
	for _, service := range []string{"Registry", "api.Registry"} {
		checks.SetServingStatus(service, healthv1.HealthCheckResponse_SERVING)
	}
	healthv1.RegisterHealthServer(server, checks)
	reflection.Register(server)

	defer context.AfterFunc(ctx, func() {
		checks.Shutdown()
		defer time.AfterFunc(grace, server.Stop).Stop()
		server.GracefulStop()
	})()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}
