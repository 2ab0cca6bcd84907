package nic

import (
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
)

const (
	// sendWord is where a doorbell record counts posted blocks.
	sendWord = 4
	// DoorbellPatience is how long a running owner may take between writing a
	// doorbell record and the register.
	DoorbellPatience = 3 * time.Second
)

// SQ is a send queue. The host posts WQEs by counting their blocks in the record
// and then writing to a doorbell register.
type SQ struct {
	Owner     *Owner
	Number    simctl.QueueNumber
	UserIndex uint32
	PD        PD
	Domain    Domain
	CQ        *CQ
	// Ring has Blocks blocks, a power of two. Record is the doorbell record.
	Ring, Record Memory
	Blocks       uint32
	// InsertsVLAN lets a WQE ask for a VLAN tag.
	InsertsVLAN bool
	// TakesHints lets a WQE use the software parser. It is allow_swp.
	TakesHints bool
	// SharedRegister says that another queue's doorbell may have hidden this one's.
	SharedRegister bool
	// Affinity may be nil outside a bond.
	Affinity *Affinity
	// NoLink puts the queue on a port without a cable.
	NoLink bool
	// Unready, if set, names the state of a QP in which posting is a violation.
	Unready string
	// Extension, if set, executes the WQEs whose opcode is not one of Ethernet's.
	Extension func(wqe []byte) Syndrome
	// NoFrames hands all opcodes but NOP to Extension: the queue is not for Ethernet.
	NoFrames bool
	// OnFatal, if set, reports a failure that no CQE announces.
	OnFatal func()
	simctl.SendCounters

	serial             uint64
	state              State
	stalled, scheduled bool
	// consumed counts finished blocks, and known those posted at the last doorbell.
	consumed, known uint16
	// lastHead is the first 8 bytes of the last WQE, and rung the last two
	// doorbells, which a front end may see out of order.
	lastHead uint64
	rung     [2]uint64
	// signalled is the index of a WQE that gets a CQE without asking, if hasSignal.
	signalled uint16
	hasSignal bool
	// anomaly is what the audit last found wrong, and anomalySince when it first did.
	anomaly      anomaly
	anomalySince time.Time
}

// AddSQ puts a queue in service, in state Reset.
func (c *Card) AddSQ(q *SQ) {
	q.serial = c.nextSerial()
	c.sendQueues[q] = struct{}{}
}

// RemoveSQ undoes AddSQ.
func (c *Card) RemoveSQ(q *SQ) {
	delete(c.sendQueues, q)
	q.state, q.known = Reset, q.consumed
	q.Ring, q.Record, q.Extension, q.OnFatal = nil, nil, nil, nil
	c.destroyed.addSQ(q)
}

// State returns the queue's state.
func (q *SQ) State() State { return q.state }

// Signal has the WQE at index completed even if it does not ask for that in the
// ring. The copy of a WQE that follows a doorbell (BlueFlame) may ask instead.
func (q *SQ) Signal(index uint16) { q.signalled, q.hasSignal = index, true }

// SetSQState changes the state of a queue. Reset empties its ring.
func (c *Card) SetSQState(q *SQ, next State) {
	if next == Reset && q.state != Reset {
		q.consumed, q.known, q.stalled, q.lastHead, q.rung, q.anomaly = 0, 0, false, 0, [2]uint64{}, anomaly{}
		q.Resets++
	}
	q.state = next
	if next == Failed {
		c.ReadRecord(q)
	}
}

// Doorbell is a write to the queue's register, read as a big-endian number. As
// on a card, nothing is sent without one.
func (c *Card) Doorbell(q *SQ, value uint64) {
	q.rung = [2]uint64{q.rung[1], value}
	q.Doorbells++
	if q.state == Reset {
		c.Reject(q, 0, simctl.BadState, "posted in state RESET")
	}
	c.ReadRecord(q)
}

// ReadRecord has the card learn what is posted, as a doorbell does.
func (c *Card) ReadRecord(q *SQ) {
	if q.state == Reset || q.Owner.Dead {
		return
	}
	posted := uint16(loadRecord(q.Record, sendWord))
	if ahead := uint32(posted - q.consumed); ahead > q.Blocks {
		if !q.CQ.gotBadCQE {
			c.Violate(q.Owner, simctl.BadRecord, "send queue %#x has %d blocks, but its record is %d ahead", q.Number, q.Blocks, ahead)
		}
		q.state = Failed
		return
	}
	q.known = posted
	c.schedule(q)
}

func (q *SQ) hasWork() bool { return q.consumed != q.known && !q.stalled && !q.Owner.Dead }

func (c *Card) schedule(q *SQ) {
	if !q.scheduled && q.hasWork() {
		q.scheduled, c.sending = true, append(c.sending, q)
	}
}

// serveSendQueues gives a turn to each queue that has work.
func (c *Card) serveSendQueues() (worked bool) {
	kept := c.sending[:0]
	for _, q := range c.sending {
		if c.execute(q, wqeBudget) {
			worked = true
		}
		q.scheduled = q.hasWork()
		if q.scheduled {
			kept = append(kept, q)
		}
	}
	clear(c.sending[len(kept):])
	c.sending = kept
	if len(kept) == 0 || !worked {
		c.sendTunnelRun()
	}
	return worked
}

// execute does up to budget WQEs, and reports whether there were any.
func (c *Card) execute(q *SQ, budget int) (worked bool) {
	for ; budget > 0 && q.hasWork(); budget-- {
		if c.Paused() && q.needsWire() {
			break
		}
		if q.state == Ready && c.strikes(simctl.SendStall, q.Owner, q.Number) {
			q.stalled = true
			break
		}
		c.executeNext(q)
		worked = true
	}
	return worked
}

// needsWire reports whether the next WQE would send frames.
func (q *SQ) needsWire() bool {
	block := q.Ring.Bytes(uint64(uint32(q.consumed)&(q.Blocks-1))*BlockBytes, BlockBytes)
	return q.state == Ready && !q.NoFrames && block != nil && sendsFrames(block[wqeOpcode])
}

// Drain executes at once all that the doorbell has been rung for.
func (c *Card) Drain(q *SQ) {
	c.execute(q, int(q.Blocks))
	c.flushRuns()
}

// Settle finishes a queue's work before its state changes. The owner is not posting
// to it now, so any anomaly that is left is a violation.
func (c *Card) Settle(q *SQ) {
	c.Drain(q)
	c.reportAnomaly(q, q.findAnomaly())
}

// anomaly is a mismatch between a queue's record and its doorbell. A correct owner
// passes through one only briefly.
type anomaly struct {
	kind   simctl.ViolationKind
	posted uint16
}

func (q *SQ) findAnomaly() anomaly {
	if q.state != Ready || q.stalled || q.Owner.Dead {
		return anomaly{}
	}
	switch posted := uint16(loadRecord(q.Record, sendWord)); {
	case posted != q.known:
		return anomaly{simctl.UnrungDoorbell, posted}
	case q.consumed == posted && q.lastHead != 0 && !q.SharedRegister && !slices.Contains(q.rung[:], q.lastHead):
		return anomaly{simctl.WrongDoorbell, posted}
	}
	return anomaly{}
}

func (c *Card) reportAnomaly(q *SQ, s anomaly) {
	switch s.kind {
	case simctl.UnrungDoorbell:
		c.Reject(q, 0, s.kind, "the record is at %d, but the register was not written after it", s.posted)
	case simctl.WrongDoorbell:
		c.Reject(q, 0, s.kind, "the register got %#x, but the last WQE starts with %#x", q.rung, q.lastHead)
	}
}

// auditDoorbell turns an anomaly that has lasted into a violation.
func (c *Card) auditDoorbell(q *SQ, now time.Time) {
	if s := q.findAnomaly(); s != q.anomaly || s.kind != "" && q.Owner.Stopped != nil && q.Owner.Stopped() {
		q.anomaly, q.anomalySince = s, now
	} else if now.Sub(q.anomalySince) > DoorbellPatience {
		c.reportAnomaly(q, s)
		q.anomalySince = now
	}
}
