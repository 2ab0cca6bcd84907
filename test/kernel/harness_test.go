//go:build kernel

package kernel

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/sim/vm/tools"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	// kernelVariable holds a value for --kernel.
	kernelVariable = "KERNEL"
	// guestVariable names the test for which a guest was booted.
	guestVariable = "MLX5SIM_GUEST_TEST"

	// Emulation is slow, and far slower on a busy machine.
	patience   = 4 * time.Minute
	guestLimit = 25 * time.Minute
)

// check is a subtest that runs in a guest. It has the name of its function.
type check func(*host)

func (c check) name() string {
	return strings.TrimPrefix(filepath.Ext(runtime.FuncForPC(reflect.ValueOf(c).Pointer()).Name()), ".")
}

// inGuest boots a guest with those flags of `mlx5sim vm`, and there runs the
// checks in their order.
func inGuest(t *testing.T, flags []string, checks ...check) {
	if os.Getenv(guestVariable) != t.Name() {
		runAgainInGuest(t, flags)
		return
	}
	simtest.Patience = patience
	for _, c := range checks {
		t.Run(c.name(), func(t *testing.T) { c(newHost(t)) })
	}
}

// runAgainInGuest passes on the part of -run that selects subtests.
func runAgainInGuest(t *testing.T, flags []string) {
	// One virtual CPU is far cheaper to emulate than two, and such guests can run side by side.
	if !slices.Contains(flags, "--cpus") {
		t.Parallel()
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	_, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	cmd := vmCommand(t, flags, self, "-test.v", "-test.run=^"+t.Name()+"$/"+subtests)
	cmd.Env = append(cmd.Env, guestVariable+"="+t.Name(), "MLX5SIM_BIN_DIR="+binDir(t))
	output, err := cmd.StdoutPipe()
	if err == nil {
		cmd.Stderr = cmd.Stdout
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	passed := false
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			break
		}
		passed = passed || strings.HasPrefix(line, "--- PASS: "+t.Name()+" ")
		// The prefix keeps test2json from taking the guest's lines for ours.
		_, _ = io.WriteString(t.Output(), "| "+line)
	}
	if err := cmd.Wait(); err != nil || !passed {
		t.Fatalf("the guest failed: %v", err)
	}
}

// binDir holds rdmatap and mlx5sim. A guest would take minutes to build them.
func binDir(t *testing.T) string {
	dir := os.Getenv("MLX5SIM_BIN_DIR")
	if dir == "" {
		t.Fatal("MLX5SIM_BIN_DIR is not set: run `make test-kernel`")
	}
	return dir
}

// vmCommand prepares `mlx5sim vm` on the chosen kernel.
func vmCommand(t *testing.T, flags []string, command ...string) *exec.Cmd {
	usual := []string{"vm", "--cpus", "1", "--kernel", cmp.Or(os.Getenv(kernelVariable), tools.DefaultKernel), "--timeout", guestLimit.String()}
	cmd := exec.CommandContext(t.Context(), filepath.Join(binDir(t), "mlx5sim"), slices.Concat(usual, flags, []string{"--"}, command)...)
	cmd.Env = os.Environ()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	return cmd
}

// host is a rig on the guest's card.
type host struct {
	*rig.Rig
	t *testing.T
	// mayLeak excuses the verbs objects that are left at the end of the check.
	mayLeak bool
}

// newHost starts a check with mlx0 up and no neighbour known. At its end the
// kernel must hold no verbs object of any process.
func newHost(t *testing.T) *host {
	h := &host{Rig: rig.Around(t, simtest.Current(t)), t: t}
	h.PingInterval = 100 * time.Millisecond
	h.SkipDAD(h.Host)
	h.AwaitCarrier(h.Host, simctl.HostLink, true)
	h.IP(h.Far, "neigh flush all")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the kernel's log ends with:\n%s", h.sh("dmesg --read-clear | tail -n 20"))
		} else if !h.mayLeak {
			h.awaitNoVerbsObjects()
		}
	})
	return h
}

// run is t.Run with a host of its own.
func (h *host) run(name string, c check) {
	h.t.Run(name, func(t *testing.T) { c(newHost(t)) })
}

// sh runs a script on the host, which must succeed, and returns what it printed.
func (h *host) sh(format string, args ...any) string {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	script := fmt.Sprintf(format, args...)
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

// linuxIsBefore reports whether the guest's kernel is older than a version.
func (h *host) linuxIsBefore(major, minor int) bool {
	h.t.Helper()
	var running [2]int
	_, err := fmt.Sscanf(h.sh("uname -r"), "%d.%d", &running[0], &running[1])
	h.Must(err)
	return slices.Compare(running[:], []int{major, minor}) < 0
}

// undo runs a script when the check ends.
func (h *host) undo(format string, args ...any) { h.t.Cleanup(func() { h.sh(format, args...) }) }

// assertRefused runs a command that must exit with 1 and print all those words.
func (h *host) assertRefused(cmd *exec.Cmd, words ...string) string {
	h.t.Helper()
	result := h.Finish(cmd)
	if result.Code != 1 {
		h.t.Errorf("%v exited with %d:\n%s%s", cmd.Args, result.Code, result.Stdout, result.Stderr)
	}
	rig.AssertContains(h.t, result.Stdout+result.Stderr, words...)
	return result.Stdout + result.Stderr
}
