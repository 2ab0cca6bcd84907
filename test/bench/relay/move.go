package relay

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/tap"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
)

const (
	numBuffersAt, headerBytes = 10, 12
	etherTypeAt               = 12
	largestFrame              = 65550
	// A turn in one direction ends after so many frames or bytes, so that a large frame is passed on at once.
	turnFrames, turnBytes = 64, 32 << 10
)

func (r *Relay) run() error {
	for !r.stopping.Load() {
		received, inErr := r.moveIn()
		sent, outErr := r.moveOut()
		err := errors.Join(inErr, outErr)
		if err == nil && received+sent == 0 {
			err = r.sleep()
		}
		if err != nil {
			return fmt.Errorf("the guest: %w", err)
		}
	}
	return nil
}

// moveIn gives the kernel what the back end has delivered.
func (r *Relay) moveIn() (frames int, err error) {
	var sunk int64
	for bytes := 0; frames < turnFrames && bytes < turnBytes; frames++ {
		header, parts, err := r.in.Next()
		if err != nil {
			return 0, err
		}
		if parts == nil {
			break
		}
		bytes += len(parts) * len(parts[0])
		if len(parts) > tap.MaxParts {
			return 0, fmt.Errorf("a frame took %d buffers", len(parts))
		}
		start := parts[0][headerBytes:]
		// The kernel would drop it in silence, and the run would only look slow.
		if header.GSO == frontend.GSOTCP4 && binary.BigEndian.Uint16(start[etherTypeAt:]) != unix.ETH_P_IP {
			return 0, fmt.Errorf("a merged frame is not IPv4: it begins with %x", start[:etherTypeAt+2])
		}
		if traffic.IsSmallFrame(start) {
			sunk++
		} else if errno := r.link.Write(parts...); errno != 0 {
			return 0, fmt.Errorf("the kernel refused a frame that begins with %x: %w", start[:etherTypeAt+2], errno)
		}
	}
	r.sunk.Add(sunk)
	return frames, r.in.Refill()
}

// moveOut gives the back end what the kernel has sent.
func (r *Relay) moveOut() (frames int, err error) {
	r.sending.Lock()
	defer r.sending.Unlock()
	if err := r.out.Reclaim(); err != nil {
		return 0, err
	}
	bytes := 0
	read := func(buffer []byte) int {
		size := len(r.link.Read(buffer))
		clear(buffer[numBuffersAt:headerBytes]) // A TAP skips this field.
		bytes += size
		return size
	}
	for ; frames < turnFrames && bytes < turnBytes && r.out.Free() > 0; frames++ {
		added, err := r.out.AddFrom(headerBytes+largestFrame, read)
		if err != nil {
			return 0, err
		}
		if !added {
			break
		}
	}
	return frames, r.out.Publish()
}

// sleep waits for a call of the back end, or for a frame of the kernel if there is room for it.
func (r *Relay) sleep() error {
	r.sending.Lock()
	full := r.out.Free() == 0
	ready := full && !r.out.Arm()
	r.sending.Unlock()
	defer r.in.Disarm()
	if !r.in.Arm() || ready {
		return nil
	}
	events := [...]frontend.Event{r.wake, r.in.Call, r.out.Call}
	var watched [len(events) + 1]unix.PollFd
	for i, event := range events {
		watched[i] = unix.PollFd{Fd: int32(event), Events: unix.POLLIN}
	}
	watched[len(events)].Fd = -1
	if !full {
		watched[len(events)] = unix.PollFd{Fd: int32(r.link.FD), Events: unix.POLLIN}
	}
	err := poll(watched[:])
	for i, event := range events {
		if err == nil && watched[i].Revents != 0 {
			_, err = event.Take()
		}
	}
	return err
}

// Send puts frames straight on the ring, and returns how many had room.
func (r *Relay) Send(frames [][]byte) (int, error) {
	r.sending.Lock()
	defer r.sending.Unlock()
	if err := r.out.Reclaim(); err != nil {
		return 0, err
	}
	frames = frames[:min(len(frames), r.out.Free())]
	if len(frames) == 0 {
		return 0, unix.EAGAIN
	}
	for _, frame := range frames {
		if _, err := r.out.AddFrame(frontend.Header{}, frame, frontend.Layout{}); err != nil {
			return 0, err
		}
	}
	return len(frames), r.out.Publish()
}

// Sunk counts the small frames of a load that have arrived. The kernel gets none of them.
func (r *Relay) Sunk() int64 { return r.sunk.Load() }
