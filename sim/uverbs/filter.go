package uverbs

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/tap"
)

// The kernel announces no change to a netdev's address lists, so they are read
// again when a frame needs them and they are older than this.
const (
	freshForMiss   = time.Millisecond
	freshForHit    = 20 * time.Millisecond
	freshForOthers = 500 * time.Millisecond
	shortList      = 64
)

var broadcast = nic.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// addressFilter is what the kernel netdev asks its card to receive.
type addressFilter struct {
	index int
	name  string
	read  time.Time

	// wanted holds the netdev's lists: listed those that fit the card's, and cut the rest.
	wanted, listed            map[nic.MAC]bool
	cut                       []nic.MAC
	promiscuous, allMulticast bool
}

func (f *addressFilter) expire() { f.read = time.Time{} }

// refresh reads the lists again if they are older than fresh. A long list may be
// older in proportion, so that reading takes the same share of the card's time.
func (d *Device) refresh(fresh time.Duration) {
	f := &d.filter
	if time.Since(f.read) < fresh*time.Duration(1+len(f.wanted)/shortList) {
		return
	}
	addresses, err := listAddresses(f.index)
	attrs, _ := tap.Attributes(d.links, f.index)
	if err != nil || attrs == nil {
		return
	}
	f.fill(addresses, d.card.Port().Address, d.card.Config.Limits.UnicastList)
	// Unlike a card, a TAP has no unicast filter: the kernel makes it promiscuous
	// once for its whole list.
	promiscuity := attrs.Promisc
	if slices.ContainsFunc(addresses, func(a nic.MAC) bool { return !packet.IsMulticast(a[:]) }) {
		promiscuity--
	}
	// Netlink's flags hide what packet sockets have asked for; those in sysfs do not.
	flags, _ := strconv.ParseUint(strings.TrimSpace(readNetdevFile(f.name, "flags")), 0, 32)
	f.promiscuous, f.allMulticast = promiscuity > 0, flags&unix.IFF_ALLMULTI != 0
}

// fill gives out the places of the card's unicast list as mlx5e_fill_addr_array in
// Linux does. The netdev's own address has the first. The others go by their last
// byte (mlx5e_hash_l2), and then the newest first (mlx5e_add_l2_to_hash).
func (f *addressFilter) fill(addresses []nic.MAC, own nic.MAC, places int) {
	f.wanted, f.listed, f.cut, f.read = map[nic.MAC]bool{}, map[nic.MAC]bool{}, nil, time.Now()
	slices.Reverse(addresses)
	slices.SortStableFunc(addresses, func(a, b nic.MAC) int { return cmp.Compare(a[5], b[5]) })
	free := places - 1
	for _, address := range addresses {
		f.wanted[address] = true
		switch {
		case address == own || packet.IsMulticast(address[:]):
			f.listed[address] = true
		case free > 0:
			f.listed[address] = true
			free--
		default:
			f.cut = append(f.cut, address)
		}
	}
}

// cutAddresses returns those that have no place now.
func (d *Device) cutAddresses() (addresses []string) {
	if len(d.netdevs) == 0 {
		return nil
	}
	d.refresh(0)
	for _, address := range d.filter.cut {
		addresses = append(addresses, net.HardwareAddr(address[:]).String())
	}
	return addresses
}

// listAddresses returns a link's unicast and multicast lists, each oldest first. A
// request that starts with an ifinfomsg has the kernel leave all other links out
// (rtnl_fdb_dump).
func listAddresses(index int) (addresses []nic.MAC, err error) {
	request, link := nl.NewNetlinkRequest(unix.RTM_GETNEIGH, unix.NLM_F_DUMP), nl.NewIfInfomsg(unix.AF_BRIDGE)
	link.Index = int32(index)
	request.AddData(link)
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNEIGH)
	for _, message := range messages {
		entry, err := netlink.NeighDeserialize(message)
		if err == nil && entry.LinkIndex == index && entry.Flags&unix.NTF_SELF != 0 && len(entry.HardwareAddr) == len(nic.MAC{}) {
			addresses = append(addresses, nic.MAC(entry.HardwareAddr))
		}
	}
	return addresses, err
}

// testFilter applies a test to the netdev's lists. It reads them again first if they
// are old, and sooner if the test fails on the old ones.
func (d *Device) testFilter(accepts func(*addressFilter) bool) bool {
	f := &d.filter
	if accepts(f) {
		d.refresh(freshForHit)
	} else {
		d.refresh(freshForMiss)
	}
	return accepts(f)
}

func (d *Device) alwaysReceives(address nic.MAC) bool {
	return address == d.card.Port().Address || address == broadcast
}

// netdevWants reports whether the kernel netdev's own tables take a frame.
func (d *Device) netdevWants(frame []byte) bool {
	return d.alwaysReceives(nic.MAC(frame)) || d.testFilter(func(f *addressFilter) bool {
		return f.promiscuous || f.allMulticast && packet.IsMulticast(frame) || f.wanted[nic.MAC(frame)]
	})
}

// Accepts implements nic.FrontEnd. For a VF it is the e-switch in legacy mode:
// esw_update_vport_rx_mode in Linux.
func (d *Device) Accepts(frame []byte) bool {
	vf, multicast := d.card.Config.VF, packet.IsMulticast(frame)
	if d.card.Config.Profile != simctl.VF || d.alwaysReceives(nic.MAC(frame)) {
		return true
	}
	return (multicast || !vf.OwnMACOnly) && d.testFilter(func(f *addressFilter) bool {
		return vf.Trust && (f.promiscuous || f.allMulticast && multicast) || f.listed[nic.MAC(frame)]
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
	switch {
	case named && !f.wanted[address]:
		fresh = freshForMiss
	case named:
		// Any change to the list can take this address's place, or give it one.
		fresh = freshForHit
	}
	d.refresh(fresh)
	return f.listed[address]
}
