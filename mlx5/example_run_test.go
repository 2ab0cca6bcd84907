package mlx5_test

import (
	"math"
	"sync"
	"testing"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/stdout"
)

// The example has no Output comment because it can run only beside a card. On a
// VF the answer comes only to an address that has been registered.
func TestExampleIsAnsweredByTheFarEnd(t *testing.T) {
	t.Parallel()
	sim := simtest.Inside(t, simtest.Options{Card: simctl.Config{Profile: simctl.VF}})
	if sim == nil {
		return
	}
	assertUnansweredWithoutRegister(t, sim)

	printed := stdout.Capture(t)
	patience = math.MaxInt64 // The test's own wait grows with the machine's load.
	var example sync.WaitGroup
	example.Go(Example)
	sim.Eventually("the example to print", func() bool { return printed() != "" })
	example.Wait()
	if got, want := printed(), lab.FarIP+" is at "+simctl.FarMAC+"\n"; got != want {
		t.Errorf("the example printed %q, want %q", got, want)
	}
}

func assertUnansweredWithoutRegister(t *testing.T, sim *simtest.Sim) {
	location, err := mlx5.Find(simctl.HostLink)
	sim.Must(err)
	port, err := mlx5.Open(location, mlx5.Config{Queues: 1})
	sim.Must(err)
	defer port.Close()
	sim.Must(port.Steer(mlx5.Filter{Unicast: []mlx5.MAC{ownMAC}}))
	peerMAC, err := askForPeer(port.Queues()[0])
	card := sim.Await("the card to refuse the answer", func(c simctl.Counters) bool { return c.Port.DroppedByVFFilter > 0 })
	if peerMAC != nil || err != nil || card.Receive.Frames != 0 {
		t.Errorf("Steer alone got the answer %v, %v, and %d frames", peerMAC, err, card.Receive.Frames)
	}
}
