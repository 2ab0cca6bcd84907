// Package nic is the one description of a NIC: what is asked of it ([Spec]), the
// table of its settings, and what it reports ([Status], [Stats], [TraceRecord]).
// Every layer shares these types, so the package has no cgo and imports none of them.
package nic

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
)

// Spec says all that a NIC is. Only Parent is needed, and a zero field asks for the
// default. It is sent and stored as JSON, so a key never changes its meaning.
type Spec struct {
	// Parent names the port: by its interface, its verbs device or its PCI address.
	Parent string `json:"parent"`
	// Name is the NIC's, and decides its default MAC. An idle TAP that has it is
	// adopted. The default is the first free one of rdmatap0, rdmatap1, ...
	Name string `json:"name,omitempty"`
	// IfName is the TAP's name in its namespace, where that is not Name.
	IfName string `json:"ifname,omitempty"`
	// MAC is an address, or [ParentMAC]. The default is derived from the port's
	// address and the name, but an adopted TAP keeps its own unless Trust is off.
	MAC string `json:"mac,omitempty"`
	// MTU defaults to the parent's. An adopted TAP keeps its own.
	MTU int `json:"mtu,omitempty"`
	// Addresses that are new to the TAP are refused if another machine has them.
	Addresses []netip.Prefix `json:"addr,omitempty"`
	// Gateways get a default route each, at most one for each IP version.
	Gateways []netip.Addr `json:"gateway,omitempty"`
	// Namespace is where the TAP goes: a name of `ip netns`, a process id or a path.
	Namespace string `json:"netns,omitempty"`
	// VLAN makes the TAP an access port.
	VLAN  int   `json:"vlan,omitempty"`
	Trust Trust `json:"trust,omitempty"`
	// Allow opens a tenant's guard. Each item is an address, a prefix, a MAC, "vlan:N",
	// "vlan:N-M", "router", "dhcp-server" or "switch".
	Allow []string `json:"allow,omitempty"`
	// Private keeps frames from passing between this NIC and another private one of the port.
	Private bool `json:"private,omitempty"`
	// KnownAddresses and KnownGateways are those that someone else, such as a container
	// plugin, has given the TAP. Only the guard uses them, as it does Addresses and Gateways.
	KnownAddresses []netip.Prefix `json:"known_addr,omitempty"`
	KnownGateways  []netip.Addr   `json:"known_gateway,omitempty"`
	// AwaitsMove says that someone else, such as Docker, moves the TAP into a container and
	// sets it up. So it is left down, is a tenant's also at home, and is announced once it is up.
	AwaitsMove bool `json:"awaits_move,omitempty"`
	// MaxRateIn and MaxRateOut limit the frames to and from the TAP, in bits a
	// second. The excess is dropped on the way in, and held back on the way out.
	MaxRateIn  uint64 `json:"max_rate_in,omitempty"`
	MaxRateOut uint64 `json:"max_rate_out,omitempty"`
	// Persist keeps the TAP, without carrier, when the NIC ends.
	Persist bool `json:"persist,omitempty"`
	// NoPolicyRouting leaves the routing of the TAP's addresses to the user.
	NoPolicyRouting bool `json:"no_policy_routing,omitempty"`

	// VhostUser is the absolute path of a socket for a virtual machine, which the NIC then has
	// in place of a TAP. It listens there, or with VhostUserClient connects. VhostUserOwner
	// is USER[:GROUP], who may use a socket that listens. By default only the process's own user may.
	VhostUser       string `json:"vhost_user,omitempty"`
	VhostUserClient bool   `json:"vhost_user_client,omitempty"`
	VhostUserOwner  string `json:"vhost_user_owner,omitempty"`

	// These shape the card's queues. mlx5.Config describes them.
	Mode           string   `json:"mode,omitempty"`
	Queues         int      `json:"queues,omitempty"`
	RxQueueSize    int      `json:"rx_queue_size,omitempty"`
	TxQueueSize    int      `json:"tx_queue_size,omitempty"`
	RSS            []string `json:"rss,omitempty"`
	NoStriding     bool     `json:"no_striding,omitempty"`
	NoMultiSegment bool     `json:"no_multi_seg,omitempty"`
	NoCompression  bool     `json:"no_cqe_compression,omitempty"`
	NoUDPLSO       bool     `json:"no_udp_lso,omitempty"`
	NoTunnelLSO    bool     `json:"no_tunnel_lso,omitempty"`
	MaxFrame       int      `json:"max_pktlen,omitempty"`
	KeepFCS        bool     `json:"keep_fcs,omitempty"`
	EndPadding     bool     `json:"rx_end_padding,omitempty"`
	NoLoopback     bool     `json:"no_loopback,omitempty"`

	// NoOffload turns off checksum offload, segmentation and merging.
	NoOffload bool `json:"no_offload,omitempty"`
	// LogLevel is the least that is logged about the NIC.
	LogLevel string `json:"log_level,omitempty"`

	// BusyPoll keeps the workers spinning when idle, and CPUs pins worker i to
	// CPUs[i modulo len(CPUs)]. A NIC that shares its workers can have neither.
	BusyPoll bool  `json:"busy_poll,omitempty"`
	CPUs     []int `json:"cpus,omitempty"`
	// Metrics and LogFormat are those of the daemon that runs only this NIC.
	Metrics   string `json:"metrics,omitempty"`
	LogFormat string `json:"log_format,omitempty"`
}

// ParentMAC, as [Spec.MAC], takes the parent's address and its traffic. That is
// refused while the host depends on them.
const ParentMAC = "parent"

// Trust says how far whoever controls the TAP may steer the port. The zero value
// means TrustAuto.
type Trust string

const (
	// TrustAuto follows everything in the parent's namespace. In any other the TAP is a
	// tenant's: its promiscuity is ignored, and the guard keeps it from posing as others.
	TrustAuto Trust = "auto"
	// TrustOn follows everything.
	TrustOn Trust = "on"
	// TrustOff guards the TAP wherever it is. It also holds it to its MAC, its IPv4
	// addresses and its VLAN.
	TrustOff Trust = "off"
)

// Limits and defaults of a [Spec].
const (
	// MinMTU is the least that Linux gives an Ethernet link. MaxMTU is the longest
	// frame less the Ethernet header and two tags.
	MinMTU, MaxMTU               = 68, MaxFrameLimit - 14 - 2*4
	MinFrameLimit, MaxFrameLimit = 64, 65535 - 4
	// Below MinIPv6MTU Linux takes IPv6 from a link, with its addresses and routes.
	MinIPv6MTU = 1280

	DefaultQueues, MaxQueues                     = 2, 64
	MinQueueSize, DefaultQueueSize, MaxQueueSize = 256, 1024, 32768

	MaxVLAN = 4094
	MaxCPU  = 1023

	// MaxNICs is how many one daemon takes.
	MaxNICs = 1024
)

// The words of [Spec.Mode] and [Spec.RSS], in the order of mlx5's values for them.
var (
	Modes      = []string{"auto", "dv", "ibv"}
	RSSChoices = []string{"ipv4", "ipv4-tcp", "ipv4-udp", "ipv6", "ipv6-tcp", "ipv6-udp", "inner"}
)

// Validate checks what can be checked without looking at the machine. Its error is a
// [SettingError].
func (s Spec) Validate() error {
	if s.Parent == "" {
		return Cure(errors.New("a parent is required: name the ConnectX port, such as eth0"), KeyParent, "")
	}
	for _, setting := range Settings {
		if err := setting.check(s); err != nil {
			return err
		}
	}
	return s.CheckKind()
}

// Clone returns a Spec that shares no memory with s.
func (s Spec) Clone() Spec {
	s.Addresses, s.Gateways = slices.Clone(s.Addresses), slices.Clone(s.Gateways)
	s.KnownAddresses, s.KnownGateways = slices.Clone(s.KnownAddresses), slices.Clone(s.KnownGateways)
	s.Allow, s.RSS, s.CPUs = slices.Clone(s.Allow), slices.Clone(s.RSS), slices.Clone(s.CPUs)
	return s
}

// GivenAddresses lists all that the operator has given the TAP, through rdmatap or not.
// A guest sets its own, so for a socket they are those that it is allowed.
func (s Spec) GivenAddresses() (ips []netip.Addr) {
	if s.IsSocket() {
		ips = s.Allowed().Addresses
	}
	for _, address := range slices.Concat(s.Addresses, s.KnownAddresses) {
		ips = append(ips, address.Addr())
	}
	return ips
}

// Link is the name that a new TAP gets. A socket has none.
func (s Spec) Link() string {
	if s.IsSocket() {
		return ""
	}
	return cmp.Or(s.IfName, s.Name)
}

// OwnMAC returns the address that a valid Spec names, if it names one.
func (s Spec) OwnMAC() (mac [6]byte, named bool) {
	parsed, err := parseMAC(s.MAC)
	if err != nil {
		return mac, false
	}
	return [6]byte(parsed), true
}

// MACString writes an address as `ip` does.
func MACString(mac [6]byte) string { return net.HardwareAddr(mac[:]).String() }
