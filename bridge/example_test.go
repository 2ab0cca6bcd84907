package bridge_test

import (
	"fmt"
	"log"
	"net"
	"net/netip"

	"github.com/rdmatap/rdmatap/bridge"
)

// A program gives itself an interface on the port mlx0, and uses it through
// ordinary sockets. It needs CAP_NET_ADMIN and CAP_NET_RAW.
func Example() {
	b, err := bridge.Open(bridge.Config{
		Parent:    "mlx0",
		Name:      "app0",
		Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.10/24")},
	})
	if err != nil {
		log.Print(err)
		return
	}
	defer b.Close()

	// The host keeps its own routes, so a socket chooses the interface by its address.
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("192.0.2.10"), Port: 4000}}
	// Nothing listens on the peer's port, so its kernel answers with a reset.
	_, err = dialer.Dial("tcp", "192.0.2.2:7")
	fmt.Println(err)

	status := b.Status()
	fmt.Println(status.Link, "on", status.Device, "in mode", status.Mode)
	// Output:
	// dial tcp 192.0.2.10:4000->192.0.2.2:7: connect: connection refused
	// app0 on mlx5_0 in mode dv
}

// A program gives each of its tenants an interface, on workers that all share.
func ExampleGroup() {
	group, err := bridge.NewGroup(bridge.GroupConfig{Workers: 2})
	if err != nil {
		log.Print(err)
		return
	}
	defer group.Close()

	for _, name := range []string{"tenant0", "tenant1"} {
		b, err := group.Open(bridge.Config{Parent: "mlx0", Name: name, Trust: bridge.TrustOff, MaxRateOut: 100e6})
		if err != nil {
			log.Print(err)
			return
		}
		status := b.Status()
		fmt.Println(status.Link, "has", status.Queues, "queue of", status.RxQueueSize)
	}
	// Output:
	// tenant0 has 1 queue of 256
	// tenant1 has 1 queue of 256
}
