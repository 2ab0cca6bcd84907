package nic

import (
	"fmt"
	"net/netip"
)

// Key names a setting: it is its key in JSON, and its flag with _ for -.
type Key string

// The keys that code refers to.
const (
	KeyParent          Key = "parent"
	KeyName            Key = "name"
	KeyIfName          Key = "ifname"
	KeyMAC             Key = "mac"
	KeyMTU             Key = "mtu"
	KeyAddresses       Key = "addr"
	KeyGateways        Key = "gateway"
	KeyNamespace       Key = "netns"
	KeyPersist         Key = "persist"
	KeyVLAN            Key = "vlan"
	KeyTrust           Key = "trust"
	KeyAllow           Key = "allow"
	KeyPrivate         Key = "private"
	KeyKnownAddresses  Key = "known_addr"
	KeyKnownGateways   Key = "known_gateway"
	KeyAwaitsMove      Key = "awaits_move"
	KeyNoPolicyRouting Key = "no_policy_routing"
	KeyVhostUser       Key = "vhost_user"
	KeyVhostUserClient Key = "vhost_user_client"
	KeyVhostUserOwner  Key = "vhost_user_owner"
	KeyMode            Key = "mode"
	KeyQueues          Key = "queues"
	KeyRxQueueSize     Key = "rx_queue_size"
	KeyTxQueueSize     Key = "tx_queue_size"
	KeyRSS             Key = "rss"
	KeyMaxFrame        Key = "max_pktlen"
	KeyKeepFCS         Key = "keep_fcs"
	KeyNoLoopback      Key = "no_loopback"
	KeyEndPadding      Key = "rx_end_padding"
	KeyLogLevel        Key = "log_level"
	KeyBusyPoll        Key = "busy_poll"
	KeyCPUs            Key = "cpus"
)

var (
	ringSizes  = Limits{Least: MinQueueSize, Most: MaxQueueSize, PowerOfTwo: true}
	vlanLimits = Limits{Most: MaxVLAN}
)

// Settings has a row for each field of a [Spec] but Parent, in the order of the help.
var Settings = []Setting{
	{KeyName, OfNIC, "the NIC's and the TAP's name, up to 15 bytes", "the first free of rdmatap0, rdmatap1, ...",
		text("NAME", func(s *Spec) *string { return &s.Name }, parseName, ValidateName)},
	{KeyIfName, OfNIC, "the TAP's name in its namespace, where that is not the NIC's", "",
		text("NAME", func(s *Spec) *string { return &s.IfName }, parseName, ValidateName)},
	{KeyMAC, OfNIC, "the TAP's address, or 'parent' to take over the port's", "derived from the port's and the name",
		text("MAC", func(s *Spec) *string { return &s.MAC }, parseOwnMAC, checkOwnMAC)},
	{KeyMTU, OfNIC | Live, "the TAP's MTU, %s and at most the parent's", "the parent's",
		number(func(s *Spec) *int { return &s.MTU }, Limits{Least: MinMTU, Most: MaxMTU})},
	{KeyAddresses, OfNIC | Live, "an IP address for the TAP, such as 192.0.2.10/24, or 'none'; repeatable", "",
		list("CIDR", func(s *Spec) *[]netip.Prefix { return &s.Addresses }, parseAddress, checkAddresses)},
	{KeyGateways, OfNIC | Live, "the next hop of a default route, or 'none'; one for each family", "",
		list("IP", func(s *Spec) *[]netip.Addr { return &s.Gateways }, parseGateway, checkGateways)},
	{KeyNamespace, OfNIC, "the network namespace to put the TAP in", "",
		text("NAME|PID|PATH", func(s *Spec) *string { return &s.Namespace }, asTyped, checkNamespace)},
	{KeyVLAN, OfNIC | Live | confines, "make the TAP an access port of this VLAN, %s, where 0 is none", "",
		number(func(s *Spec) *int { return &s.VLAN }, vlanLimits)},
	{KeyTrust, OfNIC | Live | confines, "how far the TAP's user may steer the port: %s", string(TrustAuto),
		choice(func(s *Spec) *Trust { return &s.Trust }, TrustAuto, TrustOn, TrustOff)},
	{KeyAllow, OfNIC | Live, "let a tenant use an address, a prefix, a MAC or vlan:N, or act as router or dhcp-server, or talk to the switch; or 'none'; repeatable", "",
		list("WHAT", func(s *Spec) *[]string { return &s.Allow }, parseAllowance, checkAllowances)},
	{KeyPrivate, OfNIC | Live | confines, "let no frame pass between this NIC and another private one of the port", "",
		toggle(func(s *Spec) *bool { return &s.Private })},
	// No command has a flag for these three.
	{KeyKnownAddresses, Live, "", "",
		list("CIDR", func(s *Spec) *[]netip.Prefix { return &s.KnownAddresses }, parseAddress, nil)},
	{KeyKnownGateways, Live, "", "",
		list("IP", func(s *Spec) *[]netip.Addr { return &s.KnownGateways }, parseGateway, nil)},
	{KeyAwaitsMove, 0, "", "",
		toggle(func(s *Spec) *bool { return &s.AwaitsMove })},
	{"max_rate_in", OfNIC | Live | confines, "drop what the TAP receives above this rate, such as 100mbit or 100M; 0 for no limit", "",
		rate(func(s *Spec) *uint64 { return &s.MaxRateIn })},
	{"max_rate_out", OfNIC | Live | confines, "hold what the TAP sends to this rate; 0 for no limit", "",
		rate(func(s *Spec) *uint64 { return &s.MaxRateOut })},
	{KeyPersist, OfNIC, "keep the TAP, with its addresses and routes, when the daemon ends", "",
		toggle(func(s *Spec) *bool { return &s.Persist })},
	{KeyNoPolicyRouting, OfNIC | Live, "leave the routing rules and the ARP filter for the TAP's addresses to you", "",
		toggle(func(s *Spec) *bool { return &s.NoPolicyRouting })},
	{KeyVhostUser, OfNIC, "make no TAP, and serve a virtual machine or a DPDK program on this vhost-user socket", "",
		text("PATH", func(s *Spec) *string { return &s.VhostUser }, parseSocketPath, checkSocketPath)},
	{KeyVhostUserClient, OfNIC, "connect to that socket, in place of listening on it", "",
		toggle(func(s *Spec) *bool { return &s.VhostUserClient })},
	{KeyVhostUserOwner, OfNIC, "who may use that socket", "only root",
		text("USER[:GROUP]", func(s *Spec) *string { return &s.VhostUserOwner }, asTyped, checkOwner)},

	{KeyMode, OfNIC | Live, "who drives the rings, rdmatap (dv) or libibverbs (ibv): %s", Modes[0],
		choice(func(s *Spec) *string { return &s.Mode }, Modes...)},
	{KeyQueues, OfNIC | Live, "queues, %s", fmt.Sprint(DefaultQueues),
		number(func(s *Spec) *int { return &s.Queues }, Limits{Least: 1, Most: MaxQueues})},
	{KeyRxQueueSize, OfNIC | Live, "frames in each receive ring, %s", fmt.Sprint(DefaultQueueSize),
		number(func(s *Spec) *int { return &s.RxQueueSize }, ringSizes)},
	{KeyTxQueueSize, OfNIC | Live, "frames in each send ring, %s", fmt.Sprint(DefaultQueueSize),
		number(func(s *Spec) *int { return &s.TxQueueSize }, ringSizes)},
	{KeyRSS, OfNIC | Live, "what spreads frames over the queues, by default addresses and ports; repeatable: %s", "",
		choices(func(s *Spec) *[]string { return &s.RSS }, RSSChoices)},
	{"no_striding", OfNIC | Live, "do not pack received frames into shared buffers", "",
		toggle(func(s *Spec) *bool { return &s.NoStriding })},
	{"no_multi_seg", OfNIC | Live, "give each received frame a single buffer; implies --no-striding", "",
		toggle(func(s *Spec) *bool { return &s.NoMultiSegment })},
	{"no_cqe_compression", OfNIC | Live, "do not let the card compress completions", "",
		toggle(func(s *Spec) *bool { return &s.NoCompression })},
	{"no_udp_lso", OfNIC | Live, "segment UDP in software, not in the card", "",
		toggle(func(s *Spec) *bool { return &s.NoUDPLSO })},
	{"no_tunnel_lso", OfNIC | Live, "segment and checksum what is inside tunnels in software, not in the card", "",
		toggle(func(s *Spec) *bool { return &s.NoTunnelLSO })},
	{KeyMaxFrame, OfNIC | Live, "the longest frame that the buffers hold, %s bytes", "the parent's largest",
		number(func(s *Spec) *int { return &s.MaxFrame }, Limits{Least: MinFrameLimit, Most: MaxFrameLimit})},
	{KeyKeepFCS, OfNIC | Live, "leave the frame check sequence on received frames", "",
		toggle(func(s *Spec) *bool { return &s.KeepFCS })},
	{KeyEndPadding, OfNIC | Live, "have the card pad its writes to whole cache lines", "",
		toggle(func(s *Spec) *bool { return &s.EndPadding })},
	{KeyNoLoopback, OfNIC | Live, "do not turn on the port's local loopback, by which the TAP reaches the host", "",
		toggle(func(s *Spec) *bool { return &s.NoLoopback })},
	{"no_offload", OfNIC | Live, "turn off checksum offload, segmentation and merging", "",
		toggle(func(s *Spec) *bool { return &s.NoOffload })},

	{KeyBusyPoll, OfDaemon | Live, "keep the workers spinning when idle, a core each", "",
		toggle(func(s *Spec) *bool { return &s.BusyPoll })},
	{KeyCPUs, OfDaemon | Live, "pin the workers to these CPUs, %s, such as 2,3 or 4-7; 'all' does not pin them", "",
		cpuList(func(s *Spec) *[]int { return &s.CPUs })},
	{"metrics", OfDaemon, "serve Prometheus metrics at http://ADDR/metrics, such as 127.0.0.1:9477; 'off' serves none", "",
		text("ADDR", func(s *Spec) *string { return &s.Metrics }, parseListenAddress, nil)},
	{KeyLogLevel, OfNIC | OfDaemon | Live, "the least to log: %s", "",
		choice(func(s *Spec) *string { return &s.LogLevel }, "debug", "info", "warn", "error")},
	{"log_format", OfDaemon, "how to log: %s", "console",
		choice(func(s *Spec) *string { return &s.LogFormat }, "console", "json")},
}
