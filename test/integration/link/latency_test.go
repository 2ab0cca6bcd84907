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

// toggles shows that the daemon follows a change and its undoing within limit
// of its own time, counted from the command's end.
func (n *nic) toggles(what string, limit time.Duration, change func(on bool), inEffect func() bool) {
	n.r.t.Helper()
	n.r.Promptly(what, limit, func() (longest time.Duration) {
		for _, on := range []bool{true, false} {
			change(on)
			longest = max(longest, n.OwnTime(what, func() bool { return inEffect() == on }))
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
				r := newRig(t, quiet)
				n := r.up("--trust", "on")
				for range moves {
					n.moveTo(r.container())
				}
				steered := func(mac string) func() bool { return func() bool { return r.Steered(mac) } }
				noCarrier := func() bool { return n.attribute("carrier") == "0" }

				n.toggles("a new MAC", announcedWithin, either(n.set, "address "+newMAC, "address "+rig.TAPMAC), steered(newMAC))
				n.toggles("promiscuity", announcedWithin, either(n.set, "promisc on", "promisc off"), r.Promiscuous)
				n.toggles("an extra MAC", announcedWithin, either(func(verb string) { n.fdb(verb, extraMAC) }, "add", "del"), steered(extraMAC))
				n.toggles("down", announcedWithin, either(n.set, "down", "up"), func() bool { return !r.Steered(rig.TAPMAC) })
				n.toggles("the parent's state", announcedWithin, either(func(state string) { r.IP(r.Host, "link set mlx0 "+state) }, "down", "up"), noCarrier)
				n.toggles("the cable", announcedWithin, func(pulled bool) { r.Must(r.Control.SetCable(!pulled)) }, noCarrier)
				r.Promptly("setting the MTU back", announcedWithin, func() time.Duration {
					n.set("mtu 9000")
					return n.OwnTime("the MTU", func() bool { return n.attribute("mtu") != "9000" })
				})
			})
		}
	})
}

func TestSilentChangesTakeEffectWithinASecond(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, quiet)
		n := r.up()
		// Nothing is announced of a macvlan that was made in another namespace.
		guest := r.container()
		r.IP(r.Host, "link add mv0 link tap0 netns "+rig.PID(guest)+" type macvlan")
		r.IP(guest, "link set mv0 up")
		changes := 0
		r.Promptly("a macvlan's new MAC", silentWithin, func() time.Duration {
			changes++
			r.IP(guest, "link set mv0 address "+numberedMAC(changes))
			return n.OwnTime("its rule", func() bool { return r.Steered(numberedMAC(changes)) })
		})
	})
}

func TestMACsChangeHandsWithinASecond(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, quiet)
		n := r.up()
		host := func(command string) { r.IP(r.Host, command) }
		n.toggles("the host's use of the TAP's MAC", silentWithin,
			either(host, "link add mv0 link mlx0 address "+rig.TAPMAC+" up type macvlan", "link delete mv0"),
			func() bool { return !r.Steered(rig.TAPMAC) })
	})
}
