// Package bridge makes virtual NICs: TAP devices fed from hardware queues of a
// ConnectX port. It runs the workers that move frames between the two, and the
// loop that keeps the card's rules and the TAP in step with a [Config], and with
// what users do to the TAP and to the port's own interface, the parent.
//
// [Open] returns once the TAP is set up, with carrier if the port has a link.
// From then on the NIC recovers from faults by itself; [Bridge.Done] says
// what ends it. A NIC from [Open] has a worker for each queue. The NICs of a
// [Group] share a few, which is the way to have hundreds.
//
// A program needs cgo and libibverbs to build, and CAP_NET_ADMIN and CAP_NET_RAW to
// run. To try one without a card, start it under `mlx5sim run`, whose port is the
// examples' mlx0.
//
// A worker has a thread of its own and keeps a processor while there is
// traffic, so GOMAXPROCS should be above the number of workers.
package bridge

import "github.com/rdmatap/rdmatap/internal/nic"

// The description of a NIC. To see the fields, ask for the type behind an alias, as in
// `go doc github.com/rdmatap/rdmatap/internal/nic.Spec`.
type (
	// Config describes a NIC, with a field for each flag of `rdmatap up`. Only Parent is needed.
	Config = nic.Spec
	// Trust says how far whoever controls the TAP may steer the port.
	Trust = nic.Trust
	// SettingError is an error that another value of a field of [Config] would cure.
	SettingError = nic.SettingError

	// Status has the fields of `rdmatap show --json` that concern the NIC.
	Status = nic.Status
	// Stats has the fields of `rdmatap stats --json`.
	Stats = nic.Stats
	// TraceOptions says which frames to record.
	TraceOptions = nic.TraceOptions
	// TraceRecord has the fields of `rdmatap trace --json`.
	TraceRecord = nic.TraceRecord
)

// The levels of trust, as those of `--trust`.
const (
	TrustAuto = nic.TrustAuto
	TrustOn   = nic.TrustOn
	TrustOff  = nic.TrustOff
)
