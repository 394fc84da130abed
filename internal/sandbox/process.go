package sandbox

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/davit/davit/internal/sandbox/protocol"
)

// stopGrace is how long davit-sandbox may take to end before it is killed.
const stopGrace = 10 * time.Second

// process is a davit-sandbox that this program started.
type process struct {
	cmd   *exec.Cmd
	stdin io.WriteCloser

	ready  chan struct{} // closed when the cluster serves
	failed chan error    // takes the first failure, the end of the process included
	exited chan struct{}
}

func startProcess(program string, spec protocol.Spec, lock *os.File) (*process, error) {
	log, err := os.OpenFile(spec.Dir.ClusterLog(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	events, eventsIn, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer eventsIn.Close()

	cmd := exec.Command(program, "run")
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{lock, eventsIn}
	// A session of its own keeps the terminal's signals away.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		events.Close()
		return nil, fmt.Errorf("starting %s: %w", program, err)
	}

	p := &process{cmd: cmd, stdin: stdin, ready: make(chan struct{}), failed: make(chan error, 1), exited: make(chan struct{})}
	go p.follow(events, spec.Dir)
	// This fails only if the process has ended, which follow reports with the cause.
	_ = json.NewEncoder(stdin).Encode(spec)
	return p, nil
}

// follow reads the process's events until it ends.
func (p *process) follow(events *os.File, dir protocol.Dir) {
	defer close(p.exited)
	defer events.Close()
	for decoder := json.NewDecoder(events); ; {
		var event protocol.Event
		if decoder.Decode(&event) != nil {
			break
		}
		switch event.Kind {
		case protocol.ClusterReady:
			close(p.ready)
		case protocol.ClusterFailed:
			p.fail(fmt.Errorf("the sandbox failed to start: %s; its log is %s", event.Cause, dir.ClusterLog()))
		case protocol.ManagerExited:
			p.fail(withLog("davit-manager ended while starting ("+event.Cause+")", dir.ManagerLog()))
		}
	}
	_ = p.cmd.Wait() // ProcessState says the same.
	p.fail(withLog("davit-sandbox ended while starting ("+p.cmd.ProcessState.String()+")", dir.ClusterLog()))
}

func (p *process) fail(err error) {
	select {
	case p.failed <- err:
	default:
	}
}

func (p *process) detach() error {
	if err := json.NewEncoder(p.stdin).Encode(protocol.Detach{}); err != nil {
		return <-p.failed // It has ended, so a failure is on its way.
	}
	return nil
}

// stop ends a process that was never detached, and waits for it.
func (p *process) stop() {
	p.stdin.Close()
	kill := time.AfterFunc(stopGrace, func() { _ = p.cmd.Process.Kill() })
	defer kill.Stop()
	<-p.exited
}
