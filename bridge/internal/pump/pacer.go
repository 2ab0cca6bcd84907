package pump

import (
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/internal/offload"
)

const (
	// maxFrameTime is the longest that one read may take at a NIC's rate. At
	// 1 Mbit/s, a frame of 64 KiB would leave at once and be followed by half a
	// second of silence.
	maxFrameTime = 5 * time.Millisecond
	// maxSegments is the most that one read may turn into on a shared worker. It
	// is a full frame at the smallest usual MSS; a tenant can ask for 65,000.
	maxSegments = 128
)

// pacer reads one queue of a TAP. It gives out a frame one segment at a time if
// that is too long for the NIC's rate, or too much work for one step of a shared
// worker. The zero value is ready for use.
type pacer struct {
	// These are made at the first such frame. The send ring's memory is shared,
	// so the frame cannot wait there.
	frame  []byte
	cutter *offload.Segmenter
}

func (p *pacer) pending() bool { return p.cutter != nil && p.cutter.Pending() }

// read is [TAP.Read].
func (p *pacer) read(from TAP, buffer []byte, settings *Settings, shared bool) (int, syscall.Errno) {
	if !p.pending() {
		n, errno := from.Read(buffer)
		if settings.RateOut == 0 && !shared && !settings.Finishes || errno != 0 || !p.hold(buffer[:n], settings, shared) {
			return n, errno
		}
	}
	segment := p.cutter.Next()
	n := offload.VirtioHeaderLen
	clear(buffer[:n])
	n += copy(buffer[n:], segment.Header)
	n += copy(buffer[n:], segment.Payload)
	return n, 0
}

// hold keeps what was read, and returns true, if that is to be given out in segments.
func (p *pacer) hold(read []byte, settings *Settings, shared bool) bool {
	if len(read) < offload.VirtioHeaderLen+ethernetHeader || len(read) == readSize {
		return false
	}
	header, frame := (*offload.VirtioHeader)(read), read[offload.VirtioHeaderLen:]
	if header.GSOType() == offload.GSONone && (!settings.Finishes || header.Flags()&offload.NeedsChecksum == 0) {
		return false
	}
	takesTooLong := settings.RateOut != 0 && settings.RateOut.timeFor(len(frame)) > maxFrameTime
	// Each segment of a multicast may cost a write to every sibling.
	tooManySegments := shared && (isMulticast(frame) || len(frame) > maxSegments*int(header.GSOSize()))
	if !takesTooLong && !tooManySegments && !settings.Finishes {
		return false
	}
	if p.cutter == nil {
		p.frame, p.cutter = make([]byte, readSize), offload.NewSegmenter(offload.Card{})
	}
	n := copy(p.frame, frame)
	return p.cutter.Start(*header, p.frame[:n], settings.MTU) == offload.Accepted
}

// abandon forgets the rest of the frame, and returns how many segments that was.
func (p *pacer) abandon() (segments int) {
	for ; p.pending(); segments++ {
		p.cutter.Next()
	}
	return segments
}
