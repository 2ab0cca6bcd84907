package operations

import (
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestAWatchOfAllOutlastsADaemonThatHangs(t *testing.T) {
	r := quietRig(t)
	serve := r.Serve()
	add(t, r, "idle")
	r.Up()
	watch, watchJSON := r.Spawn(r.Command("stats", "--watch")), r.Spawn(r.Command("stats", "--watch", "--json"))
	watchJSON.AwaitOutput("\n")
	line, _, _ := strings.Cut(watchJSON.Output(), "\n")
	if all := rig.Decode[[]control.NamedStats](t, line); len(all) != 2 {
		t.Errorf("the first line is %s", line)
	}
	watch.AwaitOutput("NICs: 2")
	wire := r.Wire()
	await := func(pattern string) {
		t.Helper()
		seen := len(watch.Output())
		r.Eventually(pattern, func() bool {
			r.Send(wire, rig.FarProbe(rig.TAPMAC, 1))
			return regexp.MustCompile(pattern).MatchString(watch.Output()[seen:])
		})
	}
	serve.WhileStopped(func() { await(`does not answer\n.*\n.* tap0 +- +[1-9].*\n.* idle .* no answer\n`) })
	await(`workers of serve: .* busy\n.*\n.* tap0 +- +[1-9].*\n.* idle +- +0 `)
	for _, p := range []*rig.Process{watch, watchJSON} {
		if p.Signal(syscall.SIGINT); p.Wait() != 0 {
			t.Errorf("an interrupted watch exited with %d", p.Wait())
		}
	}
}

func TestAWatchOfAllTellsOfOutages(t *testing.T) {
	r := quietRig(t)
	serve := r.Serve()
	add(t, r, "web0")
	add(t, r, "web1")
	watch := r.Spawn(r.Command("stats", "--watch"))
	watch.AwaitOutput("NICs: 2")
	r.IP(r.Host, "link set web1 down")
	watch.AwaitOutput("\n1 down: web1\n")
	if strings.Contains(watch.Output(), "stopped") {
		t.Errorf("while all run, the watch says:\n%s", watch.Output())
	}
	stop(t, serve)
	watch.AwaitOutput("\n2 stopped: web0 web1\n")
}

func TestCommandsTakeAnOwnersName(t *testing.T) {
	r := quietRig(t)
	serve := r.Serve()
	owner := control.Owner{Network: "fast", ContainerID: "c0ffee", IfName: "net1", PodName: "web", PodNamespace: "shop"}
	_, err := r.ControlDir().Add(t.Context(), control.Wish{Spec: nic.Spec{Parent: parent, MAC: rig.TAPMAC}}, owner)
	r.Must(err)
	r.MustCLI("set", "c0ffee", "--max-rate-in", "1gbit")
	r.Expect(r.CLI("show", "shop/web"), 0, owner.NICName(), "1gbit in")
	r.Expect(r.CLI("stats", "web", "--json"), 0, `"name": "`+owner.NICName(), `"pod_name": "web"`)
	r.Expect(r.CLI("stats", "web"), 0, "held back in", "worker 0")
	tracing, wire := r.Spawn(r.Command("trace", "web", "--count", "1")), r.Wire()
	r.Eventually("the trace to end", func() bool { r.Send(wire, rig.FarProbe(rig.TAPMAC, 1)); return !tracing.Running() })
	r.Expect(rig.Result{Stdout: tracing.Output(), Code: tracing.Wait()}, 0, rig.TAPMAC)
	stop(t, serve)
	r.Expect(r.CLI("show", "web"), 1, owner.NICName(), "brings it back")
	r.MustCLI("down", "web")
	r.AssertAllGone()
}
