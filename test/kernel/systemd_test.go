//go:build kernel

package kernel

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// install puts the binary and the packaged files where systemd and udev find them.
func (h *host) install() {
	h.t.Helper()
	h.RunDir = "/run/rdmatap"
	h.sh(`install %q /usr/bin/rdmatap
cp ../../packaging/*.service /run/systemd/system
cp ../../packaging/*.link /run/systemd/network
mkdir -p /etc/rdmatap /run/udev/rules.d
cp ../../packaging/*.rules /run/udev/rules.d
install -D -t /usr/lib/rdmatap ../../packaging/holds-tap
udevadm control --reload`, simtest.Binary(h.t, "rdmatap"))
}

// unit is a service that runs until the check ends.
type unit struct {
	h    *host
	name string
}

// startUnit starts a packaged unit.
func (h *host) startUnit(name string) unit {
	h.t.Helper()
	h.t.Cleanup(func() {
		if h.t.Failed() {
			h.t.Logf("the journal of %s:\n%s", name, h.sh("journalctl --no-pager --lines 60 --unit %s", name))
		}
		h.sh("systemctl stop %s", name)
	})
	h.sh("systemctl daemon-reload; systemctl start %s", name)
	return unit{h, name}
}

func (u unit) property(name string) string {
	u.h.t.Helper()
	return u.h.sh("systemctl show --value --property %s %s", name, u.name)
}

func (u unit) pid() int {
	u.h.t.Helper()
	pid, err := strconv.Atoi(u.property("MainPID"))
	if err != nil || pid == 0 {
		u.h.t.Fatalf("%s has no process: %v", u.name, err)
	}
	return pid
}

func (u unit) awaitRestarts(count int) {
	u.h.t.Helper()
	u.h.Eventually(u.name+" to be restarted", func() bool {
		return u.property("NRestarts") == strconv.Itoa(count) && u.property("ActiveState") == "active"
	})
}

func (u unit) awaitJournal(text string) {
	u.h.t.Helper()
	// The journal may not learn the unit of a process that ends at once.
	u.h.Eventually(u.name+" to say "+text, func() bool {
		return strings.Contains(u.h.sh("journalctl --no-pager --identifier rdmatap"), text)
	})
}

// reload upgrades the binary and reloads the unit, while the far end pings the
// TAP. It returns the command line of the new process.
func (u unit) reload(tap string) string {
	h := u.h
	h.t.Helper()
	old, restarts, carrierChanges := u.pid(), u.property("NRestarts"), h.LinkAttribute(h.Host, tap, "carrier_changes")
	pings := h.startNumberedPings(rig.TAPIP)
	h.sh("cp /usr/bin/rdmatap /usr/bin/rdmatap.new; mv /usr/bin/rdmatap.new /usr/bin/rdmatap; systemctl reload %s", u.name)
	h.Eventually("the old process to end", func() bool { return syscall.Kill(old, 0) != nil })
	pings.assertNoneLost()

	process := fmt.Sprintf("/proc/%d/", u.pid())
	if binary, err := os.Readlink(process + "exe"); binary != "/usr/bin/rdmatap" {
		h.t.Errorf("the main process runs %q: %v", binary, err)
	}
	if state, now := u.property("ActiveState"), u.property("NRestarts"); state != "active" || now != restarts {
		h.t.Errorf("the unit is %s, and its restarts went from %s to %s", state, restarts, now)
	}
	if now := h.LinkAttribute(h.Host, tap, "carrier_changes"); now != carrierChanges {
		h.t.Errorf("the changes of carrier went from %s to %s", carrierChanges, now)
	}
	arguments, err := os.ReadFile(process + "cmdline")
	h.Must(err)
	return strings.ReplaceAll(string(arguments), "\x00", " ")
}

// endCleanly runs `systemctl stop` or `restart`, at which systemd must wait for the daemon.
func (u unit) endCleanly(verb string) {
	h := u.h
	h.t.Helper()
	old := u.pid()
	h.sh("systemctl %s %s; journalctl --sync", verb, u.name)
	said := h.sh("journalctl --no-pager --unit %s | grep -e 'rdmatap.%d' -e 'process %[2]d '", u.name, old)
	if result := u.property("Result"); result != "success" || !strings.HasSuffix(said, "down") || strings.Contains(said, "SIGKILL") {
		h.t.Errorf("at %s the unit ended with %q, after:\n%s", verb, result, said)
	}
}

// numberedPings tell a lost frame from a doubled one.
type numberedPings struct {
	h    *host
	ping *rig.Process
}

func (h *host) startNumberedPings(address string) numberedPings {
	h.t.Helper()
	p := numberedPings{h, h.Spawn(h.Far.Command("ping", "-n", "-i", "0.1", address))}
	p.ping.AwaitOutput("icmp_seq=1 ")
	return p
}

func (p numberedPings) assertNoneLost() {
	p.h.t.Helper()
	last := strings.Count(p.ping.Output(), "icmp_seq=") + 5
	for number := 1; number <= last; number++ {
		p.ping.AwaitOutput(fmt.Sprintf("icmp_seq=%d ttl", number))
	}
	if p.ping.Kill(); strings.Contains(p.ping.Output(), "DUP") {
		p.h.t.Errorf("pings were doubled:\n%s", p.ping.Output())
	}
}

func packagedUnit(h *host) {
	const name = "rdmatap0"
	h.install()
	h.sh(`printf 'PARENT=mlx0\nOPTIONS=--addr %s/24 --persist\n' >/etc/rdmatap/%s.conf`, rig.TAPIP, name)
	h.undo("rdmatap down %s", name)
	// A mistyped name must not be waiting for a restart, which would show as "activating".
	if state := h.sh("systemctl daemon-reload; systemctl start rdmatap@typo 2>/dev/null || systemctl show --value --property ActiveState rdmatap@typo"); state != "inactive" {
		h.t.Errorf("a NIC without a conf file is %q after its start", state)
	}
	service := h.startUnit("rdmatap@" + name)
	// The unit is ready once the TAP exists.
	mac := h.LinkAttribute(h.Host, name, "address")
	if mac == "" {
		h.t.Fatal("the unit is active without a TAP")
	}
	traffic := h.streamBothWays()

	running := service.pid()
	h.sh("echo 'OPTIONS=--queues 3' >>/etc/rdmatap/%s.conf; if systemctl reload %s; then exit 1; fi", name, service.name)
	service.awaitJournal(name + ".conf:3: OPTIONS")
	if now := service.pid(); now != running {
		h.t.Errorf("a refused reload has changed the process from %d to %d", running, now)
	}

	h.sh("sed -i '$d; s/--persist/& --queues 3/' /etc/rdmatap/%s.conf", name)
	service.reload(name)
	rig.AssertContains(h.t, h.sh("rdmatap show %s --json", name), `"queues": 3`)

	// The watchdog must now watch the new process.
	h.Must(syscall.Kill(service.pid(), syscall.SIGSTOP))
	service.awaitRestarts(1)
	rig.AssertContains(h.t, h.sh("journalctl --no-pager --unit %s", service.name), "Watchdog timeout")
	traffic.finish()

	h.sh("udevadm settle")
	if now := h.LinkAttribute(h.Host, name, "address"); now != mac {
		h.t.Errorf("the MAC went from %s to %s", mac, now)
	}
	h.Ping(h.Far, lab.HostIP)
	service.reload(name)
	service.endCleanly("stop")
	rig.AssertContains(h.t, h.sh("rdmatap show"), "stopped")
}
