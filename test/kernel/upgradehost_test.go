//go:build kernel && upgrade

package kernel

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

var upgradedUnits = []string{"rdmatap", "rdmatap@web0", "rdmatap@lab0"}

// upgrade is a host whose rdmatap comes from packages, and what must outlast their change.
type upgrade struct {
	*host
	oldVersion, newVersion string
	files                  string
	pod, latePod           pod
	carriers               []carrier
	// before is how the old daemons ran the carriers.
	before map[string]sight
}

// carrier is a NIC that carries TCP all the while.
type carrier struct {
	name, link string
	place      *lab.Namespace
	*echo
}

// sight is how a NIC is at one time.
type sight struct {
	status rig.Status
	// facts are its settings, addresses and routes, which must stay.
	facts          []string
	carrierChanges string
	// bytesIn and bytesOut have crossed its rings.
	bytesIn, bytesOut uint64
	// rounds of its echo had ended once those were read.
	rounds int64
}

func newUpgrade(h *host) *upgrade {
	h.allowTheKernelsRaces()
	// The guest's PATH begins with the checkout's rdmatap.
	h.t.Setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
	// The guest has its host's files, of which rdmatap's would disturb, and man-db's trigger would take minutes.
	h.sh("rm -rf /etc/rdmatap /var/lib/cni /var/lib/man-db/auto-update")
	// Its systemd reads units only from /run, so links there lead to whichever are installed.
	h.sh(`cd /run/systemd/system
for unit in rdmatap.service rdmatap@.service rdmatap-docker.service rdmatap-docker.socket; do ln -s /usr/lib/systemd/system/$unit .; done
mkdir service.d; printf '[Service]\nTimeoutStartSec=10min\n' >service.d/slow.conf`)
	h.t.Cleanup(func() {
		if h.t.Failed() {
			h.t.Logf("the journal:\n%s", h.sh("journalctl --no-pager --lines 150 --unit 'rdmatap*'"))
		}
	})
	return &upgrade{host: h}
}

// installPackage installs the deb that a variable names, and returns the version of its rdmatap.
func (u *upgrade) installPackage(variable string) string {
	u.t.Helper()
	said := u.sh(`dpkg --install "$%s"`, variable)
	// The package's scripts go on after a failure.
	if lower := strings.ToLower(said); strings.Contains(lower, "fail") || strings.Contains(lower, "warning") {
		u.t.Errorf("dpkg says:\n%s", said)
	}
	return u.sh("rdmatap version")
}

func (u *upgrade) namespace(name string) *lab.Namespace {
	u.t.Helper()
	n := u.Container()
	u.Must(u.NameNamespace(n, name))
	return n
}

func (u *upgrade) usersFiles() string {
	u.t.Helper()
	return u.sh("cd /etc/rdmatap; stat -c '%%n %%a %%U %%y' *; cat *")
}

func (u *upgrade) assertUsersFiles() {
	u.t.Helper()
	if now := u.usersFiles(); now != u.files {
		u.t.Errorf("/etc/rdmatap had\n%s\nand has\n%s", u.files, now)
	}
}

// daemons lists the processes that run a packaged rdmatap, also one that has been replaced on disk.
func (u *upgrade) daemons() []string {
	processes, _ := filepath.Glob("/proc/[0-9]*/exe")
	return slices.DeleteFunc(processes, func(link string) bool {
		binary, _ := os.Readlink(link)
		return !strings.HasPrefix(binary, "/usr/bin/rdmatap")
	})
}

func (u *upgrade) carry(name string, place *lab.Namespace, link, address string) {
	u.t.Helper()
	u.AwaitCarrier(place, link, true)
	u.carriers = append(u.carriers, carrier{name, link, place, u.startEcho(place, address)})
}

// look asks the installed command and the kernel about each carrier.
func (u *upgrade) look() map[string]sight {
	u.t.Helper()
	shown := u.sh("rdmatap show --json")
	statuses, fields := rig.Decode[[]rig.Status](u.t, shown), rig.Decode[[]map[string]any](u.t, shown)
	counters := rig.Decode[[]struct {
		Name   string
		Queues []struct{ Rx, Tx struct{ Bytes uint64 } }
	}](u.t, u.sh("rdmatap stats --json"))
	sights := map[string]sight{}
	for _, c := range u.carriers {
		i := slices.IndexFunc(statuses, func(s rig.Status) bool { return s.Name == c.name })
		if i < 0 {
			u.t.Fatalf("%s is gone:\n%s", c.name, shown)
		}
		s := sight{
			status:         statuses[i],
			facts:          append(settingsOf(fields[i]), u.addressesAndRoutes(c)...),
			carrierChanges: u.LinkAttribute(c.place, c.link, "carrier_changes"),
			rounds:         c.rounds.Load(),
		}
		for _, nic := range counters {
			for _, queue := range nic.Queues {
				if nic.Name == c.name {
					s.bytesIn, s.bytesOut = s.bytesIn+queue.Rx.Bytes, s.bytesOut+queue.Tx.Bytes
				}
			}
		}
		sights[c.name] = s
	}
	return sights
}

func settingsOf(status map[string]any) (facts []string) {
	for key := range strings.FieldsSeq("state link index namespace mac mtu vlan trust max_rate_in max_rate_out queues rx_queue_size persistent served owner") {
		facts = append(facts, fmt.Sprintf("%s=%v", key, status[key]))
	}
	settings, _ := status["settings"].(map[string]any)
	for key, value := range settings {
		facts = append(facts, fmt.Sprintf("settings.%s=%v", key, value))
	}
	return facts
}

func (u *upgrade) addressesAndRoutes(c carrier) (facts []string) {
	u.t.Helper()
	listed := u.Shell(c.place, "ip -brief address show %[1]s scope global; ip route show dev %[1]s; ip -6 route show dev %[1]s", c.link)
	for line := range strings.Lines(listed) {
		facts = append(facts, strings.Join(strings.Fields(line), " "))
	}
	return facts
}

// assertKept checks that daemons of that version run each carrier as it was, and
// that its connection goes on through its rings. It returns how they are now.
func (u *upgrade) assertKept(version string) map[string]sight {
	u.t.Helper()
	first := u.look()
	for _, c := range u.carriers {
		c.awaitRound(first[c.name].rounds)
	}
	sights := u.look()
	for name, now := range sights {
		if now.status.Version == "" || !strings.Contains(version, now.status.Version) {
			u.t.Errorf("%s is run by %q, want %q", name, now.status.Version, version)
		}
		if len(now.status.Problems) != 0 || len(now.status.Refusals) != 0 || now.status.LastError != "" {
			u.t.Errorf("%s has the problems %q, the refusals %v and the error %q", name, now.status.Problems, now.status.Refusals, now.status.LastError)
		}
		for _, fact := range u.before[name].facts {
			if !slices.Contains(now.facts, fact) {
				u.t.Errorf("%s has lost %q, and has %q", name, fact, now.facts)
			}
		}
		if was := first[name]; now.bytesIn < was.bytesIn+echoBytes || now.bytesOut < was.bytesOut+echoBytes {
			u.t.Errorf("the connection of %s goes round its rings: %d bytes came in, and %d went out", name, now.bytesIn-was.bytesIn, now.bytesOut-was.bytesOut)
		}
	}
	for address, name := range map[string]string{"127.0.0.1:9477": "db0", "127.0.0.1:9478": "web0"} {
		metrics, err := rig.Scrape(u.Host, address)
		u.Must(err)
		if rig.LinesWith(metrics, "rdmatap_info{", `name="`+name+`"`, sights[name].status.Version) == nil {
			u.t.Errorf("the metrics at %s lack %s or its version", address, name)
		}
	}
	u.assertUsersFiles()
	return sights
}

// assertUndisturbed checks that no carrier has lost its link, and that each unit has run without a restart.
func (u *upgrade) assertUndisturbed(sights map[string]sight) {
	u.t.Helper()
	for name, now := range sights {
		if was := u.before[name].carrierChanges; now.carrierChanges != was || was == "" {
			u.t.Errorf("the changes of %s's carrier went from %q to %q", name, was, now.carrierChanges)
		}
	}
	for name, nic := range map[string]string{"rdmatap": "db0", "rdmatap@web0": "web0", "rdmatap@lab0": "lab0"} {
		state := u.sh("systemctl show --property ActiveState,NRestarts,MainPID %s", name) + "\n"
		rig.AssertContains(u.t, state, "ActiveState=active\n", "NRestarts=0\n", fmt.Sprintf("MainPID=%d\n", sights[nic].status.PID))
	}
}
