package main

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// here is the namespace that the benchmark was started in.
type here struct{}

func (here) Do(f func() error) error                       { return f() }
func (here) Command(name string, args ...string) *exec.Cmd { return exec.Command(name, args...) }
func (here) Path() string                                  { return "/proc/self/ns/net" }

// processNamespace is the network namespace of the process with this id.
type processNamespace int

func (n processNamespace) Path() string { return fmt.Sprintf("/proc/%d/ns/net", n) }

func (n processNamespace) Command(name string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + n.Path(), name}, args...)...)
}

func (n processNamespace) Do(f func() error) error { return doAt(n.Path(), f) }

// heldNamespace needs no simulator. It lasts as long as its holder's input, so it
// ends with this process, and rdmatap ends with its TAP.
type heldNamespace struct {
	processNamespace
	holder *exec.Cmd
	input  io.Closer
}

func newHeldNamespace() (_ *heldNamespace, err error) {
	n := &heldNamespace{holder: exec.Command("cat")}
	n.holder.SysProcAttr = &unix.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Setsid: true}
	n.input, err = n.holder.StdinPipe()
	if err == nil {
		err = n.holder.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	n.processNamespace = processNamespace(n.holder.Process.Pid)
	return n, nil
}

func (n *heldNamespace) close() error { return errors.Join(n.input.Close(), n.holder.Wait()) }

// namedNamespace is a namespace of `ip netns` on a lab's host. It takes no process to hold.
type namedNamespace struct {
	host *lab.Namespace
	path string
}

func (s namedNamespace) Path() string { return s.host.File(s.path) }

func (s namedNamespace) Command(name string, args ...string) *exec.Cmd {
	return s.host.Command("nsenter", append([]string{"--net=" + s.path, name}, args...)...)
}

func (s namedNamespace) Do(f func() error) error { return doAt(s.Path(), f) }

func doAt(path string, f func() error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return namespace.Do(file, f)
}

// doWithMounts is like n.Do, but f sees n's mounts too, as do the processes that it starts.
func doWithMounts(n *lab.Namespace, f func() error) error {
	mounts, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", n.PID()))
	if err != nil {
		return err
	}
	defer mounts.Close()
	return n.Do(func() error {
		runtime.LockOSThread() // There is no way back, so the thread ends with its goroutine.
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(mounts.Fd()), unix.CLONE_NEWNS)); err != nil {
			return fmt.Errorf("join the host's mounts: %w", err)
		}
		return f()
	})
}

// disableIPv6 keeps new links from sending anything of their own accord.
func disableIPv6(ns traffic.Namespace) error {
	return ns.Do(func() error {
		if err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	})
}

// describe fills in an end from its link.
func describe(end *traffic.End, name string) error {
	return end.Namespace.Do(func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return fmt.Errorf("find %s: %w", name, err)
		}
		end.Index, end.MAC = link.Attrs().Index, link.Attrs().HardwareAddr
		return nil
	})
}

func configure(end *traffic.End, name string, address netip.Prefix, mtu int) error {
	if err := describe(end, name); err != nil {
		return err
	}
	end.IP = address.Addr()
	return end.Namespace.Do(func() error {
		link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: end.Index, Name: name}}
		parsed, err := netlink.ParseAddr(address.String())
		if err == nil {
			err = errors.Join(netlink.LinkSetMTU(link, mtu), netlink.AddrReplace(link, parsed), netlink.LinkSetUp(link))
		}
		if err != nil {
			return fmt.Errorf("configure %s: %w", name, err)
		}
		return nil
	})
}
