package link_test

import (
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/test/rig"
)

// These are the limits of the benchmark, for a change with an event and for one that may have none.
const (
	announcedWithin = 50 * time.Millisecond
	silentWithin    = time.Second
)

// A toggle is a change that the daemon must follow, and whose undoing it must follow too.
type toggle struct {
	change   func(on bool)
	inEffect func() bool
}

// either returns a change that runs one of two commands.
func either(run func(string), on, off string) func(bool) {
	return func(choice bool) { run(map[bool]string{true: on, false: off}[choice]) }
}

func (n *nic) steers(mac string) func() bool { return func() bool { return n.r.Steered(mac) } }
func (n *nic) ignoresItsMAC() bool           { return !n.r.Steered(rig.TAPMAC) }
func (n *nic) lacksCarrier() bool            { return n.attribute("carrier") == "0" }
func (n *nic) onHost(command string)         { n.r.IP(n.r.Host, command) }

var announcedChanges = map[string]func(*nic) toggle{
	"a new MAC": func(n *nic) toggle {
		return toggle{either(n.set, "address "+newMAC, "address "+rig.TAPMAC), n.steers(newMAC)}
	},
	"promiscuity": func(n *nic) toggle { return toggle{either(n.set, "promisc on", "promisc off"), n.r.Promiscuous} },
	"an extra MAC": func(n *nic) toggle {
		return toggle{either(func(verb string) { n.fdb(verb, extraMAC) }, "add", "del"), n.steers(extraMAC)}
	},
	"down": func(n *nic) toggle { return toggle{either(n.set, "down", "up"), n.ignoresItsMAC} },
	"the parent's state": func(n *nic) toggle {
		return toggle{either(n.onHost, "link set mlx0 down", "link set mlx0 up"), n.lacksCarrier}
	},
	"the cable": func(n *nic) toggle {
		return toggle{func(pulled bool) { n.r.Must(n.r.Control.SetCable(!pulled)) }, n.lacksCarrier}
	},
}

var silentChanges = map[string]func(*nic) toggle{
	// Nothing is announced of a macvlan that was made in another namespace.
	"a macvlan's MAC": func(n *nic) toggle {
		guest := n.r.container()
		n.onHost("link add mv0 link tap0 netns " + rig.PID(guest) + " type macvlan")
		n.r.IP(guest, "link set mv0 up")
		return toggle{either(func(mac string) { n.r.IP(guest, "link set mv0 address "+mac) }, newMAC, extraMAC), n.steers(newMAC)}
	},
	"the host's use of the TAP's MAC": func(n *nic) toggle {
		return toggle{either(n.onHost, "link add mv1 link mlx0 address "+rig.TAPMAC+" up type macvlan", "link delete mv1"), n.ignoresItsMAC}
	},
}

// follow makes a change and undoes it. It returns the longer wait, from the command's end.
func (n *nic) follow(what string, t toggle) (longest time.Duration) {
	n.r.t.Helper()
	for _, on := range []bool{true, false} {
		t.change(on)
		longest = max(longest, n.r.Timed(what, func() bool { return t.inEffect() == on }))
	}
	return longest
}

func TestAnnouncedChangesTakeEffect(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		t.Parallel()
		for name, moves := range map[string]int{"at home": 0, "moved twice": 2} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, quiet)
				n := r.up("--trust", "on")
				for range moves {
					n.moveTo(r.container())
				}
				for what, prepare := range announcedChanges {
					n.follow(what, prepare(n))
				}
				n.set("mtu 9000")
				r.Eventually("the MTU to be set back", func() bool { return n.attribute("mtu") != "9000" })
			})
		}
	})
}

func TestSilentChangesTakeEffect(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		n := newRig(t, quiet).up()
		for what, prepare := range silentChanges {
			n.follow(what, prepare(n))
		}
	})
}

func BenchmarkFollowing(b *testing.B) {
	for _, way := range []string{"up", rig.InServe} {
		for limit, changes := range map[time.Duration]map[string]func(*nic) toggle{announcedWithin: announcedChanges, silentWithin: silentChanges} {
			for what, prepare := range changes {
				b.Run(way+"/"+what, func(b *testing.B) {
					n := startRig(b, quiet).up()
					t := prepare(n)
					rig.Latency(b, limit, func() time.Duration { return n.follow(what, t) })
				})
			}
		}
	}
}
