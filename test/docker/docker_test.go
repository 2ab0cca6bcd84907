//go:build docker

package docker

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

type step struct {
	name string
	run  func(machine)
}

// boots share a disk. The container "web" lives through all of them. A start takes long in a
// guest, so most steps connect the container "spare" in place of starting another.
var boots = []struct {
	name  string
	steps []step
}{
	{"first", []step{
		{"networks", machine.makeNetworks},
		{"run", machine.runContainers},
		{"connect", machine.connectAndDisconnect},
		{"other networks", machine.useOtherNetworks},
		{"newer flags", machine.useNewerFlags},
		{"link flap", machine.flapLikeMacvlan},
		{"by process id", machine.addByProcessID},
		{"rdmatap restarts", machine.restartOurUnits},
		{"live restore", machine.restoreLive},
		{"web restarts", machine.restartWeb},
		{"dockerd crashes", machine.crashDockerd},
		{"Compose", machine.compose},
		{"power cut", machine.awaitPowerCut},
	}},
	{"after a power cut", []step{{"web is back", machine.awaitWeb}, {"shutdown", machine.shutDown}}},
	{"after a shutdown", []step{{"web is back", machine.awaitWeb}, {"removal", machine.removeAll}}},
}

const (
	webIP, webIPv6, webMAC = "192.0.2.10", "2001:db8::10", "02:00:00:00:00:0b"
	spareIP, hostIP        = "192.0.2.11", "192.0.2.3"

	// Compiling seccomp's filter takes an emulator many seconds.
	start = "docker run --detach --stop-signal KILL --security-opt seccomp=unconfined "
	sleep = " busybox:test busybox sleep inf"
)

func (m machine) makeNetworks() {
	m.t.Log(m.sh("dockerd --version; docker import image.tar busybox:test"))
	m.sh(`docker network create -d rdmatap -o parent=mlx0 -o com.docker.network.driver.mtu=1400 \
		--subnet 192.0.2.0/24 --gateway 192.0.2.2 --ip-range 192.0.2.128/25 --ipv6 --subnet 2001:db8::/64 --gateway 2001:db8::2 fast`)
	m.assertRefused("docker network create -d rdmatap -o parent=mlx0 bad", "--subnet")
	m.assertRefused("docker network create -d rdmatap -o macvlan_mode=vepa --subnet 203.0.113.0/24 bad", `option "macvlan_mode"`)
}

func (m machine) runContainers() {
	m.sh(start+"--name web --restart always --network fast --ip %s --ip6 %s --mac-address %s"+sleep, webIP, webIPv6, webMAC)
	m.awaitWeb()
	endpoint := m.sh("docker inspect -f '{{.NetworkSettings.Networks.fast.EndpointID}}' web")
	rig.AssertContains(m.t, m.sh("rdmatap show"), endpoint[:12])
	m.assertRefused(start+"--network fast --mac-address "+webMAC+sleep, webMAC)

	// Each peer gets one ping, the first of them as the program starts.
	m.sh(start+`--name spare --network fast busybox:test busybox sh -c '
		for peer in %s %s %s %s; do busybox ping -c 1 -W 30 $peer; done; echo done; exec busybox sleep inf'`, lab.FarIP, lab.FarIPv6, webIP, hostIP)
	var output string
	m.await("the pings to end", func() bool { output = m.sh("docker logs spare"); return strings.HasSuffix(output, "done") })
	if strings.Count(output, " 1 packets received") != 4 {
		m.t.Errorf("pings were lost:\n%s", output)
	}
	m.sh("docker network disconnect fast spare")
	m.assertNICs(1)
}

func (m machine) connectAndDisconnect() {
	var macs []string
	for range 2 {
		m.sh("docker network connect --ip %s --driver-opt owner=spare --driver-opt max_rate_in=50mbit fast spare", spareIP)
		m.Ping(m.Far, spareIP)
		rig.AssertContains(m.t, m.sh("rdmatap show --json"), `"pod_name": "spare"`, `"max_rate_in": 50000000`)
		macs = append(macs, strings.Fields(m.IP(m.Far, "neigh show "+spareIP))[4])
		m.sh("docker network disconnect fast spare")
	}
	if macs[0] != macs[1] {
		m.t.Errorf("the address had the MACs %v", macs)
	}
	m.assertNICs(1)
}

// visit connects "spare" to a network while a script runs in its namespace.
func (m machine) visit(network, script string) string {
	m.t.Helper()
	return m.sh(`docker network connect %s spare
		nsenter --net --target "$(docker inspect -f '{{.State.Pid}}' spare)" sh -ec '%s'
		docker network disconnect %[1]s spare`, network, script)
}

func (m machine) useOtherNetworks() {
	m.sh(`docker network create --config-only --subnet 203.0.113.0/24 -o parent=mlx0 -o com.docker.network.container_iface_prefix=lan settings
		docker network create -d rdmatap --internal --config-from settings inner
		docker network create -d rdmatap --ipam-driver null bare`)
	for network, want := range map[string]string{"inner": "203.0.113.0/24 dev lan0", "bare": ": eth"} {
		got := m.visit(network, "ip route; ip link")
		if !strings.Contains(got, want) || strings.Contains(got, "default via") || strings.Count(got, "link/ether") != 1 {
			m.t.Errorf("on the network %s:\n%s", network, got)
		}
	}
	m.sh("docker network rm inner bare settings")
	m.assertNICs(1)
}

func (m machine) useNewerFlags() {
	if !strings.Contains(m.sh("docker network create --help"), "--ipv4") {
		m.t.Skip("this Docker has neither --ipv4 nor --gw-priority")
	}
	m.sh("docker network create -d rdmatap --ipv4=false --ipv6 --subnet 2001:db8:1::/64 six")
	if got := m.visit("six", "ip -4 route; ip -6 route"); !strings.HasPrefix(got, "2001:db8:1::/64") || !strings.Contains(got, "default via 2001:db8:1::1 ") {
		m.t.Errorf("without IPv4 the routes are:\n%s", got)
	}
	// Docker prefers a network with both families, then goes by priority, and then by name.
	m.sh(`docker network create -d rdmatap --subnet 203.0.113.0/24 --ipv6 --subnet 2001:db8:2::/64 preferred
		docker network connect --gw-priority 1 preferred spare`)
	rig.AssertContains(m.t, m.visit("fast", "ip route; ip -6 route"), "default via 203.0.113.1 ", "default via 2001:db8:2::1 ")
	m.sh("docker network disconnect preferred spare; docker network rm six preferred")
	m.assertNICs(1)
}

func (m machine) flapLikeMacvlan() {
	const flap = `link=$(ip -brief link | grep -o "^eth[0-9]*")
		for state in up down up; do ip link set $link $state; ip -o address show $link scope global | wc -l; done`
	m.sh("docker network create -d macvlan -o parent=mlx0 --subnet 203.0.113.0/24 --ipv6 --subnet 2001:db8:1::/64 control")
	ours, control := strings.Fields(m.visit("fast", flap)), strings.Fields(m.visit("control", flap))
	if m.t.Log("addresses:", ours); !slices.Equal(ours, control) {
		m.t.Errorf("with macvlan they are %v", control)
	}
	m.sh("docker network rm control")
}

func (m machine) addByProcessID() {
	m.sh("rdmatap add mlx0 --name spare --ifname eth0 --netns %s --addr 192.0.2.13/24 --gateway 192.0.2.2 --trust off", m.pid("spare"))
	m.Ping(m.Far, "192.0.2.13")
	m.sh("rdmatap down spare")
}

func (m machine) restartOurUnits() {
	m.sh("docker network connect fast spare")
	m.sh("systemctl kill --signal KILL rdmatap-docker.service; systemctl stop rdmatap; docker network disconnect fast spare")
	m.assertNICs(1)
	m.sh("systemctl start rdmatap; systemctl reload rdmatap; systemctl restart rdmatap-docker.service")
	m.awaitWeb()
}

// restoreLive also ends "spare" while dockerd is away, of which nothing tells the driver. By
// then a restarted daemon's descriptors hold its namespace.
func (m machine) restoreLive() {
	m.setLiveRestore(true)
	m.sh("docker network connect fast spare; systemctl restart rdmatap")
	web := m.pid("web")
	m.sh("systemctl stop docker.socket docker; kill -9 %s", m.pid("spare"))
	m.Ping(m.Far, webIP)
	m.sh("systemctl start docker")
	m.awaitWeb()
	if now := m.pid("web"); now != web {
		m.t.Errorf("web's process went from %s to %s", web, now)
	}
	m.setLiveRestore(false)
}

func (m machine) setLiveRestore(on bool) {
	m.sh(`echo '{"live-restore": %t}' >/etc/docker/daemon.json; systemctl reload docker`, on)
	m.await("dockerd to reload", func() bool { return m.sh("docker info -f '{{.LiveRestoreEnabled}}'") == fmt.Sprint(on) })
}

func (m machine) restartWeb() {
	m.awaitNewWeb("kill -9 " + m.pid("web"))
	m.awaitNewWeb("docker restart web")
}

func (m machine) crashDockerd() {
	m.awaitNewWeb(`old=$(systemctl show --value --property MainPID docker)
		kill -9 $old
		while [ $(systemctl show --value --property MainPID docker) = $old ]; do sleep 1; done
		systemctl start docker`)
}

// awaitNewWeb runs a script, after which web must be restarted.
func (m machine) awaitNewWeb(script string) {
	old := m.pid("web")
	m.sh("%s", script)
	m.await("web to be restarted", func() bool { return m.pid("web") != old })
	m.awaitWeb()
}

func (m machine) compose() {
	const compose = "COMPOSE_HTTP_TIMEOUT=300 docker-compose -p app -f compose.yaml "
	m.IPBatch(m.Far, "link add link wire0 name wire0.10 up type vlan id 10", "address add 203.0.113.1/24 dev wire0.10")
	m.sh(compose + "up --detach")
	m.Ping(m.Far, "203.0.113.10")
	rig.AssertContains(m.t, m.sh("rdmatap show --json"), `"mac": "02:00:00:00:00:db"`, `"max_rate_out": 100000000`)
	m.sh(compose + "down")
	m.assertNICs(1)
}

// awaitPowerCut syncs nothing, so the network that it makes is only as safe as the driver has made it.
func (m machine) awaitPowerCut() {
	m.sh("sync; docker network create -d rdmatap --subnet 203.0.113.0/24 late")
	fmt.Println(readyForPowerCut)
	time.Sleep(patience)
	m.t.Fatal("the power is still on")
}

func (m machine) shutDown() {
	m.sh("docker network connect late web; docker network disconnect late web")
	m.sh("systemctl start stopped.target")
	m.assertNICs(0)
	m.sh("sync")
}

func (m machine) removeAll() {
	m.sh("docker rm --force web; docker network rm fast late")
	m.assertNICs(0)
	if left := m.sh("ls -A /var/lib/rdmatap/docker"); left != "" {
		m.t.Errorf("networks are left: %s", left)
	}
}

// pid is 0 for a container that does not run.
func (m machine) pid(name string) string { return m.sh("docker inspect -f '{{.State.Pid}}' %s", name) }

// awaitWeb also waits for all other NICs to go.
func (m machine) awaitWeb() {
	m.t.Helper()
	var pid string
	m.await("web to run", func() bool { pid = m.pid("web"); return pid != "0" })
	rig.AssertContains(m.t, m.sh(`nsenter --net --target %s sh -c 'ip address show eth0; ip route; ip -6 route'`, pid),
		"mtu 1400", webMAC, webIP+"/24", webIPv6+"/64", "default via "+lab.FarIP, "default via "+lab.FarIPv6)
	m.Ping(m.Far, webIP)
	m.Ping(m.Far, webIPv6)
	m.await("all other NICs to go", func() bool { return m.held() == "1 1 0" })
	if s := m.NICs()[0]; len(s.Problems) != 0 {
		m.t.Errorf("web's NIC has problems: %q", s.Problems)
	}
}

// held counts the records, the reserved MACs, and the TAPs at home.
func (m machine) held() string {
	return m.sh(`echo $(ls /run/rdmatap | grep -c '\.json$') $(ls /run/rdmatap | grep -c '\.mac$') $(ip -o link show type tun | wc -l)`)
}

func (m machine) assertNICs(count int) {
	m.t.Helper()
	if got := m.held(); got != fmt.Sprint(count, count, 0) {
		m.t.Errorf("want %d NICs, all in containers; the records, MACs and TAPs at home are %s", count, got)
	}
}

func (m machine) assertRefused(command, want string) {
	m.t.Helper()
	if result := m.try("%s", command); result.Code == 0 || !strings.Contains(result.Stderr, want) {
		m.t.Errorf("%s: %+v", command, result)
	}
}
