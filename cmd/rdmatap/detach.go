package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/sys/unix"
)

// detachedVariable marks the process that --detach starts: Go cannot fork.
const detachedVariable = "RDMATAP_DETACHED"

// readyMark comes before the detached process's output, which may be empty.
const readyMark = "ready\n"

// detach runs the same command again, in a session of its own. That process
// logs to our standard error while it starts, and then writes its output to a pipe.
func detach(ctx context.Context, out io.Writer) error {
	executable, err := os.Executable()
	if err != nil {
		return fmt.Errorf("detach: %w", err)
	}
	child := exec.Command(executable, os.Args[1:]...)
	child.Env = append(os.Environ(), detachedVariable+"=1")
	child.Stderr = os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		return fmt.Errorf("detach: %w", err)
	}
	stopForwarding := context.AfterFunc(ctx, func() { _ = child.Process.Signal(syscall.SIGTERM) })
	said, _ := io.ReadAll(pipe) // Whatever went wrong, the exit status tells more.
	if output, ready := bytes.CutPrefix(said, []byte(readyMark)); ready && stopForwarding() {
		_, err := out.Write(output)
		return err
	}
	err = child.Wait()
	switch code := child.ProcessState.ExitCode(); {
	case ctx.Err() != nil:
		return errors.New("interrupted before the daemon was ready")
	case code > 0:
		return exitStatus(exitFailure)
	case err != nil:
		return fmt.Errorf("the daemon ended before it was ready: %w", err)
	}
	return errors.New("the daemon was stopped before it was ready")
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
		err = os.Chdir("/")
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
