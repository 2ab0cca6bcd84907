package mlx5

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// Defaults and limits of [Config].
const (
	DefaultQueues, MaxQueues                     = nic.DefaultQueues, nic.MaxQueues
	MinQueueSize, DefaultQueueSize, MaxQueueSize = nic.MinQueueSize, nic.DefaultQueueSize, nic.MaxQueueSize
	MinFrameLimit, MaxFrameLimit                 = nic.MinFrameLimit, nic.MaxFrameLimit
	MaxVLAN                                      = nic.MaxVLAN
)

const (
	fcsLength = 4
	// An Ethernet header and two VLAN tags.
	frameOverhead = 14 + 2*4
)

// LargestFrame is the longest frame on a link with that MTU, without its FCS.
func LargestFrame(mtu int) int { return min(mtu+frameOverhead, MaxFrameLimit) }

// Config describes a [Port]. The zero value asks for the defaults, which fall
// back to what the card has; what is asked for outright is refused if missing.
type Config struct {
	Mode Mode
	// Queues is the number of [Queue] values, over which RSS spreads the frames.
	Queues int
	// RxQueueSize and TxQueueSize are in frames, and powers of two. A striding
	// receive queue has 2 KiB for each, and packs frames of any size into that.
	RxQueueSize, TxQueueSize int
	RSS                      RSS

	NoStriding bool
	// NoMultiSegment gives each frame one buffer, and so turns striding off.
	NoMultiSegment bool
	NoCompression  bool
	// NoUDPLSO and NoTunnelLSO go without [Features.UDPLSO] and [Features.TunnelLSO].
	NoUDPLSO, NoTunnelLSO bool
	// MaxFrame is the longest frame, without its FCS, that the buffers must
	// hold. The default follows from the interface's MTU.
	MaxFrame int

	// VLAN narrows all rules to that tag, which the card then strips. Frames
	// that are sent must carry it.
	VLAN       uint16
	KeepFCS    bool
	EndPadding bool

	// CPUs are those of the goroutines that serve the queues: the first for queue 0,
	// and so on round the list. Each queue then gets an interrupt that its CPU
	// handles. Without a list, the queues are spread over the card's interrupts.
	CPUs CPUList

	// SendOnly leaves out the receive rings, for a port that receives through its
	// branches. Its queues never have a frame, and it takes no filter.
	SendOnly bool
	// NoLoopback leaves out the queue pair that keeps the port's local loopback
	// on. It is not isolation: any other verbs program turns loopback on too.
	NoLoopback bool
	// HearSelf lets the port receive the unicast that it sends, for self-tests.
	HearSelf bool
}

// Validate checks the limits that do not depend on the card.
func (c Config) Validate() error {
	if c.Mode > ModeVerbs {
		return fmt.Errorf("unknown mode %d: use %s", c.Mode, strings.Join(nic.Modes, ", "))
	}
	if c.Queues < 0 || c.Queues > MaxQueues {
		return fmt.Errorf("%d queues: use 1 to %d", c.Queues, MaxQueues)
	}
	if err := validateQueueSize("receive", c.RxQueueSize); err != nil {
		return err
	}
	if err := validateQueueSize("send", c.TxQueueSize); err != nil {
		return err
	}
	if c.MaxFrame != 0 && (c.MaxFrame < MinFrameLimit || c.MaxFrame > MaxFrameLimit) {
		return fmt.Errorf("a longest frame of %d bytes: use %d to %d", c.MaxFrame, MinFrameLimit, MaxFrameLimit)
	}
	if c.VLAN > MaxVLAN {
		return fmt.Errorf("VLAN %d: use 1 to %d", c.VLAN, MaxVLAN)
	}
	return nil
}

func validateQueueSize(direction string, size int) error {
	if size != 0 && (size < MinQueueSize || size > MaxQueueSize || bits.OnesCount(uint(size)) != 1) {
		return fmt.Errorf("a %s queue size of %d: use a power of two from %d to %d", direction, size, MinQueueSize, MaxQueueSize)
	}
	return nil
}

// Mode says who drives the rings.
type Mode uint8

const (
	// ModeAuto is ModeDirect where the card allows it, else ModeVerbs.
	ModeAuto Mode = iota
	// ModeDirect, "dv", drives the rings from Go.
	ModeDirect
	// ModeVerbs, "ibv", makes one libibverbs call per batch. It has no
	// segmentation offload, striding, compression or checksum verdicts.
	ModeVerbs
)

func (m Mode) String() string {
	if int(m) >= len(nic.Modes) {
		return fmt.Sprintf("Mode(%d)", uint8(m))
	}
	return nic.Modes[m]
}

// ParseMode reads what [Mode.String] writes.
func ParseMode(name string) (Mode, error) {
	i := slices.Index(nic.Modes, name)
	if i < 0 {
		return 0, fmt.Errorf("unknown mode %q: use %s", name, strings.Join(nic.Modes, ", "))
	}
	return Mode(i), nil
}

// RSS is a set of choices of what spreads frames over the queues. Addresses
// always count. An IP version of which nothing is named spreads both TCP and
// UDP by their ports too.
type RSS uint32

// The choices.
const (
	RSSIPv4 RSS = 1 << iota // addresses only
	RSSIPv4TCP
	RSSIPv4UDP
	RSSIPv6 // addresses only
	RSSIPv6TCP
	RSSIPv6UDP
	RSSInner // the packet inside VXLAN on UDP port 4789
)

// String lists the choices with commas between them.
func (r RSS) String() string {
	var names []string
	for i, name := range nic.RSSChoices {
		if r&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}

// ParseRSS reads one or more choices, with commas between them.
func ParseRSS(names string) (RSS, error) {
	var r RSS
	for name := range strings.SplitSeq(names, ",") {
		i := slices.Index(nic.RSSChoices, name)
		if i < 0 {
			return 0, fmt.Errorf("unknown RSS choice %q: use %s", name, strings.Join(nic.RSSChoices, ", "))
		}
		r |= 1 << i
	}
	return r, nil
}

func (r RSS) withDefaults() RSS {
	if r&(RSSIPv4|RSSIPv4TCP|RSSIPv4UDP) == 0 {
		r |= RSSIPv4TCP | RSSIPv4UDP
	}
	if r&(RSSIPv6|RSSIPv6TCP|RSSIPv6UDP) == 0 {
		r |= RSSIPv6TCP | RSSIPv6UDP
	}
	return r
}
