package mlx5

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

// wantCountedDrop has the card drop a frame, and waits for the location to count it.
func (r *rig) wantCountedDrop(location Location) {
	r.t.Helper()
	before := must(location.OutOfBuffer())
	check(r.sim.Control.Inject(simctl.EmptyRing))
	check(r.wire.Send(r.inbound(0, 100)))
	r.until("the drop to be counted", func() bool { return must(location.OutOfBuffer()) == before+1 })
	check(r.sim.Control.Clear(simctl.EmptyRing))
}

func TestNothingReliesOnTheNameThatTheLibraryRemembers(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		r, location := newRig(t, Config{Queues: 1}, ourMAC), must(Find(simctl.HostLink))
		check(r.sim.Control.RenameDevice("rocep127s0"))
		r.wantCountedDrop(location)
		check(must(Open(location, Config{})).Close())
		if now := must(location.Refresh()); now.Device != "rocep127s0" || now != must(Find("rocep127s0")) {
			t.Errorf("after the rename the port is %+v", now)
		}
		if _, err := Find(simctl.Device); !errors.Is(err, ErrNotFound) {
			t.Errorf("the old name gave %v", err)
		}
	})
}

func TestAPortIsFoundAgainAfterEveryReloadUnderUdev(t *testing.T) {
	onCard(t, simtest.Options{Card: simctl.Config{UdevName: "rocep127s0"}}, func() {
		sim, location := simtest.Current(t), must(Find(simctl.HostLink))
		for number := range 3 {
			check(sim.Control.RemoveDevice())
			if _, err := Open(location, Config{}); !errors.Is(err, ErrGone) {
				t.Fatalf("without the device Open gave %v", err)
			}
			check(sim.Control.RestoreDevice(number))
			location = must(location.Refresh())
			check(must(Open(location, Config{})).Close())
			must(location.OutOfBuffer())
		}
	})
}

func TestSwitchdevUsesTheUplinksPort(t *testing.T) {
	onCard(t, simtest.Options{Card: simctl.Config{Switchdev: true}}, func() {
		if ports := must(List()); len(ports) != 1 || ports[0].Port != 3 || ports[0] != must(Find(simctl.Device)) {
			t.Errorf("the usable ports are %+v", ports)
		}
		_, err := Find(simctl.RepresentorPrefix + "0")
		wantWords(t, err, "is a representor")
		for name, config := range drivers {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, config, ourMAC)
				r.exchange(2, 100)
				if got := r.port.Features(); got.Checksum != (config.Mode == ModeDirect) {
					t.Errorf("on port 3 it uses %+v", got)
				}
			})
		}
	})
}

func TestWithoutRDMANetlinkThePortIsNeverGuessed(t *testing.T) {
	for name, c := range map[string]struct {
		card simctl.Config
		port int
	}{
		"one port":  {simctl.Config{NoGIDs: true}, 1},
		"a GID":     {simctl.Config{Port: 2}, 2},
		"switchdev": {simctl.Config{Switchdev: true}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			c.card.NoRDMANetlink = true
			onCard(t, simtest.Options{Card: c.card}, func() {
				got, err := Find(simctl.HostLink)
				if c.port == 0 {
					wantWords(t, err, "several ports", "mode legacy")
				}
				if int(got.Port) != c.port {
					t.Errorf("got port %d, %v", got.Port, err)
				}
			})
		})
	}
}

func TestOutOfBufferComesByNetlinkWhereSysfsLacksIt(t *testing.T) {
	onCard(t, simtest.Options{Card: simctl.Config{NoHWCounters: true}}, func() {
		newRig(t, Config{Queues: 1}, ourMAC).wantCountedDrop(must(Find(simctl.HostLink)))
	})
}

func TestOutOfBufferIsUnknownWithoutEitherSource(t *testing.T) {
	onCard(t, simtest.Options{Card: simctl.Config{NoHWCounters: true, NoRDMANetlink: true}}, func() {
		_, err := must(Find(simctl.HostLink)).OutOfBuffer()
		wantWords(t, err, "out_of_buffer", "no RDMA netlink")
	})
}

func TestDeadFirmwareMeansThatTheDeviceIsGone(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		r := newRig(t, Config{Queues: 1}, ourMAC)
		location := must(Find(simctl.HostLink))
		check(r.sim.Control.KillFirmware())
		_, linkErr := r.port.Link()
		_, openErr := Open(location, Config{})
		_, probeErr := Probe(location, Config{})
		_, resetErr := r.ResetReceive()
		for call, err := range map[string]error{
			"Link": linkErr, "Open": openErr, "Probe": probeErr, "ResetReceive": resetErr, "ResetSend": r.ResetSend(), "Steer": r.port.Steer(Filter{Multicast: true}),
		} {
			if !errors.Is(err, ErrGone) {
				t.Errorf("%s gave %v", call, err)
			}
		}
	})
}

// What a lookup allocates stands for what it reads.
func TestLookupsReadNothingOfOtherLinks(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		location := must(Find(simctl.HostLink))
		lookUp := func() {
			must(Find(simctl.HostLink))
			must(Find(simctl.PCIAddress))
			must(location.Refresh())
			must(List())
			check(location.Check())
		}
		quiet := testing.AllocsPerRun(3, lookUp)
		const pairs = 50
		for i := range pairs {
			check(netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("a", i)}, PeerName: fmt.Sprint("b", i)}))
		}
		huge := must(netlink.LinkByName("a0"))
		for i := range 600 { // the kernel refuses more than 64 KiB of them
			_ = netlink.LinkAddAltName(huge, fmt.Sprintf("%0127d", i))
		}
		if _, err := Find("a0"); !errors.Is(err, ErrNoPort) {
			t.Errorf("the link with the huge message gave %v", err)
		}
		if crowded := testing.AllocsPerRun(3, lookUp); crowded > quiet+pairs {
			t.Errorf("%.0f allocations became %.0f", quiet, crowded)
		}
	})
}

func TestTheKernelsInterfacesAreDescribed(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		sim := simtest.Current(t)
		sim.Run(sim.Host, "ip", "link", "add", "mac0", "link", simctl.HostLink, "type", "macvlan")
		_, err := Find("mac0")
		wantWords(t, err, `macvlan device; use the interface under it, "mlx0"`)
		sim.Run(sim.Host, "ip", "link", "delete", "mac0")
		sim.Run(sim.Host, "ip", "link", "add", "br0", "type", "bridge")
		sim.Run(sim.Host, "ip", "link", "set", simctl.HostLink, "master", "br0")
		_, err = Find("br0")
		wantWords(t, err, `use its port "mlx0"`)
		check(must(Find(simctl.HostLink)).Check())
		if members := must(host{}.members(must(host{}.byName("br0")))); len(members) != 1 || members[0].Name != simctl.HostLink {
			t.Errorf("the bridge has the members %+v", members)
		}
	})
}

func TestKeepsFCSFollowsTheInterface(t *testing.T) {
	onCard(t, simtest.Options{}, func() {
		location := must(Find(simctl.HostLink))
		if must(location.KeepsFCS()) {
			t.Error("rx-fcs is on, on an interface that cannot have it")
		}
		location.Index = 9999
		if _, err := location.KeepsFCS(); !errors.Is(err, ErrNotFound) {
			t.Errorf("without the interface: %v", err)
		}
	})
}

func TestDSCPTrustShowsInTheDCBTable(t *testing.T) {
	const ethertypeSelector, appEntry = 1, 1
	reply := func(selectors ...byte) []byte {
		ieee := nl.NewRtAttr(dcbIEEE, nil)
		table := ieee.AddRtAttr(dcbAppTable, nil)
		for _, selector := range selectors {
			table.AddRtAttr(appEntry, []byte{selector, 3, 26, 0})
		}
		return append(append([]byte{0, dcbGetIEEE, 0, 0}, nl.NewRtAttr(dcbInterface, nl.ZeroTerminated("eth0")).Serialize()...), ieee.Serialize()...)
	}
	if hasDSCPEntry(nil) || hasDSCPEntry(reply()) || hasDSCPEntry(reply(ethertypeSelector)) || !hasDSCPEntry(reply(ethertypeSelector, dcbSelectorDSCP)) {
		t.Error("only an entry for a DSCP value means DSCP trust")
	}
}

func TestAVFIsWarnedOfWhatItsOwnerForbids(t *testing.T) {
	known := vfSettings{known: true, owner: "eth0", number: 3, trusted: true}
	untrusted, checked := known, known
	untrusted.trusted, checked.spoofCheck = false, true
	for vf, want := range map[vfSettings]string{
		known: "", untrusted: "`ip link set eth0 vf 3 trust on`", checked: "`ip link set eth0 vf 3 spoofchk off`", {}: "`ip link set PF vf N trust on spoofchk off`",
	} {
		got := vfWarnings("eth1", vf)
		if len(got) != min(len(want), 1) || !strings.HasSuffix(strings.Join(got, ""), want) {
			t.Errorf("%+v: got %q, want %s", vf, got, want)
		}
	}
	m := newFakeMachine(t)
	m.addCard("mlx5_0", "0000:00:05.0", "eth0")
	for model, want := range map[string]int{"0x101d": 0, "0x101e": 1} {
		m.write(model, "devices/0000:00:05.0/device")
		if got := must(m.survey().find("eth0")).Warnings(); len(got) != want {
			t.Errorf("model %s: got %q", model, got)
		}
	}
	m.addPort("rep3", "0000:00:04.0", "pf0vf3")
	m.symlink("devices/0000:00:04.0", "devices/0000:00:05.0/physfn")
	m.symlink("devices/0000:00:05.0", "devices/0000:00:04.0/virtfn3")
	got := strings.Join(must(m.survey().find("eth0")).Warnings(), "\n")
	if !strings.Contains(got, "VF 3 of 0000:00:04.0, which is in switchdev mode") || strings.Contains(got, "trust") {
		t.Errorf("under a physical function in switchdev mode: %q", got)
	}
}
