package traffic

import (
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a command that runs in the background.
type Process struct {
	cmd   *exec.Cmd
	ended chan struct{}

	mu     sync.Mutex
	output strings.Builder
}

// Spawn starts a command, out of reach of the terminal's signals. It stays in our
// session, since the scheduler may give each session a share of its own.
func Spawn(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p, p, &unix.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // the status is in ProcessState
		close(p.ended)
	}()
	return p, nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Err is nil while the process runs. Then it says how it ended, and what it printed.
func (p *Process) Err() error {
	select {
	case <-p.ended:
		return fmt.Errorf("%v: %v: %s", p.cmd.Args, p.cmd.ProcessState, strings.TrimSpace(p.Output()))
	default:
		return nil
	}
}

// Stop ends the process by SIGTERM, and fails unless it exits with 0.
func (p *Process) Stop() error {
	_ = p.cmd.Process.Signal(unix.SIGTERM)
	limit := time.AfterFunc(Patience, func() { _ = p.cmd.Process.Kill() })
	defer limit.Stop()
	<-p.ended
	if p.cmd.ProcessState.Success() {
		return nil
	}
	return p.Err()
}

// Kill ends the process by SIGKILL.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.ended
}

// Write takes what the process prints.
func (p *Process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

// Output is what the process has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// ProcessCPU adds up the scheduler's own count for processes. Unlike the times
// in /proc/PID/stat, that is not sampled.
func ProcessCPU(pids ...int) (total time.Duration, err error) {
	const cpuClockSched = 2 // see make_process_cpuclock in linux/posix-timers.h
	for _, pid := range pids {
		var t unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|cpuClockSched), &t); err != nil {
			return 0, fmt.Errorf("read the CPU clock of process %d: %w", pid, err)
		}
		total += time.Duration(t.Nano())
	}
	return total, nil
}
