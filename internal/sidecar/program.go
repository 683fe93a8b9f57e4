package sidecar

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// program is a child process in a process group of its own.
type program struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

func start(cmd *exec.Cmd) (*program, error) {
	cmd.SysProcAttr = processAttributes()
	p := &program{cmd, make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux signals a child when the thread that started it ends, not the process.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err != nil {
			return
		}
		_ = cmd.Wait() // exitCode has the result
		// A shell that dies of a signal leaves its children running.
		p.signalGroup(syscall.SIGTERM)
		close(p.exited)
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("cannot start the program: %w", err)
	}
	return p, nil
}

// signal reaches the program alone, which knows best how to stop its workers.
func (p *program) signal(s os.Signal) {
	_ = p.cmd.Process.Signal(s) // it may have exited
}

func (p *program) signalGroup(s syscall.Signal) {
	_ = syscall.Kill(-p.cmd.Process.Pid, s) // the group may be empty
}

// exitCode is the code that a shell would report, once the program has exited.
func (p *program) exitCode() int {
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return p.cmd.ProcessState.ExitCode()
}
