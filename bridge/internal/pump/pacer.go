package pump

import (
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/internal/offload"
)

// maxFrameTime is the longest that one read may take at a NIC's rate. At
// 1 Mbit/s, a frame of 64 KiB would leave at once and be followed by half a
// second of silence.
const maxFrameTime = 5 * time.Millisecond

// Pacer reads one queue of a TAP, and gives out a frame that is too long for
// the NIC's rate one segment at a time. The zero value is ready for use.
type Pacer struct {
	// These are made at the first such frame. The send ring's memory is shared,
	// so the frame cannot wait there.
	frame  []byte
	cutter *offload.Segmenter
}

func (p *Pacer) pending() bool { return p.cutter != nil && p.cutter.Pending() }

// read is [TAP.Read].
func (p *Pacer) read(from TAP, buffer []byte, settings *Settings) (int, syscall.Errno) {
	if !p.pending() {
		n, errno := from.Read(buffer)
		if settings.RateOut == 0 || errno != 0 || !p.hold(buffer[:n], settings) {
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

// hold takes up what was read if it is to be spread out.
func (p *Pacer) hold(read []byte, settings *Settings) bool {
	if len(read) < offload.VirtioHeaderLen || len(read) == readSize || settings.RateOut.timeFor(len(read)) <= maxFrameTime {
		return false
	}
	header := offload.VirtioHeader(read)
	if header.GSOType() == offload.GSONone {
		return false
	}
	if p.cutter == nil {
		p.frame, p.cutter = make([]byte, readSize), offload.NewSegmenter(offload.Card{})
	}
	n := copy(p.frame, read[offload.VirtioHeaderLen:])
	return p.cutter.Start(header, p.frame[:n], settings.MTU) == offload.Accepted
}
