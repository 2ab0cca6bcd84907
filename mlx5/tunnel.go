package mlx5

import (
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/rings"
)

// findTunnel lays out a packet that has an InnerIP, for the card's software parser.
func findTunnel(p *Packet) (tunnel rings.Tunnel, found bool) {
	start := p.Header
	if len(start) == 0 {
		start = p.Payload
	}
	start = start[:min(len(start), maxInline)]
	outer, outerFound := findHeaders(start, ethernetLength(start))
	inner, innerFound := findHeaders(start, int(p.InnerIP))
	return rings.NewTunnel(outer, inner), outerFound && innerFound && outer.UDP && outer.Transport+udpHeader <= inner.IP
}

// findHeaders reports whether an IP header is at an offset, with TCP or UDP right behind it.
func findHeaders(start []byte, ip int) (h rings.Headers, found bool) {
	if ip%2 != 0 || ip+ipv4Header > len(start) {
		return h, false
	}
	length, protocol := 0, byte(0)
	switch start[ip] >> 4 {
	case 4:
		length, protocol = int(start[ip]&0x0f)*4, start[ip+ipv4Protocol]
	case 6:
		length, protocol, h.IPv6 = ipv6Header, start[ip+ipv6NextHeader], true
	}
	h.IP, h.Transport, h.UDP = uint8(ip), uint8(ip+length), protocol == unix.IPPROTO_UDP
	room := len(start) - ip - length
	return h, length >= ipv4Header && (h.UDP && room >= udpHeader || protocol == unix.IPPROTO_TCP && room >= tcpHeader)
}
