package operations

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

func TestTheAlertRulesNameOnlyWhatIsServed(t *testing.T) {
	r := quietRig(t)
	r.Serve("--metrics", metricsAddress, "--config", r.WriteFile("nics.toml", "[nic.web0]\nparent = '"+parent+"'\n", 0o600))
	text, err := scrape(r)
	r.Must(err)
	rig.AssertContains(t, text, "\nrdmatap_config_applied 1\n")
	seriesOf := func(metric string) string { return strings.Join(matches(`(?m)^(`+metric+`[{ ].*)`, text), "\n") }

	file := regexp.MustCompile(`(?m)^ *#.*`).ReplaceAllString(rig.ReadFile(t, root+"/packaging/alerts.yml"), "")
	for _, rule := range strings.Split(file, "- alert: ")[1:] {
		alert, _, _ := strings.Cut(rule, "\n")
		labels := []string{"job", "instance"} // Prometheus adds these.
		for _, selector := range regexp.MustCompile(`((?:rdmatap|process)_\w+)(?:\{(.*?)\})?`).FindAllStringSubmatch(rule, -1) {
			series := seriesOf(selector[1])
			if series == "" {
				t.Errorf("%s: there is no %s", alert, selector[1])
			}
			labels = append(labels, matches(`(\w+)="`, series)...)
			for _, matcher := range regexp.MustCompile(`(\w+)[=!~]+"(.*?)"`).FindAllStringSubmatch(selector[2], -1) {
				for value := range strings.SplitSeq(matcher[2], "|") {
					if !slices.Contains(matches(`\b`+matcher[1]+`="(.*?)"`, series), value) {
						t.Errorf("%s: %s has no %s=%q", alert, selector[1], matcher[1], value)
					}
				}
			}
		}
		named := slices.Concat(matches(`\b(?:on|by|without|ignoring) \((.*?)\)`, rule), matches(`\$labels\.(\w+)`, rule))
		for _, label := range matches(`(\w+)`, strings.Join(named, " ")) {
			if !slices.Contains(labels, label) {
				t.Errorf("%s: none of its metrics has the label %s", alert, label)
			}
		}
	}

	// A new reason needs an alert, or a place in this list.
	for direction, quiet := range map[string]string{"receive": "private rate_limit returned ring_reset tagged tap_down", "transmit": "private rate_limit ring_reset"} {
		metric := "rdmatap_" + direction + "_dropped_frames_total"
		alerted := matches(`(\w+)`, strings.Join(matches(metric+`\{reason=~"(.*?)"`, file), " "))
		left := slices.DeleteFunc(matches(`reason="(\w+)"`, seriesOf(metric)), func(reason string) bool { return slices.Contains(alerted, reason) })
		if got := strings.Join(left, " "); got != quiet {
			t.Errorf("no alert is about %s of %s, want %s", got, metric, quiet)
		}
	}
}
