package driver

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/sim/control"
	"github.com/rdmatap/rdmatap/test/rig"
)

type finding struct{ Verdict, Subject, Text string }

// wantFinding runs `doctor --json`, which must be ready unless the finding is a failure.
func wantFinding(t *testing.T, r *rig.Rig, name string, want finding) {
	t.Helper()
	result := r.CLI("doctor", name, "--json")
	var report struct {
		Ready    bool
		Findings []finding
	}
	r.Must(json.Unmarshal([]byte(result.Stdout), &report))
	found := slices.ContainsFunc(report.Findings, func(f finding) bool {
		return f.Verdict == want.Verdict && f.Subject == want.Subject && strings.HasSuffix(f.Text, want.Text)
	})
	if ready := want.Verdict != "failed"; !found || report.Ready != ready || (result.Code == 0) != ready {
		t.Errorf("want %+v, got exit code %d and %s", want, result.Code, result.Stdout)
	}
}

func TestDoctorDescribesTheCardInJSON(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		card control.Config
		want finding
	}{
		"queues":    {control.Config{}, finding{"ok", control.HostLink, "mode dv, 2 queues"}},
		"one queue": {control.Config{Profile: control.Plain}, finding{"ok", control.HostLink, "mode ibv, 1 queue"}},
		"VF":        {control.Config{Profile: control.VF}, finding{"warning", control.HostLink, "trust on spoofchk off`"}},
		"switchdev": {control.Config{Switchdev: true}, finding{"ok", control.HostLink, "port 3 at " + control.PCIAddress + ", MTU 1500"}},
		"no port":   {control.Config{Switchdev: true, NoRDMANetlink: true}, finding{"failed", "port", "mode legacy)"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantFinding(t, rig.New(t, rig.Options{Quiet: true, Card: c.card}), control.HostLink, c.want)
		})
	}
}
