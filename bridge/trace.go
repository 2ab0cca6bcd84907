package bridge

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/bridge/internal/loop"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
)

// MaxTrace is the most frames of one [Bridge.Trace].
const MaxTrace = 65536

// TraceRecord is one frame as a worker saw it.
type TraceRecord struct {
	Time time.Time `json:"time"`
	// Direction is "rx", from the card, or "tx".
	Direction string `json:"direction"`
	Queue     int    `json:"queue"`
	// Length is 0 for a frame that did not fit the buffers, whose addresses are
	// unknown too.
	Length      int    `json:"length"`
	Source      string `json:"source,omitempty"`
	Destination string `json:"destination,omitempty"`
	EtherType   uint16 `json:"ether_type,omitempty"`
	// VLAN is the frame's outer tag on the wire, if it has one.
	VLAN *uint16 `json:"vlan,omitempty"`
	// SourceIP and DestinationIP are those of an IPv4, IPv6 or ARP packet.
	SourceIP      string `json:"source_ip,omitempty"`
	DestinationIP string `json:"destination_ip,omitempty"`
	// Hash is the RSS hash, if the card reported one.
	Hash *uint32 `json:"hash,omitempty"`
	// Checksum is, in rx, the card's verdict: "good" or "unverified". In tx it is
	// who fills it in: "card", "software" or "none".
	Checksum string `json:"checksum,omitempty"`
	// Offload is "merged" for a received frame that went up as one of Segments,
	// and "lso" or "segmented" for a frame that the card or the worker cut into
	// Segments. It is "sibling" for one that went straight to a TAP of its [Group].
	Offload  string `json:"offload,omitempty"`
	Segments int    `json:"segments,omitempty"`
	// Drop is a reason of [DirectionStats], if the frame was dropped.
	Drop string `json:"drop,omitempty"`
	// Data is the start of the frame, if [TraceOptions.Snap] asked for it. It is
	// a pointer so that records can be compared.
	Data *[]byte `json:"data,omitempty"`
}

// TraceOptions says what [Bridge.TraceWith] records.
type TraceOptions struct {
	// Count is the number of frames, from 1 to [MaxTrace].
	Count int
	// DropsOnly leaves out the frames that pass.
	DropsOnly bool
	// Snap is how many bytes of each frame to keep. After 64 MiB in all, frames
	// keep only their headers.
	Snap int
}

// Trace calls each for the next count frames. It returns early if each fails,
// ctx is done or the bridge ends. One trace can run at a time.
func (b *Bridge) Trace(ctx context.Context, count int, each func(TraceRecord) error) error {
	return b.TraceWith(ctx, TraceOptions{Count: count}, each)
}

// TraceWith is [Bridge.Trace] with further choices.
func (b *Bridge) TraceWith(ctx context.Context, options TraceOptions, each func(TraceRecord) error) error {
	if options.Count < 1 || options.Count > MaxTrace {
		return fmt.Errorf("a trace of %d frames: use 1 to %d", options.Count, MaxTrace)
	}
	const longestRead = 128 << 10
	snap := min(max(options.Snap, 0), longestRead)
	frames, stop, ok := b.nic.Pump().Trace(options.Count, options.DropsOnly, snap)
	if !ok {
		return errors.New("another trace is running: wait for it, or stop it")
	}
	defer stop()
	for range options.Count {
		select {
		case frame := <-frames:
			if err := each(recordOf(&frame, snap)); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		case <-b.Done():
			return loop.ErrEnded
		}
	}
	return nil
}

func recordOf(t *pump.Traced, snap int) TraceRecord {
	r := TraceRecord{
		Time: t.Time, Direction: t.Direction, Queue: t.Queue, Length: t.Length,
		Checksum: t.Checksum, Offload: t.Offload, Segments: t.Segments, Drop: t.Drop.String(),
	}
	head := t.Head[:min(t.Length, len(t.Head))]
	if snap != 0 {
		r.Data = &t.Data
		if len(t.Data) == 0 {
			r.Data = new(head[:min(len(head), snap)])
		}
	}
	if t.Hashed {
		r.Hash = &t.Hash
	}
	if t.StrippedVLAN != 0 {
		r.VLAN = &t.StrippedVLAN
	}
	r.describe(head)
	return r
}

// describe fills in what the start of a frame says.
func (r *TraceRecord) describe(head []byte) {
	const etherTypeAt, tagSize, vlanMask = 12, 4, 0x0fff
	if len(head) < etherTypeAt+2 {
		return
	}
	r.Destination, r.Source = net.HardwareAddr(head[:6]).String(), net.HardwareAddr(head[6:12]).String()
	r.EtherType = binary.BigEndian.Uint16(head[etherTypeAt:])

	kind, packet := r.EtherType, head[etherTypeAt+2:]
	for (kind == unix.ETH_P_8021Q || kind == unix.ETH_P_8021AD) && len(packet) >= tagSize {
		if r.VLAN == nil {
			r.VLAN = new(binary.BigEndian.Uint16(packet) & vlanMask)
		}
		kind, packet = binary.BigEndian.Uint16(packet[2:]), packet[tagSize:]
	}
	if at, known := addressesAt[kind]; known && len(packet) >= at.destination+at.size {
		source, _ := netip.AddrFromSlice(packet[at.source:][:at.size])
		destination, _ := netip.AddrFromSlice(packet[at.destination:][:at.size])
		r.SourceIP, r.DestinationIP = source.String(), destination.String()
	}
}

// addressesAt says where each kind of packet has its IP addresses.
var addressesAt = map[uint16]struct{ source, destination, size int }{
	unix.ETH_P_IP:   {12, 16, 4},
	unix.ETH_P_IPV6: {8, 24, 16},
	unix.ETH_P_ARP:  {14, 24, 4},
}
