package rig

import (
	"slices"
	"testing"
)

// Mode is one way to drive the rings, and the flags that choose it.
type Mode struct {
	Name  string
	Flags []string
	// Direct is dv mode. With Striding, frames share large buffers. Without it a
	// long frame is scattered over several buffers, unless OneBuffer is set.
	Direct, Striding, OneBuffer bool
}

// The modes.
var (
	DVStriding = Mode{Name: "dv-striding", Flags: []string{"--mode", "dv"}, Direct: true, Striding: true}
	DVScatter  = Mode{Name: "dv-scatter", Flags: []string{"--mode", "dv", "--no-striding"}, Direct: true}
	DVSingle   = Mode{Name: "dv-single", Flags: []string{"--mode", "dv", "--no-multi-seg"}, Direct: true, OneBuffer: true}
	IBVScatter = Mode{Name: "ibv-scatter", Flags: []string{"--mode", "ibv"}}
	IBVSingle  = Mode{Name: "ibv-single", Flags: []string{"--mode", "ibv", "--no-multi-seg"}, OneBuffer: true}
	// ServedMode is a NIC of `rdmatap serve`, in a subtest of its name: see [InServe].
	ServedMode = Mode{Name: InServe, Flags: []string{"--mode", "dv", "--queues", "2"}, Direct: true, Striding: true}
)

// The usual choices of modes.
var (
	// AllModes has every mode of `rdmatap up`.
	AllModes = []Mode{DVStriding, DVScatter, DVSingle, IBVScatter, IBVSingle}
	// EachReceiver has one mode for each of the driver's receive paths.
	EachReceiver = []Mode{DVStriding, DVScatter, IBVScatter}
	// DVAndIBV has the default for each value of --mode.
	DVAndIBV = []Mode{DVStriding, IBVScatter}
)

// With returns the mode's flags, and further ones.
func (m Mode) With(flags ...string) []string { return slices.Concat(m.Flags, flags) }

// Matches reports whether a daemon's status shows this mode.
func (m Mode) Matches(s Status) bool {
	return (s.Mode == "dv") == m.Direct && slices.Contains(s.Features, "striding") == m.Striding
}

// InModes runs a parallel subtest for each mode. The caller may be parallel too.
func InModes(t *testing.T, modes []Mode, test func(*testing.T, Mode)) {
	for _, m := range modes {
		t.Run(m.Name, func(t *testing.T) {
			t.Parallel()
			test(t, m)
		})
	}
}
