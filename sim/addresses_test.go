package sim_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

// list adds addresses to the unicast list of mlx0, in this order.
func list(t *testing.T, sim *simtest.Sim, addresses ...string) {
	var batch strings.Builder
	for _, address := range addresses {
		fmt.Fprintln(&batch, "fdb add", address, "dev", simctl.HostLink, "self")
	}
	path := filepath.Join(t.TempDir(), "batch")
	sim.Must(os.WriteFile(path, []byte(batch.String()), 0o644))
	sim.Run(sim.Host, "bridge", "-batch", path)
}

// expectOnWire has the host and a client each send to an address, and checks how many of the two frames leave.
func expectOnWire(t *testing.T, sim *simtest.Sim, sender *probe, address string, want uint64) {
	t.Helper()
	before := sim.Counters().Port
	sim.Must(sim.Frames(sim.Host, simctl.HostLink).Send(tcpFrame(address, 10)))
	sender.send(tcpFrame(address, 10))
	after := sim.Await("the host's frame", func(c simctl.Counters) bool { return c.Port.FromHost > before.FromHost }).Port
	if left, looped := after.ToWire-before.ToWire, after.LoopedBack-before.LoopedBack; left != want || looped != 2-want {
		t.Errorf("of two frames to %s, %d left and %d looped back", address, left, looped)
	}
}

func TestANewAddressEvictsARunningOneOnAPhysicalFunction(t *testing.T) {
	const running, sameLastByte = "02:00:00:00:01:f0", "02:00:00:00:02:f0"
	sim := quietLab(t, simctl.Config{})
	p, sender := startProbe(t, sim, 0), startProbe(t, sim, 0)
	// The netdev's own address takes one place, even if it is listed too.
	addresses := []string{running, simctl.HostMAC}
	for last := range 126 {
		addresses = append(addresses, fmt.Sprintf("02:00:00:00:03:%02x", last))
	}
	list(t, sim, addresses...)
	p.listen(running)
	expectOnWire(t, sim, sender, running, 0)

	list(t, sim, sameLastByte)
	if cut := sim.Counters().CutAddresses; !slices.Equal(cut, []string{running}) {
		t.Errorf("the cut addresses are %v", cut)
	}
	expectOnWire(t, sim, sender, running, 2)
	if got := arrive(sim, running).Receive.Frames; got != 3 {
		t.Errorf("the client has %d frames, want two that looped back and one from the wire", got)
	}
}

func TestWithoutLoopbackLocalFramesGoToTheWire(t *testing.T) {
	t.Parallel()
	for name, card := range map[string]simctl.Config{"off": {Loopback: simctl.LoopbackOff}, "switchdev": {Switchdev: true}} {
		t.Run(name, func(t *testing.T) {
			sim := quietLab(t, card)
			// A second context is what switches loopback on.
			startProbe(t, sim, 0)
			sender := startProbe(t, sim, 0)
			list(t, sim, clientMAC)
			for _, address := range []string{clientMAC, simctl.HostMAC, broadcast} {
				expectOnWire(t, sim, sender, address, 2)
			}
		})
	}
}

func TestDevlinkTellsTheLengthOfTheList(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		card simctl.Config
		want string
	}{
		"current":          {simctl.Config{}, "cmode driverinit value 128\n"},
		"old":              {simctl.Config{Profile: simctl.Old}, "Invalid argument"},
		"old with a limit": {simctl.Config{Profile: simctl.Old, Limits: simctl.Limits{UnicastList: 8}}, "cmode driverinit value 8\n"},
		"NoMaxMACs":        {simctl.Config{NoMaxMACs: true, Limits: simctl.Limits{UnicastList: 8}}, "Invalid argument"},
	} {
		t.Run(name, func(t *testing.T) {
			output, _ := quietLab(t, test.card).Host.Run("devlink", "dev", "param", "show", "pci/"+simctl.PCIAddress, "name", "max_macs")
			if !strings.Contains(output, test.want) {
				t.Errorf("devlink printed %q, want %q", output, test.want)
			}
		})
	}
}

func TestGenericNetlinkIsTheKernelsButForDevlink(t *testing.T) {
	sim := quietLab(t, simctl.Config{})
	p := startProbe(t, sim, 0)
	const raw, throughLibc = 0, 1
	p.expect(0, "family", raw, 0, []byte("devlink\x00")...)
	p.expect(0, "family", throughLibc, 0, []byte("devlink\x00")...)
	p.expect(0, "family", throughLibc, 0, []byte("nlctrl\x00")...)
	if output := sim.Run(sim.Host, "genl", "ctrl", "list"); !strings.Contains(output, "nlctrl") {
		t.Errorf("genl printed %q", output)
	}
	output, _ := sim.Host.Run("unshare", "--net", "devlink", "dev", "param", "show", "pci/"+simctl.PCIAddress, "name", "max_macs")
	if !strings.Contains(output, "No such device") {
		t.Errorf("in another namespace devlink printed %q", output)
	}
}
