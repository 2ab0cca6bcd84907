package operations

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

// haltWhileItMakesQueues starts a command, and returns once the card holds it up.
func haltWhileItMakesQueues(r *rig.Rig, through []string, flags []string) *rig.Process {
	r.Must(r.Control.HangCommand("CREATE_WQ"))
	cmd := r.Command(flags...)
	if through != nil {
		cmd = r.CommandThrough(through, flags...)
	}
	p := r.Spawn(cmd)
	r.Eventually("the successor to make queues", func() bool { return r.Counters().Hanging > 0 })
	return p
}

func TestASignalToTheSuccessorLeavesTheOldProcessRunning(t *testing.T) {
	inEachKind(t, func(t *testing.T, r *rig.Rig, k kind, old *rig.Process) {
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
			for _, more := range [][]string{nil, {"--detach"}} {
				// Under nohup the tests would pass on an ignored SIGHUP.
				successor := haltWhileItMakesQueues(r, []string{"env", "--default-signal"}, k.replacement(more...))
				successor.Signal(signal)
				successor.AwaitSignals()
				r.Must(r.Control.ReleaseCommands())
				if code := successor.Wait(); code != 1 || show(t, r, rig.TAP).PID != old.PID() {
					t.Fatalf("after %v with %q: exit %d", signal, more, code)
				}
				rig.AssertContains(t, successor.Output(), "interrupted", "the running daemon goes on")
			}
		}
		finish(t, r, old)
	})
}

// childOf returns the one child of a process.
func childOf(t *testing.T, pid int) (child int) {
	if _, err := fmt.Sscan(rig.ReadFile(t, fmt.Sprintf("/proc/%d/task/%[1]d/children", pid)), &child); err != nil {
		t.Fatal(err)
	}
	return child
}

// It runs as in a pod, where the old process cannot see it, and no job control wakes it.
func TestASuccessorThatIsStoppedForGoodKeepsNothing(t *testing.T) {
	inEachKind(t, func(t *testing.T, r *rig.Rig, k kind, old *rig.Process) {
		pod := haltWhileItMakesQueues(r, []string{"setsid", "unshare", "--pid", "--mount", "--mount-proc", "--kill-child", "sh", "-c", `"$@"; exit`, "sh"}, k.replacement())
		r.Must(syscall.Kill(childOf(t, childOf(t, pod.PID())), syscall.SIGSTOP))
		r.Must(r.Control.ReleaseCommands())
		old.AwaitOutput("going on as before")
		if code := pod.Wait(); code != 128+int(syscall.SIGKILL) {
			t.Errorf("exit %d", code)
		}
		r.Must(r.Control.RemoveDevice())
		awaitStates(t, r, rig.TAP+" no-device")
		r.Must(r.Control.RestoreDevice(0))
		awaitStates(t, r, rig.TAP+" up")
		finish(t, r, old)
	})
}

func TestDownRemovesATAPThatASuccessorCannotBeMadeToLetGoOf(t *testing.T) {
	inEachKind(t, func(t *testing.T, r *rig.Rig, k kind, old *rig.Process) {
		conn := actAsSuccessor(t, r, k, "retired")
		defer conn.Close()
		r.Must(conn.CloseWrite())
		old.AwaitOutput("going on as before")
		r.Expect(r.CLI("down", rig.TAP), 0)
		if r.HasLink(r.Host, rig.TAP) {
			t.Error("the link is left")
		}
	})
}

func TestServeKeepsTheFlagsThatAReplacementLeavesOut(t *testing.T) {
	r := quietRig(t)
	r.Serve("--workers", "3", "--metrics", metricsAddress, "--log-format", "json", "--log-level", "debug", "--cpus", "0")
	replace := func(env string, flags ...string) (log string) {
		cmd := r.Command(append([]string{"serve", "--replace"}, flags...)...)
		cmd.Env = append(cmd.Env, env)
		p := r.Spawn(cmd)
		p.AwaitOutput("serving")
		return p.Output()
	}
	hasMetrics := func(want bool) {
		t.Helper()
		if _, err := scrape(r); (err == nil) != want {
			t.Errorf("the metrics give %v", err)
		}
	}
	const byHand = "NOTIFY_SOCKET="
	for range 2 {
		rig.AssertContains(t, replace(byHand), `"workers":3`, "--cpus 0", "--log-level debug")
		hasMetrics(true)
	}
	rig.AssertContains(t, replace(byHand, "--metrics", "off", "--log-format", "console"), `"workers": 3`)
	hasMetrics(false)
	rig.AssertContains(t, replace(byHand, "--metrics", metricsAddress, "--workers", "2", "--cpus", "0,0,0,0,0"), `"workers": 2`)
	hasMetrics(true)

	// A reload gives what the unit's file says.
	if log := replace("NOTIFY_SOCKET="+newManager(t).path, "--cpus", "0"); !strings.Contains(log, `"workers": 1`) || strings.Contains(log, "keeping") {
		t.Errorf("it has logged %s", log)
	}
	hasMetrics(false)
}

func TestADetachedDaemonIsAnOrphanBeforeItStarts(t *testing.T) {
	r := quietRig(t)
	caller := haltWhileItMakesQueues(r, nil, []string{"up", parent, "--name", rig.TAP, "--detach"})
	tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", caller.PID()))
	r.Must(err)
	for _, task := range tasks {
		if children := rig.ReadFile(t, fmt.Sprintf("/proc/%d/task/%s/children", caller.PID(), task.Name())); children != "" {
			t.Errorf("its caller has the children %s", children)
		}
	}
	caller.Signal(syscall.SIGINT)
	caller.AwaitSignals()
	r.Must(r.Control.ReleaseCommands())
	if caller.Wait() != 1 {
		t.Errorf("exit %d", caller.Wait())
	}
	r.AssertAllGone()
}
