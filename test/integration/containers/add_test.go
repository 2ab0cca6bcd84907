package containers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/frames"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestEveryVersion(t *testing.T) {
	n := servingNode(t)
	info, err := n.cni.GetVersionInfo(t.Context(), "rdmatap")
	n.Must(err)
	versions := []string{"0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}
	if !slices.Equal(info.SupportedVersions(), append([]string{"0.1.0", "0.2.0"}, versions...)) {
		t.Errorf("VERSION lists %v", info.SupportedVersions())
	}
	for i, version := range versions {
		network := n.network(version, n.hostLocal()+`, "mtu": 1400, "queues": 2, "dns": {"nameservers": ["192.0.2.53"], "search": ["example.org"]}`)
		p := n.pod(fmt.Sprint("pod", i))
		result := n.add(network, p)
		// These go through the default routes, and through the subnets' own.
		for _, address := range []string{lab.FarIPForHost, lab.FarIPv6} {
			n.pingOnce(p.Namespace, address)
		}
		link, status := result.Interfaces[0], n.status(p)
		if link.Name != "net1" || link.Sandbox != p.NetNS || link.Mac != n.LinkAttribute(p.Namespace, "net1", "address") || version == "1.1.0" && link.Mtu != 1400 {
			t.Errorf("%s: the link is %v", version, link)
		}
		if status.Trust != "off" || status.MTU != 1400 || status.Queues != 2 {
			t.Errorf("%s: the NIC is %+v", version, status)
		}
		got := fmt.Sprint(&result.IPs[0].Address, &result.IPs[1].Address, result.IPs[0].Gateway, *result.IPs[1].Interface, len(result.Routes), result.DNS.Nameservers, result.DNS.Search)
		if want := fmt.Sprintf("192.0.2.1%d/24 2001:db8::1%[1]d/64 192.0.2.2 0 2 [192.0.2.53] [example.org]", i); got != want {
			t.Errorf("%s: the result has %s, want %s", version, got, want)
		}
		rig.AssertContains(t, n.IP(p.Namespace, "-6 route"), "default via 2001:db8::2 dev net1")
		if version >= "0.4.0" {
			n.Must(n.check(network, p))
		}
		n.del(network, p)
		if n.HasLink(p.Namespace, "net1") {
			t.Errorf("%s: DEL left the link", version)
		}
		n.assertClean()
	}
	n.daemon.Stop()
	n.AssertNothingLeft()
}

func TestPodsAddedAtOnceShareALinkName(t *testing.T) {
	n := servingNode(t)
	network := n.usualNetwork()
	pods := []pod{n.pod("a"), n.pod("b"), n.pod("c"), n.pod("d")}
	errs := make([]error, len(pods))
	var adding sync.WaitGroup
	for i, p := range pods {
		adding.Go(func() { errs[i] = n.tryAdd(network, p) })
	}
	adding.Wait()
	n.Must(errors.Join(errs...))
	macs := map[string]bool{}
	n.IP(n.Host, "address add 192.0.2.3/24 dev mlx0")
	for i, p := range pods {
		macs[n.LinkAttribute(p.Namespace, "net1", "address")] = true
		n.pingOnce(pods[0].Namespace, fmt.Sprint("192.0.2.1", i))
		n.pingOnce(p.Namespace, "192.0.2.3")
	}
	if len(macs) != len(pods) {
		t.Errorf("%d pods have the MACs %v", len(pods), macs)
	}
}

// The far end's entries are fresh, so it asks nobody before it sends.
func TestARecycledAddressAnswersTheFirstPing(t *testing.T) {
	n := servingNode(t)
	network := n.network("1.1.0", "")
	for i := range 3 {
		p := n.pod(fmt.Sprint("pod", i))
		p.CapabilityArgs = map[string]any{"ips": []string{"192.0.2.10/24", "2001:db8::10/64"}}
		mac := n.add(network, p).Interfaces[0].Mac
		for _, address := range []string{"192.0.2.10", "2001:db8::10"} {
			n.pingOnce(n.Far, address)
			n.IP(n.Far, "neighbour replace "+address+" lladdr "+mac+" dev wire0 nud reachable")
		}
		n.del(network, p)
	}
}

func TestShowAndMetricsNameThePod(t *testing.T) {
	n := newNode(t)
	n.serve("--metrics", "127.0.0.1:9100")
	p := n.pod("a")
	p.Args = [][2]string{{"K8S_POD_NAME", "web\"}\n\x1b[2J$(id)"}, {"K8S_POD_NAMESPACE", "../shop"}}
	n.add(n.network("1.1.0", ""), p)
	rig.AssertContains(t, n.CLI("show", nicName(p), "--json").Stdout, `"web\"}\n\u001b[2J$(id)"`, `"../shop"`)
	for _, text := range []string{n.CLI("show", nicName(p)).Stdout, n.CLI("show").Stdout} {
		rig.AssertContains(t, text, "web", "../shop")
		if strings.Contains(text+n.daemon.Output(), "\x1b[2J") {
			t.Errorf("a control character reached the terminal:\n%q\n%q", text, n.daemon.Output())
		}
	}
	metrics := n.Run(n.Host, "busybox", "wget", "-Y", "off", "-qO-", "http://127.0.0.1:9100/metrics")
	rig.AssertContains(t, metrics, `="web\"}\n`, `="../shop"`)
}

func TestCapabilities(t *testing.T) {
	n := servingNode(t)
	network := n.usualNetwork()
	asked := n.pod("asked")
	asked.CapabilityArgs = map[string]any{
		"mac": "02:00:00:00:00:0B", "ips": []string{"192.0.2.17/24"},
		"bandwidth": map[string]int{"ingressRate": 50e6, "ingressBurst": 1 << 31, "egressRate": 20e6, "egressBurst": 1 << 31},
	}
	// Without capabilities in its configuration, a plugin gets Multus's requests only so.
	byArgs := n.pod("by-args")
	byArgs.Args = append(byArgs.Args, [2]string{"MAC", "02:00:00:00:00:0c"}, [2]string{"IP", "192.0.2.18/24"})
	for p, want := range map[pod][]string{asked: {"02:00:00:00:00:0b", "192.0.2.17/24"}, byArgs: {"02:00:00:00:00:0c", "192.0.2.18/24"}} {
		n.add(network, p)
		rig.AssertContains(t, n.IP(p.Namespace, "address show net1"), want...)
		n.pingOnce(p.Namespace, lab.FarIP)
		n.Must(n.check(network, p))
	}
	second := n.pod("second")
	second.CapabilityArgs = map[string]any{"mac": "02:00:00:00:00:0b"}
	assertFails(t, n.tryAdd(network, second), types.ErrInvalidNetworkConfig, `field "runtimeConfig.mac"`, `the pod "default/asked"`)
	n.Must(n.check(network, asked))

	limits := rig.Decode[struct {
		In  uint64 `json:"max_rate_in"`
		Out uint64 `json:"max_rate_out"`
	}](n.t, n.CLI("show", nicName(asked), "--json").Stdout)
	if limits.In != 50e6 || limits.Out != 20e6 {
		t.Errorf("the rate limits are %+v", limits)
	}
}

func TestAFixedMACOutwaitsADeletedNamespace(t *testing.T) {
	n := servingNode(t)
	network, old, next := n.network("1.1.0", `"mac": "02:00:00:00:00:0b"`), n.pod("old"), n.pod("next")
	n.add(network, old)
	// Its process keeps the namespace alive, as the kernel does for a moment.
	n.IP(n.Host, "netns delete old")
	wish := control.Request{Verb: control.VerbAdd, Wish: control.Wish{Spec: nic.Spec{Parent: "mlx0", Name: "web0", MAC: "02:00:00:00:00:0b"}}}
	conn, err := n.ControlDir().Dial("")
	n.Must(err)
	defer conn.Close()
	_, err = control.Exchange(t.Context(), conn, wish, nil)
	if !errors.Is(err, control.ErrTryAgain) || !strings.Contains(err.Error(), `the pod "default/old"`) {
		t.Errorf("while the namespace lasts: %v", err)
	}
	n.Must(old.Kill())
	if mac := n.add(network, next).Interfaces[0].Mac; mac != wish.Spec.MAC {
		t.Errorf("the MAC is %s", mac)
	}
}

func TestAFailedAddLeavesNothing(t *testing.T) {
	n := servingNode(t)
	static := func(rest string) string {
		return `"ipam": {"type": "static", "addresses": [{"address": "192.0.2.10/24"}]` + rest + `}`
	}
	n.script("deaf", `[ $CNI_COMMAND != ADD ] || echo '{"ips": [{"address": "192.0.2.10/24"}]}'`)
	n.script("garbled", `echo '{"ips": [null]}'`)
	for i, c := range []struct {
		fields string
		code   uint
		want   string
	}{
		{`"master": "nope"`, types.ErrInvalidNetworkConfig, `field "master"`},
		{`"master": "lo"`, types.ErrInvalidNetworkConfig, `field "master"`},
		{`"mtu": 9000`, types.ErrInvalidNetworkConfig, `field "mtu"`},
		{`"queues": 100000`, types.ErrInvalidNetworkConfig, `field "queues"`},
		{`"ipam": {"type": "static"}`, types.ErrInvalidNetworkConfig, "gave no address"},
		{`"master": ["nope", "no*"]`, types.ErrInvalidNetworkConfig, `field "master"`},
		{`"vlan": "ten"`, types.ErrInvalidNetworkConfig, `field "vlan"`},
		{`"mac": "` + n.LinkAttribute(n.Host, "mlx0", "address") + `"`, types.ErrInvalidNetworkConfig, `field "mac"`},
		{`"ipam": {"type": "nope"}`, types.ErrInvalidNetworkConfig, `field "ipam.type"`},
		{`"ipam": {"type": "rdmatap"}`, types.ErrInvalidNetworkConfig, `field "ipam.type"`},
		{`"ipam": {"type": "host-local"}`, types.ErrInternal, "no IP ranges"},
		{`"ipam": {"type": "garbled"}`, types.ErrInternal, "null"},
		{`"ipam": {"type": "deaf"}, "runtimeConfig": {"ips": ["192.0.2.11"]}`, types.ErrInvalidNetworkConfig, "did not grant 192.0.2.11"},
		{static(`, "routes": [{"dst": "203.0.113.0/24", "gw": "198.51.100.9"}]`), types.ErrInternal, "route to 203.0.113.0/24"},
		{strings.Replace(n.hostLocal(), `"::/0"`, `"::/0", "gw": "2001:db8:1::1"`, 1), types.ErrInternal, "route to ::/0"},
	} {
		network, p := n.network("1.1.0", c.fields), n.pod(fmt.Sprint("pod", i))
		assertFails(t, n.tryAdd(network, p), c.code, c.want)
		if n.HasLink(p.Namespace, "net1") {
			t.Errorf("%s left the link", c.fields)
		}
		n.assertClean()
		// Kubernetes follows a failed ADD with two DELs, which have no prevResult.
		n.del(network, p)
		n.del(network, p)
	}
}

func TestAddRefusesWhatIsNoContainer(t *testing.T) {
	n := servingNode(t)
	n.Run(n.Host, "mkfifo", "/run/fifo")
	p := n.pod("a")
	for _, path := range []string{"/run/nothing", "/run/fifo", "/proc/self/ns/mnt", n.Host.Path()} {
		p.NetNS = path
		assertFails(t, n.tryAdd(n.usualNetwork(), p), types.ErrInvalidNetNS, "CNI_NETNS", path)
		n.assertClean()
		n.del(n.usualNetwork(), p)
	}
}

func TestARepeatedAddHarmsNothing(t *testing.T) {
	n := servingNode(t)
	network, p := n.usualNetwork(), n.pod("a")
	n.add(network, p)
	assertFails(t, n.tryAdd(network, p), types.ErrInvalidEnvironmentVariables, "net1", "exists")

	// Neither does the same container in another namespace, or another network with the same link.
	twin := n.pod("twin")
	twin.ContainerID = p.ContainerID
	if n.tryAdd(network, twin) == nil {
		t.Error("one attachment was made twice")
	}
	other := n.network("1.1.0", "")
	other.Name = "other"
	assertFails(t, n.tryAdd(other, p), types.ErrInvalidEnvironmentVariables, "exists")
	n.del(other, p)

	n.Must(n.check(network, p))
	n.pingOnce(p.Namespace, lab.FarIP)
}

func TestAddWaitsBrieflyForTheDaemon(t *testing.T) {
	n := newNode(t)
	network, p := n.usualNetwork(), n.pod("a")
	assertFails(t, n.tryAdd(network, p), types.ErrTryAgainLater, "try again later", "rdmatap serve")
	n.assertClean()

	added := make(chan error)
	go func() { added <- n.tryAdd(network, p) }()
	n.Eventually("ADD to begin", func() bool {
		_, err := n.Host.Run("test", "-e", "/run/rdmatap/cni/"+nicName(p))
		return err == nil
	})
	n.serve()
	n.Must(<-added)
	n.pingOnce(p.Namespace, lab.FarIP)
}

func TestAddAndDelDuringReplacements(t *testing.T) {
	n := servingNode(t)
	network, p := n.usualNetwork(), n.pod("a")
	for range 3 {
		old := n.daemon
		n.daemon = n.Spawn(n.Command("serve", "--replace"))
		for running := true; running; {
			running = old.Running()
			n.add(network, p)
			n.pingOnce(p.Namespace, lab.FarIP)
			n.del(network, p)
			if !n.daemon.Running() {
				t.Fatal("the new daemon ended")
			}
		}
	}
	n.assertClean()
}

func TestAPodIsHeldToWhatIPAMGaveItAlsoAfterARestart(t *testing.T) {
	n := servingNode(t)
	network := n.network("1.1.0", n.hostLocal()+`, "allow": ["192.0.2.100"], "private": true`)
	a, b := n.pod("a"), n.pod("b")
	n.add(network, a)
	n.add(network, b)
	n.daemon.Kill()
	n.serve()
	n.AwaitCarrier(a.Namespace, "net1", true)
	// These are the gateway's, the sibling's, and nobody's.
	sender, socket := frames.Sender{From: frames.MAC(rig.MAC(n.status(a).MAC)), To: frames.Broadcast}, n.Frames(a.Namespace, "net1")
	forged := [][]byte{sender.UDP("2001:db8::2", "ff02::1", 1, 2, ""), sender.UDP("2001:db8::11", "ff02::1", 1, 2, ""), sender.Announce("192.0.2.99")}
	wire, allowed := n.Wire(), sender.Announce("192.0.2.100")
	n.Send(socket, append(forged, allowed)...)
	n.ReceiveUntil(wire, allowed)
	if drops := n.Named(nicName(a)).Stats().Tx().Drops; drops["spoofed_address"] != uint64(len(forged)) {
		t.Errorf("the drops are %v", drops)
	}
	rig.AssertContains(t, n.MustCLI("show", nicName(a)), "2001:db8::2, which is a router's", "2001:db8::11, which is another NIC's", "--allow 192.0.2.100,192.0.2.99", "private")
	n.pingOnce(a.Namespace, lab.FarIP)
	if _, err := a.Run("ping", "-n", "-c", "1", "-W", "0.3", "192.0.2.11"); err == nil {
		t.Error("a private pod has reached another")
	}
	assertFails(t, n.tryAdd(n.network("1.1.0", `"allow": ["vlan:5000"]`), n.pod("c")), types.ErrInvalidNetworkConfig, `field "allow"`, "vlan:10")
}
