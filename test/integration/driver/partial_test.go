package driver

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// tunnelHeader is struct virtio_net_hdr_v1_hash_tunnel.
type tunnelHeader struct {
	virtioHeader
	_                            [10]byte
	OuterTransport, InnerNetwork uint16
}

const (
	gsoUDP, gsoTunnelIPv4, gsoTunnelIPv6 = 5, 0x20, 0x40 // VIRTIO_NET_HDR_GSO_
	needsTunnelChecksum                  = 8             // VIRTIO_NET_HDR_F_UDP_TUNNEL_CSUM
)

// unfinished is a frame as a protocol stack leaves it to a device.
type unfinished struct {
	header   tunnelHeader
	frame    []byte
	segments int
}

// seed leaves only the sum of the pseudo-header in a frame's checksum field.
func (f flow) seed(frame []byte) {
	source, destination := f.addresses()
	sum := gopacket.ComputeChecksum(slices.Concat([]byte(source), destination, []byte{0, byte(f.protocol())}), uint32(len(frame)-f.transportOffset()))
	binary.BigEndian.PutUint16(frame[f.checksumOffset():], ^gopacket.FoldChecksum(sum))
}

// unfinished starts its ID and its sequence number just before they wrap. TCP has PSH and FIN.
func (f flow) unfinished(payload []byte, size int) unfinished {
	f.outbound = true
	u := unfinished{frame: f.frame(0xfffe, 1<<32-100, payload), segments: (len(payload) + size - 1) / size}
	h := &u.header
	h.Flags, h.HeaderLength = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, uint16(f.headerLength())
	h.ChecksumStart, h.ChecksumOffset = uint16(f.transportOffset()), uint16(f.checksumOffset()-f.transportOffset())
	const tcpFlags, pushAndFinish = 13, 0x09
	if !f.udp {
		u.frame[f.transportOffset()+tcpFlags] |= pushAndFinish
	}
	f.seed(u.frame)
	switch {
	case u.segments == 1:
		return u
	case f.udp:
		h.GSOType = gsoUDP
	case f.ipv6:
		h.GSOType = unix.VIRTIO_NET_HDR_GSO_TCPV6
	default:
		h.GSOType = unix.VIRTIO_NET_HDR_GSO_TCPV4
	}
	h.GSOSize = uint16(size)
	return u
}

// summingToZero is a payload whose first datagram has a checksum that comes out as 0.
func (f flow) summingToZero(length, size int) []byte {
	payload := append([]byte{0, 0}, text(0, length-2)...)
	copy(payload, f.frame(0, 0, payload[:size])[f.checksumOffset():][:2])
	return payload
}

type tunnel struct {
	outer    flow
	port     uint16
	header   []byte
	checksum bool
}

var (
	vxlanHeader  = []byte{0x08, 0, 0, 0, 0, 0, 42, 0}
	geneveHeader = []byte{2, 0, 0x65, 0x58, 0, 0, 42, 0, 0xff, 0xff, 0, 1, 1, 2, 3, 4}

	tunnels = []tunnel{
		{flow{}, 4789, vxlanHeader, true},
		{flow{}, 4789, vxlanHeader, false},
		{flow{ipv6: true}, 8472, vxlanHeader, true},
		{flow{}, 8472, vxlanHeader, false},
		{flow{}, 6081, geneveHeader, true},
		{flow{ipv6: true}, 6081, geneveHeader, false},
	}
)

// wrap puts a frame into the tunnel as Linux does. A single frame's outer checksum is final:
// it counts on the inner one being finished later.
func (t tunnel) wrap(u unfinished) unfinished {
	outer, h, inner := t.outer, &u.header, u.frame
	outer.udp, outer.outbound, outer.peerPort = true, true, t.port-1024
	finished, field := slices.Clone(inner), h.ChecksumStart+h.ChecksumOffset
	binary.BigEndian.PutUint16(finished[field:], gopacket.FoldChecksum(gopacket.ComputeChecksum(inner[h.ChecksumStart:], 0)))
	wrapping := outer.headerLength() + len(t.header)
	u.frame = append(outer.frame(0xfff0, 0, slices.Concat(t.header, finished))[:wrapping], inner...)
	h.ChecksumStart, h.HeaderLength = h.ChecksumStart+uint16(wrapping), h.HeaderLength+uint16(wrapping)
	if u.segments > 1 {
		h.GSOType |= map[bool]uint8{false: gsoTunnelIPv4, true: gsoTunnelIPv6}[outer.ipv6]
		h.OuterTransport, h.InnerNetwork = uint16(outer.transportOffset()), uint16(wrapping+ethernetHeader)
	}
	if !t.checksum {
		clear(u.frame[outer.checksumOffset():][:2])
	} else if u.segments > 1 {
		h.Flags |= needsTunnelChecksum
		outer.seed(u.frame)
	}
	return u
}

// splitter is a bridge that gives each frame to the daemon's TAP as it is, and to a TAP
// without offloads, for which Linux itself segments and sums it.
type splitter struct {
	*port
	in, plain *os.File
	// knowsTunnels is false before Linux 6.17, whose TAPs take no large frames in a tunnel.
	knowsTunnels bool
	// tags are those that the daemon adds.
	tags          []tag
	frames, bytes uint64
}

func (p *port) openTAP(name string) (file *os.File, fd int) {
	p.t.Helper()
	p.Must(p.Host.Do(func() error {
		request, err := unix.NewIfreq(name)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		if fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		return unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}))
	file = os.NewFile(uintptr(fd), name)
	p.t.Cleanup(func() { _ = file.Close() })
	p.Must(unix.IoctlSetPointerInt(fd, unix.TUNSETVNETHDRSZ, binary.Size(tunnelHeader{})))
	return file, fd
}

func (p *port) splitter() *splitter {
	p.t.Helper()
	const tunnelOffloads = 0x180 // TUN_F_UDP_TUNNEL_GSO and TUN_F_UDP_TUNNEL_GSO_CSUM
	in, fd := p.openTAP("in")
	plain, _ := p.openTAP("plain")
	known := unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6|unix.TUN_F_USO4|unix.TUN_F_USO6|tunnelOffloads) == nil
	// Bridge netfilter, where it is loaded, would rewrite IP packets.
	p.Shell(p.Host, `for f in /proc/sys/net/bridge/bridge-nf-call-ip*tables; do [ ! -e $f ] || echo 0 >$f; done`)
	commands := []string{"link add split type bridge mcast_snooping 0"}
	for _, name := range []string{"in", "plain", rig.TAP} {
		commands = append(commands, "link set "+name+" master split up", "link set "+name+" type bridge_slave learning off")
	}
	p.IPBatch(p.Host, append(commands, "link set split up")...)
	p.Eventually("the bridge to forward", func() bool {
		return strings.Count(p.IP(p.Host, "-d link show master split"), "state forwarding") == 3
	})
	return &splitter{port: p, in: in, plain: plain, knowsTunnels: known}
}

// carry expects the wire to get what Linux makes of the frame.
func (s *splitter) carry(what string, u unfinished) {
	s.t.Helper()
	header, err := binary.Append(nil, binary.NativeEndian, u.header)
	s.Must(err)
	_, err = s.in.Write(append(header, u.frame...))
	s.Must(err)
	s.Must(s.plain.SetReadDeadline(time.Now().Add(simtest.Patience)))
	buffer := make([]byte, 2048)
	for i, got := range s.read(s.wire, u.segments) {
		var want []byte
		for !bytes.HasPrefix(want, rig.MAC(peerMAC)) {
			n, err := s.plain.Read(buffer)
			s.Must(err)
			want = buffer[len(header):n]
		}
		want = tagged(s.tags, want)[0]
		s.frames, s.bytes = s.frames+1, s.bytes+uint64(len(want))
		s.compare(fmt.Sprintf("%s: frame %d of %d", what, i, u.segments), got, append(want, make([]byte, max(60-len(want), 0))...))
	}
}

// sizes are of payloads and their segments. The first lsoSizes have two whole segments.
var sizes = [][2]int{{45 * 1300, 1300}, {45*1300 + 1, 1300}, {3*333 - 1, 333}, {1999, 1000}, {777, 777}}

const lsoSizes = 3

// carryUDP returns how many of its frames suit LSO.
func (s *splitter) carryUDP() (suitLSO uint64) {
	for _, f := range []flow{{udp: true}, {udp: true, ipv6: true}, {udp: true, ipOptions: 8}} {
		for _, size := range sizes {
			s.carry(fmt.Sprintf("%+v, %v", f, size), f.unfinished(f.summingToZero(size[0], size[1]), size[1]))
		}
		suitLSO += lsoSizes
	}
	s.carry("runts", flow{udp: true}.unfinished(text(0, 100), 3))
	s.carry("an extension header", flow{udp: true, ipv6: true, ipOptions: 8}.unfinished(text(0, 3000), 1000))
	return suitLSO
}

// carryTunnels returns how many of its frames suit LSO, with TCP and with UDP inside.
func (s *splitter) carryTunnels() (tcp, udp uint64) {
	for i, t := range tunnels {
		// Linux takes UDP in a tunnel to be IPv4.
		for _, f := range []flow{{tcpOptions: 12}, {ipv6: true}, {udp: true}} {
			for _, size := range sizes {
				payload := text(i, size[0])
				if f.udp {
					payload = f.summingToZero(size[0], size[1])
				}
				if s.knowsTunnels || size[0] == size[1] {
					s.carry(fmt.Sprintf("tunnel %d, %+v, %v", i, f, size), t.wrap(f.unfinished(payload, size[1])))
				}
			}
		}
		if s.knowsTunnels {
			tcp, udp = tcp+2*lsoSizes, udp+lsoSizes
		}
	}
	return tcp, udp
}

func TestUDPAndTunnelsLeaveAsFromTheKernel(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		card         simctl.Config
		flags        []string
		tags         []tag
		udp, tunnels bool
	}{
		"default":         {udp: true, tunnels: true},
		"l4_only, tagged": {card: simctl.Config{L4OnlyChecksums: true}, flags: []string{"--vlan", "7"}, tags: []tag{customerTag(7)}, udp: true, tunnels: true},
		"ConnectX-4":      {card: simctl.Config{Profile: simctl.Old}, udp: true},
		"no UDP LSO":      {flags: []string{"--no-udp-lso"}, tunnels: true},
		"no tunnel LSO":   {flags: []string{"--no-tunnel-lso"}, udp: true},
		"ibv":             {flags: []string{"--mode", "ibv"}},
	} {
		subtest(t, name, func(t *testing.T) {
			s := quietPort(t, c.card, slices.Concat(c.flags, smallRing)...).splitter()
			s.tags = c.tags
			only := func(on bool, count uint64) uint64 { return map[bool]uint64{true: count}[on] }

			udp := s.carryUDP()
			equal(t, "LSO requests for UDP", s.Counters().Send.UDPLSORequests, only(c.udp, udp))
			tcp, udp := s.carryTunnels()
			card := s.Counters().Send
			equal(t, "LSO requests for tunnels", card.TunnelLSORequests, only(c.tunnels, tcp+only(c.udp, udp)))
			used(t, "inner checksums without LSO", card.InnerChecksumRequests, c.tunnels)

			features := s.daemon.Status().Features
			equal(t, "udp-lso is shown", slices.Contains(features, "udp-lso"), c.udp)
			equal(t, "tunnel-lso is shown", slices.Contains(features, "tunnel-lso"), c.tunnels && s.knowsTunnels)
			sent := s.daemon.Stats().Tx()
			equal(t, "frames counted", sent.Frames, s.frames)
			equal(t, "bytes counted", sent.Bytes, s.bytes)
		})
	}
}

// A tenant can write any offsets to a TAP of its own. The rig fails on a request that the card objects to.
func TestATenantsOffsetsDoNotReachTheCard(t *testing.T) {
	t.Parallel()
	s := quietPort(t, simctl.Config{}, slices.Concat([]string{"--trust", "off", "--allow", "198.19.0.1"}, smallRing)...).splitter()
	decoy := flow{}.frame(0, 0, text(0, 3000))[:54]
	for name, lie := range map[string]tunnel{
		"a packet behind VXLAN's own":  {port: 4789, header: slices.Concat(vxlanHeader, decoy)},
		"a packet behind Geneve's own": {port: 6081, header: slices.Concat(geneveHeader, decoy)},
		"a packet in Geneve's options": {port: 6081, header: slices.Concat([]byte{20}, geneveHeader[1:])},
		"Geneve on VXLAN's port":       {port: 4789, header: geneveHeader},
		"no tunnel's header":           {port: 4789},
		"headers of 512 bytes":         {port: 4789, header: slices.Concat(vxlanHeader, make([]byte, 408))},
	} {
		s.carry(name, lie.wrap(flow{}.unfinished(text(0, 500), 500)))
		if s.knowsTunnels {
			s.carry(name, lie.wrap(flow{}.unfinished(text(0, 3000), 500)))
		}
	}

	if s.knowsTunnels {
		oversize := tunnels[0].wrap(flow{}.unfinished(text(0, 6000), 1411))
		oversize.segments = 0
		s.IP(s.Host, "link set plain down")
		s.carry("oversize segments", oversize)
		s.Eventually("the drop", func() bool { return s.daemon.Stats().Tx().Drops["too_long"] == 1 })
	}
	card := s.Counters().Send
	equal(t, "frames", card.Frames, s.frames)
	equal(t, "requests for a tunnel", card.TunnelLSORequests+card.InnerChecksumRequests, 0)
	equal(t, "resets", card.Resets, 0)
}
