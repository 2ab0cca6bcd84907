package traffic

import (
	"net"
	"net/netip"
	"testing"

	"github.com/rdmatap/rdmatap/internal/offload"
)

func TestSmallFramesCannotBeMerged(t *testing.T) {
	from := End{MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, IP: netip.MustParseAddr("192.0.2.1")}
	to := End{MAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, IP: netip.MustParseAddr("192.0.2.2")}
	for _, flows := range []int{1, 10, 1000} {
		cycle, err := smallFrames(from, to, flows)
		if err != nil {
			t.Fatal(err)
		}
		packets := func(frames ...[]byte) int {
			c := offload.NewCoalescer(len(frames))
			c.Reset(offload.Merging{TCP: true, UDP: true})
			for _, frame := range frames {
				c.Add(frame, true)
			}
			return len(c.Packets())
		}
		ports := map[string]bool{}
		for i, frame := range cycle {
			ports[string(frame[34:38])] = true
			if next := cycle[(i+flows)%len(cycle)]; len(frame) != 60 || packets(frame, next) != 2 {
				t.Fatalf("with %d flows, frame %d has %d bytes or merges with its flow's next", flows, i, len(frame))
			}
		}
		if len(ports) != flows {
			t.Errorf("%d flows, want %d", len(ports), flows)
		}
		const ttl = 22
		cycle[flows][ttl] = cycle[0][ttl]
		if packets(cycle[0], cycle[flows]) != 1 {
			t.Errorf("with %d flows, even frames of one TTL do not merge", flows)
		}
	}
}
