// Package policy decides what the control loop does for one NIC. [Decide] is a
// pure function of what is and what is wanted. It never looks at events, so a
// change and its reversal between two looks cannot be missed.
package policy

import (
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// Settings is what the operator has asked for.
type Settings struct {
	Trust nic.Trust
	// PinnedMAC is the NIC's own address. An untrusted TAP is held to it.
	PinnedMAC mlx5.MAC
	// AllowedMACs are the only extra ones that an untrusted TAP may ask for.
	AllowedMACs []mlx5.MAC
	// KeepClaimed are addresses to hold although no rule uses them yet.
	KeepClaimed []mlx5.MAC
	// MaxFrame is the longest frame to accept, or 0 for the parent's longest.
	MaxFrame int
	// AskedMTU, unless 0, takes the place of whatever the TAP's user has chosen.
	AskedMTU int
	Offload  bool
	// Arriving is set while another program is about to set the TAP up. The rules are made
	// ahead of that, so that the answer to its first frame is not lost.
	Arriving bool
	// Socket is set for a vhost-user NIC. That holds its MAC only while it is up, since its guest may have moved elsewhere.
	Socket bool
	// HandsOff is set while another process is in charge of the TAP's settings.
	HandsOff bool
	// Aside is set while another process has the NIC's frames. A claim of either would keep a
	// new address from the other, so then only those are claimed that are Inherited.
	Aside     bool
	Inherited []mlx5.MAC
	// Trial is set for the first round with a new Spec. If the card refuses that, the
	// round ends before it has changed the TAP.
	Trial bool
}

// Observation is what is known of a NIC and its port.
type Observation struct {
	// TAP is the last good reading. TAPErr is set while it may be out of date.
	TAP    netlinkwatch.State
	TAPErr error
	// TAPQueues is how many of the TAP's queues are ours. Steered says that no others get frames.
	TAPQueues int
	Steered   bool
	// Guests are behind the bridges above the TAP. Elsewhere has those of their MACs, and
	// of the TAP's extra ones, that another machine is using.
	Guests    []Guest
	Elsewhere []mlx5.MAC
	// Looped is set if the TAP is in one bridge with its parent.
	Looped bool
	Given  Given

	// Attached is false while the device or the parent is gone. Parent is then
	// its last reading.
	Attached bool
	Parent   netlinkwatch.State
	// Linked says that the port has a link.
	Linked bool

	Queues Queues
	// Installed is what the card's rules pass. After a change of them has
	// failed, RulesInDoubt is set, and some rules of the other filter may remain.
	Installed    mlx5.Filter
	RulesInDoubt bool
	// LacksMulticast is set if multicast is to come through rings of the port, and those have no rule.
	LacksMulticast bool
	// Claimed are the addresses that the NIC holds on the parent. Refused says
	// why others, and those that the host has taken since, are not ours to steer.
	Claimed []mlx5.MAC
	Refused map[mlx5.MAC]error
}

// Given is what the loop has last given the TAP.
type Given struct {
	nic.Applied
	// SetUp says that it has been set up once. From then on that is left to its user.
	SetUp, Offload, Carrier bool
}

// QueueState says whether a NIC's hardware queues work.
type QueueState uint8

// The states of queues.
const (
	// QueuesMissing: there are none, as at the start and after the device's loss.
	QueuesMissing QueueState = iota
	// QueuesFailed: one is beyond a reset. The rules stay until new queues have theirs.
	QueuesFailed
	// QueuesOutdated: they serve, in a device context that has been replaced.
	QueuesOutdated
	QueuesServing
)

// Queues describes a NIC's hardware queues.
type Queues struct {
	State QueueState
	// Misshapen is set if the latest queues were made for other settings, or if there never were any.
	Misshapen bool
	// MaxFrame is the longest frame that the buffers hold.
	MaxFrame int
	// TooLarge is a frame size whose buffers do not fit in memory, and TooLargeErr the
	// error that showed it.
	TooLarge    int
	TooLargeErr error
}

// Needed reports whether new queues must be made for frames of that size.
func (q Queues) Needed(maxFrame int) bool {
	return q.State != QueuesServing || q.Misshapen || maxFrame > q.MaxFrame && maxFrame != q.TooLarge
}

// Plan is what to do next. Some steps wait for the outcome of others, so a
// [Round] applies a plan, observes and decides again, until nothing is left.
type Plan struct {
	// SetMAC gives the TAP the pinned address, for the first time or again.
	SetMAC, SetUp, SetOffload bool
	// SetMTU, unless 0, is the MTU to give the TAP. MTU replaces the observation's.
	SetMTU int
	MTU    nic.MTU
	// SetQueueLength undoes a txqueuelen of 0, with which a TAP holds no frame for its reader.
	SetQueueLength bool
	// NewQueues, unless 0, asks for queues that hold frames of that size. They
	// start with the filter Keep, which is what may stay of the installed one.
	NewQueues int
	Keep      mlx5.Filter
	// Claim lists addresses to ask the parent for, and Release those to give back.
	Claim, Release []mlx5.MAC
	// Steer, unless nil, is the filter to install.
	Steer *mlx5.Filter

	// Carrier says whether the TAP should have carrier. SetCarrier is set if that has
	// to be applied.
	Carrier, SetCarrier bool
	// MaxFrame is the longest frame to accept.
	MaxFrame int
	// Unmet is set while the NIC is not yet as its Spec says.
	Unmet bool
	// Problems lists what has been asked for and is not done. Stops lists the reasons
	// why no frame can flow; those are shown like problems, but have log lines of
	// their own.
	Problems, Stops []error
}

// Decide returns the next steps toward the wanted state.
func Decide(s Settings, o Observation) Plan {
	var p Plan
	p.planMTU(s, o)
	// The rules go in before the TAP changes, so they are for the TAP as it will be.
	next := o
	next.TAP.Up = o.TAP.Up || s.Arriving
	if !s.HandsOff {
		p.SetMAC = o.Given.MAC != s.PinnedMAC || s.Trust == nic.TrustOff && o.TAP.MAC != s.PinnedMAC
		p.SetUp, p.SetOffload, p.SetQueueLength = !o.Given.SetUp, o.Given.Offload != s.Offload, o.TAP.NoQueue
		next.TAP.Up = next.TAP.Up || p.SetUp && !s.Socket
		if p.SetMAC {
			next.TAP.MAC = s.PinnedMAC
		}
	}
	p.Unmet = o.Queues.Misshapen || p.SetMAC || p.SetUp || p.SetOffload || p.SetMTU != 0
	p.planQueues(s, o)
	p.planRules(s, next)
	p.planCarrier(s, o)
	p.noteLimits(s, o)
	return p
}

// maxFrame is the longest frame that is wanted on a parent with that MTU, without its FCS.
func maxFrame(limit, parentMTU int) int {
	if limit != 0 {
		return limit
	}
	return mlx5.LargestFrame(parentMTU)
}

func (p *Plan) planQueues(s Settings, o Observation) {
	wanted := maxFrame(s.MaxFrame, o.Parent.MTU)
	if o.Attached && o.Queues.Needed(wanted) {
		p.NewQueues = wanted
	}
	p.MaxFrame = wanted
	if o.Queues.State != QueuesMissing {
		p.MaxFrame = min(wanted, o.Queues.MaxFrame)
	}
	if p.MaxFrame < wanted && wanted == o.Queues.TooLarge {
		p.Problems = append(p.Problems, buffersDoNotFit(p.MaxFrame, o.Queues.TooLargeErr))
	}
}

func (p *Plan) planCarrier(s Settings, o Observation) {
	switch {
	case !o.Attached:
		p.Stops = append(p.Stops, errDeviceGone)
	case o.Queues.State == QueuesMissing || o.Queues.State == QueuesFailed:
		p.Stops = append(p.Stops, errNoQueues)
	case !o.Linked:
		p.Stops = append(p.Stops, noLink(o.Parent))
	case o.Looped:
		p.Problems = append(p.Problems, errLoop)
	case s.Socket && (!o.TAP.Up || o.Refused[o.TAP.MAC] != nil): // either is told elsewhere
	case !o.TAP.Up:
		p.Carrier = true
		p.Stops = append(p.Stops, errTAPDown)
	case !o.Installed.Multicast || o.LacksMulticast: // every filter that passes frames has it
		p.Stops = append(p.Stops, errNoRules)
	default:
		p.Carrier = true
	}
	// The TAP's user can change the carrier too. Only a link that is up shows it.
	p.SetCarrier = !s.HandsOff && (p.Carrier != o.Given.Carrier || o.TAP.Up && p.Carrier != o.TAP.Carrier)
}
