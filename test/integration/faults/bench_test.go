package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/test/rig"
)

// resumeLimit is how long after a fault's end traffic may take to flow again.
const resumeLimit = time.Second

var benchmarkModes = []rig.Mode{rig.DVStriding, rig.ServedMode}

func BenchmarkResuming(b *testing.B) {
	for _, m := range benchmarkModes {
		for _, f := range slices.Concat(queueFaults, deviceFaults, tapFaults) {
			if !f.occursIn(m) {
				continue
			}
			b.Run(m.Name+"/"+f.name, func(b *testing.B) {
				s := underLoad(b, m, f.card)
				rig.Latency(b, resumeLimit, func() time.Duration { return s.endure(f) })
			})
		}
	}
}

func BenchmarkInAFlood(b *testing.B) {
	for _, m := range benchmarkModes {
		for _, d := range []direction{inward, outward} {
			for what, attempt := range map[string]func(*setup){
				"a frame against it": func(s *setup) { s.cross(d.opposite()) },
				"a rule change":      (*setup).changeRules,
			} {
				b.Run(m.Name+"/"+d.name+"/"+what, func(b *testing.B) {
					s := withSlowWorker(b, m)
					defer s.flood(d).stop()
					s.awaitOverflow(d)
					rig.Latency(b, resumeLimit, func() time.Duration {
						start := time.Now()
						attempt(s)
						return time.Since(start)
					})
				})
			}
		}
	}
}
