// Command catalogserver stands in for opm in a catalog image. It serves the
// file-based catalog in its one argument.
package main

import (
	"context"
	"log"
	"net"
	"os"

	"github.com/operator-framework/operator-registry/pkg/api"
	"google.golang.org/grpc"

	"github.com/davit/davit/internal/source/fbc"
	"github.com/davit/davit/internal/source/grpc/grpctest"
)

func main() {
	snapshot, err := fbc.Load(context.Background(), os.Args[1], os.TempDir())
	if err != nil {
		log.Fatal(err)
	}
	registry := grpctest.Of(snapshot.Catalog)
	for _, b := range registry.Bundles {
		b.BundlePath = snapshot.Catalog.Package(b.PackageName).Bundle(b.CsvName).Image
	}
	listener, err := net.Listen("tcp", ":50051")
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	api.RegisterRegistryServer(server, registry)
	log.Fatal(server.Serve(listener))
}
