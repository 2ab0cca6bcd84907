package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/test/bench/report"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

// contender is a way to give a namespace an interface on the port.
type contender struct {
	name string
	// binary and flags are rdmatap's, and mode is what it must then report.
	binary string
	flags  []string
	mode   string
	// studied contenders are profiled, and run the workloads that compare rdmatap with itself.
	studied bool
	// vhost says that it serves a guest on a socket.
	vhost bool
}

func (c contender) isTestpmd() bool { return c.name == report.Testpmd || c.name == report.NetVhost }

func (c contender) String() string { return c.name }

func standardContenders(rdmatap string) []contender {
	return []contender{
		{name: report.Default, binary: rdmatap, mode: "dv", studied: true},
		{name: "ibv", binary: rdmatap, mode: "ibv", flags: []string{"--mode", "ibv"}},
		{name: "no-offload", binary: rdmatap, flags: []string{"--no-offload"}},
		{name: report.Testpmd},
		{name: report.Macvlan},
	}
}

// benchLink is the name of rdmatap's TAP and of the macvlan.
const benchLink = "bench0"

// spawnRdmatap runs `rdmatap up`, with the flags that choose its endpoint.
func (b *testbed) spawnRdmatap(c contender, parent string, endpoint ...string) (*traffic.Process, error) {
	runDir, err := os.MkdirTemp("", "rdmatap-bench")
	if err != nil {
		return nil, err
	}
	b.onClose(func() error { return os.RemoveAll(runDir) })
	b.rdmatap = func(args ...string) *exec.Cmd {
		cmd := b.host.Command(c.binary, args...)
		cmd.Env = append(cmd.Environ(), "RDMATAP_RUN_DIR="+runDir)
		return cmd
	}
	daemon, err := traffic.Spawn(b.rdmatap(slices.Concat([]string{"up", parent, "--name", benchLink}, endpoint, c.flags)...))
	if err != nil {
		return nil, err
	}
	b.onClose(daemon.Stop)
	b.forwarder = daemon.PID()
	return daemon, nil
}

func (b *testbed) awaitCarrier(ctx context.Context, c contender, daemon *traffic.Process) error {
	var status struct {
		Carrier bool   `json:"carrier"`
		Mode    string `json:"mode"`
	}
	err := traffic.Await(ctx, traffic.Patience, func() (bool, error) {
		if describe(&b.near, benchLink) != nil { // this costs far less than a command
			return false, daemon.Err()
		}
		answer, err := b.rdmatap("show", benchLink, "--json").Output()
		if err != nil { // it does not listen yet, unless it has ended
			return false, daemon.Err()
		}
		err = json.Unmarshal(answer, &status)
		return status.Carrier, err
	})
	if err != nil {
		return fmt.Errorf("wait for the carrier: %w", err)
	}
	if c.mode != "" && status.Mode != c.mode {
		return fmt.Errorf("rdmatap runs in %s mode on this port: leave out the contender %s", status.Mode, c.name)
	}
	return nil
}

// startRdmatap returns once the TAP has its carrier.
func (b *testbed) startRdmatap(ctx context.Context, c contender, parent string, mtu int) error {
	daemon, err := b.spawnRdmatap(c, parent, "--netns", b.near.Namespace.Path(), "--mtu", strconv.Itoa(mtu))
	if err == nil {
		err = b.awaitCarrier(ctx, c, daemon)
	}
	if err != nil {
		return err
	}
	// As on any NIC, UDP is merged only on request.
	if output, err := b.near.Namespace.Command("ethtool", "-K", benchLink, "rx-udp-gro-forwarding", "on").CombinedOutput(); err != nil {
		return fmt.Errorf("let the TAP merge UDP: %w: %s", err, output)
	}
	return nil
}

// addVeth makes a cable that needs no simulator, and returns its two ends.
func (b *testbed) addVeth(mtu int) (near, far string, err error) {
	near, far = "veth0", "veth1"
	return near, far, b.host.Do(func() error {
		return netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: near, MTU: mtu, Flags: net.FlagUp},
			PeerName:  far, PeerNamespace: netlink.NsPid(b.lab.Far.PID()),
		})
	})
}

// addMacvlan makes one that ends with the near namespace.
func (b *testbed) addMacvlan(parent string, nearPID, mtu int) error {
	return b.host.Do(func() error {
		link, err := netlink.LinkByName(parent)
		if err != nil {
			return fmt.Errorf("find %s: %w", parent, err)
		}
		return netlink.LinkAdd(&netlink.Macvlan{
			LinkAttrs: netlink.LinkAttrs{Name: benchLink, ParentIndex: link.Attrs().Index, MTU: mtu, Namespace: netlink.NsPid(nearPID)},
			Mode:      netlink.MACVLAN_MODE_BRIDGE,
		})
	})
}
