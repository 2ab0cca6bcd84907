package netlinkwatch

import (
	"reflect"

	"github.com/rdmatap/rdmatap/internal/linkmon"
)

// Snapshot is a link's state at one moment.
type Snapshot struct {
	// Gone means that the link was deleted or, if it is watched by index, that
	// it left this namespace. All other fields are then zero.
	Gone bool

	// Namespace is the inode number of the link's network namespace, and Foreign
	// says that this is not the process's own.
	Namespace uint64
	Foreign   bool

	Name string
	// Index and Master are numbered by the link's namespace. Master is the
	// bridge, bond or VRF that the link belongs to, or 0.
	Index, Master int
	MAC           [6]byte
	MTU           int
	// Up is the administrative state. A link that is not Up has no Carrier.
	Up, Carrier bool

	// Promiscuous says that something wants every frame: the administrator, a
	// capture, a bridge. The promiscuity that a TAP or veth enters merely to
	// serve Unicast does not count. While the link is down, only the
	// administrator's setting does.
	Promiscuous bool
	// Unicast lists, sorted, the other addresses that the link is asked to
	// receive, such as those of its macvlans. Do not modify it. Of more than 512,
	// it holds the oldest, and the link counts as Promiscuous.
	Unicast [][6]byte
	// GRO is ethtool's generic-receive-offload setting.
	GRO bool

	// Missing names the capabilities for want of which a Foreign link is watched
	// less well.
	Missing Capabilities

	// TxDropped is the link's tx_dropped counter. A change in it alone is not
	// announced; [Watcher.Read] gives the current value.
	TxDropped uint64
}

func snapshotOf(s linkmon.State) Snapshot {
	return Snapshot{
		Gone: s.Gone, Namespace: s.Namespace, Foreign: s.Foreign,
		Name: s.Name, Index: s.Index, Master: s.Master, MAC: s.MAC, MTU: s.MTU, Up: s.Up, Carrier: s.Carrier,
		Promiscuous: s.Promiscuous || s.Up && s.TooManyUnicast, Unicast: s.Unicast,
		GRO: s.GRO, Missing: Capabilities(s.Missing), TxDropped: s.TxDropped,
	}
}

// sameState compares everything but the counters.
func (s Snapshot) sameState(other Snapshot) bool {
	s.TxDropped = other.TxDropped
	return reflect.DeepEqual(s, other)
}

// Capabilities is a set of Linux capabilities.
type Capabilities uint

const (
	// NetBroadcast is CAP_NET_BROADCAST. Without it, changes in another
	// namespace are noticed only by polling, within a second.
	NetBroadcast = Capabilities(linkmon.NetBroadcast)
	// SysAdmin is CAP_SYS_ADMIN. Without it, in another namespace, Unicast is
	// empty, a link that has such addresses counts as Promiscuous, and GRO keeps
	// its last known value.
	SysAdmin = Capabilities(linkmon.SysAdmin)
)

// String gives the kernel's names, as in "CAP_NET_BROADCAST and CAP_SYS_ADMIN".
func (c Capabilities) String() string { return linkmon.Capabilities(c).String() }
