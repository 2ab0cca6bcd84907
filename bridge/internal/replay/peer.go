package main

import (
	"bytes"
	"encoding/binary"
	"net"
)

// network is one of two subnets of 198.18.0.0/16, with us and the peer on each.
type network byte

const outer, inner network = 0, 1

func (n network) ourIP() net.IP             { return net.IP{198, 18, byte(n), 1} }
func (n network) peerIP() net.IP            { return net.IP{198, 18, byte(n), 2} }
func (n network) ourMAC() net.HardwareAddr  { return net.HardwareAddr{2, 0, 0, 0, byte(n), 1} }
func (n network) peerMAC() net.HardwareAddr { return net.HardwareAddr{2, 0, 0, 0, byte(n), 2} }

const (
	// These are offsets in a frame.
	ipStart, ipProtocol, ipChecksum, ipAddresses, transportStart = 14, 23, 24, 26, 34
	// These are offsets in the transport header.
	udpChecksum, tcpSequence, tcpChecksum = 6, 4, 16

	protocolTCP, protocolUDP = 6, 17
	flagSYN, flagACK         = 0x02, 0x10

	applicationPort, tunnelID, tunnelHeaders = 9000, 1, 50
)

func (t tunnel) port() uint16 {
	if t == geneve {
		return 6081
	}
	return 4789
}

// ones is every payload. It adds nothing to a checksum.
var ones = bytes.Repeat([]byte{0xff}, 256<<10)

var be = binary.BigEndian

// peer makes the headers of the far end's frames.
type peer struct {
	tunnel        tunnel
	sequence, ack uint32
	id            uint16
	// Each frame is built in these, so that no garbage is collected meanwhile.
	transport, frame [2][160]byte
}

func (p *peer) network() network {
	if p.tunnel != "" {
		return inner
	}
	return outer
}

func (p *peer) segment(flags uint16, payload int) []byte {
	const timestamps, mssAndScale = "\x01\x01\x08\x0a\x00\x00\x00\x01\x00\x00\x00\x00", "\x02\x04\x05\xb4\x01\x03\x03\x09"
	options := timestamps
	if flags&flagSYN != 0 {
		options = timestamps + mssAndScale
	}
	n := p.network()
	h := be.AppendUint32(p.transport[n][:0], applicationPort<<16|applicationPort)
	h = be.AppendUint32(be.AppendUint32(h, p.sequence), p.ack)
	h = be.AppendUint16(h, uint16(20+len(options))/4<<12|flags)
	h = append(append(h, 0xff, 0xff, 0, 0, 0, 0), options...)
	p.sequence += uint32(payload)
	p.id++
	frame := p.wrap(n, protocolTCP, h, tcpChecksum, payload)
	if n == outer {
		return frame
	}
	header := uint64(0x08<<56 | tunnelID<<8)
	if p.tunnel == geneve {
		header = 0x6558<<32 | tunnelID<<8
	}
	h = p.appendUDP(p.tunnel.port(), 8+len(frame)+payload)
	return p.wrap(outer, protocolUDP, append(be.AppendUint64(h, header), frame...), udpChecksum, payload)
}

func (p *peer) datagram(payload int) []byte {
	p.id++
	return p.wrap(outer, protocolUDP, p.appendUDP(applicationPort, payload), udpChecksum, payload)
}

func (p *peer) appendUDP(port uint16, payload int) []byte {
	return be.AppendUint64(p.transport[outer][:0], applicationPort<<48|uint64(port)<<32|uint64(8+payload)<<16)
}

// wrap puts Ethernet and IP before a transport header, and fills in the checksums.
func (p *peer) wrap(n network, protocol byte, transport []byte, checksumAt, payload int) []byte {
	f := append(append(p.frame[n][:0], n.ourMAC()...), n.peerMAC()...)
	f = be.AppendUint16(append(f, 0x08, 0, 0x45, 0), uint16(transportStart-ipStart+len(transport)+payload))
	f = append(be.AppendUint16(f, p.id), 0x40, 0, 64, protocol, 0, 0)
	f = append(append(append(f, n.peerIP()...), n.ourIP()...), transport...)
	be.PutUint16(f[ipChecksum:], checksum(f[ipStart:transportStart], 0))
	be.PutUint16(f[transportStart+checksumAt:], checksum(f[ipAddresses:], int(protocol)+len(transport)+payload))
	return f
}

func checksum(b []byte, sum int) uint16 {
	for ; len(b) != 0; b = b[2:] {
		sum += int(be.Uint16(b))
	}
	return uint16(0xffff - sum%0xffff)
}
