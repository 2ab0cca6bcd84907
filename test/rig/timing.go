package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// Latency is the body of a benchmark of a delay that the manual promises. It reports the
// median and the longest of what attempt returns, and fails if the median is over limit.
func Latency(b *testing.B, limit time.Duration, attempt func() time.Duration) {
	b.Helper()
	var took []time.Duration
	for b.Loop() {
		took = append(took, attempt())
	}
	slices.Sort(took)
	median := took[len(took)/2]
	b.ReportMetric(0, "ns/op") // that includes the preparation of each attempt
	b.ReportMetric(1000*median.Seconds(), "median-ms")
	b.ReportMetric(1000*slices.Max(took).Seconds(), "longest-ms")
	if median > limit {
		b.Errorf("the median is over %s: %v", limit, took)
	}
}

// Timed returns how long it takes from now until done is true.
func (r *Rig) Timed(what string, done func() bool) time.Duration {
	r.t.Helper()
	start := time.Now()
	r.Eventually(what, done)
	return time.Since(start)
}

// CPUTime is how long the process's threads have run.
func (p *Process) CPUTime() (total time.Duration) {
	p.rig.t.Helper()
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID()))
	for _, thread := range threads {
		schedstat, _ := os.ReadFile(thread) // that of a thread that has just ended counts as empty
		var ran time.Duration
		_, _ = fmt.Sscan(string(schedstat), &ran)
		total += ran
	}
	if total == 0 {
		p.rig.t.Fatal("the kernel reports no CPU time in schedstat")
	}
	return total
}
