package frontend

// Features are virtio's feature bits (virtio 1.2, 5.1.3 and 6), and two of vhost's.
type Features uint64

// "Host" offloads apply to frames that the guest sends, and "guest" ones to those that it receives.
const (
	HostChecksum  Features = 1 << 0
	GuestChecksum Features = 1 << 1
	MTU           Features = 1 << 3
	GuestTSO4     Features = 1 << 7
	GuestTSO6     Features = 1 << 8
	GuestECN      Features = 1 << 9
	HostTSO4      Features = 1 << 11
	HostTSO6      Features = 1 << 12
	HostECN       Features = 1 << 13
	Mergeable     Features = 1 << 15
	GuestAnnounce Features = 1 << 21
	Multiqueue    Features = 1 << 22
	LogAll        Features = 1 << 26
	Indirect      Features = 1 << 28
	EventIndex    Features = 1 << 29
	HasProtocol   Features = 1 << 30
	Version1      Features = 1 << 32
	PackedRing    Features = 1 << 34
	InOrder       Features = 1 << 35
)

// These are the usual sets.
const (
	Basic    = Version1 | HasProtocol
	Offloads = HostChecksum | HostTSO4 | HostTSO6 | GuestChecksum | GuestTSO4 | GuestTSO6
	// Linux is what Linux's driver takes for the speed of one pair.
	Linux = Basic | Offloads | Mergeable | Indirect | EventIndex
)

// Has reports whether all of wanted are set.
func (f Features) Has(wanted Features) bool { return f&wanted == wanted }

// Protocol is a set of vhost-user's protocol features. They need [HasProtocol].
type Protocol uint64

// The numbers are those of "Protocol features" in vhost-user.rst.
const (
	ProtocolMultiqueue Protocol = 1 << 0
	ProtocolLog        Protocol = 1 << 1
	ProtocolRARP       Protocol = 1 << 2
	ProtocolReplyAck   Protocol = 1 << 3
	ProtocolMTU        Protocol = 1 << 4
)

// Has reports whether all of wanted are set.
func (p Protocol) Has(wanted Protocol) bool { return p&wanted == wanted }
