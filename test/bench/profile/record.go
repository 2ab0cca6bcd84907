// Package profile finds out where a forwarder spends its CPU, and so its floor: the
// part that goes to moving frames through the TAP, which no forwarder can avoid.
package profile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// period shares no factor with the scheduler's tick.
	period = 250_007 * time.Nanosecond
	// Longest is how long a recording may be. A ring holds that much unless call
	// chains average over 55 frames, and then it keeps the earlier samples.
	Longest   = time.Second
	ringBytes = 2 << 20
)

// Profiler samples every CPU. Events bound to the forwarder's threads would have a
// timer set at each context switch, and so inflate the cost of sleeping.
type Profiler struct{ symbols symbols }

// New fails if this process may not sample the kernel.
func New() (*Profiler, error) {
	r, err := openRings()
	if err != nil {
		return nil, err
	}
	r.close()
	text, err := os.ReadFile("/proc/kallsyms")
	if err != nil {
		return nil, err
	}
	table, err := parseSymbols(string(text))
	return &Profiler{table}, err
}

// Record samples a process while during runs. That returns the counts of the
// same interval.
func (p *Profiler) Record(pid int, during func() (Calls, error)) (Breakdown, error) {
	taps, err := tapDescriptors(pid)
	if err != nil {
		return Breakdown{}, err
	}
	return p.record(pid, taps, during)
}

// RecordWithoutTAP samples a process that has no TAP, and so no floor.
func (p *Profiler) RecordWithoutTAP(pid int, during func() error) (Breakdown, error) {
	return p.record(pid, nil, func() (Calls, error) { return Calls{}, during() })
}

func (p *Profiler) record(pid int, taps map[uint64]bool, during func() (Calls, error)) (Breakdown, error) {
	r, err := openRings()
	if err != nil {
		return Breakdown{}, err
	}
	defer r.close()
	if err := r.control(unix.PERF_EVENT_IOC_ENABLE); err != nil {
		return Breakdown{}, err
	}
	calls, err := during()
	err = errors.Join(err, r.control(unix.PERF_EVENT_IOC_DISABLE))
	if err != nil {
		return Breakdown{}, err
	}
	var samples []sample
	for _, ring := range r {
		samples = append(samples, decoder{pid, taps, p.symbols, registersOf[runtime.GOARCH]}.decode(ring.records())...)
	}
	return breakDown(samples, calls), nil
}

func tapDescriptors(pid int) (map[uint64]bool, error) {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, err := os.ReadDir(dir)
	taps := map[uint64]bool{}
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + entry.Name()); target == "/dev/net/tun" {
			var fd uint64
			_, _ = fmt.Sscan(entry.Name(), &fd)
			taps[fd] = true
		}
	}
	if len(taps) == 0 {
		return nil, errors.Join(fmt.Errorf("process %d has no TAP open", pid), err)
	}
	return taps, nil
}

type ring struct {
	fd     int
	memory []byte
}

type rings []ring

func openRings() (rings, error) {
	var cpus unix.CPUSet
	if err := unix.SchedGetaffinity(0, &cpus); err != nil {
		return nil, fmt.Errorf("list the CPUs: %w", err)
	}
	attributes := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Size: unix.PERF_ATTR_SIZE_VER3, Sample: uint64(period),
		Sample_type:      unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_REGS_USER,
		Sample_regs_user: registersOf[runtime.GOARCH].mask,
		Bits:             unix.PerfBitDisabled | unix.PerfBitExcludeIdle | unix.PerfBitExcludeCallchainUser,
	}
	var all rings
	for cpu := 0; len(all) < cpus.Count(); cpu++ {
		if !cpus.IsSet(cpu) {
			continue
		}
		fd, err := unix.PerfEventOpen(&attributes, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if err != nil {
			all.close()
			return nil, fmt.Errorf("sample CPU %d, which takes the real root: %w", cpu, err)
		}
		memory, err := unix.Mmap(fd, 0, os.Getpagesize()+ringBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		all = append(all, ring{fd, memory})
		if err != nil {
			all.close()
			return nil, fmt.Errorf("map the samples of CPU %d: %w", cpu, err)
		}
	}
	return all, nil
}

func (all rings) control(request uint) error {
	for _, r := range all {
		if err := unix.IoctlSetInt(r.fd, request, 0); err != nil {
			return fmt.Errorf("switch sampling: %w", err)
		}
	}
	return nil
}

func (all rings) close() {
	for _, r := range all {
		_ = unix.Munmap(r.memory)
		unix.Close(r.fd)
	}
}

// records returns what the kernel wrote. Nothing is ever consumed, so the ring
// does not wrap.
func (r ring) records() []byte {
	const dataHead = 1024 // in struct perf_event_mmap_page
	return r.memory[os.Getpagesize():][:binary.NativeEndian.Uint64(r.memory[dataHead:])]
}
