package link_test

import (
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	announcedWithin = 50 * time.Millisecond
	silentWithin    = time.Second
)

// toggles shows that a change and its undoing each take effect within limit of
// the command's end.
func (s *scene) toggles(what string, limit time.Duration, change func(on bool), inEffect func() bool) {
	s.t.Helper()
	s.Promptly(what, limit, func() (longest time.Duration) {
		for _, on := range []bool{true, false} {
			change(on)
			longest = max(longest, s.Timed(what, func() bool { return inEffect() == on }))
		}
		return longest
	})
}

// either returns a change that runs one of two commands.
func either(run func(string), on, off string) func(bool) {
	return func(choice bool) { run(map[bool]string{true: on, false: off}[choice]) }
}

func TestAnnouncedChangesTakeEffectAtOnce(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, moves := range map[string]int{"at home": 0, "moved twice": 2} {
			t.Run(name, func(t *testing.T) {
				s := newScene(t, quiet)
				n := s.up("--trust", "on")
				for range moves {
					n.moveTo(s.container())
				}
				steered := func(mac string) func() bool { return func() bool { return s.Steered(mac) } }
				noCarrier := func() bool { return n.attribute("carrier") == "0" }

				s.toggles("a new MAC", announcedWithin, either(n.set, "address "+newMAC, "address "+rig.TAPMAC), steered(newMAC))
				s.toggles("promiscuity", announcedWithin, either(n.set, "promisc on", "promisc off"), s.Promiscuous)
				s.toggles("an extra MAC", announcedWithin, either(func(verb string) { n.fdb(verb, extraMAC) }, "add", "del"), steered(extraMAC))
				s.toggles("down", announcedWithin, either(n.set, "down", "up"), func() bool { return !s.Steered(rig.TAPMAC) })
				s.toggles("the parent's state", announcedWithin, either(func(state string) { s.IP(s.Host, "link set mlx0 "+state) }, "down", "up"), noCarrier)
				s.toggles("the cable", announcedWithin, func(pulled bool) { s.Must(s.Control.SetCable(!pulled)) }, noCarrier)
				s.Promptly("setting the MTU back", announcedWithin, func() time.Duration {
					n.set("mtu 9000")
					return s.Timed("the MTU", func() bool { return n.attribute("mtu") != "9000" })
				})
			})
		}
	})
}

func TestSilentChangesTakeEffectWithinASecond(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		s.up()
		// Nothing is announced of a macvlan that was made in another namespace.
		guest := s.container()
		s.IP(s.Host, "link add mv0 link tap0 netns "+pid(guest)+" type macvlan")
		s.IP(guest, "link set mv0 up")
		changes := 0
		s.Promptly("a macvlan's new MAC", silentWithin, func() time.Duration {
			changes++
			s.IP(guest, "link set mv0 address "+numberedMAC(changes))
			return s.Timed("its rule", func() bool { return s.Steered(numberedMAC(changes)) })
		})
	})
}

func TestMACsChangeHandsWithinASecond(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		s.up()
		host := func(command string) { s.IP(s.Host, command) }
		s.toggles("the host's use of the TAP's MAC", silentWithin,
			either(host, "link add mv0 link mlx0 address "+rig.TAPMAC+" up type macvlan", "link delete mv0"),
			func() bool { return !s.Steered(rig.TAPMAC) })
	})
}
