package report

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's measures, in pixels.
const (
	margin, header         = 20, 62
	panelWidth, panelTitle = 420, 44
	panelGap, barPitch     = 16, 21
	labelWidth, valueWidth = 96, 64
	barHeight              = 14
)

// The chart brings its own background, since an image cannot know the page's.
const chartStyle = `text{font:12px system-ui,-apple-system,"Segoe UI","DejaVu Sans",sans-serif;fill:#1f2328}
.card{fill:#fff;stroke:#d1d9e0}.title{font-size:16px;font-weight:600}.panel{font-weight:600}.note{fill:#59636e}
.ours{fill:#0969da}.variant{fill:#8dbdf5}.peer{fill:#d9730d}.kernel{fill:#afb8c1}.range{stroke:#1f2328;fill:none}
@media (prefers-color-scheme:dark){text{fill:#f0f6fc}.card{fill:#0d1117;stroke:#3d444d}.note{fill:#9198a1}
.ours{fill:#4493f8}.variant{fill:#2a5794}.kernel{fill:#59636e}.range{stroke:#f0f6fc}}`

type panel struct {
	workload   Workload
	note       string
	metric     Metric
	contenders []string
}

// panels are those of the headline workloads or, if none was run, of all.
func (r Results) panels() (all []panel) {
	chosen := slices.DeleteFunc(slices.Clone(r.Workloads), func(w Workload) bool {
		return !slices.Contains([]string{"tcp-in", "tcp-out", "small-in", "small-out", "rtt", "rtt-out"}, w.Name)
	})
	if len(chosen) == 0 {
		chosen = r.Workloads
	}
	for _, w := range chosen {
		add := func(note string, metric Metric) {
			contenders := slices.DeleteFunc(r.contendersIn(w.Name), func(c string) bool { return len(r.series(w.Name, c, metric)) == 0 })
			if len(contenders) > 0 {
				all = append(all, panel{w, note, metric, contenders})
			}
		}
		unit, rate := w.Kind.scaled()
		switch w.Kind {
		case Bytes:
			add(unit+", more is better", rate)
			add("CPU of the forwarder in s/GB, less is better", forwarderCost)
		case Frames:
			add(unit+", more is better", rate)
		case RoundTrip:
			add("median in µs, less is better", medianTrip)
		case Idle, Soak:
			add("resident MiB, less is better", peakResident)
		}
	}
	return all
}

// Chart returns an SVG image with a panel of bars for each headline figure.
func (r Results) Chart() string {
	var body strings.Builder
	top := header
	for pair := range slices.Chunk(r.panels(), 2) {
		bars := 0
		for i, p := range pair {
			fmt.Fprintf(&body, "<g transform=\"translate(%d %d)\">\n", margin+i*panelWidth, top)
			r.draw(&body, p)
			body.WriteString("</g>\n")
			bars = max(bars, len(p.contenders))
		}
		top += panelTitle + bars*barPitch + panelGap
	}
	title := "rdmatap on the port given"
	if r.Card == Simulated {
		title = "rdmatap on a simulated ConnectX port"
	}
	width, height := 2*(margin+panelWidth), top
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>%[3]s</title>
<style>%[4]s</style>
<rect class="card" x="0.5" y="0.5" width="%[5]d" height="%[6]d" rx="6"/>
<text class="title" x="%[7]d" y="30">%[3]s</text>
<text class="note" x="%[7]d" y="49">Blue bars are rdmatap. A bar is the median of the rounds, and its line their range. MTU 1500 unless stated.</text>
%[8]s</svg>
`, width, height, title, chartStyle, width-1, height-1, margin, body.String())
}

func (r Results) draw(b *strings.Builder, p panel) {
	fmt.Fprintf(b, "<text class=\"panel\" y=\"18\">%s</text><text class=\"note\" y=\"34\">%s</text>\n", html.EscapeString(p.workload.Title), p.note)
	longest := 1e-9
	for _, contender := range p.contenders {
		longest = max(longest, r.series(p.workload.Name, contender, p.metric).quantile(1))
	}
	for i, contender := range p.contenders {
		figures, y := r.series(p.workload.Name, contender, p.metric), panelTitle+i*barPitch
		length := func(q float64) float64 { return figures.quantile(q) / longest * (panelWidth - labelWidth - valueWidth) }
		fmt.Fprintf(b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-8, y+barHeight-3, html.EscapeString(PeerName(contender)))
		fmt.Fprintf(b, `<rect class="%s" x="%d" y="%d" width="%.1f" height="%d"/>`, barClass(contender), labelWidth, y, max(length(0.5), 1), barHeight)
		fmt.Fprintf(b, `<path class="range" d="M%.1f %d.5H%.1f"/>`, labelWidth+length(0), y+barHeight/2-1, labelWidth+length(1))
		fmt.Fprintf(b, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", labelWidth+length(1)+6, y+barHeight-3, number(figures.median()))
	}
}

func barClass(contender string) string {
	switch contender {
	case Default:
		return "ours"
	case Testpmd:
		return "peer"
	case Macvlan:
		return "kernel"
	}
	return "variant"
}
