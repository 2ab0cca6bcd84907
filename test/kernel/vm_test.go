//go:build kernel

package kernel

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var noCard = []string{"--cards", "0"}

func TestVMPassesFilesAndStatus(t *testing.T) {
	t.Parallel()
	input := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	dir, outside, scratch := filepath.Join(t.TempDir(), "it's a, b"), filepath.Join(t.TempDir(), "file"), os.TempDir()
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	scratch, err := os.MkdirTemp(scratch, "vm")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(scratch)
	cmd := vmCommand(t, noCard, "sh", "-ec", `tee kept "$1"; echo "$WORD" >&2; sleep 1000 & exit 7`, "sh", outside)
	var stdout, stderr bytes.Buffer
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, bytes.NewReader(input), &stdout, &stderr
	cmd.Env = append(cmd.Env, "WORD=two words", "TMPDIR="+scratch)
	err = cmd.Run()
	if cmd.ProcessState.ExitCode() != 7 || !bytes.Equal(stdout.Bytes(), input) || !strings.HasSuffix(stderr.String(), "two words\n") {
		t.Fatalf("%v, with %d bytes of output and:\n%s", err, stdout.Len(), &stderr)
	}
	if kept, err := os.ReadFile(filepath.Join(dir, "kept")); !bytes.Equal(kept, input) {
		t.Errorf("the file in the working directory has %d bytes: %v", len(kept), err)
	}
	if _, err := os.Stat(outside); err == nil {
		t.Error("the guest wrote outside the working directory")
	}
	if left, _ := os.ReadDir(scratch); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestVMFailsOnAPanic(t *testing.T) {
	t.Parallel()
	cmd := vmCommand(t, noCard, "sh", "-c", "echo c >/proc/sysrq-trigger")
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 || !bytes.Contains(output, []byte("Kernel panic")) {
		t.Errorf("%v:\n%s", err, output)
	}
}

func TestVMShellOnATerminalFailsOnAWarning(t *testing.T) {
	t.Parallel()
	keyboard, terminal := openTerminal(t)
	cmd := vmCommand(t, noCard)
	cmd.Env = append(cmd.Env, "SHELL=/bin/sh")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ typed, shown string }{
		{"", "# "},
		{"stty size\n", "31 97"},
		{"sh -c 'echo $((6*7)); exec sleep 1000'\n", "42"},
		{"\x03", "# "},
		{"echo '<4>WARNING:' 'of a test' >/dev/kmsg; exit 0\n", "] WARNING: of a test"},
	} {
		_, _ = io.WriteString(keyboard, step.typed)
		_ = keyboard.SetReadDeadline(time.Now().Add(guestLimit))
		for screen, piece := "", make([]byte, 1); !strings.Contains(screen, step.shown); screen += string(piece) {
			if _, err := keyboard.Read(piece); err != nil {
				t.Fatalf("after %q, %q is missing (%v):\n%s", step.typed, step.shown, err, screen)
			}
			terminal.Close()
		}
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("it ended with %v", err)
	}
}

func openTerminal(t *testing.T) (master, slave *os.File) {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	must(err)
	master = os.NewFile(uintptr(fd), "keyboard")
	t.Cleanup(func() { master.Close() })
	must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 97}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must(err)
	slave, err = os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(err)
	return master, slave
}
