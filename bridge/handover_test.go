package bridge_test

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/bridge"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// newProcess stands for a daemon.
func newProcess(t *testing.T, profile engine.Profile) engine.Engine {
	e, err := bridge.NewEngine(engine.Options{Profile: profile})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	return e
}

// running is a NIC and the Spec that it was launched with.
type running struct {
	engine.NIC
	spec bridge.Config
	in   engine.Engine
}

func launch(r *rig.Rig, in engine.Engine, spec bridge.Config) running {
	n, err := in.Launch(spec, engine.Origin{})
	r.Must(err)
	return running{n, spec, in}
}

func (old running) join(in engine.Engine, spec bridge.Config) (running, error) {
	offer, err := old.Offer()
	if err != nil {
		return running{}, err
	}
	next, err := in.Launch(spec, engine.Origin{Offer: offer, Former: old.spec})
	for _, file := range offer.Files {
		err = errors.Join(err, file.Close())
	}
	return running{next, spec, in}, err
}

func pass(from, to engine.Share) error {
	return to.Take(nil, func() (engine.News, error) { return from.Give(func(engine.News) error { return nil }) })
}

func (old running) handOver(to engine.Engine, spec bridge.Config) (running, error) {
	next, err := old.join(to, spec)
	if err != nil {
		return old, err
	}
	err = errors.Join(pass(old.Frames(), next.Frames()), pass(old.in.Multicast(), to.Multicast()))
	final, retireErr := old.Retire()
	err = errors.Join(err, retireErr, next.Commit(&final))
	if before, now := (rig.Stats{Stats: final.Stats}).Tx(), (rig.Stats{Stats: next.Stats()}).Tx(); now.Frames < before.Frames {
		err = errors.Join(err, fmt.Errorf("%d frames have become %d", before.Frames, now.Frames))
	}
	return next, err
}

func TestHandoverLosesNoFrameAndNoCount(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(12))
	for kind, profile := range map[string]engine.Profile{"alone": engine.ForOne(), "in a group": engine.ForMany(2, nil, false)} {
		t.Run(kind, func(t *testing.T) {
			r := rig.Around(t, simtest.Current(t))
			n := newTenant(r, 0)
			b := launch(r, newProcess(t, profile), n.config)
			giveUp := func() {
				if next, err := b.join(newProcess(t, profile), n.config); err != nil || next.Close() != nil {
					t.Errorf("cannot join and leave: %v", err)
				}
			}
			replace := func(queues int) func() {
				return func() {
					var err error
					n.config.Queues = queues
					if b, err = b.handOver(newProcess(t, profile), n.config); err != nil {
						t.Error(err)
					}
				}
			}
			numbered(t, r, n, b.Status().MAC, giveUp, replace(2), replace(1), replace(4))
			if sent := (rig.Stats{Stats: b.Stats()}).Tx().Frames; sent < 4 {
				t.Errorf("%d frames are counted, of at least one in each change", sent)
			}
			r.Transfer(r.Far, n.Namespace, n.ip, 1<<20)
			if s := b.Status(); s.Queues != 4 || len(s.Problems) != 0 {
				t.Errorf("got %+v", s)
			}

			// Settings that differ are applied, and what the TAP's user did to the others lasts.
			state := func() string { return r.Run(n.Namespace, "sh", "-c", "ip address show net1; ip route") }
			n.config.MTU, n.config.Trust, n.config.Gateways = 1400, bridge.TrustAuto, []netip.Addr{netip.MustParseAddr(lab.FarIP)}
			replace(1)()
			if got := state(); !strings.Contains(got, "mtu 1400") || !strings.Contains(got, "default via "+lab.FarIP) {
				t.Errorf("got %s", got)
			}
			r.IP(n.Namespace, "link set net1 mtu 1300 address "+simctl.HostMAC)
			n.config.Gateways, n.config.Addresses = nil, []netip.Prefix{netip.MustParsePrefix("192.0.2.77/24")}
			replace(1)()
			if got := state(); !strings.Contains(got, "mtu 1300") || !strings.Contains(got, simctl.HostMAC) || !strings.Contains(got, "192.0.2.77/24") ||
				strings.Contains(got, n.ip) || strings.Contains(got, "default via") || r.Steered(simctl.HostMAC) {
				t.Errorf("got %s, and the rules %v", got, r.Rules())
			}
		})
	}
}

func TestTheSuccessorSendsNothingBeforeTheCardHasSentThePredecessors(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	r := rig.Around(t, simtest.Current(t))
	n := newTenant(r, 0)
	old := launch(r, newProcess(t, engine.ForMany(2, nil, false)), n.config)
	next, err := old.join(newProcess(t, engine.ForMany(2, nil, false)), n.config)
	r.Must(err)
	out, wire := r.Frames(n.Namespace, "net1"), r.Wire()
	frame := rig.Probe(simctl.FarMAC, old.Status().MAC, 0, 60)

	sent := func() uint64 { return rig.Stats{Stats: old.Stats()}.Tx().Frames }
	before := sent()
	const pause = 150 * time.Millisecond
	start := time.Now()
	r.Must(r.Control.Pause(pause))
	r.Send(out, frame)
	r.Eventually("the frame in the send ring", func() bool { return sent() > before })
	r.Must(pass(old.Frames(), next.Frames()))
	if took := time.Since(start); took < pause {
		t.Errorf("the frames have passed after %v, while the link was paused", took)
	}
	r.ReceiveUntil(wire, frame)
}

func TestAnOfferOfAnotherVersionIsRefused(t *testing.T) {
	offer := &endpoint.Exported{State: []byte(`{"version": 2}`)}
	_, err := newProcess(t, engine.ForOne()).Launch(bridge.Config{Parent: simctl.HostLink, Name: rig.TAP}, engine.Origin{Offer: offer})
	if err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v", err)
	}
}
