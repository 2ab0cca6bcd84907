package daemon_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/test/fake"
)

// web0 has something for each step of a start to do.
const web0 = "name=web0 persist=on mtu=1400 addr=192.0.2.10/24 gateway=192.0.2.1 vlan=10"

var usersMAC = mlx5.MAC{2, 0, 0, 0, 0, 0x55}

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func gateway(text string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(text)} }

func startWeb0(h *host) error {
	_, err := h.tryStart(web0)
	return err
}

// isWeb0 checks the TAP, the frames and the record of a NIC with those settings.
func (h *host) isWeb0() {
	h.t.Helper()
	h.works("web0")
	tap, record := h.TAPs()["web0"], h.record("web0")
	h.equal("the TAP's MTU, addresses, gateways and persistence",
		[]any{tap.MTU, tap.Addresses, tap.Gateways, tap.Persistent}, []any{1400, prefixes("192.0.2.10/24"), gateway("192.0.2.1"), true})
	h.equal("the stored settings", record.Settings, h.wish(web0).Spec)
	h.equal("the record's MAC, holder, role and transience",
		[]any{record.MAC, record.Reservation.Holder(h.Dir), record.Served, record.Transient}, []any{nic.MACString(tap.MAC), "web0", h.serves, false})
}

func TestStartMakesATAP(t *testing.T) {
	inBothRoles(t, func(h *host) {
		empty := h.leftovers()
		status := h.start(web0)
		h.carries("web0", 10) // at once
		h.isWeb0()
		h.equal("the state in the answer", status.State(), "up")
		h.equal("the TAP's mark", h.TAPs()["web0"].Mark, h.record("web0").Mark)

		h.must(h.Dir.Down(h.t.Context(), "web0", control.Owner{}))
		h.daemon().stop()
		h.must(h.daemon().err)
		h.equal("after down", h.leftovers(), empty)
	})
}

func TestOnlyAPersistentTAPOutlivesItsDaemon(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.start("name=web0")
		h.daemon().stop()
		tap, stays := h.TAPs()["web0"]
		h.equal("the TAP, its carrier and its files", []bool{stays, tap.Carrier, len(h.files()) != 0}, []bool{h.serves, false, h.serves})
	})
}

func addUsersTAP(h *host) {
	h.AddTAP(fake.TAP{Name: "web0", MAC: usersMAC, MTU: 1300, Addresses: prefixes("198.51.100.7/24")})
}

func TestStartAdoptsTheUsersTAP(t *testing.T) {
	inBothRoles(t, func(h *host) {
		addUsersTAP(h)
		h.start("name=web0")
		h.works("web0")
		h.equal("the changes", h.History("web0"), []string{"SetUp", "SetCarrier true"})

		h.must(h.Dir.Down(h.t.Context(), "web0", control.Owner{}))
		h.daemon().stop()
		h.equal("the MAC after down", h.TAPs()["web0"].MAC, usersMAC)
		h.equal("the files", h.files(), []string(nil))
	})
}

func TestRestartKeepsTheUsersChanges(t *testing.T) {
	edit := func(tap *fake.TAP) {
		tap.Name, tap.MAC, tap.MTU, tap.Addresses, tap.Gateways = "eth7", usersMAC, 1300, prefixes("198.51.100.7/24"), nil
		tap.Up = false
	}
	inBothRoles(t, func(h *host) {
		for name, changeAndEnd := range map[string]func(*host){
			"then stopped":  func(h *host) { h.EditTAP("web0", edit); h.daemon().stop() },
			"then killed":   func(h *host) { h.EditTAP("web0", edit); h.daemon().kill() },
			"while stopped": func(h *host) { h.daemon().stop(); h.EditTAP("web0", edit) },
		} {
			h.run(name, func(h *host) {
				h.start(web0)
				changeAndEnd(h)
				want := h.TAPs()["eth7"]
				h.restart(web0)
				want.Carrier = true
				h.equal("the TAPs", h.TAPs(), map[string]fake.TAP{"eth7": want})
				h.EditTAP("eth7", func(tap *fake.TAP) { tap.Up = true })
				h.works("web0")
			})
		}
	})
}

func TestMTUReturnsWithTheParentsAfterARestart(t *testing.T) {
	inBothRoles(t, func(h *host) {
		const jumbo = "name=web0 persist=on mtu=9000"
		h.SetParentMTU(9000)
		h.start(jumbo)
		h.daemon().stop()
		h.SetParentMTU(1500)
		h.restart(jumbo)
		h.equal("the MTU, and the number of problems", []int{h.TAPs()["web0"].MTU, len(h.show("web0").Problems)}, []int{1500, 1})
		h.SetParentMTU(9000)
		h.works("web0")
		h.equal("the MTU", h.TAPs()["web0"].MTU, 9000)
	})
}

func TestDefaultNamesPassOverWhatIsTaken(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.AddTAP(fake.TAP{Name: "rdmatap1"})
		h.equal("the names", []string{h.start("").Name, h.start("").Name}, []string{"rdmatap0", "rdmatap2"})
		h.works("rdmatap0")
		h.works("rdmatap2")
		h.equal("the changes to the user's TAP", h.History("rdmatap1"), []string(nil))
	})
}

func TestUpWithoutANameFindsItsPersistentTAP(t *testing.T) {
	(&host{t: t}).run("up", func(h *host) {
		first := h.start("persist=on")
		h.daemon().stop()
		h.equal("the name without persist", h.start("").Name, "rdmatap1")
		again := h.start("persist=on")
		h.equal("the name and the index", []any{again.Name, again.Index}, []any{"rdmatap0", first.Index})
	})
}

func TestARefusedStartChangesNothing(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for key, settings := range map[nic.Key]string{
			nic.KeyMTU: "mtu=9000", nic.KeyQueues: "mtu=1400 queues=64", nic.KeyMAC: "mtu=1400 mac=" + nic.MACString(fake.ParentMAC),
		} {
			h.run(string(key), func(h *host) {
				addUsersTAP(h)
				before := h.leftovers()
				_, err := h.tryStart("name=web0 " + settings)
				if cure, _ := errors.AsType[*nic.SettingError](err); cure == nil || cure.Setting != key {
					h.t.Errorf("the error is %v", err)
				}
				h.equal("the machine", h.leftovers(), before)
			})
		}
	})
}

func TestStartRefusesWhatAnotherHas(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for what, c := range map[string]struct{ settings, reason string }{
			"a name":        {"name=web0", "already"},
			"a TAP":         {"name=db0 ifname=web0", "taken"},
			"a MAC":         {"name=db0 mac=02:00:00:00:00:66", "in use"},
			"an IP address": {"name=db0 addr=192.0.2.99/24", "in use"},
		} {
			h.run(what, func(h *host) {
				h.AddNeighbour(netip.MustParseAddr("192.0.2.99"))
				h.start(web0 + " mac=02:00:00:00:00:66")
				before := h.leftovers()
				if _, err := h.tryStart(c.settings); err == nil || !strings.Contains(err.Error(), c.reason) {
					h.t.Errorf("the error is %v", err)
				}
				h.equal("the machine", h.leftovers(), before)
				h.works("web0")
			})
		}
	})
}

// A start may get over a failure. Then the NIC must be whole.
func TestAStartThatFailsLeavesNothing(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.atEachCall((*host).ensureServe, startWeb0, func(h *host, call fake.Call) {
			before := h.leftovers()
			h.Fail(call)
			err := startWeb0(h)
			if h.ResetCalls(); err != nil {
				h.equal("the machine after "+err.Error(), h.leftovers(), before)
				h.start(web0)
			}
			h.isWeb0()
		})
	})
}

func TestACardsRefusalLeavesAnAdoptedTAPUnchanged(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for _, kind := range []string{"card.Find", "card.OpenParent", "card.Open", "queues.Branch", "queues.Steer", "parent.Claim", "parent.SetAllMulticast"} {
			h.run(kind, func(h *host) {
				addUsersTAP(h)
				before := h.leftovers()
				for n := range 100 { // A refusal lasts.
					h.Fail(fake.Call{Kind: kind, N: n + 1})
				}
				if _, err := h.tryStart(web0 + " mac=02:00:00:00:00:66"); err == nil {
					h.t.Fatal("it has started")
				}
				h.equal("the changes", h.History("web0"), []string(nil))
				h.equal("the machine", h.leftovers(), before)
			})
		}
	})
}

func TestARestartThatFailsKeepsTheTAPAndItsRecord(t *testing.T) {
	stopped := func(h *host) {
		h.start(web0)
		h.daemon().stop()
	}
	// `serve` tries again by itself, after a pause that would make this slow.
	(&host{t: t}).run("up", func(h *host) {
		h.atEachCall(stopped, startWeb0, func(h *host, call fake.Call) {
			before, record := h.leftovers(), h.record("web0")
			h.Fail(call)
			err := startWeb0(h)
			if h.ResetCalls(); err != nil {
				h.equal("the machine after "+err.Error(), h.leftovers(), before)
				h.equal("the record", h.record("web0"), record)
				h.start(web0)
			}
			h.isWeb0()
		})
	})
}

func TestARefusedRestartLeavesTheTAPAsItWas(t *testing.T) {
	t.Parallel()
	for _, refused := range []string{"addr=192.0.2.99/24", "addr=198.51.100.10/24 gateway=192.0.2.1", "addr=192.0.2.10/24,192.0.2.11/24 gateway=203.0.113.1"} {
		(&host{t: t}).run(refused, func(h *host) {
			h.AddNeighbour(netip.MustParseAddr("192.0.2.99"))
			h.start(web0)
			h.daemon().stop()
			before := h.leftovers()
			if _, err := h.tryStart("name=web0 mtu=1300 mac=02:00:00:00:00:66 " + refused); err == nil {
				h.t.Fatal("it has started")
			}
			h.equal("the machine", h.leftovers(), before)
			h.restart(web0)
			h.isWeb0()
		})
	}
}

func TestARestartThatRaisesTheMTUAsksForItsIPv6Address(t *testing.T) {
	(&host{t: t}).run("up", func(h *host) {
		h.AddNeighbour(netip.MustParseAddr("2001:db8::9"))
		h.start("name=web0 persist=on mtu=1000")
		h.daemon().stop()
		_, err := h.tryStart("name=web0 persist=on mtu=1500 addr=2001:db8::9/64")
		h.refusedFor(nic.KeyAddresses, err)
	})
}

func TestAStartThatIsKilledCanBeRepeated(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for _, kind := range []string{"tap.Open", "parent.Claim", "tap.SetMTU", "tap.AddGateway", "tap.SetPersist"} {
			h.run(kind, func(h *host) {
				reached, killed := make(chan struct{}), make(chan struct{})
				h.Before(fake.Call{Kind: kind, N: 1}, func() error {
					close(reached)
					<-killed
					return nil
				})
				p := h.spawn(h.wish(web0), nil)
				if h.serves {
					h.must(p.started())
					go h.Dir.Add(h.t.Context(), h.wish(web0), control.Owner{}) //nolint:errcheck // Its daemon dies.
				}
				<-reached
				p.Kill()
				close(killed)
				p.stop()
				h.equal("the TAPs", len(h.TAPs()), 0)
				h.start(web0)
				h.isWeb0()
			})
		}
	})
}

// Its carrier and its "up" line come before its record, and whoever sees them may ask at once.
func TestANICThatIsStartingIsNotSaidToBeStopped(t *testing.T) {
	t.Parallel()
	ask := func(h *host, verb control.Verb, name string) error {
		conn, err := h.Dir.Dial(name)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = control.Exchange(h.t.Context(), conn, control.Request{Verb: verb, Name: name}, nil)
		return err
	}
	for name, failure := range map[string]error{"it comes up": nil, "it fails": errors.New("the port is busy")} {
		(&host{t: t, serves: true}).run(name, func(h *host) {
			h.ensureServe()
			h.ResetCalls()
			asked := make(chan struct{})
			h.Before(fake.Call{Kind: "parent.Claim", N: 1}, func() error {
				defer close(asked)
				for _, verb := range []control.Verb{control.VerbShow, control.VerbStats, control.VerbTrace, control.VerbSet, control.VerbDown} {
					if err := ask(h, verb, "web0"); !errors.Is(err, control.ErrTryAgain) {
						h.t.Errorf("%s got %v", verb, err)
					}
				}
				h.equal("another name is not running", errors.Is(ask(h, control.VerbShow, "db0"), control.ErrNotRunning), true)
				return failure
			})
			_, err := h.tryStart("name=web0")
			h.equal("asked during the start", isClosed(asked), true)
			h.equal("the start has failed", err != nil, failure != nil)
			if err := ask(h, control.VerbShow, "web0"); failure == nil && err != nil || failure != nil && !errors.Is(err, control.ErrNotRunning) {
				h.t.Errorf("after the start, show got %v", err)
			}
		})
	}
}
