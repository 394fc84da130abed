package controlplane

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
)

const etcdDir = "etcd"

// etcdURL is a socket in the private directory. On a TCP port, any user of the
// machine could read and write the whole cluster.
var etcdURL = url.URL{Scheme: "unix", Host: "etcd.sock"}

func startEtcd(fail func(error)) error {
	config := embed.NewConfig()
	config.Dir = etcdDir
	config.ListenClientUrls = []url.URL{etcdURL}
	config.ListenPeerUrls = nil // It has no peers.
	config.EnableGRPCGateway = false
	config.LogLevel = "error"
	// The data never outlives the process.
	config.UnsafeNoFsync = true
	// Lets the API server's caches keep up with kinds that see no writes.
	config.WatchProgressNotifyInterval = 5 * time.Second
	// A lone member still waits out an election before it serves.
	config.TickMs, config.ElectionMs = 50, 250

	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return err
	}
	go func() {
		select {
		case err := <-etcd.Err():
			fail(fmt.Errorf("etcd ended: %w", err))
		case <-etcd.Server.StopNotify():
			fail(errors.New("etcd ended"))
		}
	}()
	<-etcd.Server.ReadyNotify()
	return nil
}
