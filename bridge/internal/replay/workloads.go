package main

// protocol is what the application speaks.
type protocol uint8

const (
	tcp protocol = iota
	// segmentedUDP has UDP_SEGMENT on its socket.
	segmentedUDP
	// shortUDP makes frames of 64 bytes.
	shortUDP
)

// tunnel is a kind of link, as netlink names it.
type tunnel string

const vxlan, geneve tunnel = "vxlan", "geneve"

// workload is one kind of traffic.
type workload struct {
	name     string
	protocol protocol
	tunnel   tunnel
	out      bool
	// frames is how many cross the wire in a batch.
	frames int
	// groSize, unless 0, is the TAP's gro_max_size and gro_ipv4_max_size.
	groSize int
}

// fullFrames is how many segments fit into 64 KiB.
const fullFrames = 45

var workloads = []workload{
	{name: "tcp-in", frames: fullFrames},
	{name: "tcp-in-256k", frames: 4 * fullFrames, groSize: 256 << 10},
	{name: "tcp-out", out: true, frames: 2 * fullFrames},
	{name: "vxlan-in", tunnel: vxlan, frames: fullFrames},
	{name: "vxlan-out", tunnel: vxlan, out: true, frames: 2 * fullFrames},
	{name: "geneve-out", tunnel: geneve, out: true, frames: 2 * fullFrames},
	{name: "udp-out", protocol: segmentedUDP, out: true, frames: 2 * fullFrames},
	{name: "small-in", protocol: shortUDP, frames: 48},
	{name: "small-out", protocol: shortUDP, out: true, frames: 48},
}

// payload is the application's bytes in one frame.
func (w workload) payload() int {
	const short, full = 18, 1448
	switch {
	case w.protocol == shortUDP:
		return short
	case w.tunnel != "":
		return full - tunnelHeaders
	}
	return full
}

func (w workload) unit() string {
	if w.protocol == shortUDP {
		return "frame"
	}
	return "64 KiB"
}

// units converts the application's bytes.
func (w workload) units(bytes int) float64 {
	if w.protocol == shortUDP {
		return float64(bytes / w.payload())
	}
	return float64(bytes) / (64 << 10)
}
