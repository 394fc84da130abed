// Package protocol is what davit-sandbox and the program that starts it agree
// on: the files of a sandbox, and the messages between the two.
//
// The starter writes a Spec to the sandbox's standard input, and reads Events
// from EventsFD. The sandbox ends when its standard input does, unless a Detach
// came first, so it cannot outlive a starter that is killed halfway.
package protocol

import "path/filepath"

// Version changes with the messages and with the layout of a Dir.
const Version = 1

// The descriptors that the sandbox inherits.
const (
	// LockFD is the sandbox's directory, locked with flock. Every process of the
	// sandbox keeps it open, so the lock is free exactly when none is left.
	LockFD = 3
	// EventsFD takes Events, as JSON.
	EventsFD = 4
)

// Name is the cluster's name in the kubeconfig.
const Name = "davit-sandbox"

// DefaultServiceRange is kind's too.
const DefaultServiceRange = "10.96.0.0/16"

// Spec says what to run.
type Spec struct {
	Version int `json:"version"`
	Dir     Dir `json:"dir"`
	// Manager is a command to keep running once the cluster is ready. It is empty
	// for a bare cluster.
	Manager []string `json:"manager,omitempty"`
	// ServiceRange is where Services get their addresses. Empty means DefaultServiceRange.
	ServiceRange string `json:"serviceRange,omitempty"`
}

// Detach lets the sandbox outlive its starter.
type Detach struct{}

// Event is a step of the start, or the end of it.
type Event struct {
	Kind  EventKind `json:"kind"`
	Cause string    `json:"cause,omitempty"`
}

// EventKind says what happened.
type EventKind string

// The kinds of Event.
const (
	ClusterReady  EventKind = "ClusterReady"
	ClusterFailed EventKind = "ClusterFailed"
	ManagerExited EventKind = "ManagerExited"
)

// Dir is the absolute path of a sandbox's directory. It may hold files of the
// user's, so all that the sandbox writes, but for Kubeconfig, is under Private.
type Dir string

// Kubeconfig gives its holder full rights in the cluster.
func (d Dir) Kubeconfig() string { return filepath.Join(string(d), "kubeconfig") }

// Private is readable by its owner alone.
func (d Dir) Private() string { return filepath.Join(string(d), ".davit-sandbox") }

// Format holds the Version that wrote Private.
func (d Dir) Format() string { return filepath.Join(d.Private(), "format") }

// Cache is the manager's index of catalogs. It is kept from one start to the next.
func (d Dir) Cache() string { return filepath.Join(d.Private(), "cache") }

// Logs is kept until the next start.
func (d Dir) Logs() string { return filepath.Join(d.Private(), "logs") }

// ClusterLog has the output of etcd, the API server and the controllers.
func (d Dir) ClusterLog() string { return filepath.Join(d.Logs(), "cluster.log") }

// ManagerLog has the manager's output.
func (d Dir) ManagerLog() string { return filepath.Join(d.Logs(), "manager.log") }

// AuditLog has a line of JSON for each write that the API server was asked for.
func (d Dir) AuditLog() string { return filepath.Join(d.Logs(), "audit.log") }

// Run holds what lasts only as long as the cluster: its data and its keys.
func (d Dir) Run() string { return filepath.Join(d.Private(), "run") }

// Owner is a file on which davit-sandbox holds a POSIX record lock. The kernel
// tells who holds such a lock, so unlike a pid file it is never out of date.
func (d Dir) Owner() string { return filepath.Join(d.Run(), "owner") }

// ManagerKubeconfig gives the manager a user of its own, to tell its writes from others'.
func (d Dir) ManagerKubeconfig() string { return filepath.Join(d.Run(), "manager.kubeconfig") }

// MetricsURL holds the URL of the manager's metrics, which changes when it restarts.
func (d Dir) MetricsURL() string { return filepath.Join(d.Run(), "metrics-url") }

// Examples is where the built-in catalog is unpacked.
func (d Dir) Examples() string { return filepath.Join(d.Run(), "examples") }
