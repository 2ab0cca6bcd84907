package lab

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/simctl"
)

// FrameSocket sends and receives whole Ethernet frames on one link. It receives
// all that arrives, whatever its destination, without making the link
// promiscuous, and nothing that the link sends.
type FrameSocket struct {
	file   *os.File
	buffer []byte
}

// OpenWire opens a FrameSocket on the far end of the cable.
func (l *Lab) OpenWire() (*FrameSocket, error) { return l.Far.OpenFrames(simctl.FarLink) }

// OpenFrames opens a FrameSocket on a link of the namespace.
func (n *Namespace) OpenFrames(link string) (s *FrameSocket, err error) {
	err = n.Do(func() error {
		s, err = OpenFrames(link)
		return err
	})
	return s, err
}

// OpenFrames opens a FrameSocket on a link of the calling thread's namespace.
func OpenFrames(link string) (*FrameSocket, error) {
	s := &FrameSocket{buffer: make([]byte, 1<<17)}
	if err := s.open(link); err != nil {
		return nil, fmt.Errorf("open a packet socket on %s: %w", link, err)
	}
	return s, nil
}

func (s *FrameSocket) open(link string) error {
	const bufferBytes = 64 << 20
	device, err := net.InterfaceByName(link)
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, bufferBytes) != nil {
		// In a user namespace, net.core.rmem_max is the most there is.
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, bufferBytes)
	}
	for _, option := range []int{unix.PACKET_AUXDATA, unix.PACKET_IGNORE_OUTGOING} {
		if err == nil {
			err = unix.SetsockoptInt(fd, unix.SOL_PACKET, option, 1)
		}
	}
	if err == nil {
		all := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: device.Index})
	}
	if err != nil {
		unix.Close(fd)
		return err
	}
	s.file = os.NewFile(uintptr(fd), link)
	return nil
}

// Send sends one frame. The simulator pads those under 60 bytes, as a wire does.
func (s *FrameSocket) Send(frame []byte) error {
	_, err := s.file.Write(frame)
	return err
}

// Receive returns the next frame, with its VLAN tags in place. After timeout it
// fails with os.ErrDeadlineExceeded. One goroutine may receive at a time.
func (s *FrameSocket) Receive(timeout time.Duration) ([]byte, error) {
	conn, err := s.file.SyscallConn()
	if err != nil {
		return nil, err
	}
	if err := s.file.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	var (
		ancillary           [64]byte
		size, ancillarySize int
		receiveErr          error
	)
	if err := conn.Read(func(fd uintptr) bool {
		size, ancillarySize, _, _, receiveErr = unix.Recvmsg(int(fd), s.buffer, ancillary[:], 0)
		return receiveErr != unix.EAGAIN
	}); err != nil {
		return nil, err
	}
	if receiveErr != nil {
		return nil, receiveErr
	}
	frame := slices.Clone(s.buffer[:size])
	// The kernel moves the outer tag out of the frame before any socket sees it.
	var aux unix.TpacketAuxdata
	if _, err := binary.Decode(ancillary[unix.CmsgLen(0):ancillarySize], binary.NativeEndian, &aux); err != nil {
		return nil, fmt.Errorf("read the frame's VLAN tag: %w", err)
	}
	if aux.Status&unix.TP_STATUS_VLAN_VALID != 0 {
		frame = slices.Insert(frame, 12, binary.BigEndian.AppendUint32(nil, uint32(aux.Vlan_tpid)<<16|uint32(aux.Vlan_tci))...)
	}
	return frame, nil
}

// Close closes the socket.
func (s *FrameSocket) Close() error { return s.file.Close() }
