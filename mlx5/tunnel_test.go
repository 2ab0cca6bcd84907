package mlx5

import (
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/rings"
)

func TestFindTunnel(t *testing.T) {
	const tcp, udp = 6, 17
	ipv4 := func(words, protocol byte) []byte {
		header := make([]byte, 4*max(words, 5))
		header[0], header[9] = 0x40|words, protocol
		return header
	}
	ipv6 := func(protocol byte) []byte { return append([]byte{0x60, 0, 0, 0, 0, 0, protocol}, make([]byte, 33)...) }
	plain, tagged := make([]byte, 14), append(make([]byte, 12), 0x81, 0, 0, 7, 0, 0)
	between, transport := make([]byte, 8+8+14), make([]byte, 20)
	for name, test := range map[string]struct {
		parts        [][]byte
		innerIP      uint8
		outer, inner rings.Headers // zero if the packet is bad
	}{
		"IPv6 in IPv4": {[][]byte{plain, ipv4(5, udp), between, ipv6(tcp), transport}, 64,
			rings.Headers{IP: 14, Transport: 34, UDP: true}, rings.Headers{IP: 64, Transport: 104, IPv6: true}},
		"IPv4 options in tagged IPv6": {[][]byte{tagged, ipv6(udp), between, ipv4(6, udp), transport[:8]}, 88,
			rings.Headers{IP: 18, Transport: 58, IPv6: true, UDP: true}, rings.Headers{IP: 88, Transport: 112, UDP: true}},
		"outer TCP":          {parts: [][]byte{plain, ipv4(5, tcp), between, ipv4(5, tcp), transport}, innerIP: 64},
		"inner is the outer": {parts: [][]byte{plain, ipv4(5, udp), between}, innerIP: 14},
		"odd offset":         {parts: [][]byte{plain, ipv4(5, udp), between[1:], ipv4(5, tcp), transport}, innerIP: 63},
		"short IP header":    {parts: [][]byte{plain, ipv4(5, udp), between, ipv4(4, tcp), transport}, innerIP: 64},
		"extension header":   {parts: [][]byte{plain, ipv4(5, udp), between, ipv6(0), transport}, innerIP: 64},
		"cut short":          {parts: [][]byte{plain, ipv4(5, udp), between, ipv4(5, tcp), transport[1:]}, innerIP: 64},
		"past the end":       {parts: [][]byte{plain, ipv4(5, udp), between}, innerIP: 254},
	} {
		frame := slices.Concat(test.parts...)
		for _, p := range []Packet{{Header: frame, InnerIP: test.innerIP}, {Payload: frame, InnerIP: test.innerIP}} {
			got, found := findTunnel(&p)
			if found != test.outer.UDP || found && got != rings.NewTunnel(test.outer, test.inner) {
				t.Errorf("%s: got %x, %v", name, got, found)
			}
		}
	}
}
