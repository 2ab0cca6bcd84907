package report

import (
	"strings"
	"testing"
)

func TestInstructionsForEachByte(t *testing.T) {
	const bytes = 1 << 16
	ours := Count{Bytes: bytes, Frames: 1, Forwarder: bytes * 5 / 4, Kernel: bytes / 2, Polls: 16, PollCost: 1024}
	peer := Count{Bytes: bytes, Frames: 2, Forwarder: 9 * bytes, Vhost: bytes, Kernel: bytes / 4, Polls: bytes / 8, PollCost: 60}
	housekeeping, dearer := ours, ours
	housekeeping.Forwarder *= 20
	dearer.Kernel += bytes * 3 / 20
	r := Counts{
		Workloads: []Workload{{Name: "in", Title: "In"}}, Contenders: []string{Default, VirtioUser, Testpmd, Macvlan},
		Rounds: []Round{
			{"in", Default, 1, []Count{ours, housekeeping, ours, ours}}, {"in", Default, 2, []Count{ours}}, {"in", Default, 3, []Count{dearer}},
			{"in", VirtioUser, 1, []Count{peer}}, {"in", Macvlan, 1, []Count{{Bytes: bytes, Frames: 1, Kernel: bytes * 3 / 4}}},
		},
	}
	markdown := strings.Join(strings.Fields(r.Markdown()), " ")
	for _, want := range []string{
		"| In | rdmatap | 1.00 | – | 0.250 | 1.50 | | 64.0 | 10.0% |",
		"| | DPDK virtio-user | 2.50 | 1.00 | 7.50 | 2.75 | 2.50, 1.83 | 32.0 | – |",
		"| | macvlan | – | – | – | 0.750 | –, 0.500 | 64.0 | – |",
	} {
		if !strings.Contains(markdown, want) {
			t.Errorf("no row %s in\n%s", want, r.Markdown())
		}
	}
	if strings.Contains(markdown, "net_tap") {
		t.Error("a contender that has not run has a row")
	}
}
