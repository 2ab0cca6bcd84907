package driver

import (
	"encoding/binary"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/test/rig"
)

// offloader sends frames on the TAP as a protocol stack would leave them to a
// device with offloads: uncut, and with only the pseudo-header summed.
type offloader struct {
	*port
	socket *os.File
}

func (p *port) offloader() offloader {
	p.t.Helper()
	o := offloader{port: p}
	p.Must(p.Host.Do(func() error {
		link, err := net.InterfaceByName(rig.TAP)
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		o.socket = os.NewFile(uintptr(fd), rig.TAP)
		p.t.Cleanup(func() { _ = o.socket.Close() })
		if err := unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1); err != nil {
			return err
		}
		return unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: link.Index})
	}))
	return o
}

// virtioHeader is struct virtio_net_hdr.
type virtioHeader struct {
	Flags, GSOType                                       uint8
	HeaderLength, GSOSize, ChecksumStart, ChecksumOffset uint16
}

// send returns the frames that must reach the wire for it.
func (o offloader) send(f flow, payload []byte, size int) [][]byte {
	o.t.Helper()
	f.outbound = true
	frame := f.frame(0, 0, payload)
	f.seed(frame)

	header := virtioHeader{
		Flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, HeaderLength: uint16(f.headerLength()),
		ChecksumStart: uint16(f.transportOffset()), ChecksumOffset: uint16(f.checksumOffset() - f.transportOffset()),
	}
	if len(payload) > size {
		header.GSOType, header.GSOSize = unix.VIRTIO_NET_HDR_GSO_TCPV4, uint16(size)
		if f.ipv6 {
			header.GSOType = unix.VIRTIO_NET_HDR_GSO_TCPV6
		}
	}
	message, err := binary.Append(nil, binary.NativeEndian, header)
	o.Must(err)
	_, err = o.socket.Write(append(message, frame...))
	o.Must(err)
	return f.segments(payload, size)
}

// carry expects the wire to get what a sender without offloads would have sent.
func (o offloader) carry(f flow, payload []byte, size int) {
	o.t.Helper()
	o.expect(o.wire, o.send(f, payload, size)...)
}

// expectMerged fails unless the TAP's next frame holds all of payload, behind
// the flow's headers.
func (p *port) expectMerged(f flow, payload []byte) {
	p.t.Helper()
	got, want := p.read(p.tap, 1)[0], f.frame(0, 0, payload)
	if len(got) == len(want) {
		copy(want[f.checksumOffset():][:2], got[f.checksumOffset():]) // it is left unfinished
	}
	p.compare("the merged frame", got, want)
}
