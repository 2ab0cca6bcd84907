package main

import (
	"fmt"

	"github.com/rdmatap/rdmatap/test/bench/report"
)

// row is the outcome of one kind of work.
type row struct {
	work
	skipped                string
	base, checkout, ratios []float64
}

func median(values []float64) float64 { return report.Quantile(values, 0.5) }

// add makes one figure of some turns. It divides turn by turn, since the machine's speed drifts.
func (r *row) add(base, checkout []float64) {
	var ratios []float64
	for i := range base {
		ratios = append(ratios, checkout[i]/base[i])
	}
	r.base, r.checkout, r.ratios = append(r.base, median(base)), append(r.checkout, median(checkout)), append(r.ratios, median(ratios))
}

// interval is the one that the sign test gives the median ratio, at 95%.
func (r *row) interval() (low, high float64) {
	low, high, _ = report.MedianInterval(r.ratios) // leastFigures are enough for one.
	return low, high
}

// doubt orders rows by their need of another figure.
func (r *row) doubt() float64 {
	if r.skipped != "" {
		return -1
	} else if len(r.ratios) < leastFigures {
		return float64(2*leastFigures - len(r.ratios))
	}
	low, high := r.interval()
	return min(high/low-1, leastFigures)
}

func (r *row) String() string {
	if r.skipped != "" {
		return fmt.Sprintf("| %s | | | | %s |", r.name, r.skipped)
	}
	interval := "too short a time for an interval"
	if low, high := r.interval(); len(r.ratios) >= leastFigures {
		interval = fmt.Sprintf("%.3f–%.3f", low, high)
	}
	return fmt.Sprintf("| %s | %s | %.3g | %.3g | %.3f (%s) |", r.name, r.unit, median(r.base)/1000, median(r.checkout)/1000, median(r.ratios), interval)
}
