//go:build podman5

package containers

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/packaging/image/oci"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

func netavarkPodman(t *testing.T) podman {
	dir := os.Getenv("PODMAN5_DIR")
	if dir == "" {
		t.Fatal("PODMAN5_DIR is not set: run `make test-podman5`")
	}
	n := servingNode(t)
	return newPodman(n, dir+"/bin/podman",
		fmt.Sprintf("helper_binaries_dir = [%q]\nconmon_path = [%q]\nruntimes = {crun = [%q]}", dir+"/lib/podman", dir+"/bin/conmon", dir+"/bin/crun"),
		fmt.Sprintf("network_backend = \"netavark\"\nfirewall_driver = \"none\"\nnetavark_plugin_dirs = [%q]", n.plugins))
}

func TestNetavark(t *testing.T) {
	p := netavarkPodman(t)
	p.run(strings.Fields("network create -d rdmatap -o parent=mlx0 -o mtu=1400 -o max_rate_out=100mbit --subnet 192.0.2.0/24 --gateway 192.0.2.2 --ip-range 192.0.2.128/25 " +
		"--subnet 2001:db8::/64 --gateway 2001:db8::2 --ip-range 2001:db8::100/120 fast")...)
	if settings := p.serveRestartRemove(); settings.MaxRateOut != 100e6 {
		t.Errorf("after a restart the NIC has %v", settings.Flags())
	}

	inside := []string{"--env", "LD_LIBRARY_PATH=" + oci.LibraryDir, "--rootfs", p.rootfs(), "/bin/busybox"}
	asked := strings.Fields("run --rm --network fast:ip=192.0.2.77,mac=02:00:00:00:00:0b,interface_name=net1 --cap-add NET_RAW")
	output := p.run(append(append(asked, inside...), "sh", "-c", "/bin/busybox ip address; /bin/busybox ping -c 1 "+lab.FarIP)...)
	rig.AssertContains(t, output, "net1", "mtu 1400", "192.0.2.77/24", "02:00:00:00:00:0b")
	p.run("network", "rm", "fast")
	p.assertClean()
}

func TestNetavarkWithoutAddresses(t *testing.T) {
	p := netavarkPodman(t)
	inside := []string{"--env", "LD_LIBRARY_PATH=" + oci.LibraryDir, "--rootfs", p.rootfs(), "/bin/busybox", "ip", "link", "show", "eth0"}
	network := p.run("network", "create", "-d", "rdmatap", "--ipam-driver", "none")
	rig.AssertContains(t, p.run(append([]string{"run", "--rm", "--network", network}, inside...)...), "LOWER_UP")

	_, stderr, _ := p.try("network", "create", "-d", "rdmatap", "-o", "parent=mlx0", "-o", "vlan=5000")
	rig.AssertContains(t, stderr, `option "vlan"`)
	_, stderr, _ = p.try("network", "create", "-d", "rdmatap", "-o", "parent=mlx0")
	rig.AssertContains(t, stderr, "--subnet", "--ipam-driver none")
	_, stderr, _ = p.try(append([]string{"run", "--rm", "--network", network + ":vlan=10"}, inside...)...)
	rig.AssertContains(t, stderr, `"vlan" for one container`)
	network = p.run("network", "create", "-d", "rdmatap", "-o", "parent=nope", "--ipam-driver", "none")
	_, stderr, _ = p.try(append([]string{"run", "--rm", "--network", network}, inside...)...)
	rig.AssertContains(t, stderr, `option "parent"`, "nope")
	p.assertClean()
}

// Both networks are made with the same words, and netavark's macvlan is the control.
func TestNetavarkSetsTheLinkUpAsItsMacvlanDoes(t *testing.T) {
	const subnets = "-o parent=mlx0 -o mode=bridge --subnet 192.0.2.0/24 --subnet 2001:db8::/64 "
	p := netavarkPodman(t)
	for _, flags := range []string{
		subnets + "-o metric=100 -o mtu=1400 --route 10.1.0.0/16,192.0.2.3 --route fd00::/8,2001:db8::3,7",
		subnets + "--internal",
		subnets + "-o no_default_route=1",
		"-o parent=mlx0 -o mtu=1000 --ipam-driver none",
	} {
		var states []string
		for _, driver := range []string{"macvlan", "rdmatap"} {
			p.run(strings.Fields("network create -d " + driver + " " + flags + " fast")...)
			// Ours announces its addresses, and keeps them while the link is down.
			state := p.inContainer(`B=/bin/busybox; $B ip -o address show scope global | $B awk '{print $2, $4}'; $B cat /sys/class/net/eth0/mtu
				$B ip route; $B ip -6 route; $B grep -rs . /proc/sys/net/ipv[46]/conf/eth0 | $B grep -v -e _notify -e keep_addr_on_down`,
				"--network", "fast", "--publish", "8080:80", "--network-alias", "web")
			states = append(states, state)
			p.run("network", "rm", "fast")
		}
		assertSameLines(t, states[1], states[0])
	}
}

func TestNetavarkBesideItsBridge(t *testing.T) {
	p := netavarkPodman(t)
	const route = " --route 203.0.113.0/24,%s --route 2001:db8:9::/48,%s "
	p.run(strings.Fields("network create --disable-dns --subnet 10.9.0.0/24 --subnet fd00:9::/64" + fmt.Sprintf(route, "10.9.0.1", "fd00:9::1") + "slow")...)
	ours := "network create -d rdmatap --subnet 192.0.2.0/24 --subnet 2001:db8::/64" + fmt.Sprintf(route, "192.0.2.1", "2001:db8::1")
	p.run(strings.Fields(ours + "fast")...)
	p.run(strings.Fields(ours + "-o metric=99 first")...)

	// Connecting takes each order in turn, where `podman run` would take any.
	p.run("run", "--detach", "--name", "web", "--network", "fast:interface_name=eth1", "--env", "LD_LIBRARY_PATH="+oci.LibraryDir, "--rootfs", p.rootfs(), "/bin/busybox", "sleep", "inf")
	for _, step := range [][2]string{
		{"connect slow", "eth0"}, {"disconnect fast", "eth0"}, {"connect fast", "eth0"}, {"connect first", "eth2"},
		{"disconnect first", "eth0"}, {"disconnect slow", "eth1"},
	} {
		p.run(strings.Fields("network " + step[0] + " web")...)
		routes := p.run("exec", "web", "/bin/busybox", "sh", "-c",
			`for i in 1 2 3 4 5 6 7 8; do for to in 203.0.113. 198.18.0. 2001:db8:9:: 2001:db8:8::; do /bin/busybox ip route get $to$i; done; done`)
		if strings.Count(routes, "dev "+step[1]) != 32 {
			t.Errorf("after %s, not all flows take %s:\n%s", step[0], step[1], routes)
		}
	}
	p.run("rm", "--force", "--time", "0", "web")
	p.assertClean()
}

func (p podman) inContainer(script string, flags ...string) string {
	p.t.Helper()
	run := append([]string{"run", "--rm", "--env", "LD_LIBRARY_PATH=" + oci.LibraryDir}, flags...)
	return p.run(append(run, "--rootfs", p.rootfs(), "/bin/busybox", "sh", "-c", script)...)
}
