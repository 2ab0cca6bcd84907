package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/sys/unix"
)

// stage says which process of --detach this is: Go cannot fork. The one in the middle ends
// at once, so the daemon is a child of init from the start. systemd waits for a unit's main
// process only if that was its child when it became so (main_pid_alien in systemd 252).
type stage string

const (
	stageVariable       = "RDMATAP_DETACHED"
	middleStage   stage = "middle"
	daemonStage   stage = "daemon"
)

// The daemon's output begins with a mark. After failedMark it has told of its error.
const readyMark, failedMark = "ready\n", "failed\n"

// The caller writes these to the daemon's standard input, in this order.
const orphanedMark, interruptedMark = "o", "i"

// runAgain starts the same command, in a session of its own.
func runAgain(as stage, in, out *os.File) (*exec.Cmd, error) {
	executable, err := os.Executable()
	child := exec.Command(executable, os.Args[1:]...)
	child.Env = append(os.Environ(), stageVariable+"="+string(as))
	child.Stdin, child.Stdout, child.Stderr = in, out, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err == nil {
		err = child.Start()
	}
	return child, err
}

func startOrphan() error {
	_, err := runAgain(daemonStage, os.Stdin, os.Stdout)
	return err
}

// detach starts the daemon, which logs to our standard error until it is ready.
func detach(ctx context.Context, out io.Writer) error {
	itsInput, orders, inputErr := os.Pipe()
	answers, itsOutput, outputErr := os.Pipe()
	err := cmp.Or(inputErr, outputErr)
	if err == nil {
		var middle *exec.Cmd
		if middle, err = runAgain(middleStage, itsInput, itsOutput); err == nil {
			err = middle.Wait()
		}
	}
	if err != nil {
		return fmt.Errorf("detach: %w", err)
	}
	itsInput.Close()
	itsOutput.Close()
	_, _ = orders.WriteString(orphanedMark) // If it has ended, its answer says so.
	context.AfterFunc(ctx, func() {
		_, _ = orders.WriteString(interruptedMark)
		signal.Reset(syscall.SIGINT) // A daemon that is stopped does not answer, so another Ctrl-C ends the wait.
	})
	said, _ := io.ReadAll(answers)
	switch output, ready := bytes.CutPrefix(said, []byte(readyMark)); {
	case ready:
		_, err := out.Write(output)
		return err
	case string(said) == failedMark:
		return exitStatus(exitFailure)
	case ctx.Err() != nil:
		return errors.New("interrupted before the daemon was ready")
	}
	return errors.New("the daemon was ended before it was ready: `rdmatap show` tells what runs now")
}

// hearCaller waits until the daemon is an orphan. The result is closed if the caller is interrupted.
func hearCaller() <-chan struct{} {
	mark, interrupted := make([]byte, 1), make(chan struct{})
	_, _ = os.Stdin.Read(mark) // The caller may have been killed.
	go func() {
		if n, _ := os.Stdin.Read(mark); n != 0 {
			close(interrupted)
		}
	}()
	return interrupted
}

// leaveCaller returns what the detached process does once it is ready. Until
// then it keeps what it inherited, which --netns may refer to.
func leaveCaller() func(output string) error {
	inherited := inheritedFiles()
	return func(output string) error {
		null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("detach: open %s: %w", os.DevNull, err)
		}
		defer unix.Close(null)
		for _, fd := range inherited {
			unix.Close(fd)
		}
		err = errors.Join(os.Chdir("/"), unix.Dup3(null, unix.Stdin, 0))
		if err == nil && !keepsLog() {
			err = unix.Dup3(null, unix.Stderr, 0)
		}
		if err == nil {
			_, _ = os.Stdout.WriteString(readyMark + output) // The caller may have been killed.
			err = unix.Dup3(null, unix.Stdout, 0)
		}
		if err != nil {
			return fmt.Errorf("detach: %w", err)
		}
		return nil
	}
}

// keepsLog reports whether standard error is a file or systemd's journal. Nobody
// waits for those to be closed, as they do for a pipe.
func keepsLog() bool {
	info, err := os.Stderr.Stat()
	isJournal, _ := journal.StderrIsJournalStream()
	return isJournal || err == nil && info.Mode().IsRegular()
}

// inheritedFiles lists the descriptors beyond the standard three that have
// survived an exec. Those that Go opens would not.
func inheritedFiles() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > unix.Stderr && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}
