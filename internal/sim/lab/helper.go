package lab

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/sim/shim"
)

// The hidden subcommands of mlx5sim that a lab runs.
const (
	// DaemonCommand runs the card, given a simctl.Setup in JSON.
	DaemonCommand = "daemon"
	// HoldCommand calls Hold.
	HoldCommand = "hold"
	// EnterCommand calls Enter.
	EnterCommand = "enter"
)

// helper is a process that prints a line when it is ready, and ends when its
// standard input does. So it cannot outlive the process that started it.
type helper struct {
	cmd    *exec.Cmd
	input  io.Closer
	stderr bytes.Buffer
	stop   func() error
}

func startHelper(cmd *exec.Cmd) (*helper, error) {
	h := &helper{cmd: cmd}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// A terminal's Ctrl-C is for the lab's user.
	cmd.SysProcAttr.Setsid = true
	cmd.Stderr = &h.stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	h.input, h.stop = input, sync.OnceValue(h.wait)
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		return nil, errors.Join(h.stop(), fmt.Errorf("%s ended before it was ready", filepath.Base(cmd.Path)))
	}
	return h, nil
}

func (h *helper) wait() error {
	_ = h.cmd.Process.Signal(unix.SIGCONT)
	h.input.Close()
	if err := h.cmd.Wait(); err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(h.stderr.Bytes()), err)
	}
	return nil
}

func (h *helper) kill() {
	_ = h.cmd.Process.Kill()
	_ = h.stop()
}

// Serve is a helper's side of the bargain: it says that the helper is ready and
// returns when its parent wants it to end.
func Serve() {
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// Hold furnishes the new network and mount namespace that this process was
// started in, and keeps it until its standard input ends. Then it kills what
// was started there. The host's holder is given the lab's directory, and removes it.
func Hold(dir string) error {
	own, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return fmt.Errorf("identify the namespace: %w", err)
	}
	// In a namespace that is not new, it would hide /run from strangers and kill them.
	if len(tenants(own, "")) > 0 {
		return errors.New("other processes share this namespace: only a lab runs hold, so use `mlx5sim run`")
	}
	if err := unix.Mount("sysfs", "/sys", "sysfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount the namespace's own /sys: %w", err)
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return fmt.Errorf("mount the namespace's own /run: %w", err)
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
		return fmt.Errorf("set lo up: %w", err)
	}
	Serve()
	for deadline := time.Now().Add(5 * time.Second); killTenants(own, dir) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if dir == "" {
		return nil
	}
	return os.RemoveAll(dir)
}

// killTenants reports whether there were any.
func killTenants(mountNamespace, dir string) (found bool) {
	for _, pid := range tenants(mountNamespace, dir) {
		found = unix.Kill(pid, unix.SIGKILL) == nil || found
	}
	return found
}

// tenants lists the other processes in a mount namespace, and those that left it
// (as by `ip netns exec`) but carry the lab's directory in their environment.
func tenants(mountNamespace, dir string) (pids []int) {
	mark := []byte("\x00" + shim.DirVariable + "=" + dir + "\x00")
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		namespace, _ := os.Readlink("/proc/" + entry.Name() + "/ns/mnt")
		tenant := namespace == mountNamespace
		if !tenant && dir != "" && namespace != "" {
			environment, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
			tenant = bytes.Contains(append([]byte{0}, environment...), mark)
		}
		if tenant {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Enter replaces this process by command, in the namespaces of process pid.
func Enter(pid int, command []string) error {
	runtime.LockOSThread()
	dir, err := os.Getwd()
	if err != nil {
		return fmt.Errorf("find the working directory: %w", err)
	}
	// A thread can change its mount namespace only once it shares no root.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("unshare the root directory: %w", err)
	}
	for _, kind := range []string{"net", "mnt"} {
		if err := join(fmt.Sprintf("/proc/%d/ns/%s", pid, kind)); err != nil {
			return err
		}
	}
	if err := os.Chdir(dir); err != nil {
		return fmt.Errorf("keep the working directory: %w", err)
	}
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, command, os.Environ()))
}

func join(path string) error {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		err = unix.Setns(int(file.Fd()), 0)
	}
	if err != nil {
		return fmt.Errorf("enter the namespace %s: %w", path, err)
	}
	return nil
}

func describe(name string, args []string) string {
	return strings.Join(append([]string{name}, args...), " ")
}
