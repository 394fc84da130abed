// Package supervise keeps a program running, and never longer than this process.
package supervise

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

const (
	// stopGrace is the time between SIGTERM and SIGKILL.
	stopGrace = 5 * time.Second

	// The pause before a restart doubles from one to the other. A run that lasts
	// longer than maxPause starts it afresh.
	minPause = 250 * time.Millisecond
	maxPause = 30 * time.Second
)

// Program is what to run.
type Program struct {
	Command []string
	Log     *os.File
	// Hold stays open in every process that Run starts.
	Hold *os.File
	// Exited is told of each end that Run did not ask for.
	Exited func(how string)
}

// Run starts the program, and starts it again whenever it ends. It returns nil
// once ctx has ended and the program with it.
func Run(ctx context.Context, p Program) error {
	group, release, err := startGuard(p.Hold)
	if err != nil {
		return fmt.Errorf("starting the guard of %s: %w", p.Command[0], err)
	}
	defer release()

	for pause := minPause; ; pause = min(2*pause, maxPause) {
		started := time.Now()
		how := p.runOnce(ctx, group)
		if ctx.Err() != nil {
			return nil
		}
		if time.Since(started) > maxPause {
			pause = minPause
		}
		p.Exited(how)
		fmt.Fprintf(os.Stderr, "%s ended (%s); starting it again in %s\n", p.Command[0], how, pause)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

// runOnce says how the program ended.
func (p Program) runOnce(ctx context.Context, group int) string {
	cmd := exec.CommandContext(ctx, p.Command[0], p.Command[1:]...)
	cmd.Stdout, cmd.Stderr = p.Log, p.Log
	cmd.ExtraFiles = []*os.File{p.Hold}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	if err := cmd.Run(); err != nil {
		return err.Error()
	}
	return cmd.ProcessState.String()
}

// startGuard starts a process group, led by a shell that kills the group when
// its input ends. That happens on release, and also when this process dies in
// any way. Linux's parent-death signal would do, but macOS has none.
func startGuard(hold *os.File) (group int, release func(), err error) {
	guard := exec.Command("/bin/sh", "-c", "read -r line; kill -s KILL 0")
	guard.ExtraFiles = []*os.File{hold}
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := guard.StdinPipe()
	if err != nil {
		return 0, nil, err
	}
	if err := guard.Start(); err != nil {
		return 0, nil, err
	}
	return guard.Process.Pid, func() {
		input.Close()
		_ = guard.Wait() // It ends by its own signal.
	}, nil
}
