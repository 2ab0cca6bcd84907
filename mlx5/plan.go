package mlx5

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/verbs"
)

// Features is what a [Port] uses of its card.
type Features struct {
	Firmware string
	Mode     Mode // never ModeAuto

	Queues                   int
	RxQueueSize, TxQueueSize int // a branch has no TxQueueSize
	RSS                      RSS // with the defaults filled in; none for one queue

	Striding    bool
	Compression bool
	Loopback    bool
	// Uncounted is set once the card has refused a counter for the port's [Counts].
	Uncounted bool
	// Checksum is set if a [Packet] may ask for checksums.
	Checksum bool
	// MaxLSOPayload and MaxLSOHeader bound a [Packet] with an MSS; 0 if there
	// is no segmentation offload.
	MaxLSOPayload, MaxLSOHeader int
	// UDPLSO is set if a Packet with an MSS may be UDP, and TunnelLSO if a Packet may have an InnerIP.
	UDPLSO, TunnelLSO bool
	// MaxFrame is the longest frame that the buffers hold, without its FCS.
	MaxFrame int
	// PinnedBytes is the size of the buffers and rings, which counts against
	// the memlock limit.
	PinnedBytes int

	// Fallbacks says, in a sentence each, which defaults the card lacks.
	Fallbacks []string
}

// request is a valid Config whose MaxFrame is set, and where it is to be used.
type request struct {
	Config
	port        verbs.PortNumber
	bond        bool
	receiveOnly bool // for a branch
	trustsDSCP  bool // looked up only for the cards that need inline headers
}

// plan is everything that is decided before the first queue is made.
type plan struct {
	Features
	config request
	caps   verbs.Capabilities
	// ringLimit is the most entries that a ring is given.
	ringLimit int

	// tables is set if frames arrive through work queues and indirection
	// tables. Otherwise there is one queue, on a plain queue pair.
	tables      bool
	receive     verbs.ReceiveConfig
	compression verbs.Compression
}

// reportedRingLimit is the longest ring that the device reports, rounded down to a
// power of two because ring indices are masked.
func reportedRingLimit(caps verbs.Capabilities) int { return 1 << log2(max(caps.MaxRequests, 1)) }

// hopedRingLimit is the longest ring that is worth trying. Some kernels report a
// quarter of the real limit, because they count four blocks for each request
// (mlx5_ib_calc_max_qp_wr in Linux).
func hopedRingLimit(caps verbs.Capabilities) int {
	if !caps.MLX5 {
		return reportedRingLimit(caps)
	}
	return min(4*reportedRingLimit(caps), MaxQueueSize)
}

// newPlan fits a request to a card.
func newPlan(config request, caps verbs.Capabilities, ringLimit int) (*plan, error) {
	p := &plan{config: config, caps: caps, ringLimit: ringLimit}
	p.Firmware = caps.Firmware
	// libmlx5 cannot match the completions of a work queue without a user index.
	p.tables = caps.MaxTableSize > 0 && (caps.CQEVersion1 || !caps.MLX5)
	p.chooseMode()
	if err := p.refuseMissing(); err != nil {
		return nil, err
	}
	p.chooseQueues()
	if !config.receiveOnly {
		p.chooseSend()
	}
	if !config.SendOnly {
		p.chooseReceive()
	}
	if p.receive.Entries > ringLimit {
		return nil, p.ringTooLong("receive", p.RxQueueSize, nic.KeyRxQueueSize)
	}
	p.Loopback = !config.NoLoopback && caps.MLX5
	if !config.NoLoopback && !caps.MLX5 {
		p.fallBack("local loopback cannot be held on: libmlx5 does not drive the device")
	}
	p.PinnedBytes = p.pinnedBytes()
	return p, nil
}

// longestRing is the length of the plan's longest ring, in the entries that the card
// counts.
func (p *plan) longestRing() int { return max(p.TxQueueSize*p.sendPieces(), p.receive.Entries) }

func (p *plan) fallBack(format string, args ...any) {
	p.Fallbacks = append(p.Fallbacks, fmt.Sprintf(format, args...))
}

// whyNotDirect is empty if Go can drive the rings.
func (p *plan) whyNotDirect() string {
	switch {
	case !p.caps.MLX5:
		return "libmlx5 does not drive the device"
	case !p.caps.CQEVersion1:
		return "the card lacks version 1 completions"
	case !p.tables:
		return "the card lacks receive work queues"
	}
	return ""
}

func (p *plan) maxQueues() int {
	switch {
	case p.config.SendOnly:
		return MaxQueues
	case !p.tables:
		return 1
	}
	return p.caps.MaxTableSize
}

func unsupported(what, cure string, name nic.Key, value string) error {
	return nic.Cure(fmt.Errorf("%s is %w: %s", what, ErrUnsupported, cure), name, value)
}

func (p *plan) ringTooLong(direction string, size int, name nic.Key) error {
	limit := strconv.Itoa(p.ringLimit)
	return unsupported(fmt.Sprintf("a %s queue size of %d", direction, size), "use at most "+limit, name, limit)
}

// refuseMissing names the first thing that was asked for and that the card lacks.
func (p *plan) refuseMissing() error {
	const leaveOut = "leave it out"
	c, caps, queues := p.config, p.caps, strconv.Itoa(p.maxQueues())
	switch {
	case c.Mode == ModeDirect && p.whyNotDirect() != "":
		return unsupported("dv mode", p.whyNotDirect()+"; use ibv mode", nic.KeyMode, ModeVerbs.String())
	case p.Mode == ModeVerbs && c.trustsDSCP:
		// libmlx5 puts at most 18 bytes inline (copy_eth_inline_headers in rdma-core).
		return unsupported("ibv mode under DSCP trust", "a ConnectX-4 then needs more of each frame inline than libmlx5 gives it; use dv mode", nic.KeyMode, ModeDirect.String())
	case c.Queues > p.maxQueues():
		return unsupported(fmt.Sprintf("RSS over %d queues", c.Queues), "use at most "+queues, nic.KeyQueues, queues)
	case c.RSS != 0 && !p.tables:
		return unsupported("RSS", leaveOut, nic.KeyRSS, c.RSS.String())
	case c.RSS&RSSInner != 0 && !caps.InnerHash:
		return unsupported("hashing inside VXLAN", leaveOut, nic.KeyRSS, RSSInner.String())
	case c.TxQueueSize > p.ringLimit && !c.receiveOnly:
		return p.ringTooLong("send", c.TxQueueSize, nic.KeyTxQueueSize)
	case c.VLAN != 0 && !caps.StripVLAN:
		return unsupported("VLAN stripping", "put a VLAN device on top of the TAP instead", nic.KeyVLAN, "")
	case c.KeepFCS && !caps.KeepFCS:
		return unsupported("keeping the FCS", leaveOut, nic.KeyKeepFCS, "")
	case c.EndPadding && !caps.EndPadding:
		return unsupported("end padding", leaveOut, nic.KeyEndPadding, "")
	case c.HearSelf && !caps.MLX5:
		return fmt.Errorf("self-loopback is %w: libmlx5 does not drive the device", ErrUnsupported)
	}
	return nil
}

func (p *plan) chooseMode() {
	p.Mode = p.config.Mode
	if p.Mode != ModeAuto {
		return
	}
	p.Mode = ModeDirect
	if why := p.whyNotDirect(); why != "" {
		p.Mode = ModeVerbs
		p.fallBack("using ibv mode instead of dv: %s", why)
	}
}

func (p *plan) chooseQueues() {
	p.Queues = cmp.Or(p.config.Queues, DefaultQueues)
	if p.Queues > p.maxQueues() {
		p.Queues = p.maxQueues()
		p.fallBack("using one queue: the card lacks RSS")
	}
}

// libmlx5 knows the link layer of a device's first two ports only, and refuses
// checksum offload on the others (mlx5_modify_qp in rdma-core).
const lastPortOfLibrary = 2

func (p *plan) chooseSend() {
	p.TxQueueSize = cmp.Or(p.config.TxQueueSize, min(DefaultQueueSize, p.ringLimit))
	switch {
	case !p.caps.Checksum:
		p.fallBack("computing checksums in software: the card lacks checksum offload")
	case p.Mode == ModeVerbs && p.caps.MLX5 && p.config.port > lastPortOfLibrary:
		p.fallBack("computing checksums in software: in ibv mode libmlx5 offloads them only on a device's first two ports")
	default:
		p.Checksum = true
	}
	if p.Mode == ModeVerbs {
		// A request of two pieces takes two blocks, and the limit is in blocks.
		if limit := p.ringLimit / verbsSendPieces; p.TxQueueSize > limit {
			p.TxQueueSize = limit
			p.fallBack("using send queues of %d, the most that ibv mode can have", limit)
		}
		return
	}
	if p.caps.MaxLSO == 0 || !p.Checksum {
		p.fallBack("segmenting TCP in software: the card lacks TSO")
		return
	}
	p.MaxLSOPayload, p.MaxLSOHeader = p.caps.MaxLSO, maxInline
	// No capability stands for UDP: Linux's mlx5e_build_nic_netdev offers it on every card.
	p.UDPLSO = !p.config.NoUDPLSO
	p.TunnelLSO = !p.config.NoTunnelLSO && p.caps.SoftwareParser
	if !p.config.NoTunnelLSO && !p.caps.SoftwareParser {
		p.fallBack("segmenting tunnels in software: the card lacks the software parser")
	}
}

func (p *plan) chooseReceive() {
	c := p.config
	if p.Queues > 1 {
		p.RSS = c.RSS.withDefaults()
	}
	p.RxQueueSize = cmp.Or(c.RxQueueSize, min(DefaultQueueSize, p.ringLimit))
	p.receive = verbs.ReceiveConfig{StripVLAN: c.VLAN != 0, KeepFCS: c.KeepFCS, EndPadding: c.EndPadding}
	fcs := 0
	if c.KeepFCS {
		fcs = fcsLength
	}

	if p.Mode == ModeDirect && !c.NoStriding && !c.NoMultiSegment {
		p.receive.Layout, p.receive.Entries, p.Striding = stridingLayout(p.RxQueueSize, p.caps)
		if !p.Striding {
			p.fallBack("using legacy receive queues: the card lacks striding")
		}
	}
	if !p.Striding {
		pieces := p.caps.MaxPieces
		if c.NoMultiSegment {
			pieces = 1
		}
		p.receive.Layout, p.receive.Entries = legacyLayout(c.MaxFrame+fcs, pieces), p.RxQueueSize
	}
	p.MaxFrame = min(p.receive.Layout.EntryBytes()-fcs, MaxFrameLimit)

	if p.Mode == ModeDirect && !c.NoCompression {
		format := verbs.CompressHash
		if p.Striding {
			format = verbs.CompressStrideIndex // as in DPDK's mlx5_rxq_ibv_cq_create
		}
		p.compression = format & p.caps.Compression
		p.Compression = p.compression != 0
		if !p.Compression {
			p.fallBack("using plain completions: the card lacks CQE compression for this receive layout")
		}
	}
}
