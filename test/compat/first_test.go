//go:build compat

package compat

import (
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

// firstRelease can neither hand over nor change a setting, and does not mark its TAPs.
const firstRelease = "f53220f"

func TestWhatTheFirstReleaseCannotDoIsExplained(t *testing.T) {
	t.Parallel()
	first, today := versions(t, firstRelease)
	r := newRig(t)
	d := first.up(r, "")
	today.expect(r, "stats", 0, rig.TAP)
	today.expect(r, "set tap0 --queues 1", 1, "first release")
	today.expect(r, upLine+"--replace", 1, "first release", "without --persist")
	d.Stop()

	first.up(r, "--persist")
	today.expect(r, upLine+"--persist --replace --mtu 9000", 1, "above the 1500")
	today.expect(r, upLine+"--persist --replace --detach", 0, "first release", "restarting it")
	first.expect(r, "down tap0", 0)
	r.AssertAllGone()
}

func TestFirstReleasesTAPIsFoundAfterARenameAndMarked(t *testing.T) {
	t.Parallel()
	first, today := versions(t, firstRelease)
	r := newRig(t)
	container := r.Container()
	r.Must(r.NameNamespace(container, "web"))
	const flags = withAddress + "--netns web --persist"
	first.up(r, flags).Stop()
	mac := r.LinkAttribute(container, rig.TAP, "address")
	r.IP(container, "link set tap0 down")
	r.IP(container, "link set tap0 name eth0")

	today.expect(r, "show tap0", 1, "`rdmatap up mlx0 --name tap0 --netns web` and the flags that it had")
	today.expect(r, "up "+parent+" --mac "+mac, 1, `"tap0"`)
	today.up(r, flags).Stop()
	r.IP(container, "link set eth0 alias mine")
	today.expect(r, "down tap0", 0)
	if r.HasLink(container, "eth0") {
		t.Error("down left the TAP")
	}
	r.AssertAllGone()
}
