package mlx5

import (
	"fmt"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// This file reads the settings of the kernel's interface that bear on our queues.

// physicalInterfaces returns the port's interface as it is now, or a bond's members.
func (l Location) physicalInterfaces() ([]rtnl.Summary, error) {
	link, err := host{}.byIndex(l.Index)
	if err != nil {
		return nil, err
	}
	if link.Kind == "bond" {
		return host{}.members(link)
	}
	return []rtnl.Summary{link}, nil
}

// KeepsFCS reports whether `ethtool -K INTERFACE rx-fcs on` is in force. Without
// it many cards write a timestamp over the FCS (mlx5e_set_rx_port_ts in Linux), so
// that the last four bytes of a frame under [Config.KeepFCS] are not its FCS.
func (l Location) KeepsFCS() (bool, error) {
	links, err := l.physicalInterfaces()
	if err != nil {
		return false, err
	}
	conn, err := rtnl.Dial()
	if err != nil {
		return false, err
	}
	defer conn.Close()
	for _, link := range links {
		if features, err := conn.Features(link.Name); err != nil || !features.Active.Has("rx-fcs") {
			return false, err
		}
	}
	return true, nil
}

// Warnings says, each with its cure, what would keep frames from a port that can
// be opened all the same.
func (l Location) Warnings() []string {
	f := l.device.function
	if !f.isVF() {
		return nil
	}
	return vfWarnings(l.Interface, f.vfSettings())
}

// NoLoopback explains, with the cure, that frames which the host sent through some of the
// port's interfaces did not reach a second MAC's rings.
func (l Location) NoLoopback(interfaces []string) error {
	f, cure := l.device.function, "a port with Socket Direct or the vendor driver's force_local_lb_disable loops nothing back: go through a router"
	switch {
	case f.isInSwitchdevMode() || l.device.ports > 1:
		cure = "a port in switchdev mode loops nothing back: " + legacyModeCure(f) + ", or use one of its VFs or subfunctions"
	case l.Bond:
		cure = "in a bond Linux turns loopback on only for the port at " + f.name() + ", and other daemons' NICs may be cut off too: " +
			"in active-backup mode make that port the bond's primary, and otherwise go through a router"
	case f.isVF():
		cure = "a VF needs trust for a second MAC, if its own was given to it"
	}
	return fmt.Errorf("the host cannot reach a NIC through %q: its probes were not looped back; %s",
		strings.Join(interfaces, ", "), cure)
}

// interfaceMbps is the speed that ethtool shows for the interface, or 0.
func (l Location) interfaceMbps() int {
	mbps, _ := parent.Speed(l.Index)
	return int(mbps)
}

// Numbers of Linux's include/uapi/linux/dcbnl.h.
const (
	dcbGetIEEE      = 21 // DCB_CMD_IEEE_GET
	dcbInterface    = 1  // DCB_ATTR_IFNAME
	dcbIEEE         = 13 // DCB_ATTR_IEEE
	dcbAppTable     = 3  // DCB_ATTR_IEEE_APP_TABLE
	dcbSelectorDSCP = 5  // IEEE_8021QAZ_APP_SEL_DSCP
	dcbHeaderSize   = 4  // struct dcbmsg
)

// trustsDSCP reports whether the port takes a frame's priority from its IP
// header. mlx5 does while the DCB table has an entry for a DSCP value
// (mlx5e_dcbnl_ieee_setapp in Linux).
func (l Location) trustsDSCP() bool {
	links, _ := l.physicalInterfaces()
	for _, link := range links {
		replies, _ := rtnl.Ask(func(conn *rtnl.Conn) ([][]byte, error) { // without DCB there is no such trust
			header := rtnl.RawPart{unix.AF_UNSPEC, dcbGetIEEE, 0, 0}
			return conn.Execute(unix.RTM_GETDCB, 0, unix.RTM_GETDCB, header, nl.NewRtAttr(dcbInterface, nl.ZeroTerminated(link.Name)))
		})
		if len(replies) == 1 && hasDSCPEntry(replies[0]) {
			return true
		}
	}
	return false
}

func hasDSCPEntry(reply []byte) bool {
	ieee := rtnl.AttributeValue(reply, dcbHeaderSize, dcbIEEE)
	for _, entry := range rtnl.Attributes(rtnl.AttributeValue(ieee, 0, dcbAppTable)) {
		if len(entry) != 0 && entry[0] == dcbSelectorDSCP { // struct dcb_app starts with its selector
			return true
		}
	}
	return false
}
