package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/sim/simtest"
)

// Process is a command that runs beside the test, and is killed at its end.
type Process struct {
	rig   *Rig
	cmd   *exec.Cmd
	ended chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Spawn starts a command and collects all that it prints. The output is logged
// if the test fails.
func (r *Rig) Spawn(cmd *exec.Cmd) *Process {
	r.t.Helper()
	p := &Process{rig: r, cmd: cmd, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p, p
	cmd.WaitDelay = time.Second // for children that keep the pipe
	r.Must(cmd.Start())
	go func() {
		_ = cmd.Wait() // the status is in ProcessState
		close(p.ended)
	}()
	r.t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); r.t.Failed() {
			r.t.Logf("%v printed:\n%s", cmd.Args, output[max(0, len(output)-8192):])
		}
	})
	return p
}

// Write collects the command's output.
func (p *Process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

// Output is all that the command has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// AwaitOutput waits until the command has printed text.
func (p *Process) AwaitOutput(text string) {
	p.rig.t.Helper()
	p.rig.Eventually(fmt.Sprintf("the output %q", text), func() bool {
		running := p.Running()
		found := strings.Contains(p.Output(), text)
		if !found && !running {
			p.rig.t.Fatalf("the command ended without printing %q", text)
		}
		return found
	})
}

// LoggedOnce waits for a line of output with all the words, and fails the test
// if there are more.
func (p *Process) LoggedOnce(words ...string) {
	p.rig.t.Helper()
	p.rig.Eventually(fmt.Sprintf("a log line with %q", words), func() bool { return len(LinesWith(p.Output(), words...)) > 0 })
	if lines := LinesWith(p.Output(), words...); len(lines) != 1 {
		p.rig.t.Errorf("want one log line with %q, got %q", words, lines)
	}
}

// PID is the command's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the command has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Signal sends a signal, unless the command has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// AwaitSignals waits until the process has taken the signals that were sent to it.
func (p *Process) AwaitSignals() {
	p.rig.t.Helper()
	p.rig.Eventually("the signal to arrive", func() bool {
		return strings.Contains(ReadFile(p.rig.t, fmt.Sprintf("/proc/%d/status", p.PID())), "ShdPnd:\t0000000000000000")
	})
}

// WhileStopped keeps every thread of the process from running while f does.
func (p *Process) WhileStopped(f func()) {
	p.rig.t.Helper()
	p.Signal(syscall.SIGSTOP)
	defer p.Signal(syscall.SIGCONT)
	p.rig.Eventually("every thread to stop", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.PID()))
		return !slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path)
			return !bytes.Contains(stat, []byte(") T "))
		})
	})
	f()
}

// Wait returns the exit code once the command has ended by itself.
func (p *Process) Wait() int {
	p.rig.t.Helper()
	stop := simtest.AfterPatience(simtest.Patience, func() {
		p.Signal(syscall.SIGQUIT) // a Go program then prints its stacks
		time.AfterFunc(time.Second, p.Kill)
	})
	if <-p.ended; !stop() {
		p.rig.t.Errorf("%v does not end", p.cmd.Args)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.rig.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.ended
}

// Descriptors is how many files the process has open.
func (p *Process) Descriptors() int {
	p.rig.t.Helper()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	p.rig.Must(err)
	return len(entries)
}

// Threads counts the process's threads.
func (p *Process) Threads() int {
	p.rig.t.Helper()
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.PID()))
	p.rig.Must(err)
	return len(threads)
}
