package port

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// shortList is a port whose list holds its own MAC and three more.
type shortList struct {
	*rig.Rig
	t          *testing.T
	wire, host *lab.FrameSocket
}

func newShortList(t *testing.T, profile simctl.Profile) *shortList {
	t.Parallel()
	r := rig.New(t, rig.Options{Quiet: true, Card: simctl.Config{Profile: profile, Limits: simctl.Limits{UnicastList: 4}}})
	return &shortList{r, t, r.Wire(), r.Frames(r.Host, simctl.HostLink)}
}

func nameOf(nic int) string { return fmt.Sprint("tap", nic) }

// macOf gives each later NIC a lower last byte, by which it would evict an earlier one.
func macOf(nic int) string { return fmt.Sprintf("02:00:00:00:01:%02x", 0x80-nic) }

func flagsOf(nic int) []string {
	return []string{"--mac", macOf(nic), "--queues", "1", "--rx-queue-size", "256", "--tx-queue-size", "256"}
}

func (s *shortList) up(nic int) *rig.Daemon { return s.UpNamed(nameOf(nic), flagsOf(nic)...) }

// reaches waits until a frame from the wire or from the host gets to a NIC.
func (s *shortList) reaches(from *lab.FrameSocket, nic int, mac string) {
	s.t.Helper()
	tap, marker := s.Frames(s.Host, nameOf(nic)), s.Marker(mac, simctl.FarMAC)
	s.Eventually("the card to cut nothing from its list", func() bool { return len(s.Counters().CutAddresses) == 0 })
	s.Send(from, marker)
	s.ReceiveUntil(tap, marker)
}

func (s *shortList) assertNoProblem(d *rig.Daemon) {
	s.t.Helper()
	if status := d.Status(); len(status.Problems) != 0 || !slices.Contains(status.Features, "loopback") {
		s.t.Errorf("%s has the problems %q and the features %q", d.Name, status.Problems, status.Features)
	}
}

const noPlace = "no place in the address list"

func TestAFullVFRefusesTheNextNICAndEvictsNobody(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newShortList(t, simctl.VF)
		s.IP(s.Host, "link add link mlx0 name hosts address 02:00:00:00:01:ff up type macvlan")
		first, second := s.up(0), s.up(1)
		refused := s.TryUp(append(flagsOf(2), "--name", nameOf(2))...)
		s.Expect(refused, 1, noPlace, "all 4 places are taken", "devlink dev param set pci/", "max_macs")
		if s.HasLink(s.Host, nameOf(2)) {
			t.Error("the refused NIC has left its TAP")
		}
		for nic, d := range []*rig.Daemon{first, second} {
			s.assertNoProblem(d)
			s.reaches(s.wire, nic, macOf(nic))
		}
		rig.AssertContains(t, s.MustCLI("doctor", simctl.HostLink), noPlace)

		first.StopCleanly()
		s.up(2)
		s.reaches(s.wire, 2, macOf(2))
	})
}

func TestANICWithoutAPlaceRunsOnAPhysicalFunctionAndWaitsForOne(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newShortList(t, simctl.Current)
		all := []*rig.Daemon{s.up(0), s.up(1), s.up(2), s.up(3)}
		last := all[3]
		if !last.HasProblem(macOf(3), noPlace, "the host", "max_macs") || slices.Contains(last.Status().Features, "loopback") {
			t.Errorf("the NIC past the list shows %+v", last.Status())
		}
		s.reaches(s.wire, 3, macOf(3))
		for nic, d := range all[:3] {
			s.assertNoProblem(d)
			s.reaches(s.host, nic, macOf(nic))
		}

		all[0].StopCleanly()
		last.AwaitNoProblem(noPlace)
		s.reaches(s.host, 3, macOf(3))

		s.IP(s.Host, "link add link mlx0 name hosts address 02:00:00:00:01:ff up type macvlan")
		s.Eventually("a NIC to give way to the host", func() bool {
			return slices.ContainsFunc(all[1:], func(d *rig.Daemon) bool { return d.HasProblem(noPlace) }) && len(s.Counters().CutAddresses) == 0
		})
	})
}

func TestExtraMACsYieldTheirPlacesFirst(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const older, newer = "02:00:00:00:02:01", "02:00:00:00:02:02"
		s := newShortList(t, simctl.VF)
		first := s.up(0)
		for _, mac := range []string{older, newer} {
			s.Run(s.Host, "bridge", "fdb", "add", mac, "dev", nameOf(0))
			s.AwaitSteered(mac, true)
		}
		second := s.up(1)
		s.assertNoProblem(second)
		s.reaches(s.wire, 1, macOf(1))
		first.AwaitProblem(newer, noPlace)
		s.reaches(s.wire, 0, older)

		second.StopCleanly()
		first.AwaitNoProblem(noPlace)
		s.reaches(s.wire, 0, newer)
	})
}

func TestAHandOverKeepsEachPlace(t *testing.T) {
	t.Run(rig.InServe, func(t *testing.T) {
		s := newShortList(t, simctl.Current)
		for nic := range 5 {
			s.up(nic)
		}
		s.Serve("--replace")
		for nic := range 5 {
			if placeless := s.Named(nameOf(nic)).HasProblem(noPlace); placeless != (nic >= 3) {
				t.Errorf("NIC %d is without a place: %v", nic, placeless)
			}
			s.reaches(s.wire, nic, macOf(nic))
		}
		s.MustCLI("down", nameOf(0))
		s.Named(nameOf(3)).AwaitNoProblem(noPlace)
		s.IP(s.Host, "link add link mlx0 name hosts address 02:00:00:00:01:ff up type macvlan")
		s.Named(nameOf(3)).AwaitProblem(noPlace)
	})
}

func TestARestartOnAFullVFKeepsAllNICs(t *testing.T) {
	s := newShortList(t, simctl.VF)
	serve := s.Serve()
	for nic := range 3 {
		s.MustCLI(append([]string{"add", simctl.HostLink, "--name", nameOf(nic)}, flagsOf(nic)...)...)
	}
	serve.Kill()
	s.IP(s.Host, "link add link mlx0 name hosts address 02:00:00:00:01:ff up type macvlan")
	s.Serve()
	placeless := slices.DeleteFunc(s.NICs(), func(n rig.Status) bool { return !rig.HasAll(fmt.Sprint(n.Problems), noPlace) })
	if len(placeless) != 1 || !placeless[0].Carrier {
		t.Errorf("without a place: %+v", placeless)
	}
}

func TestANICKeepsItsPlaceUnderANewMAC(t *testing.T) {
	t.Run(rig.InServe, func(t *testing.T) {
		const newMAC = "02:00:00:00:03:01"
		s := newShortList(t, simctl.Current)
		all := []*rig.Daemon{s.up(0), s.up(1), s.up(2), s.up(3)}
		s.IP(s.Host, "link set "+nameOf(0)+" address "+newMAC)
		s.AwaitSteered(macOf(0), false)
		all[0].AwaitNoProblem(noPlace)
		s.reaches(s.host, 0, newMAC)
	})
}
