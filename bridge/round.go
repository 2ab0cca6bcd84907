package bridge

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

const retrying = "cannot apply a change; trying again"

// touch asks for a round that also looks at what a reading of the link does not show.
func (b *Bridge) touch() {
	b.link.touched.Store(true)
	b.wake()
}

// neighbourhoodChanged matters to a guard at home, whose TAP's addresses are among the
// host's, and to a private one.
func (b *Bridge) neighbourhoodChanged() {
	if b.tenant.guarded() && (!b.link.Foreign || b.spec.Private) {
		b.wake()
	}
}

func (b *Bridge) macClaimed() {
	if b.tenant.former.Any() {
		b.wake()
	}
}

func (b *Bridge) needsRound() bool {
	return b.macs.needPolling() || b.tenant.former.Any() || b.link.needsPolling() || b.queues.set != nil && b.queues.set.err() != nil
}

// converge runs a round, and schedules another if it fails.
func (b *Bridge) converge() {
	if !b.phase.active() {
		return
	}
	_, err := b.runRound(false)
	if errors.Is(err, endpoint.ErrGone) {
		b.log.Info("the TAP was deleted; cleaning up")
		b.end(closed)
		return
	}
	if err != nil && !errors.Is(err, mlx5.ErrGone) { // the port has told of its loss
		b.log.Failure(retrying, err)
	}
	b.roundRetry.after(err)
}

// runRound brings the card, the workers and the TAP in line with the Spec and with what
// is observed. A step that fails does not hold up the others, except in a trial.
func (b *Bridge) runRound(trial bool) (plan policy.Plan, err error) {
	touched := b.link.touched.Swap(false)
	b.frontEnd.observe()
	askedSince, looking := b.looks.start()
	if looking && b.link.detail == netlinkwatch.Everything {
		_ = b.link.read() // if this fails, the frames that wait for it are dropped
	}
	if err := b.link.record(b.link.tap.Latest()); err != nil {
		return plan, err
	}
	if touched || looking {
		b.groups.read(askedSince)
	}
	if looking {
		time.AfterFunc(syncDelay, b.readGroupsAgain)
	}
	observeErr := b.observe()
	w, settings := world{b, trial}, b.settings(trial)
	plan, err = policy.Round(settings, w)
	if b.phase == running && (!trial || !plan.Unmet) {
		b.link.askedMTU = 0
		err = errors.Join(err, b.link.maintain(b.port.cable.Mbps, touched), b.queues.growTAP())
		b.addresses.route(b.link, b.spec, b.port.segments)
		if b.link.arriving && b.link.Up {
			b.link.arriving = false
			b.addresses.announce()
		}
		b.followMoves()
		b.offerAsWitness()
	}
	if touched {
		b.link.readOffloads()
	}
	err = errors.Join(observeErr, err, b.port.syncModes())
	if errors.Is(err, mlx5.ErrGone) {
		b.port.lose(err)
		plan = policy.Decide(settings, w.Observe())
	}
	b.frontEnd.awaitMAC(b.macs.refused[b.macs.pinned])
	if !b.tenant.waits {
		b.looks.Finish()
	}
	b.publish(&plan, err)
	return plan, err
}

func (b *Bridge) readGroupsAgain() {
	_ = b.call(func() error { // it fails only for a NIC that has ended
		if b.groups.read(0) {
			b.wake()
		}
		return nil
	})
}

// observe reads what only this NIC's round needs.
func (b *Bridge) observe() error {
	var err error
	if b.port.attached() {
		err = b.observeOnPort()
	}
	err = errors.Join(err, b.tenant.observe(b.spec))
	b.macs.recheck()
	return err
}

func (b *Bridge) observeOnPort() error {
	// The parent may have been raised a moment before the TAP.
	if b.link.MTU > b.port.parentLink.MTU {
		b.port.readMTU()
	}
	err := errors.Join(b.queues.noteFailure(), b.link.observeAbove(b.port.parent, b.spec), b.port.queryCable())
	// A joining NIC would take its predecessor's frames for another machine's.
	if b.phase == running {
		b.link.observeSpeakers(b.wake)
	}
	return err
}

func (b *Bridge) settings(trial bool) policy.Settings {
	s := policy.Settings{
		Trust: b.spec.Trust, PinnedMAC: b.macs.pinned, AllowedMACs: b.tenant.allowed.MACs,
		MaxFrame: b.spec.MaxFrame, AskedMTU: b.link.askedMTU, Offload: !b.spec.NoOffload, Trial: trial,
		Aside: b.macs.aside, Inherited: b.macs.inherited, Arriving: b.link.arriving,
	}
	if s.Socket = b.spec.IsSocket(); s.Socket { // nobody else can change its MTU
		s.AskedMTU = cmp.Or(b.spec.MTU, b.port.parentLink.MTU)
	}
	if b.phase == joining {
		s.HandsOff, s.PinnedMAC, s.KeepClaimed = true, b.link.given.MAC, []mlx5.MAC{b.macs.pinned}
	}
	return s
}

// world implements policy.World: it shows a NIC to package policy, and hands the steps
// that are decided there to their owners.
type world struct {
	*Bridge
	trial bool
}

func (w world) Observe() policy.Observation {
	p, l, q, facts := w.port, w.link, w.queues, w.link.tap.Facts()
	return policy.Observation{
		TAP: l.State, TAPErr: l.staleErr, Looped: l.looped, Given: l.given,
		TAPQueues: facts.Descriptors, Steered: facts.Steered, Guests: l.guests, Elsewhere: l.elsewhere,
		Attached: p.attached(), Parent: p.parentLink, Linked: p.linked(),
		Queues: q.observe(), Installed: q.installed, RulesInDoubt: q.rulesInDoubt, LacksMulticast: q.lacksSharedMulticast(),
		Claimed: w.macs.claimed, Refused: w.macs.refused,
	}
}

func (w world) Decided(plan *policy.Plan) {
	w.link.given.MTU, w.maxFrame = plan.MTU, plan.MaxFrame
	if q := w.queues; q.claimed != nil || plan.Steer != nil && plan.Steer.Promiscuous {
		q.claimed = q.claimed.With(w.macs.claimed)
	}
	// The workers get a new Spec's trust and rates only once the card has taken its queues.
	if !w.trial || plan.NewQueues == 0 || w.queues.set == nil {
		w.queues.configure(w.pumpSettings())
	}
}

// pumpSettings is what the workers need to know.
func (w world) pumpSettings() pump.Settings {
	s, l, granted := &w.spec, w.link, w.link.tap.Facts().Features
	// Linux's GRO leaves alone the frames of a link with an XDP program
	// (netif_elide_gro), and merges UDP only on request (udp_gro_receive).
	merge := !s.NoOffload && !s.KeepFCS && l.GRO && !l.XDP
	settings := pump.Settings{
		MAC: l.MAC, Private: s.Private, Looped: l.looped, MTU: w.port.parentLink.MTU, MaxFrame: w.maxFrame,
		Offload: !s.NoOffload, RateIn: pump.Rate(s.MaxRateIn), RateOut: pump.Rate(s.MaxRateOut), Speakers: l.speakers,
		Claimed: w.queues.claimed,
		Merging: offload.Merging{TCP: merge, UDP: merge && l.UDPGROForwarding && granted.USO, MaxSize: l.GROMaxSize, MaxSizeIPv4: l.GROIPv4MaxSize},
	}
	if s.IsSocket() {
		settings.MTU, settings.Finishes = min(settings.MTU, cmp.Or(s.MTU, settings.MTU)), s.NoOffload
	}
	if merge && granted.Tunnel {
		settings.Tunnels = w.queues.tap
	}
	if s.Trust == nic.TrustOff {
		settings.MAC = w.settings(false).PinnedMAC
	}
	// Until the card has taken a new VLAN, frames leave on the one that they arrive on.
	shape := w.queues.wanted
	if w.queues.set != nil {
		shape = *w.queues.made
	}
	if settings.VLAN = shape.VLAN; shape.KeepFCS {
		const fcs = 4
		settings.MaxFrame, settings.FCSLength = settings.MaxFrame+fcs, fcs
	}
	settings.Guard = w.tenant.rulesFor(settings.MAC, policy.MACsOf(w.queues.installed), shape.VLAN)
	settings.FollowsMACs = w.tenant.level == nic.GuardOn || w.tenant.keptApartByMAC() && len(w.tenant.allowed.MACs) != 0
	settings.Interest = w.groups.interestUnder(settings.Guard)
	return settings
}

func (w world) NewQueues(maxFrame int, filter mlx5.Filter) error {
	renewed, err := w.queues.renew(maxFrame, filter)
	if renewed && !w.trial {
		w.counters.recovered(w.queues.lostDevice)
		w.log.Info("running on new queues", zap.String("device", w.port.location.Device), zap.String("parent", w.port.location.Interface))
	}
	w.queues.lostDevice = w.queues.lostDevice && !renewed
	return errors.Join(err, w.port.queryCable())
}

func (w world) Claim(mac mlx5.MAC) {
	if err := w.macs.claim(mac); err != nil {
		w.macs.refused[mac] = err
	}
	// Private siblings must know a MAC before its first frame.
	w.tenant.enter()
	_ = w.port.refreshNeighbourhood() // the round's observation has told of any error
}

// Steer also lets the frames into the card, so that no NIC gets carrier before it can receive ARP.
func (w world) Steer(filter mlx5.Filter) error {
	if err := w.queues.steer(filter); err != nil {
		return err
	}
	return w.port.syncModes()
}

func (w world) Release(mac mlx5.MAC) error {
	err := w.macs.release(mac)
	if w.macs.placeProblem() != nil { // its new MAC gets the place before the round tells of a problem
		err = errors.Join(err, w.port.sharePlaces())
	}
	w.tenant.enter()
	if slices.Contains(w.link.elsewhere, mac) {
		w.port.wake() // a sibling may be waiting for it
	}
	return err
}

func (w world) SetMAC(mac mlx5.MAC) error {
	isNew := w.link.given.MAC != mac
	err := w.link.setMAC(mac)
	if err == nil && isNew && w.link.Up && w.link.given.Carrier {
		w.addresses.announce()
	}
	return err
}

func (w world) SetMTU(mtu int) error {
	hadNoIPv6 := w.link.given.SetUp && w.link.MTU < nic.MinIPv6MTU
	err := w.link.setMTU(mtu, w.port.parentLink.MTU)
	if hadNoIPv6 && w.link.MTU >= nic.MinIPv6MTU {
		w.addresses.restoreIPv6()
	}
	return err
}

func (w world) SetOffload(on bool) error { return w.link.setOffload(on) }
func (w world) SetQueueLength() error    { return w.link.setQueueLength() }

func (w world) SetUp() error {
	if err := w.link.setUp(); err != nil {
		return err
	}
	return w.queues.resume()
}

func (w world) SetCarrier(on bool) error {
	if err := w.link.tap.SetCarrier(on); err != nil || on == w.link.given.Carrier {
		return err
	}
	w.link.given.Carrier = on
	if on && w.link.Up {
		w.addresses.announce()
	}
	w.log.Carrier(on, w.port.cable.Mbps)
	_ = w.link.read() // if this fails, the link event causes another reading
	return nil
}
