package operations

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestServeRunsNICsBesideUp(t *testing.T) {
	r := busyRig(t)
	r.Expect(r.CLI("add", parent), 1, "rdmatap serve --detach")
	p := r.Serve("--metrics", metricsAddress)
	r.Expect(r.CLI("serve", "--detach"), 1, "already running", "--replace")
	r.Expect(r.CLI("show", "web0"), 1, "start one with `rdmatap add`")
	container := r.Container()
	s := add(t, r, "web0", "--netns", rig.PID(container), "--ifname", "eth0", "--addr", rig.TAPIP+"/24", "--gateway", lab.FarIP, "--trust", "off")
	if s.Link != "eth0" || !s.Carrier || !s.Served || !s.Persistent || s.Queues != 1 || s.RxQueueSize != 256 || s.PID != p.PID() {
		t.Errorf("added %+v", s)
	}
	rig.AssertContains(t, r.IP(container, "route"), "default via "+lab.FarIP+" dev eth0")
	r.Ping(r.Far, rig.TAPIP)

	// Names are shared, default ones too.
	if first, second := detach(t, r), r.Expect(r.CLI("add", parent), 0); first != "rdmatap0" || second != "rdmatap1\n" {
		t.Errorf("the default names are %q and %q", first, second)
	}
	r.Expect(r.CLI("add", parent, "--name", "rdmatap0"), 1, "already running")
	r.Expect(r.CLI("add", parent, "--name", "web0"), 1, "already exists")
	r.Expect(r.CLI("up", parent, "--name", "web0", "--replace"), 1, "a NIC of `rdmatap serve`")
	r.Expect(r.CLI("add", parent, "--mac", s.MAC), 1, `"web0"`, "--mac")
	r.Expect(r.CLI("add", parent, "--netns", rig.PID(container), "--ifname", "eth0"), 1, `"web0"`, "--ifname")
	r.Expect(r.CLI("add", parent, "--mtu", "9000"), 1, "above the 1500", "--mtu")
	if got := states(t, r); got != "rdmatap0 up, rdmatap1 up, web0 up" {
		t.Errorf("listed %s", got)
	}

	all := rig.Decode[[]control.NamedStats](t, r.Expect(r.CLI("stats", "--json"), 0))
	if len(all) != 3 || all[2].Name != "web0" || all[2].Queues[0].Rx.Frames == 0 {
		t.Errorf("counted %+v", all)
	}
	r.Expect(r.CLI("stats"), 0, "RX FRAMES", "rdmatap0", "web0")
	text, err := scrape(r)
	r.Must(err)
	rig.AssertContains(t, text, `rdmatap_carrier{name="web0"} 1`, `rdmatap_carrier{name="rdmatap1"} 1`)
	r.Expect(r.CLI("show", "web1"), 1, `"web1" is not running`, `"web0" (whose link is now "eth0")`)

	for _, name := range []string{"web0", "rdmatap0", "rdmatap1"} {
		r.Expect(r.CLI("down", name), 0)
	}
	if r.HasLink(container, "eth0") {
		t.Error("down left the TAP")
	}
	stop(t, p)
	r.AssertAllGone()
}

func TestServeBringsItsNICsBack(t *testing.T) {
	r := busyRig(t)
	p := r.Serve()
	web, lan, doomed := r.Container(), r.Container(), r.Container()
	r.IP(r.Host, "link add witness type veth peer netns "+rig.PID(doomed))
	add(t, r, "web0", "--netns", rig.PID(web), "--addr", rig.TAPIP+"/24", "--trust", "off")
	add(t, r, "doomed0", "--netns", rig.PID(doomed))
	add(t, r, "damaged0")
	add(t, r, "lan0", "--netns", lan.Path(), "--vlan", "7")
	r.Expect(r.CLI("set", "lan0", "--vlan", "8", "--max-rate-in", "5mbit"), 0)
	stream := r.PacedStream(r.Far, web, rig.TAPIP, time.Millisecond)
	stream.AwaitProgress()

	p.Kill()
	awaitStates(t, r, "damaged0 stopped, doomed0 stopped, lan0 stopped, web0 stopped")
	r.Expect(r.CLI("show", "web0"), 1, "`rdmatap serve` brings it back")
	r.IP(web, "link set web0 alias mine")
	r.Must(doomed.Kill())
	r.Eventually("the namespace to die", func() bool { return !r.HasLink(r.Host, "witness") })
	r.Must(os.Truncate(filepath.Join(r.RunDir, "damaged0.json"), 20))

	p = r.Serve()
	if got := states(t, r); got != "lan0 up, web0 up" {
		t.Errorf("came back with %s", got)
	}
	rig.AssertContains(t, p.Output(), "damaged0.json", "forgetting")
	if lan, web := show(t, r, "lan0"), show(t, r, "web0"); lan.VLAN != 8 || lan.MaxRateIn != 5e6 || web.Trust != "off" {
		t.Errorf("the settings are %+v and %+v", lan, web)
	}
	stream.AwaitProgress()
	stream.Finish()

	// It has attached inside the namespace now, and must not keep that alive.
	r.IP(r.Host, "link add witness type veth peer netns "+rig.PID(lan))
	r.Must(lan.Kill())
	r.Eventually("the namespace to die", func() bool { return !r.HasLink(r.Host, "witness") })
	awaitStates(t, r, "web0 up")

	stop(t, p)
	r.AwaitCarrier(web, "web0", false)
	r.Expect(r.CLI("down", "web0"), 0)
	r.Expect(r.CLI("down", "damaged0"), 0)
	r.AssertAllGone()
}

func TestServeWaitsForALatePort(t *testing.T) {
	r := quietRig(t)
	p := r.Serve()
	add(t, r, "web0")
	add(t, r, "web1")
	stop(t, p)
	r.Must(r.Control.RemoveDevice())
	p = r.Serve()
	r.Expect(r.CLI("show", "web0"), 1, "its port is missing", "the running `rdmatap serve` brings it back")
	r.Expect(r.CLI("down", "web1"), 0)
	r.Must(r.Control.RestoreDevice(1))
	awaitStates(t, r, "web0 up")
	r.IP(r.Host, "link del web0")
	awaitStates(t, r, "")
	stop(t, p)
	r.AssertAllGone()
}

func TestManyAddsAtOnce(t *testing.T) {
	r := quietRig(t)
	p := r.Serve()
	var adds []*rig.Process
	for range 20 {
		adds = append(adds, r.Spawn(r.Command("add", parent)))
	}
	var names []string
	for _, a := range adds {
		if a.Wait() != 0 {
			t.Fatal(a.Output())
		}
		names = append(names, strings.TrimSpace(a.Output()))
	}
	slices.Sort(names)
	if len(slices.Compact(names)) != len(adds) {
		t.Errorf("the names are %v", names)
	}
	if threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.PID())); len(threads) > 32 {
		t.Errorf("%d threads", len(threads))
	}
	stop(t, p)
}

// The plugin runs in the rig's namespace. Only what needs a daemon can be asked from here.
func TestClientAPIOfThePlugin(t *testing.T) {
	r := quietRig(t)
	ctx, dir := t.Context(), r.ControlDir()
	owner := control.Owner{Network: "fast", ContainerID: "c0ffee", IfName: "net1", PodName: "a\"\x1b", PodNamespace: "shop"}
	container := r.Container()
	settings := nic.Spec{Parent: parent, IfName: "net1", Namespace: container.Path(), Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.9/24")}}
	if _, err := dir.Add(ctx, control.Wish{Spec: settings}, owner); !errors.Is(err, control.ErrNoDaemon) {
		t.Errorf("without a daemon: %v", err)
	}
	p := r.Serve("--metrics", metricsAddress)
	for name, spoil := range map[nic.Key]func(*nic.Spec){
		nic.KeyParent: func(s *nic.Spec) { s.Parent = "none0" },
		nic.KeyVLAN:   func(s *nic.Spec) { s.VLAN = 65537 },
		nic.KeyMTU:    func(s *nic.Spec) { s.MTU = 9000 },
		nic.KeyMAC:    func(s *nic.Spec) { s.MAC = "02" },
		nic.KeyTrust:  func(s *nic.Spec) { s.Trust = "yes" },
	} {
		bad := settings
		spoil(&bad)
		_, err := dir.Add(ctx, control.Wish{Spec: bad}, owner)
		if cause, ok := errors.AsType[*nic.SettingError](err); !ok || cause.Setting != name {
			t.Errorf("a bad %s: %v", name, err)
		}
	}
	nic, err := dir.Add(ctx, control.Wish{Spec: settings}, owner)
	if err != nil || nic.Name != owner.NICName() || nic.Link != "net1" || nic.Owner != owner || nic.MTU != 1500 {
		t.Fatalf("added %+v: %v", nic, err)
	}
	if _, err := dir.Add(ctx, control.Wish{Spec: settings}, owner); !errors.Is(err, control.ErrExists) {
		t.Errorf("a second time: %v", err)
	}
	r.Expect(r.CLI("show"), 0, "OWNER", `shop/a"\x1b`)
	text, err := scrape(r)
	r.Must(err)
	rig.AssertContains(t, text, `rdmatap_owner_info{container_id="c0ffee",ifname="net1",name="`+nic.Name+`",network="fast",pod="a\"`)
	if err := dir.Down(ctx, nic.Name, control.Owner{Network: "other"}); !errors.Is(err, control.ErrNotRunning) || !r.HasLink(container, "net1") {
		t.Errorf("another owner's removal: %v", err)
	}
	for range 2 {
		r.Must(store.Remove(ctx, dir, owner))
	}

	// A NIC whose client has given up is not left behind.
	p.WhileStopped(func() {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if _, err := dir.Add(brief, control.Wish{Spec: settings}, owner); !errors.Is(err, control.ErrTryAgain) {
			t.Errorf("with a daemon that does not answer: %v", err)
		}
	})
	p.AwaitOutput("whose client has gone")
	awaitStates(t, r, "")
	stop(t, p)
	r.AssertAllGone()
}

func TestSetChangesWhatIsNamed(t *testing.T) {
	r := quietRig(t)
	up := r.UpNamed("own0", "--persist", "--no-offload", "--vlan", "5")
	p := r.Serve()
	add(t, r, "web0", "--no-offload", "--vlan", "5")
	for name, log := range map[string]*rig.Process{"own0": up.Process, "web0": p} {
		r.IP(r.Host, "link set "+name+" mtu 1300")
		r.Expect(r.CLI("set", name, "--rx-queue-size", "512", "--no-offload=no", "--trust", "off", "--max-rate-out", "10M", "--log-level", "debug"), 0)
		r.Expect(r.CLI("set", name, "--vlan", "0", "--mtu", "9000"), 1, "--mtu")
		s := show(t, r, name)
		if s.RxQueueSize != 512 || !slices.Contains(s.Features, "checksum") || s.Trust != "off" || s.MaxRateOut != 10e6 || s.VLAN != 5 || s.MTU != 1300 {
			t.Errorf("%s has %+v", name, s)
		}
		r.Expect(r.CLI("show", name), 0, "none in, 10mbit out")
		r.IP(r.Host, "link set "+name+" mtu 1280")
		log.AwaitOutput(`"mtu": 1280`)
	}
	r.Expect(r.CLI("set", "web0", "--cpus", "0"), 1, "give --cpus and --busy-poll to `rdmatap serve --replace`")
	r.Expect(r.CLI("set", "web1", "--queues", "1"), 1, "not running")
	up.Kill()
	r.Expect(r.CLI("show", "own0"), 1, "`rdmatap up mlx0 --name own0 --vlan 5 --trust off --max-rate-out 10mbit --persist --rx-queue-size 512 --log-level debug`")
	stop(t, p)
}
