//go:build kernel

package kernel

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// In these checks the kernel's own netdev, with its default features, vouches for
// how the emulated card segments UDP and tunnels. Then rdmatap asks the same of it.

const hostIPv6 = "2001:db8::1"

func (h *host) addHostIPv6() {
	h.t.Helper()
	h.IP(h.Host, "address add "+hostIPv6+"/64 dev mlx0 nodad")
	h.undo("ip address delete %s/64 dev mlx0", hostIPv6)
}

func mlx5eSegmentsUDP(h *host) {
	h.addHostIPv6()
	h.assertUDPIsSegmented(true, lab.FarIPForHost, lab.FarIPv6)
}

// assertUDPIsSegmented sends large UDP frames, which the card must cut if byCard is set, and otherwise not.
func (h *host) assertUDPIsSegmented(byCard bool, addresses ...string) {
	const port, size, tail = 7000, 1200, 345
	var wantRequests uint64
	if byCard {
		wantRequests = 2
	}
	for _, address := range addresses {
		far, near := h.ListenUDP(h.Far, address, port), h.ListenUDP(h.Host, "::", 0)
		raw, err := near.SyscallConn()
		h.Must(err)
		h.Must(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, size) }))
		h.Must(err)
		h.Must(far.SetReadDeadline(time.Now().Add(patience)))
		before := h.Counters().Send.UDPLSORequests
		for _, total := range []int{8 * size, 8*size + tail} {
			sent, got := make([]byte, total), make([]byte, total)
			_, _ = rand.Read(sent)
			_, err := near.WriteToUDP(sent, &net.UDPAddr{IP: net.ParseIP(address), Port: port})
			h.Must(err)
			for want := range slices.Chunk(sent, size) {
				if n, err := far.Read(got); err != nil || !bytes.Equal(got[:n], want) {
					h.t.Fatalf("%s got %d bytes that are not the next %d: %v", address, n, len(want), err)
				}
			}
		}
		if requests := h.Counters().Send.UDPLSORequests - before; requests != wantRequests {
			h.t.Errorf("to %s, the card got %d LSO requests for UDP", address, requests)
		}
	}
	h.assertNoChecksumErrors()
}

// tunnel is one between the host and the far end. Its options are the near end's.
type tunnel struct {
	kind, options string
	near, far     string
}

// tunnelGroup lets one command delete all tunnels, which saves a wait for each.
const tunnelGroup = 7

func mlx5eSegmentsTunnels(h *host) {
	// An outer checksum needs partial GSO, which mlx5e_build_nic_netdev in Linux 5.10
	// leaves out of vlan_features. That kernel cuts such a tunnel in software behind a tag.
	behindTag := "udpcsum"
	if h.linuxIsBefore(5, 11) {
		behindTag = "noudpcsum"
	}
	tunnels := []tunnel{
		// The card knows port 4789 by itself, and the kernel must tell it of the other.
		{"vxlan dstport 4789", behindTag, nearVLANIP, farVLANIP},
		{"vxlan dstport 8472", "noudpcsum", lab.HostIP, lab.FarIPForHost},
		{"vxlan dstport 8472", "noudp6zerocsumtx", hostIPv6, lab.FarIPv6},
		{"vxlan dstport 4789", "udp6zerocsumtx", hostIPv6, lab.FarIPv6},
		// These need the software parser.
		{"geneve", "udpcsum", lab.HostIP, lab.FarIPForHost},
		{"geneve", "noudpcsum", nearVLANIP, farVLANIP},
		{"geneve", "noudp6zerocsumtx", hostIPv6, lab.FarIPv6},
		{"geneve", "udp6zerocsumtx", hostIPv6, lab.FarIPv6},
	}
	h.addHostIPv6()
	h.farVLANs("1500", "802.1Q")
	h.stackVLANs("", simctl.HostLink, nearVLANIP, "1500", "802.1Q")
	h.undo("ip link delete mlx0.10")
	h.assertTunnelsCarry(tunnels, true)
}

// A TAP passes large UDP frames from Linux 6.2, and large frames in tunnels from 6.17. On any
// kernel the card sees those of the self-test.
func ourUDPAndTunnels(h *host) {
	d := h.Up()
	udp, tunnels := !h.linuxIsBefore(6, 2), !h.linuxIsBefore(6, 17)
	h.assertUDPIsSegmented(udp, lab.FarIP, lab.FarIPv6)
	status := d.Status()
	uses := func(feature string) bool { return slices.Contains(status.Features, feature) }
	if uses("udp-lso") != udp || uses("tunnel-gso") != tunnels || uses("tunnel-lso") != tunnels || len(status.Fallbacks) != 0 {
		h.t.Errorf("the status is %+v", status)
	}
	h.assertTunnelsCarry([]tunnel{
		{"vxlan dstport 8472", "udpcsum", rig.TAPIP, lab.FarIP},
		{"geneve", "udp6zerocsumtx", rig.TAPIPv6, lab.FarIPv6},
	}, tunnels)
	if stats := d.Stats(); len(stats.Tx().Drops) != 0 || stats.Recoveries != (rig.Stats{}).Recoveries {
		h.t.Errorf("want no drops or recoveries, got %+v", stats)
	}
}

// assertTunnelsCarry makes the tunnels and sends TCP through each, which the card must segment if byCard is set.
func (h *host) assertTunnelsCarry(tunnels []tunnel, byCard bool) {
	var near, far []string
	for i, t := range tunnels {
		near = append(near, tunnelEnd(i, 1, t.kind+" remote "+t.far+" "+t.options)...)
		far = append(far, tunnelEnd(i, 2, t.kind+" remote "+t.near+" udp6zerocsumrx")...)
	}
	// The far end comes first and goes last. Without its socket, it would count IPv6
	// that has no UDP checksum as damaged.
	h.IPBatch(h.Far, far...)
	h.undo("mlx5sim far ip link delete group %d", tunnelGroup)
	h.IPBatch(h.Host, near...)
	h.undo("ip link delete group %d", tunnelGroup)

	before := h.Counters().Send
	for i, t := range tunnels {
		for _, address := range insideTunnel(i, 2) {
			h.Transfer(h.Host, h.Far, address, 20_000)
			now := h.Counters().Send
			if byCard && (now.TunnelLSORequests == before.TunnelLSORequests || now.InnerChecksumRequests == before.InnerChecksumRequests) {
				h.t.Errorf("to %s in %v, the card's counters went from %+v to %+v", address, t, before, now)
			}
			before = now
		}
	}
	h.assertNoChecksumErrors()
}

func insideTunnel(number, end int) []string {
	return []string{fmt.Sprintf("10.7.%d.%d", number, end), fmt.Sprintf("fd07:%d::%d", number, end)}
}

// tunnelEnd returns the commands of `ip` that make one end of a tunnel.
func tunnelEnd(number, end int, kind string) []string {
	name, inside := fmt.Sprint("tunnel", number), insideTunnel(number, end)
	return []string{
		fmt.Sprintf("link add %s up mtu 1400 group %d type %s id %d", name, tunnelGroup, kind, 1+number),
		"address add " + inside[0] + "/24 dev " + name,
		"address add " + inside[1] + "/64 nodad dev " + name,
	}
}
