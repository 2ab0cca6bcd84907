package tap

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/test/nstest"
)

var (
	ownIPv4 = netip.MustParsePrefix("192.0.2.1/24")
	ownIPv6 = netip.MustParsePrefix("2001:db8::1/64")
	peerMAC = net.HardwareAddr{2, 0, 0, 0, 0, 2}
)

// openAddressed returns a TAP that is up without carrier.
func openAddressed(t *testing.T) *Device {
	t.Helper()
	d := mustOpen(t, endpoint.Config{Name: "t0", Queues: 1, Small: true})
	shell(t, "echo 0 >/proc/sys/net/ipv6/conf/t0/router_solicitation_delay; echo 100 >/proc/sys/net/ipv6/neigh/t0/retrans_time_ms")
	check(t, errors.Join(d.SetMAC(tapMAC), d.AddAddress(ownIPv4), d.AddAddress(ownIPv6), d.SetUp()))
	return d
}

// queued describes the ARP and neighbour discovery frames that wait in the TAP.
func queued(t *testing.T, d *Device) (text string) {
	t.Helper()
	buffer := make([]byte, 2048)
	for {
		n, errno := d.Queues()[0].Read(buffer)
		if errno != 0 {
			return text
		}
		packet := gopacket.NewPacket(buffer[HeaderSize:n], layers.LayerTypeEthernet, gopacket.Default)
		for _, layer := range packet.Layers() {
			switch l := layer.(type) {
			case *layers.ARP:
				text += fmt.Sprintf("%s at %x asks %s\n", net.IP(l.SourceProtAddress), l.SourceHwAddress, net.IP(l.DstProtAddress))
			case *layers.ICMPv6NeighborSolicitation:
				text += fmt.Sprintf("asks %s\n", l.TargetAddress)
			case *layers.ICMPv6NeighborAdvertisement:
				text += fmt.Sprintf("%s at %x flags %x\n", l.TargetAddress, l.Options[0].Data, l.Flags)
			case *layers.Ethernet:
				text += fmt.Sprintf("%x sends type %04x\n", []byte(l.SrcMAC), uint16(l.EthernetType))
			case *layers.IGMP:
				for _, record := range l.GroupRecords {
					text += fmt.Sprintf("%s: %s\n", record.MulticastAddress, record.Type)
				}
			case *layers.MLDv2MulticastListenerReportMessage:
				for _, record := range l.MulticastAddressRecords {
					text += fmt.Sprintf("%s: %s\n", record.MulticastAddress, record.RecordType)
				}
			}
		}
	}
}

func wantText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func writeICMPv6(t *testing.T, d *Device, kind uint8, message gopacket.SerializableLayer) {
	t.Helper()
	ip := &layers.IPv6{Version: 6, HopLimit: 255, NextHeader: layers.IPProtocolICMPv6, SrcIP: net.ParseIP("fe80::2"), DstIP: net.IPv6linklocalallnodes}
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}
	check(t, icmp.SetNetworkLayerForChecksum(ip))
	frame := gopacket.NewSerializeBuffer()
	check(t, gopacket.SerializeLayers(frame, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.Ethernet{SrcMAC: peerMAC, DstMAC: net.HardwareAddr{0x33, 0x33, 0, 0, 0, 1}, EthernetType: layers.EthernetTypeIPv6}, ip, icmp, message))
	if errno := d.Queues()[0].Write([][]byte{make([]byte, HeaderSize), frame.Bytes()}); errno != 0 {
		t.Fatal(errno)
	}
}

func TestAnnounce(t *testing.T) {
	nstest.Run(t, func() {
		d := openAddressed(t)
		check(t, d.Announce()) // Without carrier there is nothing to do.
		wantError(t, d.AwaitAddresses([]netip.Prefix{ownIPv6}, time.Millisecond), ErrTentative)
		check(t, errors.Join(d.SetCarrier(true), d.Announce()))
		seen := queued(t, d)
		wantText(t, seen, "192.0.2.1 at 020000000001 asks 192.0.2.1")
		check(t, d.AwaitAddresses([]netip.Prefix{ownIPv4, ownIPv6}, nstest.Patience))
		expect(t, "ip addr show t0 scope global", "!tentative")
		nstest.Eventually(t, "the IPv6 address is announced", func() bool {
			seen += queued(t, d)
			return strings.Contains(seen, "2001:db8::1 at 020000000001 flags 20")
		})

		// The kernel by itself would ask again only after a minute.
		shell(t, `cd /proc/sys/net; echo 1 >ipv6/conf/t0/forwarding
			echo 60000 | tee ipv4/neigh/t0/retrans_time_ms ipv6/neigh/t0/retrans_time_ms`)
		check(t, d.SetCarrier(false))
		nstest.Eventually(t, "the carrier is gone", func() bool { return strings.Contains(shell(t, "ip link show t0"), "state DOWN") })
		for _, peer := range []string{"192.0.2.2:9", "[2001:db8::2]:9"} {
			socket, err := net.Dial("udp", peer)
			check(t, err)
			_, err = socket.Write(nil)
			check(t, err)
		}
		queued(t, d)
		check(t, errors.Join(d.SetCarrier(true), d.Announce()))
		wantText(t, queued(t, d), "asks 192.0.2.2", "asks 2001:db8::2", "2001:db8::1 at 020000000001 flags a0")
		shell(t, "ip neigh replace 192.0.2.2 lladdr 02:00:00:00:00:02 dev t0")
		if drain(d.Queues()[0]) == 0 {
			t.Error("the packet that waited for the neighbour is lost")
		}
		check(t, d.Close())
	})
}

func TestReannounceCoversMACsUppersAndGroups(t *testing.T) {
	nstest.Run(t, func() {
		d := openAddressed(t)
		check(t, errors.Join(d.SetCarrier(true), d.AwaitAddresses([]netip.Prefix{ownIPv6}, nstest.Patience)))
		shell(t, `ip link add link t0 name m0 index 50 address 02:00:00:00:00:50 up type macvlan
			ip link add link t0 name backup index 51 address 00:00:5e:00:01:01 up type macvlan
			ip address add 203.0.113.1/24 dev m0; ip address add 233.252.0.1/32 dev t0 autojoin`)
		nstest.Eventually(t, "the upper link runs", func() bool { return strings.Contains(shell(t, "ip link show m0"), "state UP") })
		move := endpoint.Move{MACs: [][6]byte{tapMAC, {2, 5: 9}, {2, 5: 0x50}}, Uppers: []int{50, 51}, Parent: [6]byte(peerMAC)}
		check(t, d.Reannounce(move))
		seen := queued(t, d)
		wantText(t, seen, "192.0.2.1 at 020000000001", "2001:db8::1 at 020000000001", "020000000009 sends type 8035", "203.0.113.1 at 020000000050")
		if strings.Contains(seen, "00005e000101 sends type 8035") {
			t.Error("a MAC that is left to another machine is announced")
		}
		// Only an answer to a query tells of the state, and not of a change.
		nstest.Eventually(t, "the groups are reported", func() bool {
			seen += queued(t, d)
			return strings.Contains(seen, "233.252.0.1: MODE_IS_EXCLUDE") && strings.Contains(seen, "ff02::1:ff00:1: MODE_IS_EXCLUDE")
		})
		shell(t, "ip link delete m0; ip link delete backup; ip link add name br0 up type bridge; ip link set t0 master br0")
		const received = "ip -s -j link show t0 | grep -o '\"rx\":{[^}]*'"
		before := shell(t, received)
		check(t, d.Reannounce(move))
		if shell(t, received) != before {
			t.Error("a bridge has been given a query")
		}
		check(t, d.Close())
	})
}

func TestDuplicateAddressIsNamed(t *testing.T) {
	nstest.Run(t, func() {
		d := openAddressed(t)
		shell(t, "echo 60000 >/proc/sys/net/ipv6/neigh/t0/retrans_time_ms")
		check(t, errors.Join(d.SetCarrier(true), d.Announce()))
		var err error
		nstest.Eventually(t, "detection ends", func() bool {
			writeICMPv6(t, d, layers.ICMPv6TypeNeighborAdvertisement, &layers.ICMPv6NeighborAdvertisement{TargetAddress: ownIPv6.Addr().AsSlice()})
			err = d.AwaitAddresses([]netip.Prefix{ownIPv6}, 0)
			return !errors.Is(err, ErrTentative)
		})
		wantError(t, err, ErrDuplicate)
		wantText(t, fmt.Sprint(err), "2001:db8::1")
		check(t, d.Close())
	})
}

func TestTheHostsRoutesWin(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, `ip link add eth0 type veth peer name far; ip link set eth0 up; ip link set far up
			ip addr add 192.0.2.7/24 dev eth0 metric 100; ip addr add 2001:db8::7/64 dev eth0 metric 1024 nodad
			ip route add default via 192.0.2.254 metric 20100; ip route add default via 2001:db8::fe metric 20100`)
		d := openAddressed(t)
		check(t, errors.Join(d.SetCarrier(true), d.Announce(), d.Harden()))
		for _, gateway := range []string{"192.0.2.9", "192.0.2.8", "192.0.2.8", "2001:db8::9", "fe80::8", "fe80::8"} {
			check(t, d.AddGateway(netip.MustParseAddr(gateway)))
		}
		wantError(t, d.AddGateway(netip.MustParseAddr("198.51.100.1")), unix.ENETUNREACH)
		expect(t, "ip route; ip -6 route", "via 192.0.2.8 dev t0", "via fe80::8 dev t0", "!192.0.2.9", "!2001:db8::9")

		for _, destination := range []string{"192.0.2.2", "2001:db8::2", "198.51.100.1", "2001:db8:2::1"} {
			expect(t, "ip route get "+destination, "dev eth0")
		}
		expect(t, "ip addr show t0", "brd 192.0.2.255")

		check(t, errors.Join(d.RemoveAddress(ownIPv4), d.RemoveAddress(ownIPv4), d.RemoveAddress(ownIPv6), d.RemoveAddress(ownIPv6)))
		expect(t, "ip addr show t0", "!192.0.2.1", "!2001:db8::1")
		check(t, d.Close())
	})
}
