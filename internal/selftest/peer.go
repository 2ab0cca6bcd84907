package selftest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
	"github.com/rdmatap/rdmatap/internal/reach"
	"github.com/rdmatap/rdmatap/mlx5"
)

// An ARP frame for IPv4 over Ethernet (RFC 826).
const (
	arpOperation = 20
	arpSenderIP  = 28
	arpLength    = 42

	arpReply = 2
)

const (
	peerPatience = time.Second
	probesPerMAC = 4
)

// arpProbe has no sender address, so no cache learns anything from it (RFC 5227).
func (t *Test) arpProbe(from mlx5.MAC) []byte {
	return padded(neighbour.ARPRequest(from[:], netip.IPv4Unspecified(), t.peer))
}

// isAnswer leaves out answers from this side of the wire, and broadcast ones,
// which do not show that unicast finds its way back.
func (t *Test) isAnswer(frame []byte, to mlx5.MAC) bool {
	if len(frame) < arpLength {
		return false
	}
	source := mlx5.MAC(frame[6:])
	return mlx5.MAC(frame) == to && source != t.mac && !slices.Contains(t.listed, source) &&
		be.Uint16(frame[12:]) == unix.ETH_P_ARP && be.Uint16(frame[arpOperation:]) == arpReply &&
		bytes.HasPrefix(frame[arpSenderIP:], t.peer.AsSlice())
}

// ask sends a few probes, until one is answered.
func (t *Test) ask(send func() error, answered func() (bool, error)) (bool, error) {
	patience := max(t.patience, peerPatience)
	for range probesPerMAC {
		if err := send(); err != nil {
			return false, err
		}
		if ok, err := poll(patience/probesPerMAC, answered); ok || err != nil {
			return ok, err
		}
	}
	return false, nil
}

// askPeer asks as the host first. That tells a wire that refuses new MACs from a
// peer that is not there, and shows a switch no new MAC in vain.
func (t *Test) askPeer() (string, error) {
	config, err := t.bestConfig()
	if err != nil {
		return "", err
	}
	config.Queues = 0 // With the default queues ARP must pass a rule that hashes IP addresses.
	return t.onPort(config, func(port *mlx5.Port) (string, error) {
		answered, err := t.askAsHost()
		if err != nil {
			return "", fmt.Errorf("ask through %q: %w", t.Location.Interface, err)
		}
		if !answered {
			return "", fmt.Errorf("%s does not answer even the port's own MAC; name a neighbour on its untagged network", t.peer)
		}
		mac := reach.RandomMAC()
		if answered, err = t.askAs(mac, port); errors.Is(err, mlx5.ErrNoPlace) {
			return "", untestable(err.Error())
		}
		if err == nil && !answered {
			err = avoidable{fmt.Errorf("%s answers the port's own MAC but not %s: a VF's spoof check, a cloud or the switch allows no other",
				t.peer, net.HardwareAddr(mac[:])), "--mac parent"}
		}
		return fmt.Sprintf("%s answered the new MAC %s", t.peer, net.HardwareAddr(mac[:])), err
	})
}

// askAsHost goes through the kernel, and only reads copies of the host's frames.
func (t *Test) askAsHost() (bool, error) {
	socket, err := neighbour.Listen(t.Location.Index)
	if err != nil {
		return false, err
	}
	defer socket.Close()
	return t.ask(func() error { return neighbour.Send(socket, [][]byte{t.arpProbe(t.mac)}) }, func() (bool, error) {
		var frame [arpLength]byte
		_ = socket.SetReadDeadline(time.Now().Add(10 * time.Millisecond)) // It fails only once closed.
		for {
			if n, err := socket.Read(frame[:]); errors.Is(err, os.ErrDeadlineExceeded) {
				return false, nil
			} else if err != nil || t.isAnswer(frame[:n], t.mac) {
				return err == nil, err
			}
		}
	})
}

// askAs goes through the rings, with the MAC registered and steered as `up` does it.
func (t *Test) askAs(mac mlx5.MAC, port *mlx5.Port) (answered bool, err error) {
	filter := mlx5.Filter{Unicast: []mlx5.MAC{mac}}
	registration, err := t.Location.Register(filter)
	if err != nil {
		return false, err
	}
	defer registration.Close()
	if err := port.Steer(filter); err != nil {
		return false, err
	}
	queues := port.Queues()
	return t.ask(func() error {
		if err := queues[0].Send(&mlx5.Packet{Header: t.arpProbe(mac)}); err != nil {
			return err
		}
		return queues[0].Flush()
	}, func() (bool, error) {
		if _, err := queues[0].Reclaim(); err != nil {
			return false, fmt.Errorf("sending: %w", err)
		}
		err := drain(queues, func(_ int, frame mlx5.Frame) error {
			answered = answered || t.isAnswer(frame.Data, mac)
			return nil
		})
		return answered, err
	})
}
