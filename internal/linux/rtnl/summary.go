package rtnl

import (
	"encoding/binary"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// txDroppedOffset is that of tx_dropped in struct rtnl_link_stats64.
const txDroppedOffset = 7 * 8

// linkTypeOffset is that of ifi_type in struct ifinfomsg.
const linkTypeOffset = 2

// Group is a number that links may share, as `ip link set group` gives it.
type Group uint32

// Summary is what we need to know of a link. It is far cheaper to decode than a
// netlink.Link, and its query leaves out RTEXT_FILTER_VF, which costs firmware commands for every VF.
type Summary struct {
	Index int
	Name  string
	// Kind is the kernel's name for a virtual link's type, such as "tun" or
	// "bridge". Hardware has none.
	Kind string
	// Lower is the link below this one or, for a veth, its peer. LowerElsewhere
	// says that it is in another namespace, and numbered by that.
	Lower          int
	LowerElsewhere bool
	Master         int
	Group          Group

	Flags             uint32 // IFF_ bits
	MAC, PermanentMAC [6]byte
	MTU               int
	TxQueueLength     int
	Promiscuity       int
	// AllMulticast counts those who ask for every group. It is -1 before Linux 6.0, where
	// Flags shows only the administrator's request.
	AllMulticast int
	XDP          bool
	// GROMaxSize and GROIPv4MaxSize are 0 on kernels that lack them. A size set
	// to 0, which allows no merging, is given as 1.
	GROMaxSize, GROIPv4MaxSize int
	// OperDown says that the kernel does not use the link, or not yet.
	OperDown bool
	TUN
	// BondMode is a bond's. Backup marks a member through which its bond does not send.
	BondMode BondMode
	Backup   bool
	// VLAN is the id of a VLAN device.
	VLAN      uint16
	TxDropped uint64
	// InfiniBand is set for IP over InfiniBand. PortName is phys_port_name.
	InfiniBand bool
	PortName   string
	Ethernet   bool
	Alias      string
}

// BondMode is how a bond shares its members. It is the kernel's number plus one, so that 0 is none.
type BondMode uint8

// The modes that a card can run.
const (
	ActiveBackup BondMode = 2
	BalanceXOR   BondMode = 3
	LACP         BondMode = 5
)

// TUN is what only a link of the kind "tun" has.
type TUN struct {
	// TAP is set if it carries Ethernet.
	TAP, MultiQueue, Persistent bool
	// PacketInfo and VirtioHeader say what comes before each frame.
	PacketInfo, VirtioHeader bool
	// UID and GID are its owner and group, or 0.
	UID, GID uint32
	// Queues counts the descriptors of a multi-queue one, enabled or not.
	Queues int
}

// Handle names the link to the functions of package netlink.
func (s Summary) Handle() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: s.Index, Name: s.Name}}
}

// Below returns the index of the link that this one is stacked on, or 0 if this
// namespace has none. Lower may also name a veth's peer, or the link itself.
func (s Summary) Below() int {
	if s.LowerElsewhere || s.Kind == "veth" || s.Lower == s.Index {
		return 0
	}
	return s.Lower
}

// A Query names one link.
type Query struct {
	// Elsewhere says that the link is in the namespace Peer, not in the Conn's.
	Elsewhere bool
	Peer      PeerID
	// Name counts only if Index is 0.
	Index int
	Name  string
	// Counters asks for TxDropped, which may otherwise be 0.
	Counters bool
}

// Summary reads one link. A missing one gives ENODEV.
func (c *Conn) Summary(q Query) (link Summary, err error) {
	request := []nl.NetlinkRequestData{linkHeader(unix.AF_UNSPEC, q.Index)}
	if q.Index == 0 && len(q.Name) >= unix.IFNAMSIZ { // only an altname is so long
		request = append(request, nl.NewRtAttr(unix.IFLA_ALT_IFNAME, nl.ZeroTerminated(q.Name)))
	} else if q.Index == 0 {
		request = append(request, nameAttribute(q.Name))
	}
	if q.Elsewhere {
		request = append(request, targetAttribute(q.Peer))
	}
	if !q.Counters {
		request = append(request, withoutStatistics())
	}
	err = c.exchange(unix.RTM_GETLINK, 0, unix.RTM_NEWLINK, request, func(body []byte) bool {
		link = summarize(body)
		return true
	})
	if err == nil && link.Index == 0 {
		err = fmt.Errorf("the kernel's reply describes no link: %w", unix.EBADMSG)
	}
	return link, err
}

// ReadSummary is [Conn.Summary] for a caller who has no Conn.
func ReadSummary(q Query) (Summary, error) {
	return Ask(func(c *Conn) (Summary, error) { return c.Summary(q) })
}

// Summaries reads every link, also while others come and go.
func (c *Conn) Summaries() ([]Summary, error) { return dumpLinks(c, summarize) }

// Members reads the links that have that master. The kernel searches all links
// for them, but sends no other.
func (c *Conn) Members(master int) ([]Summary, error) {
	return dumpLinks(c, summarize, uint32Attribute(unix.IFLA_MASTER, uint32(master)))
}

func summarize(body []byte) (link Summary) {
	if len(body) < unix.SizeofIfInfomsg {
		return link
	}
	link.Index, link.AllMulticast = indexIn(body), -1
	link.Flags = binary.NativeEndian.Uint32(body[linkFlagsOffset:])
	linkType := binary.NativeEndian.Uint16(body[linkTypeOffset:])
	link.InfiniBand, link.Ethernet = linkType == unix.ARPHRD_INFINIBAND, linkType == unix.ARPHRD_ETHER
	for kind, value := range Attributes(withoutOverlongNames(body)[unix.SizeofIfInfomsg:]) {
		switch kind {
		case unix.IFLA_IFNAME:
			link.Name = text(value)
		case unix.IFLA_IFALIAS:
			link.Alias = text(value)
		case unix.IFLA_PHYS_PORT_NAME:
			link.PortName = text(value)
		case unix.IFLA_LINK:
			link.Lower = number(value)
		case unix.IFLA_LINK_NETNSID:
			link.LowerElsewhere = true
		case unix.IFLA_MASTER:
			link.Master = number(value)
		case unix.IFLA_ADDRESS:
			link.MAC = ethernetAddress(value)
		case unix.IFLA_PERM_ADDRESS:
			link.PermanentMAC = ethernetAddress(value)
		case unix.IFLA_MTU:
			link.MTU = number(value)
		case unix.IFLA_OPERSTATE:
			link.OperDown = number(value) == netlink.OperDown
		case unix.IFLA_TXQLEN:
			link.TxQueueLength = number(value)
		case unix.IFLA_GROUP:
			link.Group = Group(number(value))
		case unix.IFLA_PROMISCUITY:
			link.Promiscuity = number(value)
		case unix.IFLA_ALLMULTI:
			link.AllMulticast = number(value)
		case unix.IFLA_GRO_MAX_SIZE:
			link.GROMaxSize = max(number(value), 1)
		case unix.IFLA_GRO_IPV4_MAX_SIZE:
			link.GROIPv4MaxSize = max(number(value), 1)
		case unix.IFLA_XDP:
			for kind, value := range Attributes(value) {
				link.XDP = link.XDP || kind == unix.IFLA_XDP_ATTACHED && number(value) != 0
			}
		case unix.IFLA_STATS64:
			if len(value) >= txDroppedOffset+8 {
				link.TxDropped = binary.NativeEndian.Uint64(value[txDroppedOffset:])
			}
		case unix.IFLA_LINKINFO:
			link.readKind(value)
		}
	}
	return link
}

func (s *Summary) readKind(info []byte) {
	var data, memberData []byte
	var masterKind string
	for kind, value := range Attributes(info) {
		switch kind {
		case unix.IFLA_INFO_KIND:
			s.Kind = text(value)
		case unix.IFLA_INFO_DATA:
			data = value
		case unix.IFLA_INFO_SLAVE_KIND:
			masterKind = text(value)
		case unix.IFLA_INFO_SLAVE_DATA:
			memberData = value
		}
	}
	s.Backup = masterKind == "bond" && number(AttributeValue(memberData, 0, unix.IFLA_BOND_SLAVE_STATE)) != 0
	for kind, value := range Attributes(data) {
		if s.Kind == "tun" {
			s.readTUN(kind, number(value))
		} else if s.Kind == "vlan" && kind == unix.IFLA_VLAN_ID {
			s.VLAN = uint16(number(value))
		} else if s.Kind == "bond" && kind == unix.IFLA_BOND_MODE {
			s.BondMode = BondMode(number(value) + 1)
		}
	}
}

func (t *TUN) readTUN(attribute uint16, value int) {
	switch attribute {
	case unix.IFLA_TUN_TYPE:
		t.TAP = value == unix.IFF_TAP
	case unix.IFLA_TUN_MULTI_QUEUE:
		t.MultiQueue = value != 0
	case unix.IFLA_TUN_PERSIST:
		t.Persistent = value != 0
	case unix.IFLA_TUN_PI:
		t.PacketInfo = value != 0
	case unix.IFLA_TUN_VNET_HDR:
		t.VirtioHeader = value != 0
	case unix.IFLA_TUN_OWNER:
		t.UID = uint32(value)
	case unix.IFLA_TUN_GROUP:
		t.GID = uint32(value)
	case unix.IFLA_TUN_NUM_QUEUES, unix.IFLA_TUN_NUM_DISABLED_QUEUES:
		t.Queues += value
	}
}
