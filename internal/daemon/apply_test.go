package daemon_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/test/fake"
)

// withServe runs a test for the one role that has a file.
func withServe(t *testing.T, test func(*host)) {
	t.Parallel()
	(&host{t: t, serves: true}).run("serve", test)
}

// tables writes a file from NICs in the form "web0 mtu=1400". Their parent is the port, unless they name one.
func tables(nics ...string) (text string) {
	for _, words := range nics {
		name, settings, _ := strings.Cut(words, " ")
		if text += fmt.Sprintf("[nic.%s]\n", name); !strings.Contains(settings, "parent=") {
			settings += " parent=" + fake.Parent
		}
		for word := range strings.FieldsSeq(settings) {
			key, value, _ := strings.Cut(word, "=")
			text += fmt.Sprintf("%s = %q\n", key, value)
		}
	}
	return text
}

func (h *host) tryApply(dryRun bool, nics ...string) (control.Outcome, error) {
	h.ensureServe()
	return h.Dir.Apply(h.t.Context(), control.Declaration{Path: "nics.toml", Text: []byte(tables(nics...)), DryRun: dryRun})
}

// applies checks the changes of a dry run, which must leave all as it is, of the real one, and that a second has none.
func (h *host) applies(changes string, nics ...string) {
	h.t.Helper()
	h.ensureServe()
	for i, want := range []string{changes, changes, ""} {
		before := h.leftovers()
		outcome, err := h.tryApply(i == 0, nics...)
		h.must(err)
		h.equal("the failures", outcome.Failures, []string(nil))
		h.equal(fmt.Sprint("the changes of run ", i), strings.Trim(fmt.Sprint(outcome.Changes), "[]"), want)
		if i != 1 {
			h.equal("the machine", h.leftovers(), before)
		}
	}
}

// fails applies a file, of which one NIC must fail with those words.
func (h *host) fails(words string, nics ...string) {
	h.t.Helper()
	outcome, err := h.tryApply(false, nics...)
	if err != nil || len(outcome.Failures) != 1 || !strings.Contains(outcome.Failures[0], words) {
		h.t.Fatalf("want a failure with %q, got %+v, %v", words, outcome, err)
	}
}

// configure writes the file of the daemons that start from now on.
func (h *host) configure(text string) {
	if h.config == "" {
		h.config = daemon.Config(filepath.Join(h.t.TempDir(), "nics.toml"))
	}
	h.must(os.WriteFile(string(h.config), []byte(text), 0o600))
}

func (h *host) awaitRunning(name string) {
	h.t.Helper()
	h.eventually(name+" to run", func() bool { _, err := h.Dir.Show(h.t.Context(), name); return err == nil })
	h.works(name)
}

func TestApplyAddsChangesAndRemoves(t *testing.T) {
	withServe(t, func(h *host) {
		h.start("name=added0")
		h.works("added0")
		added, alone := h.snapshot("added0"), h.leftovers()
		const full = "web0 mtu=1400 addr=192.0.2.10/24 gateway=192.0.2.1 vlan=10 trust=off max_rate_out=1gbit"
		h.applies("add web0 add db0", full, "db0")
		h.works("web0")
		index := h.TAPs()["web0"].Index
		h.equal("which NICs are declared", []bool{h.show("web0").Declared, h.show("added0").Declared}, []bool{true, false})

		h.must(h.set("web0", "vlan=20"))
		h.applies("change web0: vlan 20 -> 10", full, "db0")
		h.applies("remove db0 change web0: mtu 1400 -> (default); addr 192.0.2.10/24 -> (default); gateway 192.0.2.1 -> (default); "+
			"vlan 10 -> (default); trust off -> (default); max_rate_out 1gbit -> (default)", "web0")
		h.works("web0")
		tap := h.TAPs()["web0"]
		h.equal("the TAP's index, MTU, addresses and gateways", []int{tap.Index, tap.MTU, len(tap.Addresses), len(tap.Gateways)}, []int{index, h.TAPs()["added0"].MTU, 0, 0})

		h.EditTAP("web0", func(tap *fake.TAP) { tap.MTU = 1300 })
		h.eventually("the user's MTU", func() bool { return h.show("web0").MTU == 1300 })
		h.applies("", "web0 ifname=web0 mac="+h.show("web0").MAC)
		h.equal("the stored link name", h.record("web0").Settings.IfName, "web0")
		h.must(h.set("web0", "queues=1"))
		h.equal("the user's MTU", h.TAPs()["web0"].MTU, 1300)

		h.applies("remove web0")
		h.equal("the added NIC", h.snapshot("added0"), added)
		h.eventually("nothing to be left", func() bool { return fmt.Sprint(h.leftovers()) == fmt.Sprint(alone) })
	})
}

func TestApplyReplacesWhatCannotChangeLive(t *testing.T) {
	withServe(t, func(h *host) {
		const first, second = "02:00:5e:10:00:01", "02:00:5e:10:00:02"
		h.applies("add a add b", "a mac="+first, "b mac="+second)
		h.applies(fmt.Sprintf("replace a: mac %s -> %s replace b: mac %[2]s -> %[1]s", first, second), "a mac="+second, "b mac="+first)
		h.works("a")
		h.equal("the MACs", []string{h.show("a").MAC, h.show("b").MAC}, []string{second, first})

		h.AddNeighbour(netip.MustParseAddr("192.0.2.2"))
		h.fails(`nics.toml:2: NIC "a": addr: 192.0.2.2 is in use`, "a addr=192.0.2.2/24", "b mac="+first)
		h.equal("the MAC after a failure", h.show("a").MAC, second)
		h.carries("a", 0)
	})
}

func TestApplyRefusesAWholeFile(t *testing.T) {
	withServe(t, func(h *host) {
		h.applies("add web0 add db0", "web0", "db0")
		taken := h.start("name=added0").MAC
		h.works("added0")
		before := h.leftovers()
		for want, bad := range map[string]string{
			`:4: NIC "web0": mac: the NIC "added0" has that MAC`:       "web0 mac=" + taken,
			`:4: NIC "web0": ifname: the link "lo" exists`:             "web0 ifname=lo",
			`:4: NIC "web0": netns: /dev/null is no network namespace`: "web0 netns=/dev/null",
			`:4: NIC "web0": unknown key "vlna"`:                       "web0 vlna=1",
			`:4: NIC "web0": mtu: an MTU of 65000 is above`:            "web0 mtu=65000",
			`:4: NIC "web0": parent: its port is missing`:              "web0 parent=typo0",
			`:4: NIC "web0": netns: its network namespace is`:          "web0 netns=/nowhere",
			`:3: NIC "added0": a NIC of that name exists, and no`:      "added0",
		} {
			if _, err := h.tryApply(false, "new0", bad); !errors.Is(err, control.ErrRefused) || !strings.Contains(err.Error(), want) {
				h.t.Errorf("%s: %v", bad, err)
			}
			h.equal("the machine", h.leftovers(), before)
		}
	})
}

func TestOneFailureDoesNotStopTheOtherChanges(t *testing.T) {
	withServe(t, func(h *host) {
		h.AddNeighbour(netip.MustParseAddr("192.0.2.2"))
		h.applies("add web0", "web0 vlan=10")
		h.fails(`nics.toml:3: NIC "web0": addr: 192.0.2.2 is in use`, "web0 vlan=20 addr=192.0.2.2/24", "db0")
		h.works("db0")
		h.carries("web0", 10)
		if problems := h.show("web0").Problems; len(problems) != 1 || !strings.Contains(problems[0], "not as its file declares") {
			h.t.Errorf("the problems are %q", problems)
		}
		h.fails("the daemon goes on trying", "web0 vlan=10", "db0", "new0 addr=192.0.2.2/24")
		h.works("web0")
		h.applies("add new0", "web0 vlan=10", "db0", "new0 addr=192.0.2.3/24")
	})
}

func TestLatePortGetsItsNICs(t *testing.T) {
	withServe(t, func(h *host) {
		h.Unplug()
		h.configure(tables("web0 vlan=10", "db0", "old0"))
		h.applies("remove old0 change web0: vlan 10 -> 20", "web0 vlan=20", "db0")
		if outcome, _ := h.tryApply(false, "web0 vlan=20", "db0"); len(outcome.Waiting) != 2 {
			h.t.Errorf("those that wait: %q", outcome.Waiting)
		}
		h.must(store.Down(h.t.Context(), h.Dir, "db0"))
		h.Plug()
		h.awaitRunning("web0")
		h.equal("the VLAN and the number of TAPs", []int{h.show("web0").VLAN, len(h.TAPs())}, []int{20, 1})

		// A NIC that has a TAP keeps it, and comes back as it has been declared meanwhile.
		h.applies("change web0: mtu (default) -> 1400", "web0 vlan=20 mtu=1400")
		index := h.TAPs()["web0"].Index
		h.daemon().stop()
		h.Unplug()
		h.configure(tables("web0 vlan=30"))
		h.applies("", "web0 vlan=30")
		h.Plug()
		h.awaitRunning("web0")
		h.eventually("the parent's MTU", func() bool { return h.TAPs()["web0"].MTU > 1400 })
		h.equal("the VLAN and the index", []int{h.show("web0").VLAN, h.TAPs()["web0"].Index}, []int{30, index})
	})
}

func TestChangeWhileTheDeviceIsLostHoldsWhenItReturns(t *testing.T) {
	withServe(t, func(h *host) {
		h.applies("add web0 add db0", "web0", "db0")
		index := h.TAPs()["web0"].Index
		h.Unplug()
		h.awaitLoss("web0")
		h.applies("change web0: vlan (default) -> 7", "web0 vlan=7", "db0")
		h.Plug()
		h.awaitRunning("web0")
		h.works("db0")
		h.equal("the VLAN and the index", []int{h.show("web0").VLAN, h.TAPs()["web0"].Index}, []int{7, index})
	})
}

func TestPortThatIsSetUpLateGetsItsNICs(t *testing.T) {
	withServe(t, func(h *host) {
		h.SetParentMTU(1500)
		h.configure(tables("web0 mtu=4000"))
		h.ensureServe()
		if _, err := h.tryStart("name=web0"); !errors.Is(err, control.ErrExists) {
			h.t.Errorf("adding a NIC with the name of one that waits: %v", err)
		}
		h.SetParentMTU(4000)
		h.awaitRunning("web0")
	})
}

func TestDeletedTAPOfADeclaredNICIsMadeAgain(t *testing.T) {
	withServe(t, func(h *host) {
		h.applies("add web0", "web0 vlan=10")
		h.must(h.set("web0", "max_rate_out=1gbit"))
		before := h.show("web0")
		h.DeleteTAP("web0")
		h.eventually("a new TAP", func() bool { return h.TAPs()["web0"].Carrier })
		h.awaitRunning("web0")
		h.equal("the settings and the MAC", []any{h.show("web0").Settings, h.show("web0").MAC}, []any{before.Settings, before.MAC})
	})
}

func TestEachStartAppliesTheFile(t *testing.T) {
	withServe(t, func(h *host) {
		h.configure(tables("web0 addr=192.0.2.10/24", "db0"))
		h.start("name=added0")
		h.works("web0")
		h.configure(tables("web0 addr=192.0.2.11/24", "new0"))
		h.must(h.spawn(control.Wish{}, store.Seat.Dial).started())
		h.runsAlone(h.daemon(), []string{"web0", "new0", "added0"})
		h.equal("the addresses and the number of TAPs", fmt.Sprint(h.TAPs()["web0"].Addresses, len(h.TAPs())), "[192.0.2.11/24] 3")

		// The NIC must not come back on its old VLAN first.
		h.daemon().kill()
		h.configure(tables("web0 vlan=20 addr=192.0.2.11/24", "new0"))
		h.restart("")
		h.works("web0")
		h.equal("the VLAN, and whether it came by a change", []any{h.show("web0").VLAN, h.daemon().hasLogged("settings changed")}, []any{20, false})
	})
}

func TestBadFileCostsNoNIC(t *testing.T) {
	withServe(t, func(h *host) {
		h.AddNeighbour(netip.MustParseAddr("192.0.2.2"))
		h.configure(tables("web0 vlan=10"))
		h.start("name=added0")
		for logged, spoil := range map[string]func(){
			`nics.toml:2: NIC "web0": vlan = "5000"`: func() { h.configure(tables("web0 vlan=5000")) },
			"no file has declared it":                func() { h.configure(tables("web0 vlan=10", "added0 vlan=5")) },
			"an MTU of 65000":                        func() { h.configure(tables("web0 mtu=65000")) },
			"no such file":                           func() { _ = os.Remove(string(h.config)) },
		} {
			spoil()
			running := h.daemon()
			if err := h.spawn(control.Wish{}, store.Seat.Dial).started(); err == nil || !strings.Contains(err.Error(), logged) {
				h.t.Errorf("a replacement: want %q, got %v", logged, err)
			}
			h.eventually("the daemon to go on", func() bool { return h.set("added0", "") == nil })
			running.stop()
			h.restart("")
			h.eventually("the log to say "+logged, func() bool { return h.daemon().hasLogged(logged) })
			h.carries("web0", 10)
			h.carries("added0", 0)
		}
		// A change that fails at a start is undone whole.
		h.daemon().stop()
		h.configure(tables("web0 addr=192.0.2.2/24"))
		h.restart("")
		h.carries("web0", 10)
	})
}

func TestDaemonThatIsKilledInAnApplyFinishesItAtItsNextStart(t *testing.T) {
	withServe(t, func(h *host) {
		next := []string{"web0 vlan=20 addr=192.0.2.11/24", "db0 mac=02:00:5e:10:00:01", "new0"}
		prepare := func(h *host) {
			h.configure(tables("web0 addr=192.0.2.10/24", "db0"))
			h.ensureServe()
			h.configure(tables(next...))
		}
		apply := func(h *host) error { _, err := h.tryApply(false, next...); return err }
		h.atEachCall(prepare, apply, func(h *host, call fake.Call) {
			old := h.daemon()
			h.After(call, old.die)
			_ = apply(h)
			h.ResetCalls()
			old.kill()
			h.restart("")
			for _, name := range []string{"web0", "db0", "new0"} {
				h.works(name)
			}
			h.applies("", next...)
			h.equal("the addresses and the number of TAPs", fmt.Sprint(h.TAPs()["web0"].Addresses, len(h.TAPs())), "[192.0.2.11/24] 3")
		})
	})
}
