package bridge

import (
	"errors"
	"net"
	"testing"

	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Users' DHCP leases depend on this value. It is the first six bytes of
// `printf rdmatap/0c42a1000001/rdmatap0 | sha256sum`, made local and unicast.
func TestDerivedMACNeverChanges(t *testing.T) {
	mac := deriveMAC(mlx5.MAC{0x0c, 0x42, 0xa1, 0, 0, 1}, "rdmatap0")
	if got, want := net.HardwareAddr(mac[:]).String(), "02:a7:7d:72:a4:37"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestGrowthSurvivesARestartedCounter(t *testing.T) {
	var g growth
	for step, c := range []struct {
		reading uint64
		err     error
		want    uint64
	}{{100, nil, 0}, {103, nil, 3}, {0, errors.New("gone"), 3}, {104, nil, 4}, {2, nil, 6}} {
		if g.update(c.reading, c.err); g.total != c.want {
			t.Errorf("step %d: got %d, want %d", step, g.total, c.want)
		}
	}
}

func TestNoCountIsLostWithItsQueue(t *testing.T) {
	var c counters
	var want uint64
	for _, count := range []int{4, 1, 3, 2} {
		queues := make([]pump.Queue, count)
		for i := range queues {
			queues[i].Counters = c.of(i)
			queues[i].Counters.SendResets.Add(1)
			want++
		}
		c.use(queues)
		var got uint64
		for _, queue := range c.queues {
			for _, part := range queue {
				got += part.SendResets.Load()
			}
		}
		if got != want || len(c.queues) != count {
			t.Fatalf("%d queues hold %d, want %d with %d", len(c.queues), got, count, want)
		}
	}
}
