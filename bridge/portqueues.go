package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/mlx5"
)

// portQueues are the queues that the NICs of a port have in common: the device context
// with its send rings and their workers, and any rings for multicast.
type portQueues struct {
	profile engine.Profile
	// open opens the device afresh, and deviceEvent is told of the device's events.
	open        func(mlx5.Config) (card.Queues, error)
	deviceEvent func()
	users       []*nicQueues
	siblings    pump.Switch

	send      *slot
	multicast receiveQueues
	// hasMulticastRule is set while the multicast rings have their rule.
	hasMulticastRule bool
	// wanted is the shape of the send queues, which is nil while no NIC has asked for
	// any, and made that of the present ones.
	wanted, made *portShape
}

type portShape struct {
	send    mlx5.Config
	workers crewShape
}

func (s *portShape) equal(other *portShape) bool {
	return other != nil && s.send == other.send && s.workers.equal(other.workers)
}

func newPortQueues(profile engine.Profile, crews *crews, log *eventlog.Log, wake func()) *portQueues {
	q := &portQueues{profile: profile, send: newSlot(crews, log, wake)}
	q.multicast = receiveQueues{slot: newSlot(crews, log, wake), send: q.send}
	q.multicast.newRings = func(set *queueSet) func() {
		q.multicast.addRings(set, func(hardware *pump.Hardware, scratch *pump.Scratch) *pump.Ring {
			return pump.NewMulticastRing(hardware, scratch, &q.siblings)
		})
		return func() {}
	}
	return q
}

// join adds a user, and returns the worker that has the fewest.
func (q *portQueues) join(user *nicQueues) (firstWorker int) {
	loads := make([]int, max(q.profile.Workers, 1))
	for _, other := range q.users {
		loads[other.firstWorker]++
	}
	q.users = append(q.users, user)
	return slices.Index(loads, slices.Min(loads))
}

func (q *portQueues) leave(user *nicQueues) {
	q.users = slices.DeleteFunc(q.users, func(other *nicQueues) bool { return other == user })
	q.updateEchoes()
}

// reshape fits the wanted shapes to the users as they are now. It is called only when
// one comes or changes, so that the end of a NIC costs the others no new queues.
func (q *portQueues) reshape() {
	var configs []mlx5.Config
	var workers crewShape
	for _, user := range q.users {
		if user.workers != nil {
			configs, workers = append(configs, user.wanted), *user.workers
		}
	}
	q.wanted = nil
	if len(configs) != 0 {
		q.wanted, q.multicast.wanted = &portShape{sendShape(configs), workers}, multicastShape(configs, workers.count)
	}
	q.send.forgetFailures()
	q.multicast.forgetFailures()
}

// repair replaces the queues that are missing, have failed or have the wrong shape. The
// NICs' own rings follow in their rounds.
func (q *portQueues) repair(parentMTU int) error {
	if err := cmp.Or(q.send.noteFailure(), q.multicast.noteFailure()); err != nil || q.wanted == nil || len(q.users) == 0 {
		return err
	}
	if !q.send.serving() || !q.wanted.equal(q.made) {
		if err := q.send.attempt(q.replaceSend, q.replaceAll); err != nil {
			return err
		}
	}
	maxFrame := mlx5.LargestFrame(parentMTU)
	if !q.profile.SharedMulticast || !q.multicast.observe().Needed(maxFrame) {
		return nil
	}
	old := q.multicast.set
	err := q.multicast.renew(maxFrame, mlx5.Filter{Multicast: q.hasMulticastRule}, q.dropMulticast)
	q.updateEchoes()
	if err == nil && old != nil && old.failed && old.context == q.send.set {
		for _, user := range q.users {
			user.counters.rebuilds.Add(1)
		}
	}
	return err
}

// steerMulticast gives the multicast rings their rule, or takes it away.
func (q *portQueues) steerMulticast(on bool) error {
	if q.multicast.set == nil || q.hasMulticastRule == on {
		return nil
	}
	err := q.multicast.steer(mlx5.Filter{Multicast: on})
	if err == nil {
		q.hasMulticastRule = on
	}
	return err
}

func (q *portQueues) dropMulticast() {
	q.multicast.empty()
	q.hasMulticastRule = false
}

func (q *portQueues) replaceSend() error {
	crew, err := q.send.crews.hold(q.wanted.workers)
	if unpinned := q.wanted.workers; err != nil && len(unpinned.cpus) != 0 { // a CPU may have gone offline
		q.send.log.Failure("running unpinned", err)
		unpinned.cpus = nil
		crew, err = q.send.crews.hold(unpinned)
	}
	if err != nil {
		return err
	}
	config := q.wanted.send
	config.Queues, config.CPUs = crew.count, crew.cpusFrom(0, crew.count)
	opened, err := q.open(config)
	if err != nil {
		q.send.crews.release(crew)
		return fmt.Errorf("make new queues: %w", err)
	}
	fresh, old := newQueueSet(opened, crew, 0), q.send.set
	for _, hardware := range fresh.hardware(q.send.log, q.send.wake) {
		fresh.senders = append(fresh.senders, pump.NewSender(hardware))
	}
	go fresh.forwardEvents(q.deviceEvent)
	q.send.set, q.made = fresh, q.wanted
	q.updateEchoes()
	err = fresh.run()
	for _, user := range q.users {
		err = errors.Join(err, user.startReaders())
		user.wake()
	}
	q.send.retire(old)
	return err
}

// replaceAll is for a memlock limit that has no room for a second set of send queues.
// The memory of the first goes only with all that is in its context.
func (q *portQueues) replaceAll() error {
	if q.send.serving() {
		return q.send.lastErr
	}
	q.drop()
	return q.replaceSend()
}

// drop ends all queues on the port. The result is ready once the last are destroyed.
func (q *portQueues) drop() <-chan error {
	for _, user := range q.users {
		user.drop()
	}
	q.dropMulticast()
	return q.send.empty()
}

// loseDevice is drop, after which new queues come at once and count as a reopening.
func (q *portQueues) loseDevice() <-chan error {
	for _, user := range q.users {
		user.lostDevice, user.lastErr = user.lostDevice || user.set != nil, nil
	}
	q.send.forgetFailures()
	q.multicast.forgetFailures()
	return q.drop()
}

// modes says whether any NIC has a rule for multicast, and whether any is promiscuous.
type modes struct{ multicast, promiscuous bool }

func (q *portQueues) modes() (m modes) {
	for _, user := range q.users {
		m = modes{m.multicast || user.installed.Multicast, m.promiscuous || user.installed.Promiscuous}
	}
	return m
}

// updateSwitch shows the workers which NIC gets which frames.
func (q *portQueues) updateSwitch() {
	members := make([]*pump.Member, 0, len(q.users))
	for _, user := range q.users {
		if user.member != nil {
			members = append(members, user.member)
		}
	}
	q.siblings.Set(members, q.send.crews.onEachWorker)
	q.updateEchoes()
}

// updateEchoes tells the workers whether the card may bring them the frames of siblings.
func (q *portQueues) updateEchoes() {
	hearsUs := func(set *queueSet) bool { return set != nil && set.context != q.send.set }
	q.siblings.Echoes.Store(hearsUs(q.multicast.set) || slices.ContainsFunc(q.users, func(user *nicQueues) bool { return user.aside || hearsUs(user.set) }))
}
