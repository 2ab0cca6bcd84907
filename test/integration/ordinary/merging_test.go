package ordinary

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestFirewallSeesEachDatagram(t *testing.T) {
	onBoth(t, func(s *subject) {
		s.Shell(s.Host, `ip addr add %s/24 dev tap0; nft 'add table inet t
			add chain inet t in { type filter hook input priority 0; }
			add rule inet t in udp length > 1480 counter drop
			add rule inet t in udp dport %d @th,64,8 1 counter drop'`, rig.TAPIP, port)
		socket, near := s.ListenUDP(s.Host, rig.TAPIP, port), s.Frames(s.Host, rig.TAP)
		var frames [][]byte
		for i := range 40 {
			frames = append(frames, flow{udp: true}.frame(i, bytes.Repeat([]byte{byte(i % 2)}, 200)))
		}
		last := flow{udp: true}.frame(0, []byte("this is the last datagram"))
		s.burst(s.Frames(s.Far, s.farLink), append(frames, last))

		if seen := s.ReceiveUntil(near, last); len(seen) != 40 {
			s.t.Fatalf("a packet socket saw %d frames, want 40", len(seen))
		}
		s.Must(socket.SetReadDeadline(time.Now().Add(simtest.Patience)))
		datagram := make([]byte, 2000)
		for i := range 21 {
			n, err := socket.Read(datagram)
			s.Must(err)
			if (n == 200 && datagram[0] == 0) != (i < 20) {
				s.t.Fatalf("datagram %d has %d bytes and starts with %d", i, n, datagram[0])
			}
		}
		s.expect(s.Shell(s.Host, "nft list ruleset"), "1480 counter packets 0 ", "counter packets 20 ")
	})
}

// arrivals returns a function that sends some packets of 1,000 bytes in a burst. It
// reports the payload that a packet socket saw: all of it, and the most in one frame.
func (s *subject) arrivals(packets int) func(flow) (total, most int) {
	near, far := s.Frames(s.Host, rig.TAP), s.Frames(s.Far, s.farLink)
	return func(f flow) (total, most int) {
		s.t.Helper()
		var frames [][]byte
		for i := range packets {
			frames = append(frames, f.frame(i, make([]byte, 1000)))
		}
		// A longer packet of the same flow makes GRO let go of those before it.
		last := s.Marker(rig.TAPMAC, simctl.FarMAC)
		longer := f.frame(0, append(last, make([]byte, 1000)...))
		s.burst(far, append(frames, longer))
		for _, frame := range s.ReceiveUntil(near, longer) {
			payload := len(frame) - (len(frames[0]) - 1000)
			total, most = total+payload, max(most, payload)
		}
		return total, most
	}
}

func TestMergingFollowsTheLinksSettings(t *testing.T) {
	const unlimited = 4 // or more
	tcp4, tcp6, udp4, udp6 := flow{}, flow{ipv6: true}, flow{udp: true}, flow{udp: true, ipv6: true}
	onBoth(t, func(s *subject) {
		send := s.arrivals(20)
		for _, step := range []struct {
			command  string
			segments map[flow]int
		}{
			{"true", map[flow]int{tcp4: unlimited, tcp6: unlimited, udp4: 1, udp6: 1}},
			{"ethtool -K tap0 rx-udp-gro-forwarding on", map[flow]int{udp4: unlimited, udp6: unlimited}},
			{"gro_max_size 3061", map[flow]int{tcp6: 3, udp6: 3, tcp4: 3}}, // it sets both
			{"gro_ipv4_max_size 3040", map[flow]int{tcp4: 2, udp4: 3, tcp6: 3}},
			{"gro_ipv4_max_size 0", map[flow]int{tcp4: 1, udp4: 1, tcp6: 3}},
			{"gro_max_size 0", map[flow]int{tcp6: 1, udp6: 1}},
			{"gro_ipv4_max_size 65536", map[flow]int{tcp4: unlimited, tcp6: 1}},
			{"ethtool -K tap0 rx-udp-gro-forwarding off", map[flow]int{udp4: 1, tcp4: unlimited}},
			{"ethtool -K tap0 rx-udp-gro-forwarding on gro off", map[flow]int{tcp4: 1, udp4: 1}},
		} {
			s.apply(step.command)
			for f, want := range step.segments {
				s.Eventually(fmt.Sprintf("%+v to be merged by %d after %q", f, want, step.command), func() bool {
					total, most := send(f)
					if total != 20_000 {
						s.t.Fatalf("%d bytes arrived", total)
					}
					return min(most/1000, unlimited) == want
				})
			}
		}
	})
}

func TestTCPIsMergedBeyond64KiBOnlyIfTheLinkSaysSo(t *testing.T) {
	onBoth(t, func(s *subject) {
		send := s.arrivals(120)
		if total, most := send(flow{}); total != 120_000 || most > 1<<16 {
			s.t.Fatalf("by default %d bytes arrived, and %d in one frame", total, most)
		}
		s.apply("gro_ipv4_max_size 80000")
		s.Eventually("79 segments in one frame", func() bool {
			total, most := send(flow{})
			if total != 120_000 || most > 79_000 {
				s.t.Fatalf("%d bytes arrived, and %d in one frame", total, most)
			}
			return most == 79_000
		})
	})
}

// apply runs a command, or sets a GRO size, which an older `ip` cannot.
func (s *subject) apply(command string) {
	s.t.Helper()
	var name string
	var size int
	if _, err := fmt.Sscan(command, &name, &size); err != nil {
		s.Shell(s.Host, "%s", command)
		return
	}
	set := netlink.LinkSetGROMaxSize
	if strings.Contains(name, "ipv4") {
		set = netlink.LinkSetGROIPv4MaxSize
	}
	s.onLink(func(link netlink.Link) error { return set(link, size) })
}

func (s *subject) onLink(change func(netlink.Link) error) {
	s.t.Helper()
	s.Must(s.Host.Do(func() error {
		link, err := netlink.LinkByName(rig.TAP)
		if err != nil {
			return err
		}
		return change(link)
	}))
}

func TestXDPSeesWireFrames(t *testing.T) {
	onBoth(t, func(s *subject) {
		fd, err := loadXDP(dropLongFrames)
		if err != nil {
			s.t.Fatalf("load an XDP program, which needs real root: %v", err)
		}
		defer os.NewFile(uintptr(fd), "program").Close()
		send := s.arrivals(20)
		for _, mode := range []int{unix.XDP_FLAGS_SKB_MODE, unix.XDP_FLAGS_DRV_MODE} {
			s.onLink(func(link netlink.Link) error { return netlink.LinkSetXdpFdWithFlags(link, fd, mode) })
			s.awaitFeature("tcp-merging", false)
			for _, f := range []flow{{}, {ipv6: true}} {
				if total, _ := send(f); total != 20_000 {
					s.t.Errorf("mode %d, %+v: %d of 20,000 bytes passed the program", mode, f, total)
				}
			}
			s.onLink(func(link netlink.Link) error { return netlink.LinkSetXdpFdWithFlags(link, -1, mode) })
			s.awaitFeature("tcp-merging", true)
			s.Eventually("merging to resume", func() bool {
				_, most := send(flow{})
				return most > 1000
			})
		}
	})
}
