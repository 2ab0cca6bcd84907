package nic

import (
	"cmp"
	"time"
)

// Status describes a NIC at one moment.
type Status struct {
	// Name is the NIC's, and Link the TAP's name now.
	Name string `json:"name"`
	Link string `json:"link"`
	// Index is the TAP's interface index, in its namespace.
	Index int `json:"index"`
	// Namespace is the inode number of the TAP's network namespace, and Foreign
	// says that this is not the parent's.
	Namespace uint64 `json:"namespace"`
	Foreign   bool   `json:"foreign"`
	MAC       string `json:"mac"`
	MTU       int    `json:"mtu"`
	Up        bool   `json:"up"`
	Carrier   bool   `json:"carrier"`
	// Promiscuous says that the card copies other hosts' unicast to the TAP.
	Promiscuous bool  `json:"promiscuous"`
	SpeedMbps   int   `json:"speed_mbps"`
	Trust       Trust `json:"trust"`
	Guard       Guard `json:"guard"`
	// SteeredMACs are those whose unicast the TAP gets.
	SteeredMACs []string `json:"steered_macs"`
	// Groups are the MACs of the multicast groups that the TAP has joined. With
	// AllMulticast it gets all others too.
	Groups       []string `json:"groups"`
	AllMulticast bool     `json:"all_multicast"`
	// Persistent says that the TAP outlives the NIC.
	Persistent bool `json:"persistent"`
	// MaxRateIn and MaxRateOut are in bits per second, and 0 for no limit.
	MaxRateIn  uint64 `json:"max_rate_in"`
	MaxRateOut uint64 `json:"max_rate_out"`
	// VhostUser is nil for a TAP. Otherwise Link is empty, and Up says that the guest's rings run.
	VhostUser *VhostUser `json:"vhost_user,omitempty"`

	// Where the port is, or was last seen.
	Parent     string `json:"parent"`
	Device     string `json:"device"`
	Port       int    `json:"port"`
	PCIAddress string `json:"pci_address"`
	// Attached is false while the device is gone. The fields from here to Rules
	// are then empty.
	Attached bool   `json:"attached"`
	Firmware string `json:"firmware"`
	Mode     string `json:"mode"`
	// Features names those in use, of: striding, cqe-compression, checksum, lso,
	// udp-lso, tunnel-lso, uso, tunnel-gso, tcp-merging, udp-merging, back-pressure,
	// loopback, keep-fcs, rx-end-padding, busy-poll.
	Features []string `json:"features"`
	// Fallbacks says which defaults the card lacks.
	Fallbacks   []string `json:"fallbacks"`
	Queues      int      `json:"queues"`
	RxQueueSize int      `json:"rx_queue_size"`
	TxQueueSize int      `json:"tx_queue_size"`
	RSS         []string `json:"rss"`
	VLAN        int      `json:"vlan"`
	MaxFrame    int      `json:"max_frame"`
	PinnedBytes int      `json:"pinned_bytes"`
	// Rules describes the card's installed rules in words.
	Rules []string `json:"rules"`

	// Problems says what is asked of the TAP and not being done, and why. With
	// none, frames flow.
	Problems []string `json:"problems"`
	// Refusals has the latest kinds of frame that the guard has dropped, the newest last.
	Refusals []Refusal `json:"refusals"`
	// LastError is the latest fault, whether or not it has been cured.
	LastError     string    `json:"last_error"`
	LastErrorTime time.Time `json:"last_error_time,omitzero"`
}

// Guard says how far the frames of a TAP are checked.
type Guard string

const (
	// GuardOff is for a TAP that is trusted.
	GuardOff Guard = "off"
	// GuardOn keeps a tenant from posing as others.
	GuardOn Guard = "on"
	// GuardStrict also holds it to what it was given, as [TrustOff] does.
	GuardStrict Guard = "strict"
)

// Refusal is one kind of frame that the guard has dropped.
type Refusal struct {
	// Reason is one of [DirectionStats], and Text says the same in words, with any address.
	Reason string `json:"reason"`
	Text   string `json:"text"`
	// Flag is the one of `rdmatap set` that would let the frame pass, with its value.
	Flag string `json:"flag"`
	// Time is about when that last happened.
	Time time.Time `json:"time"`
}

// NewStatus returns the part of a Status that only repeats the Spec.
func NewStatus(s Spec) Status {
	return Status{Name: s.Name, Trust: cmp.Or(s.Trust, TrustAuto), MaxRateIn: s.MaxRateIn, MaxRateOut: s.MaxRateOut}
}

// The states of a NIC. One that is stopped is stored and does not run, so it has no [Status].
const (
	StateUp        = "up"
	StateNoCarrier = "no-carrier"
	StateDown      = "down"
	StateNoDevice  = "no-device"
	StateStopped   = "stopped"
	// A vhost-user socket has one of these in place of StateDown.
	StateNoFrontEnd = "no-front-end"
	StateConnected  = "connected"
)

// States lists those of one kind of NIC.
func States(ofSocket bool) []string {
	if ofSocket {
		return []string{StateUp, StateNoCarrier, StateNoFrontEnd, StateConnected, StateNoDevice, StateStopped}
	}
	return []string{StateUp, StateNoCarrier, StateDown, StateNoDevice, StateStopped}
}

// State sums a status up in a word.
func (s Status) State() string {
	switch {
	case !s.Attached:
		return StateNoDevice
	case !s.Up && s.VhostUser != nil && s.VhostUser.State == NoFrontEnd:
		return StateNoFrontEnd
	case !s.Up && s.VhostUser != nil:
		return StateConnected
	case !s.Up:
		return StateDown
	case !s.Carrier:
		return StateNoCarrier
	}
	return StateUp
}
