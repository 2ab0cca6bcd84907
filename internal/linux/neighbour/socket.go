package neighbour

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Open returns a socket that sends on a link of the calling thread's
// namespace. It receives what passes the filter, and nothing without one.
func Open(index int, filter []unix.SockFilter) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket, which needs CAP_NET_RAW: %w", err)
	}
	address := &unix.SockaddrLinklayer{Ifindex: index}
	if filter != nil {
		// A socket for one protocol would miss what a bridge above the link takes.
		address.Protocol = binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
		err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	}
	if err := cmp.Or(err, unix.Bind(fd, address)); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("bind a packet socket: %w", err)
	}
	return os.NewFile(uintptr(fd), "packet socket"), nil
}

// Send transmits as the link's own stack would, through its qdisc and filters. It never waits.
func Send(socket *os.File, frames [][]byte) error { return send(socket, nil, frames) }

// SendOn is Send for any link of the socket's namespace.
func SendOn(socket *os.File, index int, frames [][]byte) error {
	return send(socket, &unix.SockaddrLinklayer{Ifindex: index}, frames)
}

func send(socket *os.File, to unix.Sockaddr, frames [][]byte) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		for _, frame := range frames {
			// The user's filter or a full queue may refuse a frame, as they may any other.
			if sendErr := unix.Sendto(int(fd), frame, 0, to); !errors.Is(sendErr, unix.ENOBUFS) && !errors.Is(sendErr, unix.EAGAIN) {
				err = cmp.Or(err, sendErr)
			}
		}
	})
	return cmp.Or(controlErr, err)
}

// neighbourFrames passes untagged ARP and ICMPv6, so that other traffic cannot crowd out an answer.
var neighbourFrames = []bpf.Instruction{
	bpf.LoadExtension{Num: bpf.ExtVLANTagPresent},
	bpf.JumpIf{Val: 0, SkipFalse: 6},
	bpf.LoadAbsolute{Off: etherTypeAt, Size: 2},
	bpf.JumpIf{Val: unix.ETH_P_ARP, SkipTrue: 3},
	bpf.JumpIf{Val: unix.ETH_P_IPV6, SkipFalse: 3},
	bpf.LoadAbsolute{Off: nextHeaderAt, Size: 1},
	bpf.JumpIf{Val: unix.IPPROTO_ICMPV6, SkipFalse: 1},
	bpf.RetConstant{Val: 128},
	bpf.RetConstant{Val: 0},
}

// Listen returns a socket that sends on a link of the calling thread's namespace, and
// receives the start of its ARP and ICMPv6 frames.
func Listen(index int) (*os.File, error) { return listen(index, neighbourFrames) }

// ListenForProbes returns a socket that gets the frames with a [Probe] that a link receives.
func ListenForProbes(index int) (*os.File, error) {
	return listen(index, []bpf.Instruction{
		bpf.LoadAbsolute{Off: etherTypeAt, Size: 2},
		bpf.JumpIf{Val: probeType, SkipFalse: 3},
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Val: unix.PACKET_OUTGOING, SkipTrue: 1},
		bpf.RetConstant{Val: 128},
		bpf.RetConstant{Val: 0},
	})
}

func listen(index int, program []bpf.Instruction) (*os.File, error) {
	raw, err := bpf.Assemble(program)
	if err != nil {
		return nil, err
	}
	var filter []unix.SockFilter
	for _, step := range raw {
		filter = append(filter, unix.SockFilter{Code: step.Op, Jt: step.Jt, Jf: step.Jf, K: step.K})
	}
	return Open(index, filter)
}
