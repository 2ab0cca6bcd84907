package operations

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/test/rig"
)

// kind is one of the two ways to run the NIC tap0.
type kind struct {
	name  string
	flags []string
	// addressee is the name by which its daemon's socket is reached.
	addressee string
}

var kinds = []kind{
	{"up", []string{"up", parent, "--name", rig.TAP, "--mac", rig.TAPMAC, "--addr", rig.TAPIP + "/24", "--queues", "1", "--metrics", metricsAddress}, rig.TAP},
	{"serve", []string{"serve", "--workers", "1", "--metrics", metricsAddress}, ""},
}

func inEachKind(t *testing.T, test func(t *testing.T, r *rig.Rig, k kind, first *rig.Process)) {
	t.Parallel()
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			r := busyRig(t)
			test(t, r, k, k.start(t, r, r.Command(k.flags...)))
		})
	}
}

func (k kind) start(t *testing.T, r *rig.Rig, cmd *exec.Cmd) *rig.Process {
	if k.name == "up" {
		return r.Launch(rig.TAP, cmd).Process
	}
	p := r.Spawn(cmd)
	p.AwaitOutput("serving")
	add(t, r, rig.TAP, "--mac", rig.TAPMAC, "--addr", rig.TAPIP+"/24")
	return p
}

func (k kind) replacement(more ...string) []string {
	return slices.Concat(k.flags, []string{"--replace"}, more)
}

// finish checks that tap0 works in that process, and that nothing is left after it.
func finish(t *testing.T, r *rig.Rig, p *rig.Process) {
	t.Helper()
	if s := show(t, r, rig.TAP); s.PID != p.PID() || !s.Carrier {
		t.Errorf("want the process %d: %+v", p.PID(), s)
	}
	r.Expect(r.CLI("set", rig.TAP, "--trust", "off"), 0)
	r.Ping(r.Far, rig.TAPIP)
	_, err := scrape(r)
	r.Must(err)
	r.Expect(r.CLI("down", rig.TAP), 0)
	stop(t, p)
	r.AssertAllGone()
}

// keepAsking has each client ask again as soon as it has its answer, until it is
// stopped. None may fail.
func keepAsking(t *testing.T, clients ...func() error) (stop func()) {
	var done atomic.Bool
	var asking sync.WaitGroup
	for _, ask := range clients {
		asking.Go(func() {
			for !done.Load() {
				if err := ask(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	return func() { done.Store(true); asking.Wait() }
}

func TestReplacementRefusesNoClient(t *testing.T) {
	inEachKind(t, func(t *testing.T, r *rig.Rig, k kind, old *rig.Process) {
		r.Ping(r.Far, rig.TAPIP)
		changes := r.LinkAttribute(r.Host, rig.TAP, "carrier_changes")
		var frames uint64
		stopAsking := keepAsking(t,
			func() error { _, err := scrape(r); return err },
			func() error {
				stats, err := r.ControlDir().Stats(t.Context(), rig.TAP)
				now := rig.Stats{Stats: stats.Stats}.Rx().Frames
				if err == nil && (now == 0 || now < frames) {
					err = fmt.Errorf("the count of frames fell from %d to %d", frames, now)
				}
				frames = now
				return err
			},
		)
		defer stopAsking()

		// Two at once take their turns.
		a, b := r.Spawn(r.Command(k.replacement()...)), r.Spawn(r.Command(k.replacement()...))
		r.Eventually("one to replace the other", func() bool { return !a.Running() || !b.Running() })
		if a.Running() {
			a, b = b, a
		}
		if old.Wait() != 0 || a.Wait() != 0 {
			t.Errorf("exit %d and %d", old.Wait(), a.Wait())
		}
		stopAsking()
		if now := r.LinkAttribute(r.Host, rig.TAP, "carrier_changes"); now != changes {
			t.Errorf("the carrier has changed: %s times, from %s", now, changes)
		}
		finish(t, r, b)
	})
}

// message is as much of a hand-over's as these tests need.
type message struct {
	Step    string                       `json:"step,omitempty"`
	Error   string                       `json:"error,omitempty"`
	Process *struct{ Version, NICs int } `json:"process,omitempty"`
}

// actAsSuccessor goes through a hand-over until the old process has sent a step.
func actAsSuccessor(t *testing.T, r *rig.Rig, k kind, last string) *control.Conn {
	conn, err := r.ControlDir().Dial(k.addressee)
	r.Must(err)
	r.Must(control.Send(conn, control.Request{Verb: control.VerbHandOver}))
	for {
		m, err := control.Receive[message](conn)
		r.Must(err)
		if m.Error != "" || m.Step == "process" && (m.Process.Version != 1 || m.Process.NICs != 1) {
			t.Fatalf("got %+v", m)
		}
		if m.Step == last {
			return conn
		}
		if m.Step == "nic" {
			r.Must(control.Send(conn, message{Step: "ready"}))
		}
	}
}

func TestOldProcessOutlivesAFailedSuccessor(t *testing.T) {
	inEachKind(t, func(t *testing.T, r *rig.Rig, k kind, old *rig.Process) {
		failures := 0
		goesOn := func() {
			t.Helper()
			failures++
			r.Eventually("the hand-over to fail", func() bool { return strings.Count(old.Output(), "going on as before") == failures })
			if s := show(t, r, rig.TAP); s.PID != old.PID() || !s.Carrier {
				t.Fatalf("after failure %d: %+v", failures, s)
			}
			r.Ping(r.Far, rig.TAPIP)
		}
		for _, step := range []string{"process", "nic", "retired"} {
			r.Expect(r.CLI("set", rig.TAP, "--trust", "auto"), 0) // It waits until the daemon is free.
			actAsSuccessor(t, r, k, step).Close()
			goesOn()
		}
		r.Must(r.Control.FailNamedCommand("CREATE_WQ", 1, syscall.EIO))
		r.Expect(r.CLI(k.replacement("--detach")...), 1, syscall.EIO.Error())
		goesOn()
		r.Expect(r.CLI(k.replacement("--metrics", "192.0.2.99:9477")...), 1, "--metrics")
		goesOn()

		// One that hangs is given up on, and does not take that for a death when it wakes.
		r.Must(r.Control.HangCommand("CREATE_WQ"))
		hung := r.Spawn(r.Command(k.replacement()...))
		goesOn()
		r.Must(r.Control.ReleaseCommands())
		if hung.Wait() != 1 {
			t.Errorf("exit %d", hung.Wait())
		}
		rig.AssertContains(t, hung.Output(), "the running daemon goes on")
		finish(t, r, old)
	})
}

func TestSuccessorOutlivesTheOldProcess(t *testing.T) {
	inEachKind(t, func(t *testing.T, r *rig.Rig, k kind, old *rig.Process) {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			r.Must(r.Control.HangCommand("CREATE_WQ"))
			successor := r.Spawn(r.Command(k.replacement()...))
			r.Eventually("the successor to make queues", func() bool { return r.Counters().Hanging > 0 })
			old.Signal(signal)
			if signal == syscall.SIGKILL {
				old.Wait()
			}
			r.Must(r.Control.ReleaseCommands())
			successor.AwaitOutput("took over")
			if signal == syscall.SIGTERM && old.Wait() != 0 {
				t.Errorf("exit %d", old.Wait())
			}
			old = successor
		}
		finish(t, r, old)
	})
}

// Two pods share nothing but the run directory and the network namespace.
func TestReplacementFromOtherNamespaces(t *testing.T) {
	inEachKind(t, func(t *testing.T, r *rig.Rig, k kind, old *rig.Process) {
		for range 2 {
			pod := r.Spawn(r.CommandThrough([]string{"unshare", "--pid", "--mount", "--mount-proc", "--kill-child"}, k.replacement()...))
			pod.AwaitOutput("took over")
			if old.Wait() != 0 {
				t.Errorf("exit %d", old.Wait())
			}
			old = pod
		}
		if s := show(t, r, rig.TAP); s.PID != 1 {
			t.Errorf("its process is %d", s.PID)
		}
		last := r.Spawn(r.Command(k.replacement()...))
		last.AwaitOutput("took over")
		finish(t, r, last)
	})
}

func TestUpReplacesWithItsFlagsAndTheFormerLimits(t *testing.T) {
	r := quietRig(t)
	replace := func(flags ...string) rig.Result {
		return r.CLI(append([]string{"up", parent, "--replace", "--detach", "--json"}, flags...)...)
	}
	r.Expect(replace("--addr", "192.0.2.5/24", "--vlan", "9", "--trust", "off", "--allow", "router"), 0, `"name": "rdmatap0"`)
	r.Expect(replace("--netns", rig.PID(r.Container())), 1, "does not move it")
	r.Expect(replace("--ifname", "eth9"), 1, "does not rename it")
	s := rig.Decode[control.Status](t, r.Expect(replace("--addr", "192.0.2.6/24", "--persist", "--mac", rig.TAPMAC), 0, "keeping the confinement", "--vlan 9 --trust off",
		"no longer allows what the last run did: --allow router"))
	if addresses := r.IP(r.Host, "-brief address show rdmatap0"); s.VLAN != 9 || s.MAC != rig.TAPMAC || !strings.HasSuffix(strings.TrimSpace(addresses), " 192.0.2.6/24") || strings.Contains(addresses, ".5/") {
		t.Errorf("%s%+v", addresses, s)
	}
	rig.AssertContains(t, rig.ReadFile(t, filepath.Join(r.RunDir, "rdmatap0.json")), "192.0.2.6/24")

	s = rig.Decode[control.Status](t, r.Expect(replace(), 0))
	r.Must(syscall.Kill(s.PID, syscall.SIGTERM))
	r.Eventually("the TAP to go with its daemon", func() bool { files, _ := filepath.Glob(r.RunDir + "/*"); return len(files) == 0 })
	r.AssertAllGone()
}

func TestTraceGoesOnAfterAReplacement(t *testing.T) {
	r := quietRig(t)
	old := r.Up()
	wire := r.Wire()
	tracing := r.Spawn(r.Command("trace", rig.TAP, "--count", "65536"))
	seen := func(size int) {
		r.Eventually("a traced frame", func() bool {
			r.Send(wire, rig.Probe(rig.TAPMAC, "02:00:00:00:09:09", 1, size))
			return strings.Contains(tracing.Output(), fmt.Sprint("length=", size))
		})
	}
	seen(100)
	detach(t, r, "--name", rig.TAP, "--replace")
	old.Wait()
	seen(200)
	r.Expect(r.CLI("down", rig.TAP), 0)
}

func TestSuccessorRefusesALaterRelease(t *testing.T) {
	r := quietRig(t)
	r.RunDir = t.TempDir()
	socket, err := control.Listen(control.Dir(r.RunDir).ServeSocket())
	r.Must(err)
	defer socket.Close()
	server, err := control.Serve(socket, func(_ context.Context, conn *control.Conn, _ control.Request) (control.Reply, error) {
		_, err := io.WriteString(conn, `{"step":"process","process":{"version":2}}`+"\n")
		return control.Reply{}, err
	})
	r.Must(err)
	defer server.Close()
	r.Expect(r.CLI("serve", "--replace"), 1, "later release")
}
