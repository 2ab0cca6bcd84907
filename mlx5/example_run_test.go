package mlx5_test

import (
	"io"
	"os"
	"testing"

	"github.com/rdmatap/rdmatap/internal/sim/lab"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/internal/sim/simtest"
)

// The example has no Output comment because it can run only beside a card. On a
// VF the answer comes only to an address that has been registered.
func TestExampleIsAnsweredByTheFarEnd(t *testing.T) {
	t.Parallel()
	sim := simtest.Inside(t, simtest.Options{Card: simctl.Config{Profile: simctl.VF}})
	if sim == nil {
		return
	}
	reader, writer, err := os.Pipe()
	sim.Must(err)
	stdout := os.Stdout
	os.Stdout = writer
	Example()
	os.Stdout = stdout
	sim.Must(writer.Close())
	got, err := io.ReadAll(reader)
	if want := lab.FarIP + " is at " + simctl.FarMAC + "\n"; string(got) != want || err != nil {
		t.Errorf("the example printed %q, %v; want %q", got, err, want)
	}
}
