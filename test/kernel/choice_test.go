//go:build kernel

package kernel

import (
	"strings"

	"github.com/rdmatap/rdmatap/internal/container"
)

// These checks choose a port as the container plugins do, on a card with two.

func (h *host) expectChoice(d container.Daemon, want string, entries ...string) {
	h.t.Helper()
	if got, err := container.ChoosePort(d, entries, 0); got != want {
		h.t.Errorf("%q chose %q, and not %q: %v", entries, got, want, err)
	}
}

func choiceBetweenTwoPorts(h *host) {
	d, second := container.DaemonAt(h.t.TempDir()), members[1].link
	for _, m := range members {
		h.AwaitCarrier(h.Host, m.link, true)
	}
	if _, err := container.ChoosePort(d, nil, 0); err == nil || !strings.Contains(err.Error(), second) {
		h.t.Errorf("with two cabled ports, the error is %v", err)
	}
	h.IP(h.Host, "link property add dev "+second+" altname storage")
	h.expectChoice(d, second, "absent0", "stor*", members[0].link)
	h.IP(h.Host, "link property del dev "+second+" altname storage")

	h.IPBatch(h.Host, "link add link "+second+" name uplink up type vlan id 5", "route add default dev uplink")
	if _, err := container.ChoosePort(d, nil, 0); err == nil || !strings.Contains(err.Error(), `VLAN 5 of "`+second) {
		h.t.Errorf("with the default route in a VLAN, the error is %v", err)
	}
	h.IPBatch(h.Host, "link delete uplink", "route add default dev "+members[0].link)
	h.expectChoice(d, second)
	h.IP(h.Host, "route delete default")
}

func bondIsOnePort(h *host) {
	d := container.DaemonAt(h.t.TempDir())
	h.expectChoice(d, hostBond)
	for _, name := range []string{members[1].link, h.verbsDevice(), h.pciAddress()} {
		h.expectChoice(d, hostBond, "absent0", name)
	}
}
