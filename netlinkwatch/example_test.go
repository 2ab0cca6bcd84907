package netlinkwatch_test

import (
	"fmt"
	"log"
	"net"

	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// This prints each change of eth0's name, MTU or carrier, until the link is deleted:
//
//	eth0: MTU 1500, carrier false
//	eth0: MTU 1500, carrier true
//	eth0: MTU 9000, carrier true
//	eth0: MTU 9000, carrier false
//	the link is gone
//
// It needs no privilege.
func Example() {
	eth0, err := net.InterfaceByName("eth0")
	if err != nil {
		log.Fatal(err)
	}
	monitor, err := netlinkwatch.New()
	if err != nil {
		log.Fatal(err)
	}
	defer monitor.Close()

	// The function must not block, so it only leaves a note.
	changed := make(chan struct{}, 1)
	link, err := monitor.Watch(eth0.Index, netlinkwatch.Settings, func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	if err != nil {
		log.Fatal(err)
	}
	defer link.Close()

	for last := ""; ; <-changed {
		state, err := link.Latest()
		if err != nil {
			log.Print(err) // The monitor goes on trying.
			continue
		}
		if state.Gone {
			fmt.Println("the link is gone")
			return
		}
		// A note may be about another field, or about nothing.
		if now := fmt.Sprintf("%s: MTU %d, carrier %t", state.Name, state.MTU, state.Carrier); now != last {
			fmt.Println(now)
			last = now
		}
	}
}
