package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
)

// Quantile interpolates between the two values nearest to q, which is from 0 to
// 1. It is NaN if there are none.
func Quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	whole, fraction := math.Modf(q * float64(len(sorted)-1))
	if fraction == 0 {
		return sorted[int(whole)]
	}
	return sorted[int(whole)]*(1-fraction) + sorted[int(whole)+1]*fraction
}

// MedianInterval returns two of the values, between which their true median lies
// with a chance of at least 95%, however they are distributed. That takes six values.
func MedianInterval(values []float64) (low, high float64, ok bool) {
	// The number of values below the median is binomial. Each end may miss it by a chance of 2.5%.
	n := float64(len(values))
	outside, logChance := 0, -n*math.Ln2
	for missed := math.Exp(logChance); missed <= 0.025; missed += math.Exp(logChance) {
		outside++
		logChance += math.Log((n - float64(outside) + 1) / float64(outside))
	}
	if outside == 0 {
		return 0, 0, false
	}
	sorted := slices.Sorted(slices.Values(values))
	return sorted[outside-1], sorted[len(sorted)-outside], true
}

// interval gives the median's 95% interval or, of too few rounds, their range.
func (s series) interval() string {
	if low, high, ok := MedianInterval(slices.Collect(maps.Values(s))); ok {
		return number(low) + "–" + number(high)
	}
	return fmt.Sprintf("too few rounds; range %s–%s", number(s.quantile(0)), number(s.quantile(1)))
}

func (s series) quantile(q float64) float64 { return Quantile(slices.Collect(maps.Values(s)), q) }
func (s series) median() float64            { return s.quantile(0.5) }

// over divides round by round. A machine's speed drifts, and this way only
// figures that were taken seconds apart are compared.
func (s series) over(base series) series {
	ratios := series{}
	for round, value := range s {
		if base[round] > 0 {
			ratios[round] = value / base[round]
		}
	}
	return ratios
}

// String gives the median and the range.
func (s series) String() string {
	if len(s) < 2 {
		return number(s.median())
	}
	return fmt.Sprintf("%s (%s–%s)", number(s.median()), number(s.quantile(0)), number(s.quantile(1)))
}

const absent = "–"

// number gives three digits, which is more than any figure here repeats to.
func number(value float64) string {
	if math.IsNaN(value) {
		return absent
	}
	if math.Abs(value) < 0.0005 {
		return "0"
	}
	return strconv.FormatFloat(value, 'f', min(max(2-int(math.Floor(math.Log10(math.Abs(value)))), 0), 3), 64)
}

func percent(value float64) string {
	if math.IsNaN(value) {
		return absent
	}
	return fmt.Sprintf("%.0f%%", value)
}
