package vhostuser

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/offload"
)

// router shares a guest's rings out among the endpoint's queues. The guest may have more or fewer.
type router struct {
	rings     [maxRings]*vring
	signaller *signaller
	// bell is an eventfd that wakes all queues and the device's goroutine. Nobody reads it, nor a kick: only their edges count.
	bell int
	// turns is nil except during a hand-over.
	turns atomic.Pointer[turns]
	// receive has the receive rings that run.
	receive atomic.Pointer[[]*vring]
	// sending is the link's carrier, without which nothing is read.
	sending atomic.Bool
	sources sources
	// announcements are frames of our own, which the first queue gives out.
	announcements chan []byte

	routing sync.Mutex
	queues  []*queue
	running []runningRing
}

type runningRing struct {
	*vring
	kick int
}

func newRouter() (r *router, err error) {
	r = &router{announcements: make(chan []byte, 64)}
	if r.signaller, err = openSignaller(); err != nil {
		return nil, err
	}
	if r.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return nil, fmt.Errorf("make an eventfd: %w", err)
	}
	for n := range r.rings {
		r.rings[n] = &vring{router: r, number: ringNumber(n)}
	}
	r.receive.Store(new([]*vring))
	return r, nil
}

const onEdges = unix.EPOLLIN | unix.EPOLLET

func watch(epoll, fd int, events uint32) error {
	if err := unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events}); err != nil {
		return fmt.Errorf("watch a descriptor: %w", err)
	}
	return nil
}

// unwatch must come before a close, since another process has the same open file.
func unwatch(epoll, fd int) { _ = unix.EpollCtl(epoll, unix.EPOLL_CTL_DEL, fd, nil) } // it may not be watched

var one = []byte{1, 0, 0, 0, 0, 0, 0, 0}

func (r *router) ringBell() { _, _ = unix.Write(r.bell, one) } // 2^64 writes would fill it

func (r *router) receiving() []*vring { return *r.receive.Load() }

// route replaces the rings that run.
func (r *router) route(running []runningRing) error {
	r.routing.Lock()
	defer r.routing.Unlock()
	// One may have been halted since the list was made.
	running = slices.DeleteFunc(running, func(ring runningRing) bool { return ring.fault.Load() != nil })
	if slices.Equal(running, r.running) {
		return nil
	}
	return r.reroute(running)
}

func (r *router) reroute(running []runningRing) (err error) {
	for i, q := range r.queues {
		for _, former := range r.running {
			unwatch(q.epoll, former.kick)
		}
		var send []*vring
		for _, ring := range running {
			isOurs := ring.number.pair()%len(r.queues) == i
			if ring.number.sends() && isOurs {
				send = append(send, ring.vring)
			}
			// Any worker may be waiting for a receive buffer.
			if isOurs || !ring.number.sends() {
				err = errors.Join(err, watch(q.epoll, ring.kick, onEdges))
			}
		}
		q.send.Store(&send)
	}
	var receive []*vring
	for _, ring := range running {
		if !ring.number.sends() {
			receive = append(receive, ring.vring)
		}
	}
	r.receive.Store(&receive)
	r.running = running
	r.ringBell() // frames may be waiting, for which no kick will come
	return err
}

// Linux limits the ways by which one file wakes epolls (reverse_path_check), and a front end can use them up.
var errCrowded = errors.New("too many epolls watch the front end's eventfds")

func (r *router) shedKicks() {
	r.routing.Lock()
	defer r.routing.Unlock()
	for _, ring := range r.running {
		ring.mu.Lock()
		ring.halt(errCrowded)
		ring.mu.Unlock()
	}
	_ = r.reroute(nil) // it only takes away
}

// Queues implements [endpoint.Frames].
func (r *router) Queues() (all []endpoint.Queue) {
	r.routing.Lock()
	defer r.routing.Unlock()
	for _, q := range r.queues {
		all = append(all, q)
	}
	return all
}

// AddQueues implements [endpoint.Frames]. Any send ring may get another queue.
func (r *router) AddQueues(total int) (err error) {
	r.routing.Lock()
	defer r.routing.Unlock()
	for len(r.queues) < total && err == nil {
		var q *queue
		if q, err = newQueue(r, len(r.queues)); err == nil {
			r.queues = append(r.queues, q)
		}
	}
	return errors.Join(err, r.reroute(r.running))
}

// Tunnels implements [endpoint.Frames]. A guest's are not known.
func (r *router) Tunnels() *offload.Tunnels { return nil }

// LookForTunnels implements [endpoint.Frames].
func (r *router) LookForTunnels() {}

// discardSent empties the send rings, and returns how many frames they had.
func (r *router) discardSent() (frames int) {
	for n := 1; n < maxRings; n += 2 {
		v := r.rings[n]
		v.begin()
		for limit := frames + 1024; frames < limit; frames++ {
			if _, ok := v.take(nil); !ok {
				break
			}
		}
		v.End()
	}
	return frames
}

// endTurns is for when no other process has the rings.
func (r *router) endTurns() {
	if former := r.turns.Swap(nil); former != nil {
		r.awaitBatches()
		_ = unix.Close(former.fd)
	}
}

func (r *router) awaitBatches() {
	for _, v := range r.rings {
		v.awaitBatch()
	}
}

func (r *router) closeQueues() {
	r.endTurns()
	for _, q := range r.queues {
		_ = unix.Close(q.epoll)
	}
	_ = unix.Close(r.bell)
}
