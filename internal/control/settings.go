package control

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
)

// ParentMAC, as [Settings.MAC], takes over the parent's address.
const ParentMAC = "parent"

// Settings describe one NIC, as they are sent and stored. A zero field asks for
// the default. Each JSON key but parent is the name of a flag, with underscores.
type Settings struct {
	Parent string `json:"parent"`
	Name   string `json:"name,omitempty"`
	// IfName is the link's name in its namespace, where that is not Name.
	IfName    string         `json:"ifname,omitempty"`
	MAC       string         `json:"mac,omitempty"`
	MTU       int            `json:"mtu,omitempty"`
	Addresses []netip.Prefix `json:"addr,omitempty"`
	Gateways  []netip.Addr   `json:"gateway,omitempty"`
	// Namespace is a name of `ip netns`, a process id or a path.
	Namespace string `json:"netns,omitempty"`
	VLAN      int    `json:"vlan,omitempty"`
	Trust     string `json:"trust,omitempty"`
	// MaxRateIn and MaxRateOut are in bits a second.
	MaxRateIn  uint64 `json:"max_rate_in,omitempty"`
	MaxRateOut uint64 `json:"max_rate_out,omitempty"`
	Persist    bool   `json:"persist,omitempty"`

	NoPolicyRouting bool `json:"no_policy_routing,omitempty"`

	Mode           string   `json:"mode,omitempty"`
	Queues         int      `json:"queues,omitempty"`
	RxQueueSize    int      `json:"rx_queue_size,omitempty"`
	TxQueueSize    int      `json:"tx_queue_size,omitempty"`
	RSS            []string `json:"rss,omitempty"`
	NoStriding     bool     `json:"no_striding,omitempty"`
	NoMultiSegment bool     `json:"no_multi_seg,omitempty"`
	NoCompression  bool     `json:"no_cqe_compression,omitempty"`
	MaxFrame       int      `json:"max_pktlen,omitempty"`
	KeepFCS        bool     `json:"keep_fcs,omitempty"`
	EndPadding     bool     `json:"rx_end_padding,omitempty"`
	NoLoopback     bool     `json:"no_loopback,omitempty"`
	NoOffload      bool     `json:"no_offload,omitempty"`
	LogLevel       string   `json:"log_level,omitempty"`

	// The rest describe a process. A NIC of `serve` has none to itself.
	BusyPoll  bool   `json:"busy_poll,omitempty"`
	CPUs      []int  `json:"cpus,omitempty"`
	Metrics   string `json:"metrics,omitempty"`
	LogFormat string `json:"log_format,omitempty"`
}

// Owner is the container that a plugin made a NIC for. The first three fields
// identify it, as they do an attachment in the CNI specification.
type Owner struct {
	Network      string `json:"network"`
	ContainerID  string `json:"container_id"`
	IfName       string `json:"ifname"`
	PodName      string `json:"pod_name,omitempty"`
	PodNamespace string `json:"pod_namespace,omitempty"`
}

// NICName is the instance's name for an attachment, so that removing it needs no
// state. It must never change: an older plugin's NICs are found by it.
func (o Owner) NICName() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s", o.Network, o.ContainerID, o.IfName))
	return fmt.Sprintf("cni%x", sum[:6])
}

// Is reports whether two owners are one attachment.
func (o Owner) Is(other Owner) bool {
	// JSON replaces each byte that is not UTF-8, as this conversion does.
	same := func(a, b string) bool { return string([]rune(a)) == string([]rune(b)) }
	return same(o.Network, other.Network) && same(o.ContainerID, other.ContainerID) && same(o.IfName, other.IfName)
}

// NIC is what a plugin needs to know of a running NIC.
type NIC struct {
	Name     string   `json:"name"`
	Link     string   `json:"link"`
	MAC      string   `json:"mac"`
	Parent   string   `json:"parent"`
	MTU      int      `json:"mtu"`
	Carrier  bool     `json:"carrier"`
	Problems []string `json:"problems"`
	Settings Settings `json:"settings"`
	Owner    Owner    `json:"owner,omitzero"`
}
