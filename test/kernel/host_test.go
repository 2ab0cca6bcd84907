//go:build kernel

package kernel

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	otherMAC = "02:00:00:00:0f:0f"
	// transferBytes is more than a lap of a ring of the default size.
	transferBytes = 2 << 20
)

// awaitNoVerbsObjects asks the kernel. Every queue and key belongs to a protection domain.
func (h *host) awaitNoVerbsObjects() {
	h.t.Helper()
	h.Eventually("the kernel to hold no process's protection domain", func() bool {
		return !strings.Contains(h.sh("rdma resource show pd"), " pid ")
	})
}

// verbsDevice is the name that mlx0's verbs device has now, or "".
func (h *host) verbsDevice() string {
	entries, _ := os.ReadDir("/sys/class/net/" + simctl.HostLink + "/device/infiniband")
	if len(entries) == 0 {
		return ""
	}
	return entries[0].Name()
}

func (h *host) pciAddress() string {
	h.t.Helper()
	path, err := os.Readlink("/sys/class/net/" + simctl.HostLink + "/device")
	h.Must(err)
	return filepath.Base(path)
}

// driverCounters returns what `ethtool -S` says of mlx0.
func (h *host) driverCounters() map[string]uint64 {
	h.t.Helper()
	counters := map[string]uint64{}
	for line := range strings.Lines(h.sh("ethtool -S mlx0")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		counters[name], _ = strconv.ParseUint(value, 10, 64)
	}
	return counters
}

// container makes a network namespace that ends with the check.
func (h *host) container(name string) *lab.Namespace {
	h.t.Helper()
	n := h.Container()
	h.SkipDAD(n)
	h.Must(h.NameNamespace(n, name))
	h.undo("ip netns delete %s", name)
	return n
}

// transferBothWays sends TCP between an address of a namespace and one of the far end.
func (h *host) transferBothWays(near *lab.Namespace, nearAddress, farAddress string) {
	h.t.Helper()
	h.Transfer(h.Far, near, nearAddress, transferBytes)
	h.Transfer(near, h.Far, farAddress, transferBytes)
}

// assertCarried is transferBothWays, all of which must pass through the daemon.
func (h *host) assertCarried(d *rig.Daemon, near *lab.Namespace, nearAddress, farAddress string) {
	h.t.Helper()
	before := d.Stats()
	h.transferBothWays(near, nearAddress, farAddress)
	after := d.Stats()
	if in, out := after.Rx().Bytes-before.Rx().Bytes, after.Tx().Bytes-before.Tx().Bytes; in < transferBytes || out < transferBytes {
		h.t.Errorf("of %d bytes each way, %s carried %d in and %d out", transferBytes, d.Name, in, out)
	}
}

func (h *host) assertNoChecksumErrors() {
	h.t.Helper()
	if far, near := h.ChecksumErrors(h.Far), h.ChecksumErrors(h.Host); far != 0 || near != 0 {
		h.t.Errorf("checksum errors: %d at the far end, %d on the host", far, near)
	}
}

// streamBothWays starts TCP between the TAP and the far end, slow enough to leave the guest time for other work.
func (h *host) streamBothWays() streams {
	h.t.Helper()
	const pause = 500 * time.Millisecond
	return streams{h.PacedStream(h.Far, h.Host, rig.TAPIP, pause), h.PacedStream(h.Host, h.Far, lab.FarIP, pause)}
}

type streams []*rig.Stream

func (all streams) awaitProgress() {
	for _, s := range all {
		s.AwaitProgress()
	}
}

// hurry leaves out the pauses for which awaitProgress would wait.
func (all streams) hurry() {
	for _, s := range all {
		s.Hurry(4)
	}
}

// finish fails the test unless the streams still move, and arrive whole.
func (all streams) finish() {
	all.awaitProgress()
	for _, s := range all {
		s.Finish()
	}
}

// awaitOutOfBuffer makes the card drop frames for the TAP, until the daemon has counted some for the NIC and for the port.
func (h *host) awaitOutOfBuffer(d *rig.Daemon) {
	h.t.Helper()
	before, wire := d.Stats(), h.Wire()
	h.Must(h.Control.Inject(simctl.EmptyRing))
	defer func() { h.Must(h.Control.Clear(simctl.EmptyRing)) }()
	h.Eventually("out_of_buffer to rise", func() bool {
		h.Send(wire, rig.FarProbe(rig.TAPMAC, 0))
		now := d.Stats()
		return now.OutOfBuffer > before.OutOfBuffer && now.Port.OutOfBuffer > before.Port.OutOfBuffer
	})
}
