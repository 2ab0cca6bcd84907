package mlx5

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

func TestFindTakesEveryNameOfAPort(t *testing.T) {
	onCard(t, simtest.Options{Card: simctl.Config{Port: 2}}, func() {
		const altname = "a-name-longer-than-fifteen-bytes"
		sim := simtest.Current(t)
		sim.Run(sim.Host, "ip", "link", "property", "add", "dev", "mlx0", "altname", altname)
		for _, name := range []string{"mlx0", altname, "mlx5_0", "0000:7f:00.0", "7f:00.0", "0000:7F:00.0"} {
			got, err := Find(name)
			if err != nil || got.Interface != "mlx0" || got.Device != "mlx5_0" || got.Port != 2 || got.PCIAddress != "0000:7f:00.0" || !slices.Equal(must(List()), []Location{got}) {
				t.Errorf("Find(%q) = %+v, %v", name, got, err)
			}
		}
		for _, name := range []string{"", "eth9", "mlx5_1", "7f:00.1", "0001:7f:00.0", "00.0", "../mlx0", altname + altname + altname + altname + altname} {
			if _, err := Find(name); !errors.Is(err, ErrNotFound) {
				t.Errorf("Find(%q) gave %v", name, err)
			}
		}
		newRig(t, Config{Queues: 1}, ourMAC).exchange(2, 100)
	})
}

func TestPinnedBytesCoversWhatIsPinned(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		for _, config := range []Config{
			{}, {Mode: ModeVerbs}, {NoStriding: true},
			{Queues: 1, RxQueueSize: 256, TxQueueSize: 256}, {Queues: 5, NoStriding: true, MaxFrame: 9022, RxQueueSize: 256},
			{Queues: 1, RxQueueSize: 8192, TxQueueSize: 16384}, {Queues: 1, Mode: ModeVerbs, TxQueueSize: 32768}, {Queues: 64, RxQueueSize: 256, TxQueueSize: 256},
		} {
			t.Run("", func(t *testing.T) {
				r := newRig(t, config, ourMAC)
				claimed, pinned := r.port.Features().PinnedBytes, int(r.sim.Counters().PinnedBytes)
				t.Logf("%+v: claims %d KiB, pins %d KiB", config, claimed>>10, pinned>>10)
				if claimed < pinned || claimed > pinned+pinned/50 || config.Queues == 0 && claimed > 8<<20 {
					t.Error("the claim must be enough and within 2%, and the defaults must fit 8 MiB")
				}
				if probed := must(Probe(r.port.device.location, config)).PinnedBytes; probed != claimed {
					t.Errorf("Probe claims %d", probed)
				}
			})
		}
	})
}

func TestFailedOpenLeavesNothingBehind(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		sim, location := simtest.Current(t), must(Find(simctl.HostLink))
		descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
		config := Config{Queues: 2, RxQueueSize: 256, TxQueueSize: 256}
		start := sim.Counters().Commands
		port := must(Open(location, config))
		commands := int(sim.Counters().Commands - start)
		check(port.Close())
		before, failures := descriptors(), 0
		for nth := 1; nth <= commands; nth++ {
			sim.Must(sim.Control.FailCommand(nth, syscall.ENOSPC))
			if port, err := Open(location, config); err == nil { // some commands are optional
				check(port.Close())
			} else {
				failures++
			}
			sim.Await(fmt.Sprintf("nothing to be left after command %d failed", nth), func(c simctl.Counters) bool {
				return c.Objects == simctl.Objects{} && c.PinnedBytes == 0
			})
		}
		if after := descriptors(); after != before || failures < commands/2 {
			t.Errorf("%d descriptors became %d, over %d failures in %d commands", before, after, failures, commands)
		}
	})
}

func TestACardThatHasRunOutOfCountersStillSteers(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		check(simtest.Current(t).Control.FailNamedCommand("CREATE_FLOW", 1, syscall.ENOMEM))
		r := newRig(t, Config{Queues: 1, RxQueueSize: 256, TxQueueSize: 256}, ourMAC)
		if rules := r.sim.Counters().Objects.Flows; rules != 1 || !r.port.Features().Uncounted {
			t.Errorf("%d rules, and %+v", rules, r.port.Features())
		}
	})
}

func TestEveryQueueGetsItsShareOfFlows(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		for _, mode := range []Mode{ModeDirect, ModeVerbs} {
			t.Run(mode.String(), func(t *testing.T) {
				const queues, flows = 3, 240
				r := newRig(t, Config{Mode: mode, Queues: queues, RxQueueSize: 256, TxQueueSize: 256}, ourMAC)
				var frames [][]byte
				for port := range flows {
					frames = append(frames, tcpFrame(ourMAC, farMAC, 1024+port, 0, 0, make([]byte, 6)))
				}
				r.deliver(frames...)
				total, shares := 0, make([]int, queues)
				r.until("all frames", func() bool {
					for i, q := range r.port.Queues() {
						n := must(q.Receive(make([]Frame, flows)))
						total, shares[i] = total+n, shares[i]+n
					}
					return total >= flows
				})
				if total != flows || slices.Min(shares) < flows/queues/2 {
					t.Errorf("%d flows were spread as %v", flows, shares)
				}
			})
		}
	})
}

func TestSteerKeepsTheOldRulesIfANewOneFails(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		r := newRig(t, Config{RSS: RSSInner}, ourMAC)
		old, wanted := r.port.Rules(), Filter{Unicast: []MAC{{2, 0, 0, 0, 0, 0x11}}, Multicast: true, Promiscuous: true}
		wantOld := func(err error, words string) {
			t.Helper()
			wantWords(t, err, words)
			if !slices.Equal(r.port.Rules(), old) || len(r.sim.Rules()) != len(old) {
				t.Fatalf("the port has %q, and the card %v", r.port.Rules(), r.sim.Rules())
			}
		}
		for nth := 1; nth <= len(old)+2; nth++ {
			r.sim.Must(r.sim.Control.FailNamedCommand("CREATE_FLOW", nth, syscall.ENOSPC))
			wantOld(r.port.Steer(wanted), "create a flow rule")
		}
		r.sim.Must(r.sim.Control.Inject(simctl.RefuseDontTrap))
		wantOld(r.port.Steer(wanted), "rules that copy")
		r.sim.Must(r.sim.Control.Clear(simctl.RefuseDontTrap))
		wantOld(r.port.Steer(Filter{Drop: []MAC{broadcast}}), "multicast address")

		r.sim.Must(r.port.Steer(wanted))
		rules := r.sim.Rules()
		if len(rules) != len(old)+2 || slices.ContainsFunc(rules, func(rule simctl.Rule) bool { return rule.DstMAC == "02:00:00:00:00:10" }) {
			t.Errorf("the card has %v", rules)
		}
	})
}

func TestPortFollowsItsCableAndItsDevice(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		r := newRig(t, Config{Queues: 1}, ourMAC)
		changesTo := func(what string, done func() bool) {
			t.Helper()
			r.until(what, func() bool {
				select {
				case <-r.port.Changed():
					return done()
				default:
					return false
				}
			})
		}
		r.sim.Must(r.sim.Control.SetCable(false))
		changesTo("down", func() bool { return must(r.port.Link()) == Link{} })
		r.sim.Must(r.sim.Control.SetCable(true))
		changesTo("up", func() bool { return must(r.port.Link()) == Link{Up: true, Mbps: 100_000} })
		r.sim.Must(r.sim.Control.Inject(simctl.WQFatal))
		changesTo("a failed queue", func() bool { return r.port.Err() != nil && !errors.Is(r.port.Err(), ErrGone) })
		r.sim.Must(r.sim.Control.RemoveDevice())
		changesTo("gone", func() bool { return errors.Is(r.port.Err(), ErrGone) })
		if err := r.wake(); !errors.Is(err, ErrGone) {
			t.Errorf("Wake gave %v", err)
		}
	})
}

// libmlx5 does not report that one of its own queries failed. It then offers no
// striding or compression, and refuses checksum offload.
func TestAFailedQueryIsAnErrorAndNoFallback(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		sim, location := simtest.Current(t), must(Find(simctl.HostLink))
		for _, c := range []struct {
			command, driver string
			nth             int
		}{
			{"QUERY_DEVICE", "dv striding", 1}, {"QUERY_DEVICE", "dv striding", 2}, {"QUERY_DEVICE", "ibv", 1},
			{"QUERY_PORT", "ibv", 1}, {"QUERY_PORT", "ibv", 2},
		} {
			sim.Must(sim.Control.FailNamedCommand(c.command, c.nth, syscall.ENOMEM))
			if port, err := Open(location, drivers[c.driver]); err == nil {
				t.Errorf("%+v: opened with %+v", c, port.Features())
				check(port.Close())
			} else if errors.Is(err, ErrUnsupported) {
				t.Errorf("%+v: the card is blamed: %v", c, err)
			}
		}
		sim.Must(sim.Control.FailNamedCommand("QUERY_DEVICE", 1, syscall.ENOMEM))
		if _, err := Probe(location, Config{RSS: RSSInner}); !errors.Is(err, errLibraryQuery) {
			t.Errorf("Probe gave %v", err)
		}
		r := newRig(t, drivers["ibv"], ourMAC)
		r.queue(tcpFrame(farMAC, ourMAC, 1024, 0, 0, make([]byte, 6)), 0, Packet{Checksum: true})
		check(r.finishSends())
	})
}

func TestAClosedPortAnswersWithErrors(t *testing.T) {
	withEachDriver(t, simtest.Options{}, func(t *testing.T, r *rig) {
		check(r.port.Close())
		_, linkErr := r.port.Link()
		_, branchErr := r.port.Branch(Config{})
		_, receiveErr := r.Receive(make([]Frame, 1))
		_, resetErr := r.ResetReceive()
		_, armErr := r.Arm(true)
		for call, err := range map[string]error{
			"Steer": r.port.Steer(Filter{Multicast: true}), "Link": linkErr, "Branch": branchErr, "Receive": receiveErr, "Release": r.Release(),
			"ResetReceive": resetErr, "Arm": armErr, "Wake": r.Wake(), "Send": r.Send(&Packet{}), "ResetSend": r.ResetSend(),
		} {
			if err == nil {
				t.Errorf("%s succeeded", call)
			}
		}
		if len(r.port.Rules()) != 0 || r.Buffer(64) != nil || r.FD() != -1 || r.Flush() != nil || r.port.Close() != nil {
			t.Error("something is left to use")
		}
	})
}

// The simulator reports a quarter of its limit, as Linux 6.12 does.
func TestRingsMayBeLongerThanTheDeviceReports(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		const size = 16384
		for name, config := range drivers {
			t.Run(name, func(t *testing.T) {
				config.RxQueueSize, config.TxQueueSize = size, size
				r := newRig(t, config, ourMAC)
				if got := r.port.Features(); got.RxQueueSize != size || got.TxQueueSize != size || r.port.device.caps.MaxRequests >= size {
					t.Errorf("got %+v of a device that reports %d", got, r.port.device.caps.MaxRequests)
				}
				r.exchange(2, 100)
			})
		}
		// Where the report is the truth, the kernel refuses.
		sim := simtest.Current(t)
		sim.Must(sim.Control.FailNamedCommand("CREATE_WQ", 1, syscall.EINVAL))
		_, err := Open(must(Find(simctl.HostLink)), Config{Queues: 1, NoStriding: true, RxQueueSize: size})
		if cause, ok := errors.AsType[*SettingError](err); !ok || cause.Value != "8192" {
			t.Errorf("got %v, want the reported limit as the cure", err)
		}
	})
}
