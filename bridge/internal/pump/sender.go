package pump

import (
	"errors"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/worker"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Sender is one send ring, shared by the readers of one worker. They do all its work: as
// a task of that worker it only takes the interrupt that wakes them when there is room again.
type Sender struct {
	hardware *Hardware
	watchdog watchdog

	// segmenter holds the frame in hand, which outlasts a step if the ring
	// fills. If held is set, packet is its next piece. The frame is owner's.
	segmenter *offload.Segmenter
	packet    *mlx5.Packet
	held      bool
	owner     *Reader

	// runs is a circle that says whose the pending packets are, so that a reset
	// can count them. oldest and newest run freely.
	runs           []run
	oldest, newest int
	// contested is for how many more packets the ring counts as shared.
	contested int
	// posted counts all the packets that the ring has been given.
	posted Mark
}

const (
	// fairPending is how many packets one reader may have in a ring that others
	// use too. The card sends in order, so all of them wait behind those.
	fairPending = maxSendBatch
	// contestPackets is for how long after a change of reader that limit holds.
	contestPackets = 8192
)

// run is consecutive packets of one reader, of which each makes so many frames on the wire.
type run struct {
	reader              *Reader
	packets, framesEach int
}

// NewSender returns the sender of a queue.
func NewSender(hardware *Hardware) *Sender {
	f := hardware.Features
	card := offload.Card{Checksum: f.Checksum, MaxLSOPayload: f.MaxLSOPayload, MaxLSOHeader: f.MaxLSOHeader, UDP: f.UDPLSO, Tunnels: f.TunnelLSO}
	return &Sender{
		hardware:  hardware,
		segmenter: offload.NewSegmenter(card),
		runs:      make([]run, f.TxQueueSize),
	}
}

// Signal implements [worker.Task].
func (s *Sender) Signal() worker.Signal { return s.hardware.signal() }

// Wake implements [worker.Task].
func (s *Sender) Wake() bool { return s.hardware.wake() }

// Step implements [worker.Task].
func (s *Sender) Step() worker.Load { return worker.Load{} }

// Park implements [worker.Task].
func (s *Sender) Park() time.Duration { return worker.UntilSignal }

func (s *Sender) run(position int) *run { return &s.runs[position&(len(s.runs)-1)] }

// takeFor notes whose frame the segmenter has been given.
func (s *Sender) takeFor(r *Reader) {
	if s.owner != nil && s.owner != r && s.owner.queue.NIC != r.queue.NIC {
		s.contested = contestPackets
	}
	s.owner = r
}

// hasRoomFor reports whether a reader is within its share of the ring.
func (s *Sender) hasRoomFor(r *Reader) bool { return s.contested == 0 || r.pending < fairPending }

// holding reports whether a frame has been read and not wholly queued.
func (s *Sender) holding() bool { return s.held || s.segmenter.Pending() }

// next returns the next piece of the frame in hand, without using it up.
func (s *Sender) next() *mlx5.Packet {
	if !s.held {
		s.packet, s.held = (*mlx5.Packet)(s.segmenter.Next()), true
	}
	return s.packet
}

// post queues what remains of the frame in hand, and returns how many packets that made.
func (s *Sender) post() (packets int, err error) {
	singles := 0
	for s.holding() {
		err = s.hardware.Card.Send(s.next())
		if err != nil {
			break
		}
		s.held = false
		packets++
		if s.packet.MSS == 0 {
			singles++
		} else {
			s.note(1, s.framesOfPacket())
		}
	}
	if packets == 0 {
		return 0, err
	}
	if singles != 0 {
		s.note(singles, 1)
	}
	s.posted += Mark(packets)
	s.owner.pending += packets
	s.contested = max(s.contested-packets, 0)
	return packets, err
}

// note adds packets of the frame in hand to the runs.
func (s *Sender) note(packets, framesEach int) {
	latest := s.run(s.newest - 1)
	if s.oldest == s.newest || latest.reader != s.owner || latest.framesEach != framesEach {
		latest = s.run(s.newest)
		*latest = run{s.owner, 0, framesEach}
		s.newest++
	}
	latest.packets += packets
}

// framesOfPacket returns how many frames the latest piece makes on the wire. Only
// the first piece of a frame can be for LSO.
func (s *Sender) framesOfPacket() int {
	if s.packet.MSS == 0 {
		return 1
	}
	return s.segmenter.Segments() - s.segmenter.Left()
}

// reclaim frees what the card has sent.
func (s *Sender) reclaim() error {
	card := s.hardware.Card
	sent, err := card.Reclaim()
	for left := sent; left > 0 && s.oldest != s.newest; {
		oldest := s.run(s.oldest)
		done := min(left, oldest.packets)
		oldest.packets -= done
		oldest.reader.pending -= done
		left -= done
		if oldest.packets == 0 {
			oldest.reader = nil
			s.oldest++
		}
	}
	if err == nil && s.watchdog.expired(card.Pending(), sent) {
		return errSendsStalled
	}
	return err
}

// reset answers an error of the ring, which the reader of a queue has met.
func (s *Sender) reset(cause error, met *Queue) {
	if s.oldest != s.newest {
		met = &s.run(s.oldest).reader.queue // the first request that did not complete is the one that failed
	}
	if !s.hardware.recover("resetting a send ring", cause, met.NIC.log, s.hardware.Card.ResetSend) {
		return
	}
	s.watchdog = watchdog{}
	s.losePending()
	if errors.Is(cause, errSendsStalled) {
		met.Counters.WatchdogResets.Add(1)
	} else {
		met.Counters.SendResets.Add(1)
	}
}

func (s *Sender) losePending() {
	for ; s.oldest != s.newest; s.oldest++ {
		lost := s.run(s.oldest)
		lost.reader.queue.Counters.tx.drops[DropRingReset].Add(uint64(lost.packets * lost.framesEach))
		lost.reader.pending, lost.reader = 0, nil
	}
}

// settle takes one step toward an empty ring, and reports whether more are of use.
func (s *Sender) settle() (busy bool) {
	if s.hardware.broken || s.reclaim() != nil {
		return false
	}
	if _, err := s.post(); err != nil && !errors.Is(err, mlx5.ErrFull) {
		return false
	}
	return s.hardware.Card.Flush() == nil && s.hardware.Card.Pending() != 0
}

// Finish gives a sender without readers until the deadline to send what it
// holds, and counts the rest as lost. Any one goroutine may call it.
func (s *Sender) Finish(deadline time.Time) {
	for s.settle() && time.Now().Before(deadline) {
		time.Sleep(100 * time.Microsecond)
	}
	_ = s.reclaim() // a ring that has failed may still tell of earlier sends
	s.losePending()
	if s.holding() {
		s.next()
		s.owner.queue.Counters.tx.drops[DropRingReset].Add(uint64(s.framesOfPacket() + s.segmenter.Left()))
	}
}
