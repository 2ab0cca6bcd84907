package mlx5_test

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/mlx5"
)

// This takes a MAC address of its own on the port mlx0, sends an ARP request
// from it and waits for the answer. It needs CAP_NET_RAW.
func Example() {
	mac := mlx5.MAC{0x02, 0, 0, 0, 0, 0x10}

	location, err := mlx5.Find("mlx0")
	if err != nil {
		log.Fatal(err)
	}
	port, err := mlx5.Open(location, mlx5.Config{Queues: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer port.Close()
	// The interface lets the frames into the card's function, and the port's rules
	// then take them from the host.
	filter := mlx5.Filter{Unicast: []mlx5.MAC{mac}}
	registration, err := location.Register(filter)
	if err != nil {
		log.Fatal(err)
	}
	defer registration.Close()
	if err := port.Steer(filter); err != nil {
		log.Fatal(err)
	}
	queue := port.Queues()[0]

	request := slices.Concat(
		[]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, mac[:], []byte{0x08, 0x06},
		[]byte{0, 1, 0x08, 0x00, 6, 4, 0, 1}, // who has this IPv4 address?
		mac[:], []byte{192, 0, 2, 1}, make([]byte, 6), []byte{192, 0, 2, 2})
	// The card reads from the queue's own memory. A program that sends more
	// calls Reclaim to get that memory back.
	buffer := queue.Buffer(len(request))
	copy(buffer, request)
	if err := errors.Join(queue.Send(&mlx5.Packet{Payload: buffer}), queue.Flush()); err != nil {
		log.Fatal(err)
	}

	frames := make([]mlx5.Frame, 64)
	for {
		n, err := queue.Receive(frames)
		for _, frame := range frames[:n] {
			if reply := frame.Data; len(reply) >= len(request) && bytes.Equal(reply[12:14], request[12:14]) {
				fmt.Println(net.IP(reply[28:32]), "is at", net.HardwareAddr(reply[22:28]))
				return
			}
		}
		err = errors.Join(err, queue.Release())
		if err == nil && n == 0 {
			err = sleep(queue)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}

// sleep returns when there may be a frame to receive.
func sleep(queue *mlx5.Queue) error {
	if changed, err := queue.Arm(false); changed || err != nil {
		return err // a frame may have come just before: look once more
	}
	if _, err := unix.Poll([]unix.PollFd{{Fd: int32(queue.FD()), Events: unix.POLLIN}}, -1); err != nil && !errors.Is(err, unix.EINTR) {
		return err
	}
	return queue.Wake()
}
