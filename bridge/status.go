package bridge

import "time"

// Status describes a bridge at one moment.
type Status struct {
	// Name is the TAP's name at the start, and Link its name now.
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
	Promiscuous bool   `json:"promiscuous"`
	SpeedMbps   int    `json:"speed_mbps"`
	Trust       string `json:"trust"`
	// Persistent says that the TAP outlives the bridge.
	Persistent bool `json:"persistent"`
	// MaxRateIn and MaxRateOut are in bits per second, and 0 for no limit.
	MaxRateIn  uint64 `json:"max_rate_in"`
	MaxRateOut uint64 `json:"max_rate_out"`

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
	// uso, tunnel-gso, tcp-merging, udp-merging, back-pressure, loopback, keep-fcs,
	// rx-end-padding, busy-poll.
	Features []string `json:"features"`
	// Fallbacks says which defaults the card lacks.
	Fallbacks   []string `json:"fallbacks"`
	Queues      int      `json:"queues"`
	RxQueueSize int      `json:"rx_queue_size"`
	TxQueueSize int      `json:"tx_queue_size"`
	RSS         []string `json:"rss"`
	VLAN        uint16   `json:"vlan"`
	MaxFrame    int      `json:"max_frame"`
	PinnedBytes int      `json:"pinned_bytes"`
	// Rules describes the card's installed rules in words.
	Rules []string `json:"rules"`

	// Problems says what is asked of the TAP and not being done, and why. With
	// none, frames flow.
	Problems []string `json:"problems"`
	// LastError is the latest fault, whether or not it has been cured.
	LastError     string    `json:"last_error"`
	LastErrorTime time.Time `json:"last_error_time,omitzero"`
}

// Status returns the state as of the latest change. It never waits for the card.
func (b *Bridge) Status() Status { return Status(b.nic.Status()) }

// Changed is ready when [Bridge.Status] may have changed. It serves one receiver.
func (b *Bridge) Changed() <-chan struct{} { return b.nic.Changed() }
