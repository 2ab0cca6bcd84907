//go:build cgo

package rings_test

import (
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/stdout"
)

// The example has no Output comment because it can run only beside a card.
func TestExampleSendsItsFrames(t *testing.T) {
	sim := simtest.Inside(t, simtest.Options{Quiet: true})
	if sim == nil {
		return
	}
	printed := stdout.Capture(t)
	Example()
	if got, want := printed(), "3 frames are sent\n"; got != want {
		t.Errorf("the example printed %q, want %q", got, want)
	}
	sim.Await("three frames to be sent", func(c simctl.Counters) bool { return c.Send.Frames == 3 })
}
