package settings

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// A NIC that ends has `serve` look through its records, among which are those of
// NICs that are still being added.
func TestManyAddsAtOnceLogNoWarning(t *testing.T) {
	const doomed, addsForEach = 6, 3
	h := newHost(t, true, rig.Options{Quiet: true})
	for i := range doomed {
		h.MustCLI("add", simctl.HostLink, "--name", fmt.Sprint("doomed", i))
	}
	var names []string
	var adds []*rig.Process
	for i := range doomed {
		for range addsForEach {
			// The probe for an address makes an add last.
			name, address := fmt.Sprint("new", len(names)), fmt.Sprintf("198.18.%d.1/24", len(names))
			names = append(names, name)
			adds = append(adds, h.Spawn(h.Command("add", simctl.HostLink, "--name", name, "--addr", address)))
		}
		h.Eventually("an add to begin", func() bool { return h.HasLink(h.Host, names[len(names)-1]) })
		h.IP(h.Host, fmt.Sprint("link delete doomed", i))
	}
	for i, add := range adds {
		if code := add.Wait(); code != 0 {
			t.Errorf("the add of %s exits with %d", names[i], code)
		}
	}
	h.Eventually("the deleted NICs to be forgotten", func() bool { return len(h.listed()) <= len(names) })
	h.assertList("the NICs", h.listed(), names...)
	h.serve.Stop()
	if lines := rig.LinesWith(h.serve.Output(), "WARN"); len(lines) != 0 {
		t.Errorf("%d warnings, of which the first is %s", len(lines), lines[0])
	}
}

func (h *host) recordPath(name string) string { return filepath.Join(h.RunDir, name+".json") }

func (h *host) writeRecord(name, text string) {
	h.t.Helper()
	h.Must(os.WriteFile(h.recordPath(name), []byte(text), 0o600))
}

// assertDamaged checks that `show` blames a record, and that `down` removes it at once.
func (h *host) assertDamaged(name string) {
	h.t.Helper()
	h.Expect(h.CLI("show", name), 1, name+".json", "cannot be used")
	h.Expect(h.Finish(h.Command("down", name)), 0)
	if _, err := os.Stat(h.recordPath(name)); err == nil {
		h.t.Errorf("down has left the record of %s", name)
	}
}

// assertUnharmed checks that a NIC has the TAP of that index, and that its MAC is reserved.
func (n *nic) assertUnharmed(index string) {
	n.t.Helper()
	if now := n.attribute("ifindex"); now != index {
		n.t.Fatalf("the TAP of %s had the index %s, and has %q", n.name, index, now)
	}
	reservations, _ := filepath.Glob(filepath.Join(n.RunDir, n.attribute("address")+"@*"))
	n.assertList("the holders of its MAC", holders(reservations), n.name)
}

func holders(reservations []string) (names []string) {
	for _, path := range reservations {
		name, _ := os.Readlink(path)
		names = append(names, name)
	}
	return names
}

// The records are read in the order of their names, so a copy may come first or last.
func TestServeReportsACopiedRecord(t *testing.T) {
	t.Parallel()
	for _, copied := range []string{"copy0", "zcopy0"} {
		t.Run(copied, func(t *testing.T) {
			h := newHost(t, true, rig.Options{})
			n := h.persistent("web0", "")
			index := n.attribute("ifindex")
			n.restartAround(serveStopped, "", func() { h.writeRecord(copied, rig.ReadFile(t, h.recordPath("web0"))) })
			if len(rig.LinesWith(h.serve.Output(), copied+".json", "cannot be used")) != 1 {
				t.Error("serve does not report the copy once")
			}
			h.assertList("the NICs", h.listed(), "web0")
			h.assertDamaged(copied)
			n.assertUnharmed(index)
			h.AwaitCarrier(n.home, n.name, true)
		})
	}
}

func TestDownOfACopiedRecordSparesTheOriginal(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"running", "stopped"} {
		t.Run(state, func(t *testing.T) {
			bothKinds(t, rig.Options{}, func(h *host) {
				n := h.persistent("web0", "")
				index := n.attribute("ifindex")
				if state == "stopped" {
					n.process().Stop()
				}
				h.writeRecord("copy0", rig.ReadFile(h.t, h.recordPath("web0")))
				h.assertList("the NICs", h.listed(), "web0")
				h.assertDamaged("copy0")
				n.assertUnharmed(index)
			})
		})
	}
}

func TestServeReportsARecordWithAnotherNICsName(t *testing.T) {
	h := newHost(t, true, rig.Options{})
	n, other := h.persistent("web0", ""), h.persistent("db0", "")
	index := n.attribute("ifindex")
	n.restartAround(serveStopped, "", func() {
		record := rig.ReadFile(t, h.recordPath(other.name))
		h.writeRecord(other.name, strings.ReplaceAll(record, `"name":"db0"`, `"name":"web0"`))
	})
	rig.AssertContains(t, h.serve.Output(), "db0.json", "cannot be used")
	h.assertList("the NICs", h.listed(), "web0")
	h.assertDamaged(other.name)
	n.assertUnharmed(index)
	h.AwaitCarrier(n.home, n.name, true)
}
