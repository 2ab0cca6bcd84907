package main

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint/tap"
	stats "github.com/rdmatap/rdmatap/internal/nic"
)

// traffic plays the application on its socket, and the peer through the card.
type traffic struct {
	workload
	nic    *nic
	peer   peer
	socket int
	// warm is set once TCP's windows are open. From then on each batch must arrive whole.
	warm bool

	// batchStart is the peer's sequence number before the batch, and written ours after it.
	batchStart, written uint32
	rx, tx              stats.DirectionStats
	sink                [256 << 10]byte
}

func connect(w workload, n *nic) (t *traffic, err error) {
	const buffers = 32 << 20
	t = &traffic{workload: w, nic: n, peer: peer{tunnel: w.tunnel}}
	kind := unix.SOCK_DGRAM
	if w.protocol == tcp {
		kind = unix.SOCK_STREAM
	}
	if t.socket, err = unix.Socket(unix.AF_INET, kind|unix.SOCK_NONBLOCK, 0); err != nil {
		return nil, err
	}
	err = errors.Join(
		unix.SetsockoptInt(t.socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, buffers),
		unix.SetsockoptInt(t.socket, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, buffers),
		unix.Bind(t.socket, &unix.SockaddrInet4{Addr: [4]byte(t.peer.network().ourIP()), Port: applicationPort}))
	if w.protocol == tcp {
		err = errors.Join(err, t.accept())
	} else {
		err = errors.Join(err, unix.Connect(t.socket, &unix.SockaddrInet4{Addr: [4]byte(outer.peerIP()), Port: applicationPort}))
	}
	if w.protocol == segmentedUDP {
		err = errors.Join(err, unix.SetsockoptInt(t.socket, unix.IPPROTO_UDP, unix.UDP_SEGMENT, w.payload()))
	}
	if err != nil {
		return nil, fmt.Errorf("connect to the peer: %w", err)
	}
	return t, nil
}

// accept shakes hands straight through the TAP.
func (t *traffic) accept() (err error) {
	if err := errors.Join(unix.SetsockoptString(t.socket, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno"), unix.Listen(t.socket, 1)); err != nil {
		return err
	}
	header := make([]byte, tap.HeaderSize)
	_ = t.nic.tap.Write([][]byte{header, t.peer.segment(flagSYN, 0)}) // a failure shows in the next step
	if _, errno := t.nic.tap.Read(t.sink[:]); errno != 0 {
		return fmt.Errorf("read the answer to a SYN: %w", errno)
	}
	t.written = be.Uint32(t.sink[tap.HeaderSize+int(t.peer.network())*tunnelHeaders+transportStart+tcpSequence:]) + 1
	t.peer.sequence, t.peer.ack = 1, t.written
	_ = t.nic.tap.Write([][]byte{header, t.peer.segment(flagACK, 0)})
	t.socket, _, err = unix.Accept4(t.socket, unix.SOCK_NONBLOCK)
	return err
}

// offer gives the worker a batch, as it finds one after a rest.
func (t *traffic) offer() error {
	card := t.nic.card
	card.completeSends()
	defer card.endBatch()
	if t.out {
		return t.write()
	}
	t.batchStart = t.peer.sequence
	for range t.frames {
		if t.protocol == tcp {
			card.receive(t.peer.segment(flagACK, t.payload()), t.payload())
		} else {
			card.receive(t.peer.datagram(t.payload()), t.payload())
		}
	}
	return nil
}

// write has the application send a batch, and the peer acknowledge what has left before.
func (t *traffic) write() error {
	size := t.payload()
	switch t.protocol {
	case tcp:
		size *= t.frames
	case segmentedUDP:
		size *= fullFrames
	}
	for left := t.frames * t.payload(); left > 0; left -= size {
		if _, err := unix.Write(t.socket, ones[:size]); err != nil {
			return fmt.Errorf("write to the socket: %w", err)
		}
		t.written += uint32(size)
	}
	if t.protocol == tcp {
		t.nic.card.receive(t.peer.segment(flagACK, 0), 0)
	}
	return nil
}

// collect returns how many units of a batch have arrived.
func (t *traffic) collect() (units float64, err error) {
	var bytes int
	if t.out {
		bytes, err = t.sent()
	} else {
		bytes = t.read()
	}
	// TCP sends when it sees fit.
	if want := t.frames * t.payload(); err == nil && t.warm && bytes != want && (t.protocol != tcp || !t.out) {
		err = fmt.Errorf("%d bytes of a batch of %d have arrived", bytes, want)
	}
	return t.units(bytes), errors.Join(err, t.nic.checkDrops())
}

func (t *traffic) read() (bytes int) {
	for {
		n, err := unix.Read(t.socket, t.sink[:])
		if err != nil {
			t.peer.sequence = t.batchStart + uint32(bytes) // the rest was beyond the window
			return bytes
		}
		bytes += n
	}
}

func (t *traffic) sent() (bytes int, err error) {
	if t.protocol == tcp {
		var unsent int
		unsent, err = unix.IoctlGetInt(t.socket, unix.SIOCOUTQNSD)
		t.peer.ack = t.written - uint32(unsent)
	}
	before := t.tx.Frames
	t.tx.Frames = 0
	t.nic.counters.AddTo(&t.rx, &t.tx)
	return int(t.tx.Frames-before) * t.payload(), err
}
