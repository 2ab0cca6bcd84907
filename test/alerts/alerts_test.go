// Package alerts tests packaging/alerts.yml. That a daemon serves what the rules name is tested in test/operations.
package alerts

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

const root, rules, cases = "../..", root + "/packaging/alerts.yml", "testdata/cases.yml"

func TestTheRulesFireOnlyWhenTheyShould(t *testing.T) {
	for _, args := range [][]string{{"check", "rules", "--lint-fatal", rules}, {"test", "rules", cases}} {
		if output, err := exec.CommandContext(t.Context(), root+"/.tools/promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v, which `make test` provides: %v\n%s", args, err, output)
		}
	}
}

func TestEachAlertHasACaseAndACure(t *testing.T) {
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(rig.ReadFile(t, rules), -1)
	if len(alerts) == 0 {
		t.Fatal("there are no alerts")
	}
	for _, alert := range alerts {
		rig.AssertContains(t, rig.ReadFile(t, cases), `alertname="`+alert[1]+`"`)
		rig.AssertContains(t, rig.ReadFile(t, root+"/docs/monitoring.md"), "| `"+alert[1]+"` |")
	}
}
