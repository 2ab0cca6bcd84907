package simtest

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Patience is how long a test waits without progress on a machine that has a CPU for
// it. Tests in an emulated guest raise it.
var Patience = 20 * time.Second

// Eventually waits until done is true, and ends the test if that does not come.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !Wait(done) {
		t.Fatalf("gave up waiting: %s", what)
	}
}

// Wait calls done until it is true, and reports whether that came in [Patience]. On a
// machine that is so busy that all takes n times as long, it waits n times as long.
func Wait(done func() bool) bool {
	return poll(done, func(waited time.Duration) bool { return Overdue(waited, Patience) })
}

// Reach waits until count is at least goal, for as long as it grows. It reports
// whether it got there.
func Reach[N ~int64 | ~uint32 | ~uint64](goal N, count func() N) bool {
	for seen := count(); seen < goal; {
		before := seen
		if !Wait(func() bool { seen = count(); return seen > before }) {
			return false
		}
	}
	return true
}

// AfterPatience is [time.AfterFunc] with a delay that grows like that of [Wait]. The function
// that it returns reports whether it has kept f from running; call it once.
func AfterPatience(patience time.Duration, f func()) (stop func() bool) {
	stopping, stopped := make(chan struct{}), make(chan bool, 1)
	go func() {
		for start := time.Now(); !Overdue(time.Since(start), patience); {
			select {
			case <-stopping:
				stopped <- true
				return
			case <-time.After(patience / 10):
			}
		}
		f()
		stopped <- false
	}()
	return func() bool { close(stopping); return <-stopped }
}

// Poll calls done until it is true, and reports whether that came within limit, by the clock.
func Poll(limit time.Duration, done func() bool) bool {
	return poll(done, func(waited time.Duration) bool { return waited > limit })
}

// poll pauses for a tenth of the wait so far, so a short wait ends promptly and a long one costs little.
func poll(done func() bool, givesUp func(waited time.Duration) bool) bool {
	const shortest, longest = time.Millisecond, 50 * time.Millisecond
	for start := time.Now(); ; {
		// The clock is read before done, which so gets one more try after a stall of this process.
		waited := time.Since(start)
		if done() {
			return true
		}
		if givesUp(waited) {
			return false
		}
		time.Sleep(min(shortest+time.Since(start)/10, longest))
	}
}

// Overdue reports whether a wait has outlasted a patience that grows like that of [Wait].
func Overdue(waited, patience time.Duration) bool {
	return waited > patience && waited.Seconds() > patience.Seconds()*tasksPerCPU()
}

// tasksPerCPU says how many take turns on a CPU. The load average also has those that
// wait for a lock of the kernel, which all namespaces share.
var tasksPerCPU = func() float64 {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // no load, no allowance
	return float64(system.Loads[0]) / (1 << unix.SI_LOAD_SHIFT) / float64(runtime.NumCPU())
}
