package uverbs

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/sim/control"
	"github.com/rdmatap/rdmatap/internal/sim/nic"
	"github.com/rdmatap/rdmatap/internal/sim/packet"
	"github.com/rdmatap/rdmatap/internal/sim/tap"
)

// The kernel announces no change to a netdev's address lists, so they are read
// again when a frame needs them and they are older than this.
const (
	freshForMiss   = time.Millisecond
	freshForHit    = 20 * time.Millisecond
	freshForOthers = 500 * time.Millisecond
)

var broadcast = nic.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// addressFilter is what the kernel netdev asks its card to receive.
type addressFilter struct {
	index int
	name  string
	read  time.Time

	listed                    []nic.MAC
	promiscuous, allMulticast bool
}

func (f *addressFilter) expire() { f.read = time.Time{} }

func (f *addressFilter) refresh(links *netlink.Handle, fresh time.Duration) {
	if time.Since(f.read) < fresh {
		return
	}
	entries, err := links.NeighList(f.index, unix.AF_BRIDGE)
	attrs, _ := tap.Attributes(links, f.index)
	if err != nil || attrs == nil {
		return
	}
	f.listed, f.read = f.listed[:0], time.Now()
	promiscuity, hasUnicast := attrs.Promisc, false
	for _, entry := range entries {
		if entry.Flags&unix.NTF_SELF != 0 && len(entry.HardwareAddr) == len(nic.MAC{}) {
			f.listed = append(f.listed, nic.MAC(entry.HardwareAddr))
			hasUnicast = hasUnicast || !packet.IsMulticast(entry.HardwareAddr)
		}
	}
	// Unlike a card, a TAP has no unicast filter: the kernel makes it promiscuous
	// once for its whole list.
	if hasUnicast {
		promiscuity--
	}
	// Netlink's flags hide what packet sockets have asked for; those in sysfs do not.
	flags, _ := strconv.ParseUint(strings.TrimSpace(readNetdevFile(f.name, "flags")), 0, 32)
	f.promiscuous, f.allMulticast = promiscuity > 0, flags&unix.IFF_ALLMULTI != 0
}

// decide applies a test to lists that are fresh enough for its answer.
func (d *Device) decide(accepts func(*addressFilter) bool) bool {
	f := &d.filter
	if accepts(f) {
		f.refresh(d.links, freshForHit)
	} else {
		f.refresh(d.links, freshForMiss)
	}
	return accepts(f)
}

func (d *Device) alwaysReceives(address nic.MAC) bool {
	return address == d.card.Port().Address || address == broadcast
}

// netdevWants reports whether the kernel netdev's own tables take a frame.
func (d *Device) netdevWants(frame []byte) bool {
	return d.alwaysReceives(nic.MAC(frame)) || d.decide(func(f *addressFilter) bool {
		return f.promiscuous || f.allMulticast && packet.IsMulticast(frame) || slices.Contains(f.listed, nic.MAC(frame))
	})
}

// Accepts implements nic.FrontEnd. For a VF it is the e-switch in legacy mode:
// esw_update_vport_rx_mode in Linux.
func (d *Device) Accepts(frame []byte) bool {
	vf, multicast := d.card.Config.VF, packet.IsMulticast(frame)
	if d.card.Config.Profile != control.VF || d.alwaysReceives(nic.MAC(frame)) {
		return true
	}
	return (multicast || !vf.OwnMACOnly) && d.decide(func(f *addressFilter) bool {
		return vf.Trust && (f.promiscuous || f.allMulticast && multicast) || slices.Contains(f.listed, nic.MAC(frame))
	})
}

// Loopback implements nic.FrontEnd, as mlx5_ib_enable_lb in Linux does.
func (d *Device) Loopback() (unicast, multicast bool) {
	on := d.domains >= 2 || d.selfLoopbackQPs >= 1
	return on, on
}

// IsLocal implements nic.FrontEnd.
func (d *Device) IsLocal(address nic.MAC) bool {
	named := d.namedMACs[address] > 0
	if address == d.card.Port().Address || named && d.card.Config.Lenient.LoopbackUnlisted {
		return true
	}
	if d.card.Config.VF.OwnMACOnly {
		return false
	}
	f, fresh := &d.filter, freshForOthers
	if named && !slices.Contains(f.listed, address) {
		fresh = freshForMiss
	}
	f.refresh(d.links, fresh)
	return slices.Contains(f.listed, address)
}
