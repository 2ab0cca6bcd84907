package mlx5

import (
	"fmt"
	"net"
	"slices"

	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// Registration keeps a filter's addresses and modes on a port's interface. It
// ends with [Registration.Close], with the process, or with the interface.
type Registration struct {
	monitor *netlinkwatch.Monitor
	netdev  *parent.Parent
}

// Register tells the port's interface which frames a filter wants. Call it before
// [Port.Steer]: rules only sort the frames that reach the PCI function, and the
// card lets in what the interface asks for. It refuses an address that the host
// or another program is using, whose frames a rule would take away, and on a VF one that
// has [ErrNoPlace]. It needs CAP_NET_RAW.
func (l Location) Register(f Filter) (*Registration, error) {
	monitor, err := netlinkwatch.New()
	if err != nil {
		return nil, err
	}
	netdev, err := parent.Open(monitor, l.Index, nil)
	if err != nil {
		monitor.Close()
		return nil, fmt.Errorf("register on %q: %w", l.Interface, err)
	}
	r := &Registration{monitor, netdev}
	if err := r.add(f, l); err != nil {
		_ = r.Close() // the first error is the one to tell
		return nil, fmt.Errorf("register on %q: %w", l.Interface, err)
	}
	return r, nil
}

func (r *Registration) add(f Filter, l Location) error {
	list := l.AddressList()
	list.Places = r.netdev.AgreeOnPlaces(list.Places, list.Load)
	for _, mac := range slices.Concat(f.Unicast, f.Drop) {
		if err := r.netdev.Claim(mac); err != nil {
			return err
		}
		if r.netdev.Placeless()[mac] && list.Required {
			return list.NoPlace(net.HardwareAddr(mac[:]).String(), l.Interface)
		}
	}
	if err := r.netdev.SetAllMulticast(f.Multicast); err != nil {
		return err
	}
	return r.netdev.SetPromiscuous(f.Promiscuous || len(r.netdev.Placeless()) != 0)
}

// Close withdraws the registration. A second call does nothing.
func (r *Registration) Close() error {
	if r.netdev == nil {
		return nil
	}
	err := r.netdev.Close()
	r.monitor.Close()
	r.netdev, r.monitor = nil, nil
	return err
}
