package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/internal/sim/testpmd"
	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

const (
	patience  = 20 * time.Second
	iperfPort = 5201
)

// entry is a contender with, for testpmd, its configuration.
type entry struct {
	contender
	setup peerSetup
}

// stand is a running contender between two ends. The near end is a namespace
// with no other interface, so no traffic can go round the contender.
type stand struct {
	// lab is nil on the user's own port.
	lab        *lab.Lab
	host       traffic.Site
	near, far  traffic.End
	iperfPort  uint16
	congestion string
	pinger     *traffic.Pinger
	// bridge is the contender's process, or 0 for the kernel.
	bridge  int
	closers []func() error
}

func (s *stand) onClose(f func() error) { s.closers = append(s.closers, f) }

// close ends the stand, and fails if anything in it misbehaved.
func (s *stand) close() (err error) {
	s.signal(unix.SIGCONT)
	for _, f := range slices.Backward(s.closers) {
		err = errors.Join(err, f())
	}
	return err
}

func (s *stand) signal(signal unix.Signal) {
	if s.bridge != 0 {
		_ = unix.Kill(s.bridge, signal) // a bridge that has died fails the next ping
	}
}

func (o options) newStand(ctx context.Context, e entry, mtu int) (_ *stand, err error) {
	s := &stand{iperfPort: o.port.iperfPort, congestion: o.congestion}
	if o.port.name == "" {
		err = s.simulate(ctx, e, mtu, o.mlx5sim)
	} else {
		err = s.usePort(ctx, e.contender, mtu, o.port)
	}
	if err == nil {
		s.pinger, err = traffic.NewPinger(s.near, s.far)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", e.name, err), s.close())
	}
	s.onClose(func() error { s.pinger.Close(); return nil })
	return s, nil
}

// simulate gives the contender a card of its own, so that those who wait for
// their turn cost the card nothing. All cards are alike.
func (s *stand) simulate(ctx context.Context, e entry, mtu int, mlx5sim string) (err error) {
	card := simctl.Config{FastWire: true}
	if e.name == report.Peer {
		card = testpmd.Card(card)
	}
	if s.lab, err = lab.Start(lab.Options{Card: card, MTU: mtu, Quiet: true, Executable: mlx5sim}); err != nil {
		return err
	}
	s.onClose(func() error { return errors.Join(s.violations(), s.lab.Close()) })
	guest, err := s.lab.NewNamespace()
	if err != nil {
		return err
	}
	s.host, s.near.Site, s.far = s.lab.Host, guest, traffic.End{Site: s.lab.Far, Roomy: true}
	if err := errors.Join(disableIPv6(s.host), disableIPv6(guest), disableIPv6(s.far.Site)); err != nil {
		return err
	}
	nearLink, farLink := guestLink, simctl.FarLink
	switch e.name {
	case report.Peer:
		var b *testpmd.Bridge
		if b, err = testpmd.Start(s.lab, guest, e.setup.options); err == nil {
			s.onClose(func() error { b.Stop(); return nil })
			s.bridge, nearLink = b.PID(), testpmd.Link
		}
	case report.Kernel:
		var parent string
		if parent, farLink, err = s.addVeth(mtu); err == nil {
			err = s.addMacvlan(parent, guest.PID(), mtu)
		}
	default:
		err = s.startRdmatap(ctx, e.contender, simctl.HostLink, mtu)
	}
	if err != nil {
		return err
	}
	return errors.Join(configure(&s.near, nearLink, netip.MustParsePrefix("192.0.2.1/24"), mtu),
		configure(&s.far, farLink, netip.MustParsePrefix(lab.FarIP+"/24"), mtu))
}

func (s *stand) usePort(ctx context.Context, c contender, mtu int, port ownPort) error {
	guest, err := newGuest()
	if err != nil {
		return err
	}
	s.onClose(guest.close)
	s.host, s.near.Site, s.far.IP = here{}, guest, port.remote
	if err := disableIPv6(guest); err != nil {
		return err
	}
	if c.name == report.Kernel {
		err = s.addMacvlan(port.name, guest.holder.Process.Pid, mtu)
	} else {
		err = s.startRdmatap(ctx, c, port.name, mtu)
	}
	if err == nil {
		err = configure(&s.near, guestLink, port.address, mtu)
	}
	if err != nil || !port.gateway.IsValid() {
		return err
	}
	return guest.Do(func() error {
		return netlink.RouteAdd(&netlink.Route{LinkIndex: s.near.Index, Gw: port.gateway.AsSlice()})
	})
}

// disableIPv6 keeps new links from sending anything of their own accord.
func disableIPv6(site traffic.Site) error {
	return site.Do(func() error {
		if err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	})
}

// describe fills in an end from its link.
func describe(end *traffic.End, name string) error {
	return end.Site.Do(func() error {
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
	return end.Site.Do(func() error {
		link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: end.Index, Name: name}}
		parsed, err := netlink.ParseAddr(address.String())
		if err == nil {
			err = errors.Join(netlink.LinkSetMTU(link, mtu), netlink.AddrAdd(link, parsed), netlink.LinkSetUp(link))
		}
		if err != nil {
			return fmt.Errorf("configure %s: %w", name, err)
		}
		return nil
	})
}

func (s *stand) violations() error {
	if s.lab == nil {
		return nil
	}
	violations, err := s.lab.TakeViolations()
	for _, v := range violations {
		err = errors.Join(err, fmt.Errorf("the simulated card saw a violation: %v", v))
	}
	return err
}

// here is the namespace that the benchmark was started in.
type here struct{}

func (here) Do(f func() error) error                       { return f() }
func (here) Command(name string, args ...string) *exec.Cmd { return exec.Command(name, args...) }
func (here) Path() string                                  { return "/proc/self/ns/net" }

// guest is a namespace that needs no simulator. It lasts as long as its holder's
// input, so it ends with this process, and rdmatap ends with its TAP.
type guest struct {
	holder *exec.Cmd
	input  io.Closer
}

func newGuest() (_ *guest, err error) {
	g := &guest{holder: exec.Command("cat")}
	g.holder.SysProcAttr = &unix.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Setsid: true}
	if g.input, err = g.holder.StdinPipe(); err == nil {
		err = g.holder.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	return g, nil
}

func (g *guest) Path() string { return "/proc/" + strconv.Itoa(g.holder.Process.Pid) + "/ns/net" }

func (g *guest) Command(name string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + g.Path(), name}, args...)...)
}

func (g *guest) Do(f func() error) error { return doAt(g.Path(), f) }

func (g *guest) close() error { return errors.Join(g.input.Close(), g.holder.Wait()) }
