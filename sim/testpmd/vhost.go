package testpmd

import (
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// StartVhost is like Start, with options.Vhost as port 1. It returns once testpmd listens there.
func StartVhost(l *lab.Lab, options Options) (*Forwarder, error) {
	return startVhost(l, options.card(simctl.PCIAddress), options, 2)
}

// StartVhostEcho runs testpmd with options.Vhost as its only port, so that a guest gets back what it sends.
func StartVhostEcho(l *lab.Lab, options Options) (*Forwarder, error) {
	options.Args = append(slices.Clone(options.Args), "--port-topology", "loop")
	return startVhost(l, []string{"--no-pci"}, options, 1)
}

func startVhost(l *lab.Lab, firstPort []string, options Options, ports int) (*Forwarder, error) {
	b, err := spawn(l, firstPort, options)
	if err != nil {
		return nil, err
	}
	if err := b.await(0, fmt.Sprintf(" - ports=%d - cores=", ports)); err != nil {
		b.Stop()
		return nil, fmt.Errorf("start testpmd: %w\n%s", err, b.Output())
	}
	return b, nil
}
