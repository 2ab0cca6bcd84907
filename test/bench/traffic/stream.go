package traffic

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Stream is a TCP connection that carries one burst at a time. No call waits, so
// its user decides when each end works.
type Stream struct {
	// Inbound says that the far end sends.
	Inbound          bool
	sender, receiver int
	burst, received  []byte
}

// Only the burst limits what is under way, however long an end is kept waiting.
// Nor may frames that DPDK's GRO reorders be taken for lost.
var streamSettings = map[string]string{
	"tcp_slow_start_after_idle": "0", "tcp_early_retrans": "0", "tcp_no_metrics_save": "1", "tcp_sack": "0", "tcp_reordering": "300",
}

const (
	// streamWindow, in segments, also keeps TCP's estimate of the rate high. By that it sizes its frames.
	streamWindow = 1 << 16
	// streamTimeout is the shortest wait for an ACK, in milliseconds.
	streamTimeout = 10_000
	// largeFrame is the most payload that fits 64 KiB behind any headers of TCP's.
	largeFrame = 1<<16 - 350
)

// OpenStream connects two ends. A burst is as much as fills that many frames of 64 KiB.
func OpenStream(near, far End, inbound bool, frames int) (_ *Stream, err error) {
	from, to := near, far
	if inbound {
		from, to = far, near
	}
	if err := errors.Join(Introduce(from, to), from.prepareStream(to), to.prepareStream(from)); err != nil {
		return nil, fmt.Errorf("set up TCP: %w", err)
	}
	s := &Stream{Inbound: inbound, sender: -1, receiver: -1}
	if err := s.connect(from, to); err != nil {
		s.Close()
		return nil, fmt.Errorf("connect to %v: %w", to.IP, err)
	}
	mss, err := unix.GetsockoptInt(s.sender, unix.IPPROTO_TCP, unix.TCP_MAXSEG)
	if err == nil {
		s.burst = make([]byte, largeFrame/mss*mss*frames)
		s.received = make([]byte, 0, len(s.burst))
		_, _ = rand.NewChaCha8([32]byte{}).Read(s.burst)
		// A receiver that waits for this much acknowledges as one that keeps reading does.
		err = unix.SetsockoptInt(s.receiver, unix.SOL_SOCKET, unix.SO_RCVLOWAT, 2*len(s.burst))
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("size the burst: %w", err)
	}
	return s, nil
}

// Introduce tells two ends each other's MAC for good, so that they send no ARP.
func Introduce(a, b End) error {
	tell := func(e, peer End) error {
		return e.Namespace.Do(func() error {
			return netlink.NeighSet(&netlink.Neigh{LinkIndex: e.Index, IP: peer.IP.AsSlice(), HardwareAddr: peer.MAC, State: netlink.NUD_PERMANENT})
		})
	}
	return errors.Join(tell(a, b), tell(b, a))
}

func (e End) prepareStream(peer End) error {
	return e.Namespace.Do(func() (err error) {
		for name, value := range streamSettings {
			err = errors.Join(err, os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0))
		}
		return errors.Join(err,
			netlink.RouteReplace(&netlink.Route{
				LinkIndex: e.Index, Dst: &net.IPNet{IP: peer.IP.AsSlice(), Mask: net.CIDRMask(32, 32)}, Scope: netlink.SCOPE_LINK,
				InitCwnd: streamWindow, InitRwnd: streamWindow, RtoMin: streamTimeout, RtoMinLock: true,
			}))
	})
}

func (s *Stream) connect(from, to End) error {
	listener, err := to.socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(listener)
	s.sender, err = from.socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	err = errors.Join(enlarge(listener, unix.SO_RCVBUFFORCE, unix.SO_RCVBUF), enlarge(s.sender, unix.SO_SNDBUFFORCE, unix.SO_SNDBUF),
		unix.SetsockoptInt(s.sender, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), unix.SetsockoptLinger(s.sender, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}),
		unix.SetsockoptInt(s.sender, unix.IPPROTO_TCP, unix.TCP_SYNCNT, 3),
		unix.Bind(listener, to.address(0)), unix.Listen(listener, 1))
	address, nameErr := unix.Getsockname(listener)
	if err := errors.Join(err, nameErr); err != nil {
		return err
	}
	if err := unix.Connect(s.sender, address); err != nil {
		return err
	}
	s.receiver, _, err = unix.Accept4(listener, unix.SOCK_CLOEXEC)
	return err
}

// BurstBytes is the payload of one burst.
func (s *Stream) BurstBytes() int { return len(s.burst) }

// Send writes a burst.
func (s *Stream) Send() error {
	s.received = s.received[:0]
	if n, err := unix.SendmsgN(s.sender, s.burst, nil, nil, unix.MSG_DONTWAIT); n != len(s.burst) {
		return errors.Join(fmt.Errorf("the socket took %d bytes of %d", n, len(s.burst)), err)
	}
	return nil
}

// Receive reads what has come of the burst.
func (s *Stream) Receive() error {
	n, _, err := unix.Recvfrom(s.receiver, s.received[len(s.received):len(s.burst)], unix.MSG_DONTWAIT)
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("read a burst: %w", err)
	}
	s.received = s.received[:len(s.received)+max(n, 0)]
	return nil
}

// Arrived reports whether all of the burst has been read.
func (s *Stream) Arrived() bool { return len(s.received) == len(s.burst) }

// Verify fails if the burst has changed on its way.
func (s *Stream) Verify() error {
	if !bytes.Equal(s.received, s.burst) {
		return errors.New("a burst arrived damaged")
	}
	return nil
}

// Segments is what TCP has counted, in frames of the cable.
type Segments struct {
	// FromFar includes ACKs. UnderWay is the data that has been sent and has not arrived.
	FromFar, UnderWay, Resent uint32
}

// Segments asks both sockets.
func (s *Stream) Segments() (Segments, error) {
	sender, senderErr := unix.GetsockoptTCPInfo(s.sender, unix.IPPROTO_TCP, unix.TCP_INFO)
	receiver, receiverErr := unix.GetsockoptTCPInfo(s.receiver, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err := errors.Join(senderErr, receiverErr); err != nil {
		return Segments{}, fmt.Errorf("read TCP's counters: %w", err)
	}
	far := receiver
	if s.Inbound {
		far = sender
	}
	return Segments{FromFar: far.Segs_out, UnderWay: sender.Data_segs_out - receiver.Data_segs_in, Resent: sender.Total_retrans}, nil
}

// Close resets the connection.
func (s *Stream) Close() {
	unix.Close(s.sender)
	unix.Close(s.receiver)
}
