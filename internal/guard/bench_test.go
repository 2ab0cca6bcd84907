package guard_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/test/frames"
)

// crowd returns a port with so many NICs, and the strict rules of one of them. Each has
// that many addresses of each family, and the one has as many MACs and prefixes.
func crowd(nics, each int) (*guard.Port, *guard.Rules) {
	port := usualPort()
	config := guard.Config{MACs: []guard.MAC{ownMAC}, Strict: true, Given: []netip.Addr{ip(own4), ip(own6)}}
	config.VLANs = []nic.VLANRange{{First: 7, Last: 7}}
	for n := range nics {
		for i := 1; i < each; i++ {
			v4, v6 := netip.AddrFrom4([4]byte{10, byte(n >> 8), byte(n), byte(2 * i)}), ip(fmt.Sprintf("2001:db8:%x::%x", n+1, 2*i))
			port.Take(0, v4, guard.Sibling)
			port.Take(0, v6, guard.Sibling)
			if n == 0 {
				config.Given, config.MACs = append(config.Given, v4, v6), append(config.MACs, guard.MAC{2, 1, 5: byte(i)})
				config.Prefixes = append(config.Prefixes, netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 16, byte(2 * i), 0}), 24))
			}
		}
	}
	return port, guard.New(config)
}

var usualFrames = []struct {
	name  string
	frame []byte
}{
	{"TCP", tenant.IP(own4, host4, layers.IPProtocolTCP, make([]byte, 1400)...)},
	{"UDP", datagram4},
	{"tagged UDP", frames.Tag(datagram4, frames.CustomerTag, 7)},
	{"IPv6 UDP", datagram6},
	{"IPv6 from a privacy address", tenant.UDP("2001:db8::1234:5678", host6, 1, 2, "")},
	{"from an allowed prefix", tenant.UDP("172.16.2.9", host4, 1, 2, "")},
	{"ARP", tenant.Request(own4, host4)},
	{"advertisement", neighbourly},
	{"forged source", tenant.UDP(host4, router4, 1, 2, "")},
}

func BenchmarkCheck(b *testing.B) {
	for _, size := range [][2]int{{1, 1}, {1024, 64}} {
		port, rules := crowd(size[0], size[1])
		for _, usual := range usualFrames {
			b.Run(fmt.Sprintf("%d NICs with %d addresses/%s", size[0], 2*size[1], usual.name), func(b *testing.B) {
				for b.Loop() {
					rules.Check(port, usual.frame, noChecksum)
				}
			})
		}
	}
}

func TestCheckDoesNotAllocate(t *testing.T) {
	port, rules := crowd(4, 4)
	for name, c := range untagged {
		if n := testing.AllocsPerRun(10, func() { rules.Check(port, c.frame, noChecksum).Refusal(c.frame) }); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}
