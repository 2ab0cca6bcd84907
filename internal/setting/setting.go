// Package setting ties an error to the setting that cures it. The libraries
// know only their configuration's fields; the command knows the flags for them.
package setting

// Name is a field of bridge.Config or mlx5.Config.
type Name string

// The fields of bridge.Config.
const (
	Parent          Name = "Parent"
	InstanceName    Name = "Name"
	Link            Name = "Link"
	MAC             Name = "MAC"
	TakeParentMAC   Name = "TakeParentMAC"
	MTU             Name = "MTU"
	Addresses       Name = "Addresses"
	Gateways        Name = "Gateways"
	NoPolicyRouting Name = "NoPolicyRouting"
	Namespace       Name = "Namespace"
	Persist         Name = "Persist"
	Trust           Name = "Trust"
	NoOffload       Name = "NoOffload"
	BusyPoll        Name = "BusyPoll"
	CPUs            Name = "CPUs"
	MaxRateIn       Name = "MaxRateIn"
	MaxRateOut      Name = "MaxRateOut"
)

// The fields of mlx5.Config.
const (
	Mode           Name = "Mode"
	Queues         Name = "Queues"
	RxQueueSize    Name = "RxQueueSize"
	TxQueueSize    Name = "TxQueueSize"
	RSS            Name = "RSS"
	NoStriding     Name = "NoStriding"
	NoMultiSegment Name = "NoMultiSegment"
	NoCompression  Name = "NoCompression"
	MaxFrame       Name = "MaxFrame"
	VLAN           Name = "VLAN"
	KeepFCS        Name = "KeepFCS"
	EndPadding     Name = "EndPadding"
	NoLoopback     Name = "NoLoopback"
)

// Error is an error that another value of a setting would cure.
type Error struct {
	Err     error
	Setting Name
	// Value is the value that the error speaks of, as a user would type it. It
	// may be empty.
	Value string
}

func (e *Error) Error() string { return e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

// Cure returns err, marked with the setting that cures it.
func Cure(err error, name Name, value string) error {
	return &Error{Err: err, Setting: name, Value: value}
}
