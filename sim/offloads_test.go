package sim_test

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

func TestSendOffloadsAreReported(t *testing.T) {
	t.Parallel()
	const allParsing, rawQPs, vxlan = 7, 1 << 8, 1
	for name, test := range map[string]struct {
		card simctl.Config
		want []int
	}{
		"current":   {simctl.Config{}, []int{allParsing, rawQPs, vxlan}},
		"no parser": {simctl.Config{NoSoftwareParser: true}, []int{0, 0, vxlan}},
		"old":       {simctl.Config{Profile: simctl.Old}, []int{0, 0, vxlan}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := startProbe(t, quietLab(t, test.card), 0).ask("parsers", 0, 0); !slices.Equal(got, test.want) {
				t.Errorf("mlx5dv_query_device says %v, want %v", got, test.want)
			}
		})
	}
}

// toFarEnd is a UDP datagram to one of the far end's addresses.
func toFarEnd(address string, port layers.UDPPort, payload ...gopacket.SerializableLayer) []byte {
	ethernet := &layers.Ethernet{DstMAC: mac(simctl.FarMAC), SrcMAC: mac("02:00:00:00:00:99"), EthernetType: layers.EthernetTypeIPv4}
	udp, to := &layers.UDP{SrcPort: 9, DstPort: port}, net.ParseIP(address)
	from := slices.Concat(to[:15], []byte{99})
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: from, DstIP: to}
	if to.To4() == nil {
		ethernet.EthernetType, ip = layers.EthernetTypeIPv6, &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolUDP, SrcIP: from, DstIP: to}
	}
	_ = udp.SetNetworkLayerForChecksum(ip)
	return serialize(append([]gopacket.SerializableLayer{ethernet, ip, udp}, payload...)...)
}

// sendLarge asks for three segments like that one, and returns their payload.
func (p *probe) sendLarge(segment []byte, mss int, checksums byte) []byte {
	p.t.Helper()
	headers := len(segment) - mss
	payload := bytes.Repeat(segment[headers:], 3)
	wqe := p.wqe(slices.Concat(segment[:headers], payload), headers)
	wqe[3], wqe[20], wqe[23] = 0x0e, checksums, byte(mss)
	p.post(wqe)
	p.expect(0, "sent", 0, 0)
	return payload
}

// The far kernel judges the frames of the fast wire.
func TestFarEndTakesLargeFrames(t *testing.T) {
	t.Parallel()
	const mss = 200
	sim := simtest.Start(t, simtest.Options{Card: simctl.Config{FastWire: true}})
	p := startProbe(t, sim, 0)
	var socket *net.UDPConn
	sim.Must(sim.Far.Do(func() (err error) {
		socket, err = net.ListenUDP("udp", &net.UDPAddr{Port: 7})
		return err
	}))
	defer socket.Close()
	sim.Must(socket.SetReadDeadline(time.Now().Add(simtest.Patience)))
	for i, address := range []string{lab.FarIP, lab.FarIPv6} {
		datagram := bytes.Repeat([]byte{byte(1 + i)}, mss)
		p.sendLarge(toFarEnd(address, 7, gopacket.Payload(datagram)), mss, 0xc0)
		for range 3 {
			got := make([]byte, 3*mss)
			if size, err := socket.Read(got); err != nil || !bytes.Equal(got[:size], datagram) {
				t.Fatalf("%s got %x: %v", address, got[:size], err)
			}
		}

		link := fmt.Sprint("vx", i)
		sim.Run(sim.Far, "ip", "link", "add", link, "up", "type", "vxlan", "id", "1", "local", address, "dstport", "4789")
		inside := sim.Frames(sim.Far, link)
		inner := tcpFrame(simctl.FarMAC, mss)
		want := p.sendLarge(toFarEnd(address, 4789, &layers.VXLAN{ValidIDFlag: true, VNI: 1}, gopacket.Payload(inner)), mss, 0x70)
		// Before Linux 6.17 it comes in segments.
		for len(want) > 0 {
			frame, err := inside.Receive(simtest.Patience)
			sim.Must(err)
			var found bool
			if want, found = bytes.CutPrefix(want, frame[len(inner)-mss:]); !found {
				t.Fatalf("%s got %x", link, frame)
			}
		}
	}
	if c := sim.Counters(); c.Send.UDPLSORequests != 2 || c.Send.TunnelLSORequests != 2 || c.Port.Lost != 0 {
		t.Errorf("counted %+v and %+v", c.Send, c.Port)
	}
}
