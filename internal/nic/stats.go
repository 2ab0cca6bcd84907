package nic

import "time"

// Stats counts from the start of the NIC, or of the one that it took over from.
type Stats struct {
	// Since is that start. It tells counters that have begun anew from those that go on.
	Since      time.Time    `json:"since,omitzero"`
	Queues     []QueueStats `json:"queues"`
	Recoveries Recoveries   `json:"recoveries"`
	// OutOfBuffer is the unicast for this NIC that the card dropped because its receive
	// ring was full. While frames keep coming it may lag.
	OutOfBuffer uint64 `json:"out_of_buffer"`
	// OutOfBufferUnknown says that the card has no flow counter for the NIC, so that
	// OutOfBuffer may be too low.
	OutOfBufferUnknown bool `json:"out_of_buffer_unknown"`
	// Port is the same for all NICs of a port.
	Port PortStats `json:"port"`
	// TAPDropped is the frames that the kernel dropped on their way out, before
	// a worker could read them.
	TAPDropped uint64 `json:"tap_dropped"`
	// Filtered is the multicast that came to the NIC's own rings and did not concern it, and the host's probes.
	Filtered uint64   `json:"filtered"`
	HeldBack HeldBack `json:"held_back"`
	// Workers is the same for all NICs of a daemon.
	Workers []WorkerStats `json:"workers"`
}

// HeldBack is the time in which a rate limit made frames of any of the NIC's queues wait, or dropped them.
type HeldBack struct {
	InSeconds  float64 `json:"in_seconds"`
	OutSeconds float64 `json:"out_seconds"`
}

// WorkerStats is the load of one worker thread.
type WorkerStats struct {
	// BusySeconds is the time in which it has moved frames, and neither slept nor polled in vain.
	BusySeconds float64 `json:"busy_seconds"`
}

// PortStats is what the card counts for all verbs programs on a port, since its driver was loaded.
type PortStats struct {
	Parent string `json:"parent"`
	// OutOfBuffer is the frames that the card dropped at any full receive ring.
	OutOfBuffer uint64 `json:"out_of_buffer"`
	// OutOfBufferUnknown says that the counter cannot be read.
	OutOfBufferUnknown bool `json:"out_of_buffer_unknown"`
}

// QueueStats is one queue's part of [Stats].
type QueueStats struct {
	Rx DirectionStats `json:"rx"`
	Tx DirectionStats `json:"tx"`
}

// DirectionStats counts frames as they are on the wire: those delivered to the
// TAP, or those handed to the card or to a sibling.
type DirectionStats struct {
	Frames uint64 `json:"frames"`
	Bytes  uint64 `json:"bytes"`
	// LargeFrames crossed the TAP merged, or before being segmented, and stand
	// for LargeSegments of Frames.
	LargeFrames   uint64 `json:"large_frames"`
	LargeSegments uint64 `json:"large_segments"`
	// Drops has every reason that the direction knows; docs/json.md lists them. In
	// Tx, ring_reset counts requests that are also in Frames and of which some may have left.
	Drops map[string]uint64 `json:"drops"`
}

// Recoveries counts the faults that the NIC has cured.
type Recoveries struct {
	SendResets    uint64 `json:"send_resets"`
	ReceiveResets uint64 `json:"receive_resets"`
	// WatchdogResets are of send rings that had stopped without an error.
	WatchdogResets uint64 `json:"watchdog_resets"`
	// Rebuilds replaced all queues, after a fault or for a larger MTU.
	Rebuilds uint64 `json:"rebuilds"`
	// Reopens followed the loss of the device.
	Reopens uint64 `json:"reopens"`
}
