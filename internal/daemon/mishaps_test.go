package daemon_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/test/fake"
)

// shortPatience is for a side that is to give up. If it does so too soon, the outcome must still be right.
const shortPatience = 150 * time.Millisecond

// atEachStep runs a subtest for each message of a hand-over.
func (h *host) atEachStep(test func(h *host, all []string, at int)) {
	all := steps(map[bool]int{false: 1, true: 2}[h.serves])
	for at, step := range all {
		h.run(fmt.Sprint(at, " ", step), func(h *host) { test(h, all, at) })
	}
}

// hold passes the messages before one, with frames in between, and holds that.
func (r *relay) hold(all []string, at int, traffic *traffic) line {
	for _, step := range all[:at] {
		traffic.burst()
		r.pass(step)
	}
	return r.take(all[at])
}

func TestAnInterruptedSuccessorLeavesAllToTheOldProcess(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.atEachStep(func(h *host, all []string, at int) {
			traffic := h.startTraffic(plainWeb0)
			before := h.snapshot("web0")
			r := h.beginHandOver(plainWeb0)
			held := r.hold(all, at, traffic)
			// Once it has committed it is the daemon, which only a signal of its own ends.
			survivor := r.new
			if at < slices.Index(all, "committed") {
				survivor = r.old
				r.new.cancel()
			} else {
				close(r.new.unwanted)
			}
			r.letGo(held)
			traffic.during(func() { _ = r.new.started() })
			if err := r.new.started(); (err != nil) != (survivor == r.old) {
				h.t.Errorf("its start has ended with %v", err)
			}
			h.runsAlone(survivor, traffic.names)
			traffic.check()
			h.equal("web0", h.snapshot("web0"), before)
		})
	})
}

func TestASuccessorIsInterruptedAtEachCall(t *testing.T) {
	replace := func(h *host) error { return h.spawn(h.wish(plainWeb0), store.Seat.Dial).started() }
	inBothRoles(t, func(h *host) {
		h.atEachCall(func(h *host) { h.start(plainWeb0) }, replace, func(h *host, call fake.Call) {
			old, before := h.daemon(), h.snapshot("web0")
			h.ResetCalls()
			spawned := make(chan *process, 1)
			h.Before(call, func() error {
				close((<-spawned).unwanted)
				return nil
			})
			survivor := h.spawn(h.wish(plainWeb0), store.Seat.Dial)
			if spawned <- survivor; survivor.started() != nil {
				survivor = old
			}
			h.ResetCalls()
			h.runsAlone(survivor, []string{"web0"})
			h.equal("web0", h.snapshot("web0"), before)
		})
	})
}

func TestAnOldProcessThatIsToldToStopFinishesTheHandOver(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.atEachStep(func(h *host, all []string, at int) {
			if at == 0 {
				return // It has not been asked yet.
			}
			traffic := h.startTraffic(plainWeb0)
			r := h.beginHandOver(plainWeb0)
			held := r.hold(all, at, traffic)
			r.old.cancel()
			r.letGo(held)
			traffic.during(func() { _ = r.new.started() })
			h.runsAlone(r.new, traffic.names)
			traffic.check()
		})
	})
}

// keepsNothing checks that no other process has a MAC or a TAP.
func (h *host) keepsNothing(names []string) {
	h.t.Helper()
	h.Unplug()
	h.eventually("the loss of the device", func() bool { return !h.show("web0").Attached })
	h.Plug()
	for _, name := range names {
		h.works(name)
		h.must(h.Dir.Down(h.t.Context(), name, control.Owner{}))
	}
	h.eventually("the end of the TAPs", func() bool { return len(h.TAPs()) == 0 })
}

func TestASuccessorThatIsStoppedForGoodKeepsNothing(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.atEachStep(func(h *host, all []string, at int) {
			if at == 0 || all[at] == "done" {
				return // It has nothing yet, or is the daemon.
			}
			h.patience = shortPatience
			names := h.startTraffic(plainWeb0).names
			h.patience = unending
			r := h.beginHandOver(plainWeb0)
			// From then on it hears nothing, and is not heard.
			r.passUnlessRefused(all[:at])
			h.eventually("its death", func() bool { return !r.new.running() })
			r.hangUp()
			h.runsAlone(r.old, names)
			h.keepsNothing(names)
		})
	})
}

func TestAnOldProcessThatIsStoppedAWhileCostsNoFrame(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.atEachStep(func(h *host, all []string, at int) {
			traffic := h.startTraffic(plainWeb0)
			h.patience = shortPatience
			r := h.beginHandOver(plainWeb0)
			r.passUnlessRefused(all[:at])
			h.eventually("the end of its patience", func() bool { return !r.new.running() || r.new.hasLogged("waiting") })
			traffic.burst()
			r.flow()
			survivor := r.new
			if r.new.started() != nil {
				survivor = r.old
			}
			h.runsAlone(survivor, traffic.names)
			traffic.check()
		})
	})
}

func TestACallThatHangsLeavesOneDaemon(t *testing.T) {
	replace := func(h *host) error { return h.spawn(h.wish(plainWeb0), store.Seat.Dial).started() }
	inBothRoles(t, func(h *host) {
		h.atEachCall(func(h *host) { h.start(plainWeb0) }, replace, func(h *host, call fake.Call) {
			// A daemon's patience is fixed at its start.
			h.patience = shortPatience
			for h.spawn(h.wish(plainWeb0), store.Seat.Dial).started() != nil {
				h.t.Log("the machine is too slow for that patience; trying again")
			}
			old, release := h.daemon(), make(chan struct{})
			h.runsAlone(old, []string{"web0"})
			h.ResetCalls()
			h.Before(call, func() error {
				<-release
				return nil
			})
			survivor := h.spawn(h.wish(plainWeb0), store.Seat.Dial)
			// The call may be either one's, and may come after the commit.
			h.eventually("a side to notice", func() bool {
				return !survivor.running() || survivor.hasLogged("waiting") || old.hasLogged("going on") || old.hasLogged("handed over")
			})
			close(release)
			if survivor.started() != nil {
				survivor = old
			}
			h.ResetCalls()
			h.runsAlone(survivor, []string{"web0"})
		})
	})
}

func TestARequestWhoseClientHasGivenUpIsNotCarriedOut(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.start(plainWeb0)
		r := h.beginHandOver(plainWeb0)
		r.pass(stepsBefore("retired", 1)...)
		held := r.take("retired") // Nobody answers now.
		for _, request := range []control.Request{{Verb: control.VerbSet, Wish: h.wish("queues=3")}, {Verb: control.VerbDown}} {
			conn, err := h.Dir.Dial("web0")
			h.must(err)
			request.Name = "web0"
			h.must(errors.Join(control.Send(conn, request), conn.Close()))
		}
		r.letGo(held)
		h.runsAlone(r.new, []string{"web0"})
		h.equal("the queues", h.show("web0").Queues, 2)
	})
}

func TestABusyProcessIsNotTakenForHung(t *testing.T) {
	t.Parallel()
	(&host{t: t, serves: true}).run("serve", func(h *host) {
		// More clients than are accepted at once, whose changes together outlast all patience.
		// The new process then takes as long.
		const adds, each = 36, 300 * time.Millisecond
		h.patience = 2 * time.Second
		h.ensureServe()
		h.ResetCalls()
		var begun, adding sync.WaitGroup
		begun.Add(1)
		for i := range 2 * adds {
			h.Before(fake.Call{Kind: "tap.Open", N: i + 1}, func() error {
				if i == 0 {
					begun.Done()
				}
				time.Sleep(each)
				return nil
			})
		}
		errs, names := make([]error, adds), make([]string, adds)
		for i := range adds {
			names[i] = fmt.Sprint("n", i)
			wish := h.wish("name=" + names[i])
			adding.Go(func() { _, errs[i] = h.Dir.Add(h.t.Context(), wish, control.Owner{}) })
		}
		begun.Wait()
		successor := h.spawn(control.Wish{}, store.Seat.Dial)
		h.must(successor.started())
		adding.Wait()
		h.must(errors.Join(errs...))
		h.runsAlone(successor, names)
	})
}
