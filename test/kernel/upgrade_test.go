//go:build kernel && upgrade

package kernel

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

// TestUpgrade takes a host from the deb $OLD_PACKAGE to the deb $NEW_PACKAGE, by the steps of the changelog.
func TestUpgrade(t *testing.T) {
	if os.Getenv("OLD_PACKAGE") == "" || os.Getenv("NEW_PACKAGE") == "" {
		t.Fatal("OLD_PACKAGE or NEW_PACKAGE is not set: run `make test-upgrade`")
	}
	inGuest(t, []string{"--systemd"}, upgradeUnderTCP)
}

func upgradeUnderTCP(h *host) {
	u := newUpgrade(h)
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"start NICs of the old package", u.startOldNICs},
		{"install the new package", u.installNewPackage},
		{"use the old daemons with the new commands", u.useOldDaemons},
		{"reload", u.reloadUnits},
		{"use the new daemons", u.useNewDaemons},
		{"restart", u.restartUnits},
		{"remove all", u.removeAll},
	} {
		start := time.Now()
		step.run()
		h.t.Logf("%s: %s", step.name, time.Since(start).Round(time.Second))
	}
}

// startOldNICs follows the last release's manual. web0 is on the host, and lab0 does not persist.
func (u *upgrade) startOldNICs() {
	u.oldVersion = u.installPackage("OLD_PACKAGE")
	lab0, db0 := u.namespace("lab"), u.namespace("db")
	u.sh(`cd /etc/rdmatap
printf '# The web server.\nPARENT=mlx0\nOPTIONS=--addr %s/24 --persist \\\n  --queues 1 --metrics 127.0.0.1:9478\n' >web0.conf
printf 'PARENT=mlx0\nOPTIONS="--netns lab --addr 192.0.2.11/24 --mtu 1400 --queues 1"\n' >lab0.conf
cp /usr/share/doc/rdmatap/example.env serve.env
echo 1 >/proc/sys/net/ipv4/conf/mlx0/arp_ignore  # as the manual of that release asks
systemctl start %s
rdmatap add mlx0 --name db0 --netns db --ifname eth0 --addr 192.0.2.12/24 --gateway %s --mac 02:00:00:00:00:12 --trust off
rdmatap set db0 --max-rate-out 200mbit --rx-queue-size 512
ip -n db route add 203.0.113.0/24 via %[3]s`, rig.TAPIP, strings.Join(upgradedUnits, " "), lab.FarIP)
	u.files = u.usersFiles()
	u.pod = u.attach("old")

	u.carry("web0", u.Host, "web0", rig.TAPIP)
	u.carry("lab0", lab0, "lab0", "192.0.2.11")
	u.carry("db0", db0, "eth0", "192.0.2.12")
	u.carry(u.pod.nic, u.pod.place, podLink, u.pod.address)
	u.before = u.look()
	u.assertKept(u.oldVersion)
}

func (u *upgrade) installNewPackage() {
	if u.newVersion = u.installPackage("NEW_PACKAGE"); u.newVersion == u.oldVersion {
		u.t.Fatalf("both packages are %s", u.newVersion)
	}
	u.assertUndisturbed(u.assertKept(u.oldVersion))
	// A boot would bring these, and an upgrade must too.
	u.sh("test -d /run/rdmatap-vhost; systemctl is-active rdmatap-docker.socket")
	rig.AssertContains(u.t, u.sh("cat /usr/share/doc/rdmatap/deploy/rdmatap.yaml"), "kind: DaemonSet")
	if reload := u.sh("systemctl show --value --property NeedDaemonReload %s", strings.Join(upgradedUnits, " ")); strings.Contains(reload, "yes") {
		u.t.Error("systemd has not read the new units")
	}
}

func (u *upgrade) useOldDaemons() {
	rig.AssertContains(u.t, u.sh("rdmatap show; rdmatap show web0; rdmatap stats; rdmatap stats db0; rdmatap trace db0 --count 1"), "lab0", u.pod.nic)
	u.sh("rdmatap add mlx0 --name brief0; rdmatap set brief0 --mtu 1300; rdmatap down brief0")
	u.pod.call("CHECK")
	u.attach("brief").detach()
	// The new plugin has attached this one through the old daemon.
	u.latePod = u.attach("late")
	u.latePod.call("CHECK")
	u.assertKept(u.oldVersion)
}

func (u *upgrade) reloadUnits() {
	u.sh("systemctl reload rdmatap")
	u.sh("systemctl reload 'rdmatap@*'")
	u.Eventually("the old processes to end", func() bool { return len(u.daemons()) == len(upgradedUnits) })
	u.assertUndisturbed(u.assertKept(u.newVersion))
}

func (u *upgrade) useNewDaemons() {
	u.sh("rdmatap set %s --allow 192.0.2.100", u.pod.name)
	u.pod.call("CHECK")
	u.latePod.call("CHECK")
	u.latePod.assertReached()
	u.latePod.detach()
	u.latePod = u.attach("new")
	// This needs the directory and the capability that only the new unit grants.
	u.sh("rdmatap add mlx0 --name vm0 --vhost-user /run/rdmatap-vhost/vm0.sock --vhost-user-owner nobody; rdmatap down vm0")
}

// restartUnits has the new daemons start from what the old ones have stored.
func (u *upgrade) restartUnits() {
	u.sh("systemctl restart rdmatap 'rdmatap@*'")
	// This one gets a new TAP, which must be like the last.
	lab0 := u.before["lab0"]
	lab0.facts = slices.DeleteFunc(lab0.facts, func(fact string) bool { return strings.HasPrefix(fact, "index=") })
	u.before["lab0"] = lab0
	u.assertKept(u.newVersion)
	u.pod.call("CHECK")
	u.latePod.call("CHECK")
}

func (u *upgrade) removeAll() {
	u.pod.detach()
	u.latePod.detach()
	u.sh("rdmatap down db0; rdmatap down web0; dpkg --purge rdmatap")
	u.awaitNoVerbsObjects()
	u.AssertNoRoutingLeft()
	if left := u.daemons(); len(left) != 0 {
		u.t.Errorf("the processes %v are left", left)
	}
	if left := u.sh(`ip -brief link show type tun; ip -n lab -brief link show type tun; ip -n db -brief link show type tun
find /run/rdmatap /run/rdmatap-vhost /run/docker /var/lib/cni/networks/fast ! -type d ! -name lock ! -name 'last_reserved_ip.*'
for file in /usr/bin/rdmatap* /usr/lib*/rdmatap /usr/libexec/*/rdmatap /usr/lib/systemd/*/*rdmatap* /usr/share/rdmatap /usr/share/doc/rdmatap; do
	[ ! -e "$file" ] || echo "$file"
done
systemctl list-units --no-legend --state active,failed 'rdmatap*'`); left != "" {
		u.t.Errorf("these are left:\n%s", left)
	}
	u.assertUsersFiles()
	u.Ping(u.Far, lab.HostIP)
}
