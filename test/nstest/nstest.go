// Package nstest runs a test against the real kernel, in a process with network
// and mount namespaces of its own.
package nstest

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/pidns"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

// Patience bounds every wait.
var Patience = simtest.Patience

const stageVariable = "NSTEST_STAGE"

// The stages of a test's processes. The one that go test started has none.
const (
	isolated   = "isolated"
	restricted = "restricted"
)

// Run runs body in a new process whose home namespace is empty, and where
// `ip netns` names are private. It must be all that a top-level test does.
func Run(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv(stageVariable) == "" {
		Check(t, pidns.Check())
		t.Parallel()
		rerun(t, isolated)
		return
	}
	isolate(t)
	body()
}

// RunWithout is like Run, but after setUp it runs body in a further process that
// lacks some capabilities, given as for setpriv: "-sys_admin,-net_raw".
func RunWithout(t *testing.T, capabilities string, setUp, body func()) {
	t.Helper()
	if os.Getenv(stageVariable) == restricted {
		body()
		return
	}
	Run(t, func() {
		setUp()
		rerun(t, restricted, "setpriv", "--bounding-set="+capabilities, "--inh-caps=-all", "--")
	})
}

func isolate(t *testing.T) {
	t.Helper()
	Check(t, unix.Mount("tmpfs", "/run", "tmpfs", 0, ""))
}

func rerun(t *testing.T, stage string, wrapper ...string) {
	t.Helper()
	self, err := os.Executable()
	Check(t, err)
	words := append(wrapper, self, "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	if deadline, ok := t.Deadline(); ok {
		// The inner process gives up first, since its stacks tell why.
		words = append(words, fmt.Sprint("-test.timeout=", time.Until(deadline)*9/10))
	}
	if dir := flag.Lookup("test.gocoverdir"); dir != nil && dir.Value.String() != "" {
		words = append(words, "-test.gocoverdir="+dir.Value.String())
	}
	command := exec.Command(words[0], words[1:]...)
	command.Env = append(os.Environ(), stageVariable+"="+stage, "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	if stage == isolated {
		command.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS}
	}
	output, err := command.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatalf("%s process (needs root, if only of a user namespace): %v\n%s", stage, err, output)
	}
	t.Logf("%s", output)
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Shell runs commands until one fails, which ends the test, and returns their output.
func Shell(t testing.TB, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

// Expect checks that a script prints each wanted text, and none that starts with "!".
func Expect(t testing.TB, script string, wanted ...string) {
	t.Helper()
	ExpectText(t, Shell(t, script), wanted...)
}

// ExpectText is [Expect] for a text that is at hand.
func ExpectText(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		part, absent := strings.CutPrefix(want, "!")
		if strings.Contains(text, part) == absent {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	simtest.Eventually(t, what, holds)
}

// Descriptors counts the process's open files.
func Descriptors(t testing.TB) int {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	Check(t, err)
	return len(entries)
}

// Batch runs count commands in one `ip` or `bridge` process. The format takes
// the command's number.
func Batch(t testing.TB, tool, format string, count int) {
	t.Helper()
	var script strings.Builder
	for i := range count {
		fmt.Fprintf(&script, format+"\n", i)
	}
	command := exec.Command(tool, "-batch", "-")
	command.Stdin = strings.NewReader(script.String())
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s -batch: %v\n%s", tool, err, output)
	}
}
