package vhostuser

import (
	"fmt"
	"math"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/offload"
)

// queue is an [endpoint.Rings]. Its descriptor is an epoll of the kicks that concern it, so that
// stays the same while front ends come and go.
type queue struct {
	router *router
	index  int
	epoll  int
	send   atomic.Pointer[[]*vring]

	// These belong to its reader. reading is the ring that has a batch open, and tried counts those
	// that have had one since EndReads. They take turns at being first.
	reading      *vring
	first, tried int
}

func newQueue(r *router, index int) (*queue, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make an epoll: %w", err)
	}
	if err := watch(epoll, r.bell, onEdges); err != nil {
		_ = unix.Close(epoll)
		return nil, err
	}
	q := &queue{router: r, index: index, epoll: epoll}
	q.send.Store(new([]*vring))
	return q, nil
}

func (q *queue) FD() int { return q.epoll }

// Read fills the buffer if the frame is too long for it.
func (q *queue) Read(buffer []byte) (int, syscall.Errno) {
	for {
		if v := q.reading; v != nil {
			start := offload.VirtioHeaderLen - v.features.headerLen()
			if n, ok := v.take(buffer[start:]); ok {
				return q.finish(buffer[:start+n], v.features)
			}
			v.End()
			q.reading = nil
		}
		send := *q.send.Load()
		switch {
		case !q.router.sending.Load():
			return 0, syscall.EAGAIN
		case q.hasAnnouncement():
			select {
			case frame := <-q.router.announcements:
				clear(buffer[:offload.VirtioHeaderLen])
				return offload.VirtioHeaderLen + copy(buffer[offload.VirtioHeaderLen:], frame), 0
			default:
				continue
			}
		case q.tried >= len(send):
			return 0, syscall.EAGAIN
		}
		q.reading = send[(q.first+q.tried)%len(send)]
		q.tried++
		q.reading.begin()
	}
}

func (q *queue) hasAnnouncement() bool { return q.index == 0 && len(q.router.announcements) != 0 }

// finish works on our own copy, which the guest cannot change any more.
func (q *queue) finish(read []byte, f features) (int, syscall.Errno) {
	const addressesLen = 12
	if len(read) < offload.VirtioHeaderLen+addressesLen {
		return len(read), 0
	}
	if !f.widenHeader((*offload.VirtioHeader)(read), len(read)-offload.VirtioHeaderLen) {
		return 0, syscall.EINVAL
	}
	if q.router.sources.hear([6]byte(read[offload.VirtioHeaderLen+6:])) {
		q.router.ringBell()
	}
	return len(read), 0
}

func (q *queue) EndReads() {
	if q.reading != nil {
		q.reading.End()
	}
	q.reading, q.first, q.tried = nil, (q.first+q.tried)&math.MaxInt32, 0
}

func (q *queue) AskForSignal() (waiting bool) {
	if !q.router.sending.Load() {
		return false
	}
	for _, v := range *q.send.Load() {
		v.begin()
		waiting = v.askForKick() != 0 || waiting
		v.End()
	}
	return waiting || q.hasAnnouncement()
}

func (q *queue) ShedSignals() { q.router.shedKicks() }

func (q *queue) BeginWrites(index int) endpoint.Writes {
	receive := q.router.receiving()
	if len(receive) == 0 {
		return nowhere{}
	}
	v := receive[index%len(receive)]
	v.begin()
	return v
}

func (q *queue) Write(pieces [][]byte) syscall.Errno {
	batch := q.BeginWrites(q.index)
	defer batch.End()
	return batch.Write(pieces)
}

// nowhere takes the writes while no ring runs.
type nowhere struct{}

func (nowhere) Room(int) int                 { return math.MaxInt }
func (nowhere) Write([][]byte) syscall.Errno { return syscall.EIO }
func (nowhere) End()                         {}
