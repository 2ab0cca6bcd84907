// Package operations tests what an operator does with the real binary: starting
// and stopping instances, looking into them, and running them as a service.
package operations

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/instance"
	"github.com/rdmatap/rdmatap/internal/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	parent = simctl.HostLink
	root   = "../.."
)

// quietRig has no traffic but the test's own.
func quietRig(t *testing.T) *rig.Rig {
	t.Helper()
	t.Parallel()
	return rig.New(t, rig.Options{Quiet: true})
}

// busyRig has addresses, and IPv4 for the TAP crosses the rings.
func busyRig(t *testing.T) *rig.Rig {
	t.Helper()
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.SilenceParentARP()
	return r
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

// expect checks how a command ended and what it printed, and returns its output.
func expect(t *testing.T, result rig.Result, code int, wants ...string) string {
	t.Helper()
	if result.Code != code {
		t.Fatalf("exit %d, want %d:\n%s%s", result.Code, code, result.Stdout, result.Stderr)
	}
	contains(t, result.Stdout+result.Stderr, wants...)
	return result.Stdout
}

// squeeze leaves one space between the columns of a table.
func squeeze(text string) string {
	var lines strings.Builder
	for line := range strings.Lines(text) {
		fmt.Fprintln(&lines, strings.Join(strings.Fields(line), " "))
	}
	return lines.String()
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

func show(t *testing.T, r *rig.Rig, name string) instance.Status {
	t.Helper()
	return decode[instance.Status](t, expect(t, r.CLI("show", name, "--json"), 0))
}

// detach starts a daemon, which the rig ends if the test does not, and returns its name.
func detach(t *testing.T, r *rig.Rig, flags ...string) string {
	t.Helper()
	return strings.TrimSpace(expect(t, r.CLI(append([]string{"up", "--detach", parent}, flags...)...), 0))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// assertAllGone does not wait: whatever came before has promised to.
func assertAllGone(t *testing.T, r *rig.Rig) {
	t.Helper()
	if taps := r.IP(r.Host, "-brief link show type tun"); strings.Count(taps, "\n") != 1 {
		t.Errorf("TAPs beside the simulator's are left:\n%s", taps)
	}
	if files, _ := os.ReadDir(r.RunDir); len(files) != 0 {
		t.Errorf("files are left: %v", files)
	}
	r.AssertNothingLeft()
}
