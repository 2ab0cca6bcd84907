//go:build qemu

package qemu

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/test/rig"
)

// secondNIC has the first one's MAC, and takes its guest.
const secondNIC = "vm1"

// incoming are the options of a QEMU that waits for a guest, and then for "cont".
var incoming = []string{"-incoming", "defer", "-S"}

// migration is the part of query-migrate's result that the tests read.
type migration struct {
	Status string
	RAM    struct {
		Passes int `json:"dirty-sync-count"`
	}
}

func (m *machine) migration() migration {
	m.h.t.Helper()
	result := m.execute("query-migrate", nil)
	now := rig.Decode[migration](m.h.t, result)
	if now.Status == "failed" {
		m.h.t.Fatalf("the migration has failed: %s", result)
	}
	return now
}

// migratesTo moves the guest, under traffic, to another QEMU on another NIC.
// The guest must have no DIMM: with emulated CPUs, QEMU 11.1 misses their writes to one, on a TAP too.
func (m *machine) migratesTo(destination *machine) {
	h := m.h
	h.t.Helper()
	h.awaitState(destination.nic, nic.Connected)
	if h.Named(destination.nic).HasProblem("share") {
		h.t.Error("a guest that has yet to start is taken for one without shared memory")
	}
	traffic := h.startEcho()
	m.copyTo(destination, traffic)
	h.awaitState(m.nic, nic.Connected)
	if stale := differentPages(m.memory(), destination.memory()); stale > 0 {
		h.t.Fatalf("%d pages differ at the destination", stale)
	}
	destination.execute("cont", nil)
	h.awaitState(destination.nic, nic.Running)
	traffic.awaitProgress()
	m.process.Kill()
	h.awaitState(m.nic, nic.NoFrontEnd)
	traffic.finish()
	h.awaitAnswer()
	h.Named(destination.nic).AwaitNoProblem()
}

func (m *machine) copyTo(destination *machine, traffic *echo) {
	const uri = "unix:" + guestDir + "/migration"
	h := m.h
	h.t.Helper()
	destination.execute("migrate-incoming", arguments{"uri": uri})
	// With no downtime allowed, QEMU goes on copying until it finds no page dirty. What
	// the NIC writes after the first pass reaches the destination only by the dirty log.
	m.execute("migrate-set-parameters", arguments{"downtime-limit": 0, "max-bandwidth": 1 << 30})
	m.execute("migrate", arguments{"uri": uri})
	h.Eventually("the first pass over the memory", func() bool { return m.migration().RAM.Passes > 1 })
	bursts := traffic.bursts.Load()
	h.Eventually("more traffic", func() bool { return traffic.bursts.Load() > bursts+8 || m.migration().Status == "completed" })
	m.execute("migrate-set-parameters", arguments{"downtime-limit": 60_000})
	h.Eventually("the migration to complete", func() bool {
		return m.migration().Status == "completed" && destination.migration().Status == "completed"
	})
}

// memory maps the guest's memfd until the test ends.
func (m *machine) memory() []byte {
	h := m.h
	h.t.Helper()
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.process.PID()))
	for _, path := range descriptors {
		if name, _ := os.Readlink(path); !strings.Contains(name, "memory-backend-memfd") {
			continue
		}
		file, err := os.Open(path)
		h.Must(err)
		defer file.Close()
		info, err := file.Stat()
		h.Must(err)
		memory, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
		h.Must(err)
		h.t.Cleanup(func() { _ = unix.Munmap(memory) })
		return memory
	}
	h.t.Fatal("QEMU has no memfd")
	return nil
}

func differentPages(a, b []byte) (count int) {
	const page = 4096
	for at := 0; at < len(a); at += page {
		if !bytes.Equal(a[at:at+page], b[at:at+page]) {
			count++
		}
	}
	return count
}
