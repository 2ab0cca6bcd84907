// Package simctl describes a simulated card and talks to a running one: its
// configuration, counters, rule table, violations and injected faults.
package simctl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Profile names a model of card.
type Profile string

// The profiles. The empty Profile means Current.
const (
	// Current is a ConnectX-5 physical function with every feature.
	Current Profile = "current"
	// Old is a ConnectX-4 on an old kernel. It demands 18 inline bytes, has no
	// striding, flow counters or software parser, 8 rule priorities, and filters
	// self-loopback only for send queues that existed when the receiving QP was made.
	Old Profile = "old"
	// Plain has no indirection tables, and so no RSS and no work queues for direct
	// verbs to drive. Nor has it TSO, striding, compression, VLAN stripping, FCS
	// scatter, end padding, tunnel offload, moderation, flow counters or the drop
	// action. It does not report CQE version 0, since Linux then refuses all raw
	// queues (check_valid_flow).
	Plain Profile = "plain"
	// VF is a virtual function: it receives only what is in its netdev's
	// unicast and multicast lists. See Config.VF.
	VF Profile = "vf"
)

// Profiles lists every profile.
func Profiles() []Profile { return []Profile{Current, Old, Plain, VF} }

// Loopback says when frames pass between the users of one port.
type Loopback string

// The loopback settings. The empty Loopback means LoopbackAuto.
const (
	// LoopbackAuto is on while there is a second context or a self-loopback QP.
	LoopbackAuto Loopback = "auto"
	// LoopbackOn is firmware that cannot switch it off.
	LoopbackOn Loopback = "on"
	// LoopbackOff never loops a frame back, as in switchdev mode.
	LoopbackOff Loopback = "off"
)

// Config describes a card. The zero value is a current card on port 1 at
// 100 Gb/s, with the strict wire and every open question answered hostilely.
type Config struct {
	Profile Profile
	VF      VFSettings
	Lenient Lenient
	Limits  Limits

	// Port is the verbs port behind mlx0 (default 1). Ports is how many the
	// device has (default Port); the others are down and have no netdev.
	Port, Ports int
	// Speed is the link's speed at the start (default 4 lanes of 25 Gb/s).
	Speed Speed
	// PortMTU, if set, is what the port accepts whatever mlx0's MTU is, as on a
	// VF whose physical function has a larger MTU.
	PortMTU int
	// InfiniBand makes the link layer InfiniBand.
	InfiniBand bool
	// Representor gives mlx0 the phys_port_name of a VF representor.
	Representor bool
	// SecondNetdev adds mlx1 on the same verbs device and port, like the other
	// member of a hardware bond. It receives while mlx0 is down.
	SecondNetdev bool
	// NoDevice leaves mlx0 without any verbs device.
	NoDevice bool
	// NoVerbsModule also leaves out class/infiniband_verbs, as when ib_uverbs
	// is not loaded.
	NoVerbsModule bool
	// NoRoCE and NoDevX are firmware without these. Only the PCI front end has
	// either to begin with.
	NoRoCE, NoDevX bool
	// NoFlowCounters and NoDropAction are firmware whose rules cannot count, or drop.
	NoFlowCounters, NoDropAction bool
	// NoSoftwareParser is firmware to which a send request cannot say where a tunnel's
	// headers are. Old and Plain imply it.
	NoSoftwareParser bool
	// L4OnlyChecksums is devlink's swp_l4_csum_mode l4_only: the software parser adds
	// no pseudo-header, and starts from what the checksum field holds. It does not act
	// on VXLAN to a port that the card knows, nor on Geneve to port 6081.
	L4OnlyChecksums bool
	// NoMaxMACs is firmware without devlink's parameter max_macs, which tells
	// Limits.UnicastList. Old and Plain imply it, unless that limit is set.
	NoMaxMACs bool
	// Switchdev gives the device a port for each VF's representor (mlx0r0 and so
	// on), and makes mlx0's the last. Ports defaults to 3. It implies NoGIDs,
	// and LoopbackOff unless Loopback is LoopbackOn.
	Switchdev bool
	// NoGIDs leaves the GID table empty, as with RoCE off.
	NoGIDs bool
	// NoHWCounters leaves hw_counters out of sysfs, as in any network namespace but
	// the device's own. RDMA netlink still has the counters.
	NoHWCounters bool
	// NoRDMANetlink refuses RDMA netlink sockets, as a sandbox may. libibverbs then
	// finds the device in sysfs.
	NoRDMANetlink bool
	// UdevName, if set, is the name that each new device gets just after libibverbs
	// has first listed it: the worst moment for udev's rename.
	UdevName string
	// WQFatalHangsDestroy never returns from destroying a WQ that has had a fatal
	// event, as on kernels whose mlx5_ib_wq_event keeps a reference.
	WQFatalHangsDestroy bool
	// TrustDSCP makes a card that needs inline headers need the IP header too.
	TrustDSCP bool
	// TimestampOverFCS is a port that writes a time stamp over each FCS until
	// Client.SetRxFCS switches that off.
	TimestampOverFCS bool
	// NUMANode is what sysfs reports for the card.
	NUMANode int

	Loopback Loopback
	// SharedDoorbells gives all send queues of a context one register.
	SharedDoorbells bool
	// RunsCrossRingEnd lets a compressed run wrap. DPDK's vector code cannot
	// read that.
	RunsCrossRingEnd bool
	// MaxRun is the longest compressed run (default 64, at most 256).
	MaxRun int
	// NewestRuleWins reverses which of two overlapping rules in a table hits.
	NewestRuleWins bool
	// MemlockLimit, if set, is how many bytes a process may pin, whatever its
	// privileges. Otherwise RLIMIT_MEMLOCK and CAP_IPC_LOCK decide.
	MemlockLimit uint64

	// FastWire passes TCP and LSO requests to and from the far end as 64 KiB frames,
	// and pauses the wire for as long as a full ring keeps draining. It is for
	// benchmarks: the far end no longer sees the frames a cable would carry.
	FastWire bool
	// NoFlowControl drops at once when a receive ring is empty. By default the
	// wire waits up to 100 ms, and a quarter of the time at most, so that a
	// client that is merely not scheduled loses nothing.
	NoFlowControl bool
	// TimedPolling does without userfaultfd, as old kernels must.
	TimedPolling bool
}

// ValidateDeviceName reports a name that a verbs device cannot have.
func ValidateDeviceName(name string) error {
	if name == "" || len(name) > 63 || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf("device name %q: use a file name of 1 to 63 bytes", name)
	}
	return nil
}

// VFSettings are what the owner of the physical function allows a VF.
type VFSettings struct {
	// Trust honours the netdev's promiscuous and all-multicast flags.
	Trust bool
	// SpoofCheck drops sent frames whose source is not the netdev's MAC.
	SpoofCheck bool
	// OwnMACOnly ignores the unicast list and promiscuity, as cloud VFs do.
	OwnMACOnly bool
}

// Lenient holds the points that no public source settles. Each is false for
// the answer that is hardest on a driver.
type Lenient struct {
	// DeepParse offloads checksums and LSO behind two VLAN tags and IPv6
	// extension headers. Otherwise such a checksum is left as it came, and
	// such an LSO request is a violation.
	DeepParse bool
	// ClearsCWR keeps CWR on the first LSO segment only, not on all.
	ClearsCWR bool
	// HonestVerdicts clears "L4 ok" for fragments, IP options, extension
	// headers and zero UDP checksums. Otherwise it is set without a look.
	HonestVerdicts bool
	// AnyKeyEndsList ends a scatter list at a zero count with any lkey.
	AnyKeyEndsList bool
	// SegmentPerStride lets a striding WQE spread over several data segments.
	SegmentPerStride bool
	// WideStrideCount reports consumed strides in 15 bits, not 14.
	WideStrideCount bool
	// ErrorsCountStrides keeps the stride fields of an error CQE meaningful.
	ErrorsCountStrides bool
	// UnhashedToFirst sends frames without the hashed fields to the first
	// entry of the indirection table, not the last.
	UnhashedToFirst bool
	// LoopbackUnlisted loops unicast back to any rule that names its
	// destination, even if that is not in the netdev's unicast list.
	LoopbackUnlisted bool
	// OversizeSends puts frames above the MTU on the wire. Otherwise they are
	// dropped, and are violations.
	OversizeSends bool
	// ShortConsumerIndex reads 16 bits of a CQ's consumer index, not 24. DPDK
	// needs it.
	ShortConsumerIndex bool
	// CopiesKeepPort lets a frame of a bond's second port reach that port's netdev
	// after a copying rule has hit it. Otherwise it goes to the first port's.
	CopiesKeepPort bool
	// DestroyAfterRemoval lets destroy commands succeed on a device that is
	// gone. Otherwise they fail with EIO like all others.
	DestroyAfterRemoval bool
}

// Speed is a link's lane count (1, 2, 4, 8 or 12) and the rate of each lane in
// Mb/s (2500, 5000, 10000, 14000, 25000, 50000, 100000 or 200000). The write
// ABI cannot express 200000: verbs then reports 100000, and only ethtool on
// the netdev is right.
type Speed struct{ Lanes, LaneMbps int }

var (
	widthCodes = map[int]uint8{1: 1, 4: 2, 8: 4, 12: 8, 2: 16}
	rateCodes  = map[int]uint8{2500: 1, 5000: 2, 10000: 4, 14000: 16, 25000: 32, 50000: 64, 100000: 128, 200000: 128}
)

// Codes returns active_width and active_speed of struct ibv_port_attr.
func (s Speed) Codes() (width, rate uint8) { return widthCodes[s.Lanes], rateCodes[s.LaneMbps] }

// Validate reports a speed that no link has.
func (s Speed) Validate() error {
	if width, rate := s.Codes(); width == 0 || rate == 0 {
		return fmt.Errorf("no link has %d lanes of %d Mb/s: use 1, 2, 4, 8 or 12 lanes of "+
			"2500, 5000, 10000, 14000, 25000, 50000, 100000 or 200000", s.Lanes, s.LaneMbps)
	}
	return nil
}

// Resolve fills in the defaults and checks the result.
func (c Config) Resolve() (Config, error) {
	if c.Profile == "" {
		c.Profile = Current
	}
	if c.Loopback == "" {
		c.Loopback = LoopbackAuto
	}
	if (c.Profile == Old || c.Profile == Plain) && c.Limits.UnicastList == 0 {
		c.NoMaxMACs = true
	}
	c.Limits = c.Limits.or(DefaultLimits())
	if c.Switchdev {
		c.Ports = cmp.Or(c.Ports, c.Port, 3)
		c.Port, c.NoGIDs = cmp.Or(c.Port, c.Ports), true
	}
	if c.Switchdev && c.Loopback == LoopbackAuto {
		// The e-switch takes all that a queue sends to its port (create_flow_rule_vport_sq in Linux).
		c.Loopback = LoopbackOff
	}
	if c.Port == 0 {
		c.Port = 1
	}
	if c.Ports == 0 {
		c.Ports = c.Port
	}
	if c.Speed == (Speed{}) {
		c.Speed = Speed{Lanes: 4, LaneMbps: 25000}
	}
	if c.MaxRun == 0 {
		c.MaxRun = 64
	}
	switch {
	case !slices.Contains(Profiles(), c.Profile):
		return c, fmt.Errorf("unknown profile %q: use one of %v", c.Profile, Profiles())
	case !slices.Contains([]Loopback{LoopbackAuto, LoopbackOn, LoopbackOff}, c.Loopback):
		return c, fmt.Errorf("unknown loopback setting %q: use auto, on or off", c.Loopback)
	case c.Port < 1 || c.Port > c.Ports || c.Ports > 8:
		return c, fmt.Errorf("port %d of %d: ports are numbered from 1, and a device has at most 8", c.Port, c.Ports)
	case c.Switchdev && c.Port != c.Ports:
		return c, fmt.Errorf("port %d of %d: in switchdev mode the uplink is the last, so set only Ports", c.Port, c.Ports)
	case min(c.Limits.PDs, c.Limits.MRs, c.Limits.CQs, c.Limits.WQs, c.Limits.Tables, c.Limits.QPs, c.Limits.Flows, c.Limits.UnicastList) < 0:
		return c, fmt.Errorf("limits %+v: use positive numbers, or 0 for the default", c.Limits)
	case c.UdevName != "" && c.NoRDMANetlink:
		return c, errors.New("udev renames a device by RDMA netlink: leave out UdevName or NoRDMANetlink")
	case c.UdevName != "" && ValidateDeviceName(c.UdevName) != nil:
		return c, ValidateDeviceName(c.UdevName)
	case c.MaxRun < 2 || c.MaxRun > 256:
		return c, fmt.Errorf("longest run %d: use 2 to 256", c.MaxRun)
	case c.L4OnlyChecksums && (c.NoSoftwareParser || c.Profile == Old || c.Profile == Plain):
		return c, errors.New("this card has no software parser: leave out L4OnlyChecksums")
	case c.VF != VFSettings{} && c.Profile != VF:
		return c, fmt.Errorf("VF settings need the profile %q, not %q", VF, c.Profile)
	}
	return c, c.Speed.Validate()
}
