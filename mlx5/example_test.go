package mlx5_test

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/mlx5"
)

var (
	ownMAC = mlx5.MAC{0x02, 0, 0, 0, 0, 0x10}
	ownIP  = net.IP{192, 0, 2, 10}
	peerIP = net.IP{192, 0, 2, 2}
	// patience is how long the peer is asked.
	patience = 20 * time.Second
)

// This takes a MAC address of its own on the port mlx0, and asks for a peer's by
// ARP. It prints a line such as "192.0.2.2 is at 02:00:00:00:00:02", and needs CAP_NET_RAW.
func Example() {
	location, err := mlx5.Find("mlx0")
	if err != nil {
		log.Fatal(err)
	}
	port, err := mlx5.Open(location, mlx5.Config{Queues: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer port.Close()

	// Both steps are needed. Register makes the card accept frames for the address,
	// and Steer sends them to our queue in place of the host's.
	filter := mlx5.Filter{Unicast: []mlx5.MAC{ownMAC}}
	registration, err := location.Register(filter)
	if err != nil {
		log.Fatal(err)
	}
	defer registration.Close()
	if err := port.Steer(filter); err != nil {
		log.Fatal(err)
	}

	// The kernel tells the card of a new address a moment later, so the first answer may be lost.
	for start := time.Now(); time.Since(start) < patience; {
		peerMAC, err := askForPeer(port.Queues()[0])
		if err != nil {
			log.Fatal(err)
		}
		if peerMAC != nil {
			fmt.Println(peerIP, "is at", peerMAC)
			return
		}
	}
	fmt.Println(peerIP, "does not answer")
}

// askForPeer sends one ARP request. It returns nil if no answer comes within a second;
// a later one stays in the queue for the next call.
func askForPeer(queue *mlx5.Queue) (net.HardwareAddr, error) {
	broadcast, etherTypeARP := bytes.Repeat([]byte{0xff}, 6), []byte{0x08, 0x06}
	request := slices.Concat(
		broadcast, ownMAC[:], etherTypeARP,
		[]byte{0, 1, 0x08, 0x00, 6, 4, 0, 1}, // who has this IPv4 address?
		ownMAC[:], ownIP, make([]byte, 6), peerIP)
	if err := send(queue, request); err != nil {
		return nil, err
	}

	frames := make([]mlx5.Frame, 64)
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); {
		var peerMAC net.HardwareAddr
		n, err := queue.Receive(frames)
		for _, frame := range frames[:n] {
			reply := frame.Data
			if len(reply) >= len(request) && bytes.Equal(reply[12:14], etherTypeARP) && peerIP.Equal(reply[28:32]) {
				peerMAC = slices.Clone(reply[22:28]) // Release gives the frame back to the card
			}
		}
		err = errors.Join(err, queue.Release())
		if err == nil && n == 0 {
			err = sleep(queue, deadline)
		}
		if err != nil || peerMAC != nil {
			return peerMAC, err
		}
	}
	return nil, nil
}

// send copies a frame to the queue's own memory, where the card can read it.
func send(queue *mlx5.Queue, frame []byte) error {
	if _, err := queue.Reclaim(); err != nil {
		return err
	}
	buffer := queue.Buffer(len(frame))
	if buffer == nil {
		return mlx5.ErrFull
	}
	copy(buffer, frame)
	if err := queue.Send(&mlx5.Packet{Payload: buffer}); err != nil {
		return err
	}
	return queue.Flush()
}

// sleep returns when there may be a frame to receive, or at the deadline.
func sleep(queue *mlx5.Queue, deadline time.Time) error {
	changed, err := queue.Arm(false)
	if changed || err != nil {
		return err // a frame may have come just before: look once more
	}
	milliseconds := max(1, int(time.Until(deadline).Milliseconds()))
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(queue.FD()), Events: unix.POLLIN}}, milliseconds)
	switch {
	case ready > 0:
		return queue.Wake()
	case errors.Is(err, unix.EINTR):
		return nil
	}
	return err
}
