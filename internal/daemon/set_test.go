package daemon_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/test/fake"
)

// effect is a value for a live setting, and what shows outside the daemon that web0 has it.
type effect struct {
	value string
	shows func(*host) bool
}

func onTAP(shows func(fake.TAP) bool) func(*host) bool {
	return func(h *host) bool { return shows(h.TAPs()["web0"]) }
}

// onRings is true if there are queues of the kind, and it shows on all of them.
func onRings(kind func(fake.QueueSet) bool, shows func(mlx5.Config) bool) func(*host) bool {
	return func(h *host) bool {
		sets := slices.DeleteFunc(h.QueueSets(), func(s fake.QueueSet) bool { return !kind(s) })
		return len(sets) != 0 && !slices.ContainsFunc(sets, func(s fake.QueueSet) bool { return !shows(s.Config) })
	}
}

func anyRings(fake.QueueSet) bool       { return true }
func sendRings(s fake.QueueSet) bool    { return s.Config.SendOnly }
func receiveRings(s fake.QueueSet) bool { return !s.Config.SendOnly }
func ownRings(s fake.QueueSet) bool     { return len(s.Filter.Unicast) != 0 }

func allowedCPU() (cpu int) {
	var allowed unix.CPUSet
	for unix.SchedGetaffinity(0, &allowed) == nil && !allowed.IsSet(cpu) {
		cpu++
	}
	return cpu
}

var effects = map[nic.Key]effect{
	"addr": {"192.0.2.11/24", onTAP(func(t fake.TAP) bool {
		return slices.Equal(t.Addresses, prefixes("192.0.2.11/24")) && len(t.Gateways) == 1
	})},
	"gateway":           {"192.0.2.2", onTAP(func(t fake.TAP) bool { return slices.Equal(t.Gateways, gateway("192.0.2.2")) })},
	"mtu":               {"1300", onTAP(func(t fake.TAP) bool { return t.MTU == 1300 })},
	"no_policy_routing": {"on", onTAP(func(t fake.TAP) bool { return !t.Routed })},
	"no_offload":        {"on", onTAP(func(t fake.TAP) bool { return !t.Offload })},

	"vlan":               {"20", onRings(ownRings, func(c mlx5.Config) bool { return c.VLAN == 20 })},
	"queues":             {"3", onRings(ownRings, func(c mlx5.Config) bool { return c.Queues == 3 })},
	"rx_queue_size":      {"512", onRings(ownRings, func(c mlx5.Config) bool { return c.RxQueueSize == 512 })},
	"rss":                {"ipv4", onRings(ownRings, func(c mlx5.Config) bool { return c.RSS == mlx5.RSSIPv4 })},
	"max_pktlen":         {"4000", onRings(ownRings, func(c mlx5.Config) bool { return c.MaxFrame == 4000 })},
	"keep_fcs":           {"on", onRings(ownRings, func(c mlx5.Config) bool { return c.KeepFCS })},
	"no_striding":        {"on", onRings(receiveRings, func(c mlx5.Config) bool { return c.NoStriding })},
	"no_multi_seg":       {"on", onRings(receiveRings, func(c mlx5.Config) bool { return c.NoMultiSegment })},
	"no_cqe_compression": {"on", onRings(receiveRings, func(c mlx5.Config) bool { return c.NoCompression })},
	"rx_end_padding":     {"on", onRings(receiveRings, func(c mlx5.Config) bool { return c.EndPadding })},
	"tx_queue_size":      {"512", onRings(sendRings, func(c mlx5.Config) bool { return c.TxQueueSize == 512 })},
	"no_udp_lso":         {"on", onRings(sendRings, func(c mlx5.Config) bool { return c.NoUDPLSO })},
	"no_tunnel_lso":      {"on", onRings(sendRings, func(c mlx5.Config) bool { return c.NoTunnelLSO })},
	"no_loopback":        {"on", onRings(sendRings, func(c mlx5.Config) bool { return c.NoLoopback })},
	"mode":               {"ibv", onRings(anyRings, func(c mlx5.Config) bool { return c.Mode == mlx5.ModeVerbs })},
	"cpus":               {fmt.Sprint(allowedCPU()), onRings(anyRings, func(c mlx5.Config) bool { return c.CPUs == mlx5.NewCPUList(allowedCPU(), allowedCPU()) })},

	"busy_poll": {"on", func(h *host) bool { return slices.Contains(h.show("web0").Features, "busy-poll") }},
	"trust": {"off", func(h *host) bool {
		h.Send("web0", fake.Frame(fake.PeerMAC, usersMAC, 46))
		return h.drops("spoofed_source") != 0
	}},
	"allow": {"router", func(h *host) bool {
		h.must(h.set("web0", "trust=off"))
		return h.passes("web0", h.sender("web0").RouterAdvertisement("fe80::9"))
	}},
	"known_addr": {"192.0.2.99/24", func(h *host) bool {
		h.must(h.set("web0", "trust=off"))
		return h.passes("web0", h.sender("web0").Announce("192.0.2.99"))
	}},
	"known_gateway": {"2001:db8::99", func(h *host) bool {
		h.must(h.set("web0", "trust=off"))
		return !h.passes("web0", h.sender("web0").UDP("2001:db8::99", "2001:db8::1", 1, 2, ""))
	}},
	"private": {"on", func(h *host) bool {
		other := h.start("name=other private=on")
		return !h.passes(other.Name, fake.Frame(h.TAPs()["web0"].MAC, h.TAPs()[other.Name].MAC, 46))
	}},
	"max_rate_in": {"1mbit", func(h *host) bool {
		for range 20 {
			h.Deliver(fake.Tagged(fake.Frame(h.TAPs()["web0"].MAC, fake.PeerMAC, 1400), 10))
		}
		return h.drops("rate_limit") != 0
	}},
	"max_rate_out": {"4mbit", func(h *host) bool {
		// These take 112 ms at that rate, of which a burst may save 20.
		start, before := time.Now(), len(h.Sent())
		for range 40 {
			h.Send("web0", fake.Frame(fake.PeerMAC, h.TAPs()["web0"].MAC, 1386))
		}
		h.eventually("the frames that were held", func() bool { return len(h.Sent()) == before+40 })
		return time.Since(start) > 70*time.Millisecond
	}},
	"log_level": {"debug", func(h *host) bool {
		h.EditTAP("web0", func(t *fake.TAP) { t.MTU = 1300 })
		return h.daemon().log.FilterMessage("the TAP changed").Len() != 0
	}},
}

func (h *host) drops(reason string) (count uint64) {
	for _, queue := range h.stats("web0").Queues {
		count += queue.Rx.Drops[reason] + queue.Tx.Drops[reason]
	}
	return count
}

func TestSetAppliesEveryLiveSetting(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for _, setting := range nic.Settings {
			if !setting.Is(nic.Live) {
				continue
			}
			h.run(string(setting.Key), func(h *host) {
				effect, known := effects[setting.Key]
				if !known {
					h.t.Fatal("add the setting to effects")
				}
				h.start(web0)
				before, change := len(h.History("web0")), fmt.Sprint(setting.Key, "=", effect.value)
				err := h.set("web0", change)
				if h.serves && setting.HasFlag() && !setting.Is(nic.OfNIC) {
					h.refusedFor(setting.Key, err)
					h.isWeb0()
					return
				}
				h.must(err)
				want := h.wish(web0).Spec.With(h.wish(change).Spec, []nic.Key{setting.Key})
				h.equal("the shown and the stored settings", []nic.Spec{h.show("web0").Settings, h.record("web0").Settings}, []nic.Spec{want, want})
				h.carries("web0", want.VLAN)
				h.eventually("its effect", func() bool { return effect.shows(h) })
				h.keptCarrier("web0", before)
				h.equal("the recoveries", h.stats("web0").Recoveries, nic.Recoveries{})
			})
		}
	})
}

func (h *host) refusedFor(key nic.Key, err error) {
	h.t.Helper()
	if cure, _ := errors.AsType[*nic.SettingError](err); cure == nil || cure.Setting != key {
		h.t.Errorf("the error does not name %s: %v", key, err)
	}
}

// keptCarrier looks at a TAP's history from an entry on.
func (h *host) keptCarrier(link string, since int) {
	h.t.Helper()
	if history := h.History(link)[since:]; slices.Contains(history, "SetCarrier false") {
		h.t.Errorf("%s has lost its carrier: %q", link, history)
	}
}

// snapshot is all of a NIC that a failed `set` must leave as it was.
type snapshot struct {
	TAP      fake.TAP
	Shown    nic.Spec
	Record   store.Record
	Applied  nic.Applied
	OwnRings []mlx5.Config
}

func (h *host) snapshot(name string) snapshot {
	s := snapshot{TAP: h.TAPs()[name], Shown: h.show(name).Settings, Record: h.record(name)}
	// Imposed means nothing while it is the wanted MTU.
	s.Applied, s.Record.Applied = nic.Applied{MAC: s.Record.Applied.MAC, MTU: nic.MTU{Wanted: s.Record.Applied.Wanted}}, nil
	for _, set := range h.QueueSets() {
		if slices.Contains(set.Filter.Unicast, s.TAP.MAC) {
			s.OwnRings = append(s.OwnRings, set.Config)
		}
	}
	return s
}

// bigChange has something for each step of a `set` to do, also on the queues that siblings share.
const bigChange = "mtu=1300 addr=198.51.100.10/24 gateway=198.51.100.1 vlan=20 queues=3 tx_queue_size=2048 no_striding=on no_offload=on"

func setBigChange(h *host) error { return h.set("web0", bigChange) }

func (h *host) hasBigChange() {
	h.t.Helper()
	h.works("web0")
	tap, change := h.TAPs()["web0"], h.wish(bigChange)
	h.equal("the TAP's MTU, addresses, gateways and offload",
		[]any{tap.MTU, tap.Addresses, tap.Gateways, tap.Offload}, []any{1300, change.Spec.Addresses, change.Spec.Gateways, false})
	h.equal("the stored settings", h.record("web0").Settings, h.wish(web0).Spec.With(change.Spec, change.Named))
	h.equal("the queues", []int{h.show("web0").Queues, h.show("web0").TxQueueSize}, []int{3, 2048})
}

func startWithSibling(h *host) {
	h.start("name=db0 persist=on queues=1")
	h.start(web0)
}

// setOrNothing runs a `set`. If that fails, web0 must be as before. db0 must be so in any case.
func (h *host) setOrNothing(set func(*host) error) error {
	h.t.Helper()
	before, sibling := h.snapshot("web0"), h.snapshot("db0")
	history, siblingsHistory := h.History("web0"), h.History("db0")
	err := set(h)
	h.works("web0")
	h.works("db0")
	if err != nil {
		h.equal("web0 after "+err.Error(), h.snapshot("web0"), before)
	}
	h.keptCarrier("web0", len(history))
	h.equal("db0", h.snapshot("db0"), sibling)
	h.equal("the changes to db0", h.History("db0"), siblingsHistory)
	return err
}

func TestASetThatFailsChangesNothing(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.atEachCall(startWithSibling, setBigChange, func(h *host, call fake.Call) {
			err := h.setOrNothing(func(h *host) error {
				h.ResetCalls()
				defer h.ResetCalls()
				h.Fail(call)
				return setBigChange(h)
			})
			if err == nil {
				h.hasBigChange()
			}
		})
	})
}

func TestARefusedSetChangesNothing(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for key, settings := range map[nic.Key]string{
			nic.KeyMTU: "vlan=20 mtu=9000", nic.KeyQueues: "mtu=1300 queues=64", nic.KeyMAC: "mtu=1300 mac=02:00:00:00:00:66",
			nic.KeyAddresses: "mtu=1300 vlan=20 addr=192.0.2.99/24",
		} {
			h.run(string(key), func(h *host) {
				h.AddNeighbour(netip.MustParseAddr("192.0.2.99"))
				startWithSibling(h)
				h.refusedFor(key, h.setOrNothing(func(h *host) error { return h.set("web0", settings) }))
			})
		}
	})
}

// blockRecord keeps web0's record from being written, also by root.
func (h *host) blockRecord() {
	h.must(os.MkdirAll(filepath.Join(string(h.Dir), "web0.draft", "in the way"), 0o700))
}

func TestASetThatCannotBeStoredChangesNothing(t *testing.T) {
	inBothRoles(t, func(h *host) {
		startWithSibling(h)
		h.blockRecord()
		if h.setOrNothing(setBigChange) == nil {
			h.t.Error("it has succeeded")
		}
	})
}

func TestAFailedSetKeepsTheUsersChanges(t *testing.T) {
	inBothRoles(t, func(h *host) {
		for name, c := range map[string]struct {
			edit func(*fake.TAP)
			set  string
		}{
			"an MTU":            {func(t *fake.TAP) { t.MTU = 1350 }, "mtu=1300"},
			"an added address":  {func(t *fake.TAP) { t.Addresses = prefixes("192.0.2.10/24", "192.0.2.11/24") }, "addr=192.0.2.10/24,192.0.2.11/24"},
			"a removed address": {func(t *fake.TAP) { t.Addresses = prefixes("192.0.2.77/24") }, "addr=192.0.2.11/24"},
		} {
			h.run(name, func(h *host) {
				h.start(web0)
				h.EditTAP("web0", c.edit)
				before := h.TAPs()["web0"]
				h.eventually("the record has the MTU", func() bool { return h.record("web0").Applied.Wanted == before.MTU })
				h.blockRecord()
				if h.set("web0", c.set) == nil {
					h.t.Error("it has succeeded")
				}
				h.equal("the TAP", h.TAPs()["web0"], before)
			})
		}
	})
}

func TestSetGivesTheTAPOnlyWhatIsNamed(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.start(web0)
		h.EditTAP("web0", func(t *fake.TAP) { t.MTU, t.Addresses = 1350, nil })
		users := h.TAPs()["web0"]
		h.must(h.set("web0", "queues=3"))
		h.equal("the TAP", h.TAPs()["web0"], users)
		h.must(h.set("web0", "mtu=1400 addr=192.0.2.10/24 gateway=192.0.2.1 queues=2"))
		tap := h.TAPs()["web0"]
		h.equal("the TAP", []any{tap.MTU, tap.Addresses, tap.Gateways}, []any{1400, prefixes("192.0.2.10/24"), gateway("192.0.2.1")})
	})
}

func TestANICTellsWhenAnotherHasTurnedLSOOff(t *testing.T) {
	t.Parallel()
	(&host{t: t, serves: true}).run("serve", func(h *host) {
		tells := func(name string) bool {
			return slices.ContainsFunc(h.show(name).Fallbacks, func(text string) bool { return strings.Contains(text, "another NIC") })
		}
		h.start("name=web0")
		h.start("name=wary no_udp_lso=on")
		h.eventually("web0 to tell why", func() bool { return tells("web0") })
		if tells("wary") {
			h.t.Error("the NIC that has asked blames another")
		}
		h.must(h.set("wary", "no_udp_lso=off"))
		h.eventually("the fallback to end", func() bool { return !tells("web0") })
	})
}
