package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/davit/davit/internal/sandbox/protocol"
	"github.com/davit/davit/sandbox/internal/controllers"
	"github.com/davit/davit/sandbox/internal/controlplane"
	"github.com/davit/davit/sandbox/internal/standin"
	"github.com/davit/davit/sandbox/internal/supervise"
)

type sandbox struct {
	spec   protocol.Spec
	lock   *os.File
	report func(protocol.Event)
}

// run returns when ctx ends or the cluster fails, having ended the manager.
//
// The cluster itself is never shut down, and ends with the process: its data is
// of no further use, and the manager needs it to the last.
func (s *sandbox) run(ctx context.Context) error {
	if err := s.occupy(); err != nil {
		return err
	}
	defer controlplane.RemoveData()

	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go s.failIfRemoved(running, fail)

	ready := make(chan struct{})
	go func() {
		if err := s.startCluster(context.WithoutCancel(ctx), fail); err != nil {
			fail(err)
			return
		}
		close(ready)
	}()
	select {
	case <-ready:
		s.report(protocol.Event{Kind: protocol.ClusterReady})
		if len(s.spec.Manager) > 0 {
			fail(s.runManager(running))
		}
		<-running.Done()
	case <-running.Done():
	}
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

// occupy moves into the sandbox's directory, and marks this process as its owner.
func (s *sandbox) occupy() error {
	if err := os.Chdir(s.spec.Dir.Run()); err != nil {
		return err
	}
	// A bare descriptor is never closed by the garbage collector, so the lock lasts to the end.
	fd, err := syscall.Open(s.spec.Dir.Owner(), syscall.O_RDWR|syscall.O_CREAT|syscall.O_CLOEXEC, 0o600)
	if err == nil {
		err = syscall.FcntlFlock(uintptr(fd), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK})
	}
	if err != nil {
		return fmt.Errorf("locking %s: %w", s.spec.Dir.Owner(), err)
	}
	return nil
}

// failIfRemoved ends a sandbox whose directory was deleted, since nothing could find it to end it.
func (s *sandbox) failIfRemoved(ctx context.Context, fail func(error)) {
	original, err := os.Stat(s.spec.Dir.Owner())
	if err != nil {
		fail(err)
		return
	}
	wait.UntilWithContext(ctx, func(context.Context) {
		current, err := os.Stat(s.spec.Dir.Owner())
		if errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(original, current) {
			fail(fmt.Errorf("%s was removed", s.spec.Dir.Run()))
		}
	}, time.Second)
}

func (s *sandbox) startCluster(ctx context.Context, fail func(error)) error {
	standIn := &standin.StandIn{}
	plane, err := controlplane.Start(ctx, s.spec, standIn, fail)
	if err != nil {
		return err
	}
	config, err := plane.Config("system:kube-controller-manager")
	if err != nil {
		return err
	}
	err = controllers.Start(ctx, controllers.Options{Config: config, RootCA: plane.RootCA(), Tokens: plane.Tokens, StandIn: standIn})
	if err != nil {
		return fmt.Errorf("starting the controllers: %w", err)
	}
	return errors.Join(
		plane.WriteKubeconfig(s.spec.Dir.ManagerKubeconfig(), "davit-manager"),
		plane.WriteKubeconfig(s.spec.Dir.Kubeconfig(), "admin"),
	)
}

func (s *sandbox) runManager(ctx context.Context) error {
	log, err := os.OpenFile(s.spec.Dir.ManagerLog(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	return supervise.Run(ctx, supervise.Program{
		Command: s.spec.Manager,
		Log:     log,
		Hold:    s.lock,
		Exited:  func(how string) { s.report(protocol.Event{Kind: protocol.ManagerExited, Cause: how}) },
	})
}
