package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// VirtioUser is testpmd with DPDK's virtio-user driver, on the kernel's vhost-net.
const VirtioUser = "virtio-user"

// Counts is all that a run in a guest found.
type Counts struct {
	Setting    []string
	Workloads  []Workload
	Contenders []string
	Rounds     []Round
}

// Round is one measurement of one contender under one workload.
type Round struct {
	Workload, Contender string
	Number              int
	Bursts              []Count
}

// Count is the instructions that one burst took.
type Count struct {
	// Bytes is the payload. Frames carried it over the near end's link, and ACKs came back.
	Bytes, Frames, ACKs uint64
	// Forwarder includes its polls, but not its Vhost thread. Kernel is the card's
	// interrupts and the application's calls.
	Forwarder, Vhost, Kernel uint64
	// PollCost is what one of the Polls takes if it finds nothing.
	Polls    uint64
	PollCost float64
}

func (c Count) perByte(instructions float64) float64 { return instructions / float64(c.Bytes) }
func (c Count) spinning() float64                    { return c.perByte(float64(c.Polls) * c.PollCost) }
func (c Count) work() float64                        { return c.perByte(float64(c.Forwarder+c.Vhost)) - c.spinning() }
func (c Count) vhost() float64                       { return c.perByte(float64(c.Vhost)) }
func (c Count) whole() float64                       { return c.work() + c.perByte(float64(c.Kernel)) }
func (c Count) frameKiB() float64                    { return float64(c.Bytes) / float64(c.Frames) / 1024 }

// typical is the mean of the bursts, less the highest and the lowest quarter. That leaves out
// what a forwarder does by the clock, which the time between turns would multiply.
func (r Round) typical(figure func(Count) float64) (mean float64) {
	var values []float64
	for _, c := range r.Bursts {
		values = append(values, figure(c))
	}
	slices.Sort(values)
	values = values[len(values)/4 : len(values)-len(values)/4]
	for _, value := range values {
		mean += value / float64(len(values))
	}
	return mean
}

// String describes a round in one line.
func (r Round) String() string {
	return fmt.Sprintf("instructions for each byte: work %s, spinning %s, guest %s; frames of %s KiB",
		number(r.typical(Count.work)), number(r.typical(Count.spinning)), number(r.typical(Count.whole)), number(r.typical(Count.frameKiB)))
}

func (r Counts) series(workload, contender string, figure func(Count) float64) series {
	values := series{}
	for _, round := range r.Rounds {
		if round.Workload == workload && round.Contender == contender {
			values[round.Number] = round.typical(figure)
		}
	}
	return values
}

// deviation is how far a round lies from the median at most, in percent.
func (s series) deviation() float64 {
	if len(s) < 2 {
		return math.NaN()
	}
	return 100 * max(s.quantile(1)/s.median()-1, 1-s.quantile(0)/s.median())
}

// Markdown returns the setting and the table.
func (r Counts) Markdown() string {
	t := table{{"Work", "Through", "Forwarder's work", "Of that, vhost", "Its spinning", "Guest less spinning", "Over rdmatap: work, guest", "KiB a frame", "Rounds within"}}
	for _, w := range r.Workloads {
		title := w.Title
		for _, contender := range r.Contenders {
			of := func(figure func(Count) float64) series { return r.series(w.Name, contender, figure) }
			if len(of(Count.whole)) == 0 {
				continue
			}
			median := func(figure func(Count) float64) string { return number(known(of(figure).median())) }
			ratio := func(figure func(Count) float64) string {
				return number(known(of(figure).median() / r.series(w.Name, Default, figure).median()))
			}
			name, ratios := PeerName(contender), ratio(Count.work)+", "+ratio(Count.whole)
			if contender == Default {
				name, ratios = "rdmatap", ""
			}
			within := absent
			if deviation := of(Count.whole).deviation(); !math.IsNaN(deviation) {
				within = fmt.Sprintf("%.1f%%", deviation)
			}
			t = append(t, []string{
				title, name, median(Count.work), median(Count.vhost), median(Count.spinning), median(Count.whole), ratios, median(Count.frameKiB), within,
			})
			title = ""
		}
	}
	var b strings.Builder
	b.WriteString("## Setting\n\n- " + strings.Join(r.Setting, "\n- ") + "\n")
	t.write(&b, "## Instructions for each byte\n\n"+
		"Medians of the rounds, each without its dearest and cheapest quarter of the bursts. The guest is the forwarder's work, the card's interrupts and the application's calls, without the far end.\n"+
		"Spinning is polls that found nothing; that of testpmd fills whatever time it is given. The last column is for the guest's figure.")
	return b.String()
}
