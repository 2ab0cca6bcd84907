package operations

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/internal/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// firstRelease is the commit of the first release.
const firstRelease = "f53220f"

func buildFirstRelease(t *testing.T) string {
	dir := t.TempDir()
	const script = `git -c safe.directory='*' -C "$1" archive "$2" | tar x -C "$3" && cd "$3" && go build -buildvcs=false ./cmd/rdmatap`
	if output, err := exec.Command("sh", "-c", script, "build", root, firstRelease, dir).CombinedOutput(); err != nil {
		t.Fatalf("build the first release, which needs the repository's whole history: %v\n%s", err, output)
	}
	return filepath.Join(dir, "rdmatap")
}

func TestWithTheFirstRelease(t *testing.T) {
	r := busyRig(t)
	binary := buildFirstRelease(t)
	old := func(args ...string) *exec.Cmd {
		cmd := r.Command(args...)
		cmd.Args[slices.Index(cmd.Args, simtest.Binary(t, "rdmatap"))] = binary
		return cmd
	}
	container := r.Container()
	r.Must(r.NameNamespace(container, "web"))
	flags := []string{"up", parent, "--name", rig.TAP, "--netns", "web", "--addr", rig.TAPIP + "/24"}

	// Its daemon answers our commands, and cannot hand over.
	d := r.Launch(rig.TAP, old(flags...))
	expect(t, r.CLI("stats"), 0, rig.TAP)
	expect(t, r.CLI("set", rig.TAP, "--queues", "1"), 1, "first release")
	expect(t, r.CLI(append(flags, "--replace")...), 1, "first release", "without --persist")
	expect(t, r.CLI("down", rig.TAP), 0)
	d.Wait()

	flags = append(flags, "--persist")
	d = r.Launch(rig.TAP, old(flags...))
	before := d.Status()
	expect(t, r.CLI(append(flags, "--replace", "--mtu", "9000")...), 1, "above the 1500")
	expect(t, r.CLI(append(flags, "--replace", "--detach")...), 0, "first release", "restarting it")
	if s := show(t, r, rig.TAP); d.Wait() != 0 || s.MAC != before.MAC {
		t.Errorf("exit %d, and then %+v", d.Wait(), s)
	}
	r.Ping(r.Far, rig.TAPIP)

	// Its commands work on our daemon, and on our records.
	expect(t, r.Finish(old("show")), 0, before.MAC)
	expect(t, r.Finish(old("stats", rig.TAP)), 0, "all")
	expect(t, r.Finish(old("down", rig.TAP)), 0)
	assertAllGone(t, r)

	// What it has left keeps its MAC, is found after a rename, and is marked then.
	r.Launch(rig.TAP, old(flags...)).Stop()
	r.IP(container, "link set tap0 down")
	r.IP(container, "link set tap0 name eth0")
	expect(t, r.CLI("show", rig.TAP), 1, "`rdmatap up mlx0 --name tap0 --netns web` and the flags that it had")
	expect(t, r.CLI("up", parent, "--mac", before.MAC), 1, `"tap0"`)
	r.Launch(rig.TAP, r.Command(flags...)).Stop()
	r.IP(container, "link set eth0 alias mine")
	expect(t, r.CLI("down", rig.TAP), 0)
	if r.HasLink(container, "eth0") {
		t.Error("down left the TAP")
	}
	assertAllGone(t, r)
}
