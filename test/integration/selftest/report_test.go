// Package selftest tests `rdmatap selftest` through the real binary.
package selftest

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

var (
	loopbackChecks = []string{
		"ibv mode", "dv mode", "legacy receive", "striding receive", "send checksums", "receive verdicts", "LSO",
		"UDP LSO", "tunnel LSO", "legacy compression", "striding compression", "RSS spread", "RSS hash", "kept FCS", "interrupts",
		"standby rule", "send recovery", "receive recovery",
	}
	// frameChecks need a mode that works.
	frameChecks  = append(slices.Clone(loopbackChecks), "host")
	directChecks = []string{"striding receive", "receive verdicts", "LSO", "UDP LSO", "tunnel LSO", "legacy compression", "striding compression", "RSS hash"}

	linePattern = regexp.MustCompile(`(?m)^(\S.*?)  +(passed|FAILED|not testable)  +(\S.*)$`)
)

// report is what a run must print. Every check that it does not name must pass.
type report struct {
	// failed has a pattern for the rest of each line.
	failed       map[string]string
	notTestable  []string
	inconclusive bool
}

// check runs the selftest, and returns its output.
func check(t *testing.T, r *rig.Rig, want report, flags ...string) string {
	t.Helper()
	all := append(slices.Clone(loopbackChecks), "copying rules")
	if slices.Contains(flags, "--peer") {
		all = append(all, "peer")
	}
	all = append(all, "host")
	// Waiting line by line leaves a busy machine time for each.
	run := r.Spawn(r.Command(append([]string{"selftest", simctl.HostLink}, flags...)...))
	for _, name := range all {
		run.AwaitOutput("\n" + name + " ")
	}
	exitCode, output := run.Wait(), run.Output()

	var names []string
	for _, line := range linePattern.FindAllStringSubmatch(output, -1) {
		name, outcome, detail := line[1], "passed", want.failed[line[1]]
		if detail != "" {
			outcome = "FAILED"
		} else if slices.Contains(want.notTestable, name) {
			outcome = "not testable"
		}
		if line[2] != outcome || !regexp.MustCompile(detail).MatchString(line[3]) {
			t.Errorf("%s: want %s %s", name, outcome, detail)
		}
		names = append(names, name)
	}
	if !slices.Equal(names, all) {
		t.Errorf("it has lines for %q, not %q", names, all)
	}
	code := 0
	if len(want.failed) > 0 || want.inconclusive {
		code = 1
	}
	if exitCode != code || strings.Contains(output, "INCONCLUSIVE") != want.inconclusive {
		t.Errorf("exit code %d; want %d, and inconclusive %t", exitCode, code, want.inconclusive)
	}

	wantOnlyDeliberateViolations(t, r, !slices.Contains(want.notTestable, "send recovery"))
	return output
}

// The only mistakes are those that the send recovery check makes on purpose: two
// bad addresses in each mode.
func wantOnlyDeliberateViolations(t *testing.T, r *rig.Rig, sendRecoveryRan bool) {
	t.Helper()
	for _, v := range r.TakeViolations() {
		if v.Kind != simctl.BadRange || v.Count > 4 || !sendRecoveryRan {
			t.Errorf("violation: %s", v)
		}
	}
}

func with(flag string) string { return "; work around it with " + flag + "$" }
