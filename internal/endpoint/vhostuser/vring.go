package vhostuser

import (
	"errors"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/endpoint/vhostuser/virtq"
	"github.com/rdmatap/rdmatap/internal/offload"
)

// vring is one of a guest's rings, as workers use it: one batch at a time, which holds its lock.
// It outlasts any connection.
type vring struct {
	router *router
	number ringNumber
	fault  atomic.Pointer[error]

	mu sync.Mutex
	// ring is nil unless it runs, and call unless the guest takes signals.
	ring     *virtq.Ring
	features features
	call     *file
	// batch is the ring while a batch may use it, and otherwise nil. turns is that batch's, if it took a turn.
	batch  *virtq.Ring
	turns  *turns
	header [countedHeaderLen]byte
	pieces [][]byte
}

// configure waits for the end of a batch. A ring that starts, or gets another eventfd, is signalled
// once: a signal may have gone to the former one, or have been lost in a crash.
func (v *vring) configure(ring *virtq.Ring, f features, call *file) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.fault.Load() != nil {
		ring = nil
	}
	if ring != nil && call != nil && (v.ring == nil || call != v.call) {
		v.router.signaller.signal(call.fd)
	}
	v.ring, v.features, v.call = ring, f, call
}

func (v *vring) signalAgain() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.ring != nil && v.call != nil {
		v.router.signaller.signal(v.call.fd)
	}
}

// awaitBatch returns when any that has begun has ended.
func (v *vring) awaitBatch() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.batch = nil
}

func (v *vring) begin() {
	v.mu.Lock()
	if v.batch = v.ring; v.batch == nil {
		return
	}
	if v.turns = v.router.turns.Load(); v.turns != nil && !v.turns.take(v.number) {
		v.batch, v.turns = nil, nil
		return
	}
	// That is for this goroutine only. It stays, since batches overlap.
	debug.SetPanicOnFault(true)
	defer v.survive()
	v.batch.Begin()
}

// End implements [endpoint.Writes], and ends a batch of reads too.
func (v *vring) End() {
	if v.batch != nil {
		v.publish()
	}
	if v.turns != nil {
		v.turns.give(v.number)
	}
	v.batch, v.turns = nil, nil
	v.mu.Unlock()
}

func (v *vring) publish() {
	defer v.survive()
	signal, err := v.batch.End()
	if signal && v.call != nil {
		v.router.signaller.signal(v.call.fd)
	}
	if err != nil {
		v.halt(err)
	}
}

// fail halts the ring, after it has returned the batch's good buffers.
func (v *vring) fail(cause error) {
	v.publish()
	if v.batch != nil {
		v.halt(cause)
	}
}

// take copies the next frame of a send ring, after its header. A ring that is empty or does not run gives false.
func (v *vring) take(into []byte) (n int, ok bool) {
	if v.batch == nil {
		return 0, false
	}
	defer v.survive()
	n, err := v.batch.Take(into)
	if err != nil && err != virtq.ErrEmpty { //nolint:errorlint // It is never wrapped.
		v.fail(err)
	}
	return n, err == nil
}

// askForKick returns how many buffers are available.
func (v *vring) askForKick() int {
	if v.batch == nil {
		return 0
	}
	defer v.survive()
	available, err := v.batch.AskForKick()
	if err != nil {
		v.fail(err)
	}
	return available
}

// Room implements [endpoint.Writes]. Frames must not wait for a ring that does not run.
func (v *vring) Room(length int) int {
	room := v.room(length)
	if room == 0 && v.askForKick() != 0 {
		room = v.room(length)
	}
	if v.batch == nil {
		return math.MaxInt
	}
	return room
}

func (v *vring) room(length int) int {
	if v.batch == nil {
		return 0
	}
	defer v.survive()
	room, err := v.batch.Room(countedHeaderLen+length, v.features.has(mergeableBuffers))
	if err != nil {
		v.fail(err)
	}
	return room
}

// Write implements [endpoint.Writes]. The first piece starts with the header.
func (v *vring) Write(pieces [][]byte) (errno syscall.Errno) {
	errno = syscall.EIO
	if v.batch == nil {
		return errno
	}
	header := (*offload.VirtioHeader)(pieces[0])
	if !v.features.headerForGuest(&v.header, header) {
		return endpoint.NotAgreed
	}
	frame := pieces[1:]
	if headers := pieces[0][len(header):]; len(headers) != 0 { // those of a merged frame
		v.pieces = append(append(v.pieces[:0], headers), frame...)
		frame = v.pieces
	}
	defer v.survive()
	switch err := v.batch.Put(v.header[:v.features.headerLen()], frame, v.features.has(mergeableBuffers)); {
	case err == nil:
		return 0
	case errors.Is(err, virtq.ErrEmpty):
		return endpoint.NoBuffer
	case !errors.Is(err, virtq.ErrTooShort):
		v.fail(err)
		return errno
	case header.GSOType() != offload.GSONone:
		return endpoint.NotAgreed
	}
	return endpoint.BufferTooShort
}

func (v *vring) isBlank() (blank bool) {
	v.begin()
	defer v.End()
	defer v.survive()
	return v.batch != nil && v.batch.IsBlank()
}
