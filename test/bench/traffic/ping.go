package traffic

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"
)

// replyLimit is when a request counts as lost.
const replyLimit = 250 * time.Millisecond

// Pinger times ICMP echoes in 64-byte frames. The far kernel answers them, so
// it takes no thread there, and works against another machine.
type Pinger struct {
	fd       int
	far      End
	id, sent uint16
	request  gopacket.SerializeBuffer
}

// NewPinger opens a socket at near.
func NewPinger(near, far End) (*Pinger, error) {
	fd, err := near.socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_ICMP)
	if err != nil {
		return nil, fmt.Errorf("open a socket for pings: %w", err)
	}
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(int64(replyLimit)))); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("limit the wait for replies: %w", err)
	}
	return &Pinger{fd: fd, far: far, id: uint16(rand.Uint32()), request: gopacket.NewSerializeBuffer()}, nil
}

// Close closes the socket.
func (p *Pinger) Close() { unix.Close(p.fd) }

// Ping makes one round trip. One that is lost takes as long as it was waited
// for, so that losing frames never improves a figure.
func (p *Pinger) Ping() (took time.Duration, answered bool, err error) {
	const typeAt, idAt, sequenceAt, icmpHeader = 0, 4, 6, 8
	p.sent++
	err = gopacket.SerializeLayers(p.request, gopacket.SerializeOptions{ComputeChecksums: true},
		&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0), Id: p.id, Seq: p.sent},
		gopacket.Payload(make([]byte, smallPayload)))
	if err != nil {
		return 0, false, fmt.Errorf("build a ping: %w", err)
	}
	start := time.Now()
	if err := unix.Sendto(p.fd, p.request.Bytes(), 0, p.far.address(0)); err != nil && !errors.Is(err, unix.ENOBUFS) {
		return 0, false, fmt.Errorf("ping %v: %w", p.far.IP, err)
	}
	var reply [128]byte
	for took < replyLimit && !answered {
		n, err := await(p.fd, reply[:])
		took = time.Since(start)
		if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return 0, false, fmt.Errorf("ping %v: %w", p.far.IP, err)
		}
		if ipHeader := 4 * int(reply[0]&0xf); n >= ipHeader+icmpHeader {
			icmp := reply[ipHeader:]
			answered = icmp[typeAt] == layers.ICMPv4TypeEchoReply &&
				binary.BigEndian.Uint16(icmp[idAt:]) == p.id && binary.BigEndian.Uint16(icmp[sequenceAt:]) == p.sent
		}
	}
	return took, answered, nil
}

// AwaitReply returns once the far end answers.
func (p *Pinger) AwaitReply(ctx context.Context) error {
	err := Await(ctx, Patience, func() (bool, error) {
		_, answered, err := p.Ping()
		return answered, err
	})
	if err != nil {
		return fmt.Errorf("%v answers no ping: %w", p.far.IP, err)
	}
	return nil
}

// BackToBack pings for so long. It returns each round trip in microseconds, and
// the share of them that was lost.
func (p *Pinger) BackToBack(ctx context.Context, duration time.Duration) (trips []float64, lost float64, err error) {
	for start := time.Now(); len(trips) == 0 || time.Since(start) < duration && ctx.Err() == nil; {
		took, answered, err := p.Ping()
		if err != nil {
			return nil, 0, err
		}
		trips = append(trips, float64(took)/float64(time.Microsecond))
		if !answered {
			lost++
		}
	}
	return trips, lost / float64(len(trips)), ctx.Err()
}
