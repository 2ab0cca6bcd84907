package rig

import (
	"os"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
)

// Expect ends the test unless a command has exited with code, and fails it unless
// the command has printed all that is wanted. It returns the standard output.
func (r *Rig) Expect(result Result, code int, wanted ...string) string {
	r.t.Helper()
	if result.Code != code {
		r.t.Fatalf("exit %d, want %d:\n%s%s", result.Code, code, result.Stdout, result.Stderr)
	}
	AssertContains(r.t, result.Stdout+result.Stderr, wanted...)
	return result.Stdout
}

// AssertAllGone is [Rig.AssertNothingLeft] for the TAPs and the run directory too.
// It does not wait for those: whatever came before has promised to.
func (r *Rig) AssertAllGone() {
	r.t.Helper()
	if taps := r.IP(r.Host, "-brief link show type tun"); strings.Count(taps, "\n") != 1 {
		r.t.Errorf("TAPs beside the simulator's are left:\n%s", taps)
	}
	if files, _ := os.ReadDir(string(r.ControlDir())); len(files) != 0 {
		r.t.Errorf("files are left: %v", files)
	}
	r.AssertNoRoutingLeft()
	r.AssertNothingLeft()
}

// ReadFile returns the text of a file that must exist.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Recipe returns the blocks of code under a heading of a page of the manual, for the simulator's port.
func Recipe(t testing.TB, page, heading string) (blocks []string) {
	t.Helper()
	_, section, _ := strings.Cut(ReadFile(t, page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for i, part := range strings.Split(strings.ReplaceAll(section, " eth0 ", " "+simctl.HostLink+" "), "```") {
		if i%2 == 1 {
			blocks = append(blocks, strings.TrimSpace(strings.TrimPrefix(part, "sh")))
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no recipe %q", page, heading)
	}
	return blocks
}
