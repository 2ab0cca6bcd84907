package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rdmatap/rdmatap/test/bench/profile"
)

// busyMachine is the percentage of a core that others may take without a warning.
const busyMachine = 15

// Progress describes a sample in one line.
func Progress(kind Kind, s Sample) string {
	var text string
	switch kind {
	case Bytes, Frames:
		unit, rate := kind.scaled()
		text = fmt.Sprintf("%5s %s", number(rate(s)), unit)
		if s.CPU.Forwarder > 0 {
			text += fmt.Sprintf(", forwarder %s %s", number(forwarderCost(s)), kind.costUnit())
		}
		if s.Profile.Floor() > 0 {
			text += fmt.Sprintf(" (%s× the floor)", number(overFloor(s)))
		}
	case RoundTrip:
		text = fmt.Sprintf("%5s µs, 99%% in %s", number(s.Median), number(s.Tail))
	case Idle:
		return fmt.Sprintf("%s%% of a core, %s MiB", number(forwarderShare(s)), number(peakResident(s)))
	case CNIAdd:
		return fmt.Sprintf("%s µs, the slowest %s", number(s.Median), number(s.Tail))
	case Soak:
		return fmt.Sprintf("%s MiB after %d cycles", number(peakResident(s)), len(s.Resident))
	}
	if s.Lost > 0 {
		text += fmt.Sprintf(", %s%% lost", number(lostShare(s)))
	}
	return fmt.Sprintf("%s; CPU: forwarder %s, simulator %s, endpoints %s, other %s", text,
		percent(forwarderShare(s)), percent(simulatorShare(s)), percent(endpointShare(s)), percent(otherShare(s)))
}

// Markdown returns the setting, a table for each workload, the profile, and
// last the ratios.
func (r Results) Markdown() string {
	var b strings.Builder
	r.writeResults(&b)
	r.profileTable().write(&b, "## Where the forwarder's CPU goes\n\n"+
		"The floor is the first two columns: the TAP calls that moved a frame, with the network stack inside them.\n"+
		"Page faults are how a sleeping simulator hears a doorbell; they count against the forwarder all the same.")
	r.ratioTable().write(&b, ratiosHeading)
	r.warnIfBusy(&b)
	return b.String()
}

const ratiosHeading = "## Ratios\n\nEach is taken round by round. The interval is that of the median, and takes six rounds."

func (r Results) writeResults(b *strings.Builder) {
	b.WriteString("## Setting\n\n- " + strings.Join(r.Setting, "\n- ") + "\n")
	b.WriteString("\n## Results\n\nEach figure is the median of the rounds, with their range in brackets. Ratios are taken round by round.\n")
	b.WriteString("Costs are CPU time for what was delivered; \"All\" adds up the forwarder, the simulator and the endpoints, and the last columns give each one's share of a core.\n")
	for _, w := range r.Workloads {
		if w.LeftOut != "" {
			fmt.Fprintf(b, "\n### %s\n\nLeft out: %s.\n", w.Title, w.LeftOut)
		}
		r.workloadTable(w).write(b, "### "+w.Title)
	}
}

func (r Results) warnIfBusy(b *strings.Builder) {
	var others []float64
	for _, s := range r.Samples {
		others = append(others, otherShare(s))
	}
	if other := Quantile(others, 0.75); other > busyMachine {
		fmt.Fprintf(b, "\n**The machine was not quiet:** in a quarter of the measurements, other work took %s of a core or more.\n", percent(other))
	}
}

type column struct {
	title string
	cell  func(contender string) string
}

func (r Results) workloadTable(w Workload) table {
	of := func(contender string, metric Metric) series { return r.series(w.Name, contender, metric) }
	spread := func(title string, metric Metric) column {
		return column{title, func(c string) string { return of(c, metric).String() }}
	}
	median := func(title string, metric Metric) column {
		return column{title, func(c string) string { return number(of(c, metric).median()) }}
	}
	share := func(title string, metric Metric) column {
		return column{title, func(c string) string {
			if c == Macvlan && title != "Endpoints" && r.Card == Simulated {
				return absent
			}
			return percent(known(of(c, metric).median()))
		}}
	}
	ratio := func(base string, metric Metric) column {
		return column{"× " + PeerName(base), func(c string) string {
			// Added contenders are there to be compared with the default one.
			if c == base || base == Default && !slices.Contains(r.Added, c) {
				return absent
			}
			return of(c, metric).over(of(base, metric)).String()
		}}
	}
	lost := median(lostTitle, lostShare)
	shares := []column{share("Forwarder", forwarderShare), share("Simulator", simulatorShare), share("Endpoints", endpointShare)}
	var columns []column
	switch w.Kind {
	case Bytes, Frames:
		unit, rate := w.Kind.scaled()
		cost := w.Kind.costUnit()
		columns = append([]column{
			spread(unit, rate), ratio(Testpmd, rate), ratio(Default, rate),
			spread("Forwarder "+cost, forwarderCost), ratio(Default, forwarderCost), median("Floor "+cost, floorCost),
			median("All "+cost, totalCost), lost,
		}, shares...)
	case RoundTrip:
		columns = append([]column{
			spread("Median µs", medianTrip), ratio(Testpmd, medianTrip), ratio(Default, medianTrip), spread("99% µs", tailTrip), lost,
		}, shares...)
	case Idle:
		columns = []column{spread("% of a core", forwarderShare), median("Resident MiB", peakResident), median("Pinned MiB", pinned)}
	case CNIAdd:
		columns = []column{spread("Median µs", medianTrip), ratio(Macvlan, medianTrip), spread("Slowest µs", tailTrip)}
	case Soak:
		columns = []column{
			median("Seconds", func(s Sample) float64 { return s.Seconds }),
			median("MiB after one cycle", func(s Sample) float64 { return float64(s.Resident[0]) / mebibyte }),
			median("Peak MiB", peakResident), median("Growth in the last third", growth), median("Pinned MiB", pinned),
		}
	}
	return tabulate(r.contendersIn(w.Name), columns)
}

// tabulate leaves out the columns that have nothing to say.
func tabulate(contenders []string, columns []column) table {
	t := table{{""}}
	for _, contender := range contenders {
		t = append(t, []string{PeerName(contender)})
	}
	for _, c := range columns {
		if !slices.ContainsFunc(contenders, func(name string) bool {
			return c.cell(name) != absent && (c.cell(name) != "0" || c.title != lostTitle)
		}) {
			continue
		}
		t[0] = append(t[0], c.title)
		for i, contender := range contenders {
			t[i+1] = append(t[i+1], c.cell(contender))
		}
	}
	return t
}

const lostTitle = "Lost %"

func (r Results) profileTable() table {
	t := table{{"", ""}}
	for part := range profile.Parts {
		t[0] = append(t[0], part.String())
	}
	t[0] = append(t[0], "Samples")
	for _, w := range r.Workloads {
		for _, contender := range r.Contenders {
			var sum profile.Breakdown
			for _, s := range r.Samples {
				if s.Workload == w.Name && s.Contender == contender {
					for part, count := range s.Profile {
						sum[part] += count
					}
				}
			}
			if sum.Total() == 0 {
				continue
			}
			row := []string{w.Title, contender}
			for _, count := range sum {
				row = append(row, fmt.Sprintf("%.1f%%", 100*count/sum.Total()))
			}
			t = append(t, append(row, fmt.Sprintf("%.0f", sum.Total())))
		}
	}
	return t
}

// table is rows of cells, of which the first has the titles.
type table [][]string

// write pads the cells, so that a terminal shows columns too.
func (t table) write(b *strings.Builder, heading string) {
	if len(t) < 2 {
		return
	}
	widths, rule := make([]int, len(t[0])), make([]string, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell), 3)
			rule[i] = strings.Repeat("-", widths[i])
		}
	}
	b.WriteString("\n" + heading + "\n\n")
	for _, row := range slices.Insert(slices.Clone(t), 1, rule) {
		for i, cell := range row {
			fmt.Fprintf(b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
	}
}
