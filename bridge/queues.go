package bridge

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// nicQueues owns the way of a NIC's frames: its receive rings with their rules, and the
// readers that empty its TAP into the port's send rings.
type nicQueues struct {
	receiveQueues
	port     *portQueues
	tap      endpoint.Frames
	pump     *pump.NIC
	counters *counters

	// workers are those that the NIC's Spec asks for. It is nil before the first Spec.
	workers *crewShape
	// defaultQueues is the card's default. tapQueues, unless 0, is all that the TAP can have.
	defaultQueues, tapQueues int

	readers  readers
	member   *pump.Member
	interest *pump.Interest
	claimed  *pump.MACSet

	// installed is what the rules pass, and rulesInDoubt is set after a failed change of them.
	installed    mlx5.Filter
	rulesInDoubt bool
	// lostDevice is set from the loss of the device until there are queues again.
	lostDevice bool
}

func newNICQueues(port *portQueues, tap endpoint.Frames, counters *counters, log *eventlog.Log, wake func()) *nicQueues {
	q := &nicQueues{port: port, tap: tap, pump: pump.NewNIC(log, &port.siblings, wake), counters: counters}
	q.receiveQueues = receiveQueues{slot: newSlot(port.send.crews, log, wake), send: port.send, newRings: q.newRings}
	q.firstWorker = port.join(q)
	return q
}

// want takes the shapes that a Spec asks for, and reports whether they differ from the former.
func (q *nicQueues) want(s nic.Spec) (changed bool, unwant func()) {
	profile, config := q.port.profile, q.port.profile.CardConfig(s)
	config.Queues = cmp.Or(config.Queues, q.tapQueues)
	workers := crewShape{
		count: cmp.Or(profile.Workers, config.Queues, q.defaultQueues, mlx5.DefaultQueues),
		cpus:  slices.Concat(profile.CPUs, s.CPUs), busyPoll: profile.BusyPoll || s.BusyPoll,
	}
	set := func(config mlx5.Config, workers *crewShape) {
		q.wanted, q.workers = config, workers
		q.forgetFailures()
		q.port.reshape()
	}
	formerConfig, formerWorkers := q.wanted, q.workers
	if changed = formerWorkers == nil || config != formerConfig || !workers.equal(*formerWorkers); changed {
		set(config, &workers)
	}
	return changed, func() { set(formerConfig, formerWorkers) }
}

func (q *nicQueues) newRings(set *queueSet) (adopt func()) {
	queues := q.pumpQueues(set.Features().Queues)
	q.addRings(set, func(hardware *pump.Hardware, scratch *pump.Scratch) *pump.Ring {
		return pump.NewRing(hardware, scratch, queues[hardware.Index])
	})
	set.drops = &dropAccount{total: &q.counters.card}
	return func() { q.counters.use(queues) }
}

// pumpQueues describes count queues for the data path. If the TAP has fewer, several
// share one of the TAP's.
func (q *nicQueues) pumpQueues(count int) []pump.Queue {
	taps := q.tap.Queues()
	queues := make([]pump.Queue, count)
	for i := range queues {
		queues[i] = pump.Queue{NIC: q.pump, Index: i, TAP: taps[i%len(taps)], Counters: q.counters.of(i)}
		queues[i].Rings, _ = queues[i].TAP.(endpoint.Rings)
	}
	return queues
}

// hasOwnMulticast reports whether such queues receive multicast themselves. They do if the
// port has no rings for it, or if they keep the FCS, which those do not.
func (q *nicQueues) hasOwnMulticast(shape mlx5.Config) bool {
	return !q.port.profile.SharedMulticast || shape.KeepFCS
}

func (q *nicQueues) lacksSharedMulticast() bool {
	return q.set != nil && !q.hasOwnMulticast(*q.made) && !q.port.hasMulticastRule
}

// ownPart returns the part of a filter that the rules of such queues must pass.
func (q *nicQueues) ownPart(filter mlx5.Filter, shape mlx5.Config) mlx5.Filter {
	filter.Multicast = filter.Multicast && q.hasOwnMulticast(shape)
	return filter
}

// renew makes new queues if it can now, and reports whether it has.
func (q *nicQueues) renew(maxFrame int, filter mlx5.Filter) (renewed bool, err error) {
	old := q.set
	err = q.receiveQueues.renew(maxFrame, q.ownPart(filter, q.wanted), func() { q.drop() })
	if q.set == old || q.set == nil {
		return false, err
	}
	q.noteInstalled(filter)
	q.rulesInDoubt = err != nil
	return true, errors.Join(err, q.startReaders())
}

// resume lets the frames in that have waited for the TAP to be set up.
func (q *nicQueues) resume() error {
	q.paused = false
	if q.set == nil {
		return nil
	}
	q.noteInstalled(q.installed)
	return q.set.run()
}

func (q *nicQueues) steer(filter mlx5.Filter) error {
	if err := q.receiveQueues.steer(q.ownPart(filter, *q.made)); err != nil {
		q.rulesInDoubt = true
		return err
	}
	q.noteInstalled(filter)
	return nil
}

// noteInstalled records the rules that the queues have, also for the NIC's siblings.
func (q *nicQueues) noteInstalled(filter mlx5.Filter) {
	if q.set != nil && !policy.SameFilter(filter, q.installed) {
		q.log.Debug("the rules changed", func() []zap.Field { return []zap.Field{zap.Strings("rules", q.set.Rules())} })
	}
	q.installed, q.rulesInDoubt = filter, false
	q.noteCounting()
	q.updateMember()
}

// noteCounting is for a change of the rules, whose counters then have to be read again.
func (q *nicQueues) noteCounting() {
	drops := &q.counters.card
	drops.dropping.Store(len(q.installed.Drop) != 0)
	drops.exactAt.Store(nil)
	if q.set != nil {
		drops.uncounted.Store(q.set.Features().Uncounted)
	}
}

func (q *nicQueues) updateMember() {
	former := q.member
	q.member = nil
	if q.set != nil && !q.paused {
		q.member = &pump.Member{
			Queues: q.pumpQueues(len(q.set.rings)), Filter: q.installed, VLAN: q.made.VLAN, Interest: q.interest, OwnMulticast: q.hasOwnMulticast(*q.made),
		}
	}
	if q.member != nil || former != nil {
		q.port.updateSwitch()
	}
}

// configure gives the workers their settings. With a new interest the NIC gets what it has missed.
func (q *nicQueues) configure(s pump.Settings) {
	q.pump.Configure(s)
	if s.Interest == q.interest {
		return
	}
	q.interest = s.Interest
	q.updateMember()
	if q.member == nil || !q.member.OwnMulticast {
		return
	}
	for i, ring := range q.set.rings {
		q.set.thread(i).Do(ring.CatchUp)
	}
}

// growTAP gives the TAP a queue for each of the card's, where it can have more.
// It never takes one away, since that would drop the frames in it.
func (q *nicQueues) growTAP() error {
	if q.set == nil || len(q.set.rings) <= len(q.tap.Queues()) {
		return nil
	}
	// Both ways of steering scale a hash, so a flow can only move to a later queue.
	q.readers.stopFrom(1)
	if _, isSocket := q.tap.(endpoint.Socket); isSocket { // a guest's ring may move to any
		q.readers.stopFrom(0)
	}
	err := q.tap.AddQueues(len(q.set.rings))
	if errors.Is(err, endpoint.ErrFixedQueues) {
		return q.readers.resume()
	}
	q.readers.stopFrom(0)
	return errors.Join(err, q.set.failOn(q.readers.start(q.newReaders(), true)))
}

// startReaders has every queue of the TAP read into a send ring of the port, in place
// of any earlier readers.
func (q *nicQueues) startReaders() error {
	q.readers.stopFrom(0)
	if q.set == nil {
		return nil
	}
	return q.set.failOn(q.readers.start(q.newReaders(), false))
}

func (q *nicQueues) newReaders() (all []reader) {
	send := q.send.set
	if send == nil || q.aside {
		return nil
	}
	queues := q.pumpQueues(len(q.set.rings))
	for i, tapQueue := range q.tap.Queues() {
		queue, index := queues[i%len(queues)], (q.firstWorker+i%len(queues))%len(send.senders)
		queue.TAP = tapQueue
		queue.Rings, _ = tapQueue.(endpoint.Rings)
		all = append(all, reader{pump.NewReader(queue, q.readers.backlog(i), send.senders[index], send.thread(index).scratch), send, index, queue.Rings})
	}
	return all
}

// yield leaves the NIC's frames to another process, once all that this one has are delivered
// or sent. The TAP is read for as long as can be, and stopped is called when that ends.
func (q *nicQueues) yield(stopped func()) {
	q.receiveQueues.yield()
	q.readers.stopFrom(0)
	stopped()
	q.readers.flush(sendPatience)
	q.readers.forget()
	q.crews.awaitSpreaders(spreadingPause, func(s *pump.Spreader) bool { return !s.Holds(q.pump) })
	q.port.updateEchoes()
}

// take is the reverse of yield.
func (q *nicQueues) take() error {
	q.aside = false
	readersErr, rulesErr := q.startReaders(), q.receiveQueues.take()
	q.rulesInDoubt = q.rulesInDoubt || rulesErr != nil
	q.noteCounting()
	q.port.updateEchoes()
	return errors.Join(readersErr, rulesErr)
}

// drop leaves the NIC without queues or rules. The result says how their destruction has ended.
func (q *nicQueues) drop() <-chan error {
	q.readers.stopFrom(0)
	q.readers.all = nil
	old := q.set
	q.set = nil
	q.noteInstalled(mlx5.Filter{})
	return q.retire(old)
}

// close is drop for good. It first sends what has been read from the TAP.
func (q *nicQueues) close(why ending) <-chan error {
	const flushLimit = 20 * time.Millisecond // the loop's other NICs wait
	if why == replaced && !q.aside {
		q.yield(func() {})
	} else if why == replaced && q.port.multicast.aside { // no more is coming
		q.crews.awaitSpreaders(time.Second, (*pump.Spreader).Idle)
	}
	q.readers.stopFrom(0)
	q.readers.flush(flushLimit)
	for _, backlog := range q.readers.backlogs { // a NIC without queues has no reader to flush them
		backlog.Close(q.pump)
	}
	q.forgetFailures()
	destroyed := q.drop()
	q.port.leave(q)
	// A worker may be in the middle of a round in which it writes to this TAP.
	q.crews.awaitRounds()
	return destroyed
}

// describe fills in the fields of a status that a NIC has only while it has queues.
func (q *nicQueues) describe(s *nic.Status) (receive, send mlx5.Features) {
	receive, send = q.set.Features(), q.send.set.Features()
	s.Attached, s.Firmware, s.Mode = true, receive.Firmware, receive.Mode.String()
	s.Queues, s.RxQueueSize, s.TxQueueSize = receive.Queues, receive.RxQueueSize, send.TxQueueSize
	s.RSS = strings.FieldsFunc(receive.RSS.String(), func(r rune) bool { return r == ',' })
	s.VLAN, s.PinnedBytes, s.Rules = int(q.made.VLAN), receive.PinnedBytes, q.set.Rules()
	if q.port.profile.Workers == 0 { // the workers are its own, and so are their send rings
		s.PinnedBytes += send.PinnedBytes
	}
	if shared := q.port.multicast.set; shared != nil && q.installed.Multicast && !q.hasOwnMulticast(*q.made) {
		s.Rules = append(s.Rules, shared.Rules()...)
	}
	s.Fallbacks = slices.Concat(receive.Fallbacks, policy.LeftOut(send.Fallbacks, receive.Fallbacks))
	if receive.Mode == mlx5.ModeVerbs && send.Mode != mlx5.ModeVerbs {
		s.Fallbacks = append(s.Fallbacks, "sending in dv mode: the port's send rings are shared, and not all its NICs ask for ibv")
	}
	if shared := q.port.made.send; shared.NoUDPLSO && !q.made.NoUDPLSO || shared.NoTunnelLSO && !q.made.NoTunnelLSO {
		s.Fallbacks = append(s.Fallbacks, "segmenting UDP or tunnels in software: the port's send rings are shared, and were made while another NIC asked for that")
	}
	return receive, send
}
