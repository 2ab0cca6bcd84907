package traffic

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"
)

const (
	// smallPayload makes a frame of 64 bytes, with its frame check sequence.
	smallPayload = 18
	// fullPayload fills an MTU of 1500, and segments of them one UDP send.
	fullPayload, segments = 1472, 44
)

// Frames sends 64-byte UDP frames that no forwarder can merge, to each of so many
// flows in turn. They go through the receiver's whole stack, and are counted by
// a socket whose filter discards them, which takes no thread.
func Frames(from, to End, flows int) (Load, error) {
	frames, err := smallFrames(from, to, flows)
	if err != nil {
		return nil, err
	}
	p, err := newWindowedLoad(from, to, unix.AF_PACKET, unix.SOCK_RAW)
	if err != nil {
		return nil, err
	}
	all, next := messagesOf(frames), 0
	p.send = func() (int64, error) {
		var (
			n   int
			err error
		)
		if end := min(next+batch, len(all)); from.Rings != nil {
			n, err = from.Rings.Send(frames[next:end])
		} else {
			n, err = transfer(unix.SYS_SENDMMSG, p.source, all[next:end])
		}
		next = (next + n) % len(all)
		return int64(n), err
	}
	var (
		last  uint32
		total int64
	)
	p.collect = func() (int64, error) {
		now, err := discarded(p.sink)
		total, last = total+int64(now-last), now
		return total, err
	}
	if to.Rings != nil {
		earlier := to.Rings.Sunk()
		p.collect = func() (int64, error) { return to.Rings.Sunk() - earlier, nil }
	}
	discard := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	if from.LongQueue {
		err = unix.SetsockoptInt(p.source, unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1)
	}
	return p.start(to, errors.Join(err,
		unix.Bind(p.source, &unix.SockaddrLinklayer{Ifindex: from.Index}),
		unix.SetsockoptSockFprog(p.sink, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &discard)))
}

// IsSmallFrame reports whether a frame has the size, protocol and port of those that [Frames] sends.
func IsSmallFrame(frame []byte) bool {
	const protocolAt, portAt, payloadAt = 23, 36, 42
	return len(frame) == payloadAt+smallPayload && frame[protocolAt] == unix.IPPROTO_UDP && binary.BigEndian.Uint16(frame[portAt:]) == sinkPort
}

// smallFrames returns a cycle of frames. Those that follow each other in a flow
// differ in their TTL, so merging them would change them.
func smallFrames(from, to End, flows int) ([][]byte, error) {
	const firstPort = 10000
	frames := make([][]byte, 2*flows*((batch+flows-1)/flows))
	for i := range frames {
		ip := &layers.IPv4{
			Version: 4, Id: uint16(i / flows), TTL: uint8(64 - i/flows%2), Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolUDP,
			SrcIP: from.IP.AsSlice(), DstIP: to.IP.AsSlice(),
		}
		udp := &layers.UDP{SrcPort: layers.UDPPort(firstPort + i%flows), DstPort: sinkPort}
		buffer := gopacket.NewSerializeBuffer()
		err := errors.Join(udp.SetNetworkLayerForChecksum(ip),
			gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
				&layers.Ethernet{SrcMAC: from.MAC, DstMAC: to.MAC, EthernetType: layers.EthernetTypeIPv4},
				ip, udp, gopacket.Payload(make([]byte, smallPayload))))
		if err != nil {
			return nil, fmt.Errorf("build a frame: %w", err)
		}
		frames[i] = buffer.Bytes()
	}
	return frames, nil
}

// UDP sends full datagrams in one flow the way QUIC stacks do: the sender uses
// UDP_SEGMENT, and the receiver UDP_GRO.
func UDP(from, to End) (Load, error) {
	p, err := newWindowedLoad(from, to, unix.AF_INET, unix.SOCK_DGRAM)
	if err != nil {
		return nil, err
	}
	p.unit = fullPayload
	payload := make([]byte, segments*fullPayload)
	p.send = func() (int64, error) {
		if _, err := unix.Write(p.source, payload); err != nil {
			return 0, err
		}
		return segments, nil
	}
	// One buffer for all, as for a reader that is done with each before the next.
	buffers, buffer := make([][]byte, batch), make([]byte, 1<<16)
	for i := range buffers {
		buffers[i] = buffer
	}
	received, total := messagesOf(buffers), int64(0)
	p.collect = func() (int64, error) {
		n, err := transfer(unix.SYS_RECVMMSG, p.sink, received)
		for _, m := range received[:n] {
			total += int64(m.length / fullPayload)
		}
		if errors.Is(err, unix.EAGAIN) {
			err = nil
		}
		return total, err
	}
	return p.start(to, errors.Join(
		unix.Connect(p.source, to.address(sinkPort)),
		unix.SetsockoptInt(p.source, unix.SOL_UDP, unix.UDP_SEGMENT, fullPayload),
		unix.SetsockoptInt(p.sink, unix.SOL_UDP, unix.UDP_GRO, 1)))
}
