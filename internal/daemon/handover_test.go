package daemon_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/test/fake"
)

// startForHandOver starts the NICs of one daemon, on VLANs of their own, and returns their names.
func (h *host) startForHandOver(settings string) []string {
	names := []string{h.start(settings).Name}
	if h.serves {
		names = append(names, h.start("name=db0 vlan=20").Name)
	}
	for _, name := range names {
		h.works(name)
		h.awaitFrames(name, [2]uint64{framesPerCheck, framesPerCheck})
	}
	return names
}

// runsAlone checks that one daemon is left, which has all the queues and answers for the NICs.
func (h *host) runsAlone(survivor *process, names []string) {
	h.t.Helper()
	h.must(survivor.started())
	for _, p := range h.processes {
		h.eventually("the end of "+p.name, func() bool { return p == survivor || !p.running() })
	}
	// A daemon takes changes again only once its hand-over is over.
	h.must(h.set(names[0], ""))
	for _, name := range names {
		h.equal("who answers for "+name, h.show(name).Version, survivor.name)
		h.works(name)
		if copies := h.Deliver(fake.Tagged(fake.Frame(h.TAPs()[name].MAC, h.TAPs()[name].MAC, 46), h.show(name).VLAN)); copies != 1 {
			h.t.Errorf("%d rules take the frames of %s", copies, name)
		}
	}
	if slices.ContainsFunc(h.QueueSets(), func(s fake.QueueSet) bool { return s.Process != survivor.Process }) {
		h.t.Error("another process has queues")
	}
	seat := store.SeatOf(h.Dir, names[0])
	if h.serves {
		seat = store.SeatOfServe(h.Dir)
	}
	if _, err := seat.Claim(); err == nil {
		h.t.Error("nobody holds the daemon's lock")
	}
}

func TestHandOverLeavesTheTAPAlone(t *testing.T) {
	inBothRoles(t, func(h *host) {
		names := h.startForHandOver(web0)
		before, history, checks := h.snapshot("web0"), h.History("web0"), uint64(2)
		r := h.beginHandOver(web0)
		for _, step := range steps(len(names)) {
			held := r.take(step)
			if step != "standing-by" && step != "yielded" { // Those two are within a pause.
				h.carries("web0", 10)
				checks++
			}
			r.give(held)
		}
		h.runsAlone(r.new, names)
		h.must(r.old.err)
		h.equal("web0", h.snapshot("web0"), before)
		h.equal("the changes to the TAP", h.History("web0"), history)
		h.eventually("counters that agree with the TAP and the wire", func() bool {
			return h.frames("web0") == [2]uint64{uint64(len(h.Received("web0"))), checks * framesPerCheck}
		})
	})
}

// death is who dies while a message is on its way, and whether that still arrives.
type death struct {
	name                string
	senderDies, arrives bool
}

var deaths = []death{{"its sender dies before it", true, false}, {"its sender dies after it", true, true}, {"its receiver dies", false, false}}

func TestHandOverKilledAtEachMessage(t *testing.T) {
	inBothRoles(t, func(h *host) {
		nics, kinds := 1, map[string]string{"persistent": web0, "transient": "name=web0 vlan=10"}
		if h.serves {
			nics = 2
			delete(kinds, "transient")
		}
		for kind, settings := range kinds {
			for i, step := range steps(nics) {
				for _, d := range deaths {
					h.run(fmt.Sprint(kind, "/", i, " ", step, "/", d.name), func(h *host) { h.killHandOver(settings, i, d) })
				}
			}
		}
	})
}

func (h *host) killHandOver(settings string, at int, d death) {
	names := h.startForHandOver(settings)
	before := map[string]snapshot{}
	for _, name := range names {
		before[name] = h.snapshot(name)
	}
	all, r := steps(len(names)), h.beginHandOver(settings)
	r.pass(all[:at]...)
	held := r.take(all[at])
	victim, survivor := r.parties(held.step)
	if !d.senderDies {
		victim, survivor = survivor, victim
	}
	r.kill(victim)
	arrived := all[:at]
	if d.arrives {
		arrived = all[:at+1]
		r.give(held)
	}
	held.closeFiles()
	r.hangUp()

	// Without all the offers the new process starts afresh.
	restarted := victim == r.old && len(arrived) < slices.Index(all, "joined")
	// From the commit on the NICs are the new process's, and its death is a crash like any other.
	if victim == r.new && slices.Contains(arrived, "committed") {
		h.eventually("the old process's end", func() bool { return !r.old.running() })
		h.restart(settings)
		survivor, restarted = h.daemon(), true
	}
	h.runsAlone(survivor, names)
	for name, was := range before {
		now, frames := h.snapshot(name), uint64(2*framesPerCheck)
		if restarted {
			frames = framesPerCheck
		}
		if restarted && !was.TAP.Persistent { // It is a new TAP.
			was.TAP.Index, was.TAP.Mark, was.Record.Mark = now.TAP.Index, now.TAP.Mark, now.TAP.Mark
			was.Record.Standing.Links = map[int]int{now.TAP.Index: was.Shown.VLAN}
		}
		h.equal(name, now, was)
		h.equal("the holder of its MAC", now.Record.Reservation.Holder(h.Dir), name)
		h.awaitFrames(name, [2]uint64{frames, frames})
	}
}

// otherWeb0 differs from web0 in all that a hand-over gives the TAP, and names no confinement.
const otherWeb0 = "name=web0 persist=on mac=02:00:00:00:00:66 mtu=1300 addr=198.51.100.10/24 gateway=198.51.100.1 queues=3"

func TestHandOverGivesNewSettingsOnlyWithItsCommit(t *testing.T) {
	(&host{t: t}).run("up", func(h *host) {
		names := h.startForHandOver(web0)
		before := h.TAPs()["web0"]
		r := h.beginHandOver(otherWeb0)
		r.pass(stepsBefore("retired", 1)...)
		h.equal("the TAP before the commit", h.TAPs()["web0"], before)
		r.pass("retired", "committed", "done")
		h.runsAlone(r.new, names)

		want, tap, record := h.wish(otherWeb0+" vlan=10").Spec, h.TAPs()["web0"], h.record("web0")
		h.equal("the TAP", []any{nic.MACString(tap.MAC), tap.MTU, tap.Addresses, tap.Gateways}, []any{want.MAC, want.MTU, want.Addresses, want.Gateways})
		h.equal("the record", []any{record.Settings, record.Reservation.MAC}, []any{want, want.MAC})
		h.equal("the number of files, with one reservation", len(h.files()), 4)
	})
}

func TestTheOldProcessTakesBackItsOwnSettings(t *testing.T) {
	(&host{t: t}).run("up", func(h *host) {
		for name, fail := range map[string]func(*relay){
			"the new one dies after its commit": func(r *relay) {
				r.pass("retired")
				r.take("committed")
				r.kill(r.new)
				r.hangUp()
			},
			"the commit fails": func(r *relay) {
				r.ResetCalls()
				r.Fail(fake.Call{Kind: "tap.AddGateway", N: 1})
				r.letGo(r.take("retired"))
				<-r.new.done
			},
		} {
			h.run(name, func(h *host) {
				names := h.startForHandOver(web0)
				before := h.snapshot("web0")
				r := h.beginHandOver(otherWeb0)
				r.pass(stepsBefore("retired", 1)...)
				fail(r)
				h.runsAlone(r.old, names)
				h.equal("web0", h.snapshot("web0"), before)
			})
		}
	})
}

func TestTakingBackPassesOverATAPThatHasGone(t *testing.T) {
	(&host{t: t, serves: true}).run("serve", func(h *host) {
		h.startForHandOver(web0)
		r := h.beginHandOver(web0)
		r.pass(stepsBefore("ready", 2)...)
		held := r.take("ready")
		h.DeleteTAP("db0")
		h.eventually("the end of db0", func() bool {
			_, err := h.Dir.Show(h.t.Context(), "db0")
			return errors.Is(err, control.ErrNotRunning)
		})
		r.give(held)
		r.take("retired")
		r.kill(r.new)
		r.hangUp()
		h.runsAlone(r.old, []string{"web0"})
	})
}

func TestARefusedReplacementLeavesTheOldProcessRunning(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start   string
		prepare func(*host)
	}{
		"the link is down":        {"mtu=9000", func(h *host) { h.EditTAP("web0", func(tap *fake.TAP) { tap.Up = false }) }},
		"the parent's MTU dips":   {"mtu=9000", func(h *host) { h.SetParentMTU(1500) }},
		"it has named no MTU":     {"", func(*host) {}},
		"its user has set an MTU": {"mtu=9000", func(h *host) { h.EditTAP("web0", func(tap *fake.TAP) { tap.MTU = 1450 }) }},
	} {
		(&host{t: t}).run(name, func(h *host) {
			const flags = "name=web0 addr=192.0.2.10/24 "
			h.SetParentMTU(9000)
			h.start(flags + "gateway=192.0.2.1 " + c.start)
			old := h.daemon()
			c.prepare(h)
			h.must(h.set("web0", "")) // The daemon has seen it by then.
			before := h.TAPs()
			h.ResetCalls()
			h.Fail(fake.Call{Kind: "tap.AddGateway", N: 1})
			if h.spawn(h.wish(flags+"gateway=192.0.2.2 mtu=1300"), store.Seat.Dial).started() == nil {
				h.t.Fatal("it has taken over")
			}
			h.must(h.set("web0", ""))
			h.equal("who answers", h.show("web0").Version, old.name)
			h.equal("the TAPs", h.TAPs(), before)
		})
	}
}

func TestAHandOverThatFailsLeavesOneDaemon(t *testing.T) {
	replace := func(h *host) error { return h.spawn(h.wish(web0), store.Seat.Dial).started() }
	inBothRoles(t, func(h *host) {
		h.atEachCall(func(h *host) { h.start(web0) }, replace, func(h *host, call fake.Call) {
			before, survivor := h.snapshot("web0"), h.daemon()
			h.ResetCalls()
			h.Fail(call)
			if replace(h) == nil {
				survivor = h.daemon()
			}
			h.ResetCalls()
			// `serve` leaves a NIC that it cannot take over to its record.
			h.eventually("web0 runs", func() bool { return h.set("web0", "") == nil })
			h.runsAlone(survivor, []string{"web0"})
			h.equal("web0", h.snapshot("web0"), before)
		})
	})
}

func TestMTUReturnsAfterADipDuringAHandOver(t *testing.T) {
	inBothRoles(t, func(h *host) {
		all := steps(1)
		for at, step := range all {
			h.run(step, func(h *host) {
				h.start(web0)
				r := h.beginHandOver(web0)
				r.pass(all[:at]...)
				held := r.take(step)
				h.SetParentMTU(1280)
				r.give(held)
				r.pass(all[at+1:]...)
				h.must(r.new.started())
				h.eventually("a lower MTU", func() bool { return h.show("web0").MTU == 1280 })
				h.SetParentMTU(1500)
				h.isWeb0()
			})
		}
	})
}
