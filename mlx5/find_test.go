package mlx5

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/linux/rdmanl"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func describedMachine(t *testing.T) *fakeMachine {
	m := newFakeMachine(t)
	plain := m.addCard("mlx5_0", "0000:3b:00.0", "plain")
	vlan := m.add("vlan", "plain.7")
	vlan.Lower, vlan.VLAN = plain.Index, 7
	m.add("macvlan", "mac0").Lower = plain.Index
	m.add("veth", "veth0")
	m.add("bridge", "br0", m.add("tuntap", "tap0"), m.addCard("mlx5_1", "0000:3b:00.1", "bridged"))
	m.add("bridge", "br1", m.add("tuntap", "tap1"))

	// The card's own bond has one device, on the first function.
	m.add("bond", "lag", m.addPort("lag-b", "0000:4c:00.1", "p1"), m.addCard("mlx5_bond_0", "0000:4c:00.0", "lag-a"))
	m.add("bond", "split", m.addCard("mlx5_2", "0000:5d:00.0", "split-a"), m.addCard("mlx5_3", "0000:5d:00.1", "split-b"))
	m.add("bond", "mixed", m.addCard("mlx5_4", "0000:6e:00.0", "mixed-a"), m.addPort("other", "0000:01:00.0", ""))
	m.add("bond", "cardless", m.add("device", "eno1"))
	m.add("team", "team0", m.addCard("team_a", "0000:6f:00.0", "team-a"), m.addCard("team_b", "0000:6f:00.1", "team-b"))

	// In switchdev mode the uplink is the last port, and there are no GIDs.
	m.addDevice("mlx5_5", "0000:7f:00.0", 6)
	m.ports["mlx5_5"] = map[int]rdmanl.Port{m.addPort("uplink", "0000:7f:00.0", "p0").Index: 6}
	for i, portName := range []string{"pf0", "pf0vf3", "c1pf0sf88", "4"} {
		m.ports["mlx5_5"][m.addPort("rep-"+portName, "0000:7f:00.0", portName).Index] = rdmanl.Port(i + 1)
	}
	m.add("bond", "rep-bond", m.addPort("rep-bonded", "0000:7f:00.0", "pf0vf4"))
	m.add("device", "rep-virtual").PortName = "pf0vf9"
	m.addCard("mlx5_6", "0000:7f:00.0/mlx5_core.sf.2", "sf")
	m.addDevice("crowded", "0000:7e:00.0", 2)
	m.ports["crowded"] = map[int]rdmanl.Port{m.addPort("port-300", "0000:7e:00.0", "p0").Index: 300}

	m.addInfiniBand("mlx5_7", "0000:80:00.0", "ib0")
	m.add("bond", "ib-bond", m.addInfiniBand("mlx5_8", "0000:80:00.1", "ib1"))
	m.addDevice("mlx5_9", "0000:81:00.0", 1)
	m.write("InfiniBand", "class/infiniband/mlx5_9/ports/1/link_layer")
	m.write("", "devices/0000:81:00.0/net/ib9/ifindex")

	m.addDevice("two_ports", "10000:90:00.0", 2)
	m.ports["two_ports"] = map[int]rdmanl.Port{m.addPort("first", "10000:90:00.0", "").Index: 1, m.addPort("second", "10000:90:00.0", "").Index: 2}
	m.addDevice("by_gid", "0000:91:00.0", 3)
	m.addPort("third", "0000:91:00.0", "")
	m.write("third", "class/infiniband/by_gid/ports/3/gid_attrs/ndevs/0")
	m.addDevice("silent", "0000:93:00.0", 2)
	m.addPort("unknown", "0000:93:00.0", "p0")
	m.write("1", "devices/0000:93:00.0/net/unknown/dev_port")

	// After nsenter sysfs shows another namespace, where the same name is another interface's.
	m.addDevice("elsewhere", "0000:92:00.0", 1)
	m.write("999", "devices/0000:92:00.0/net/namesake/ifindex")
	m.add("veth", "namesake")
	m.addDevice("entered", "0000:94:00.0", 1)
	m.write("", "devices/0000:94:00.0/net/.keep")
	m.ports["entered"] = map[int]rdmanl.Port{m.add("device", "unseen").Index: 1}
	m.drivers["unseen"] = [2]string{"mlx5_core", "0000:94:00.0"}

	m.add("device", "synthetic", m.addCard("azure", "0001:00:02.0", "azure-vf"))
	m.drivers["synthetic"] = [2]string{"hv_netvsc", ""}
	return m
}

// public leaves the fields of a location that its users see, except the numbers.
func public(l Location) Location {
	return Location{Interface: l.Interface, Bond: l.Bond, Device: l.Device, Port: l.Port, PCIAddress: l.PCIAddress}
}

func TestFindAccepts(t *testing.T) {
	m := describedMachine(t).survey()
	lag := Location{Interface: "lag", Bond: true, Device: "mlx5_bond_0", Port: 1, PCIAddress: "0000:4c:00.0"}
	uplink := Location{Interface: "uplink", Device: "mlx5_5", Port: 6, PCIAddress: "0000:7f:00.0"}
	entered := Location{Interface: "unseen", Device: "entered", Port: 1, PCIAddress: "0000:94:00.0"}
	for name, want := range map[string]Location{
		"plain":   {Interface: "plain", Device: "mlx5_0", Port: 1, PCIAddress: "0000:3b:00.0"},
		"mlx5_0":  {Interface: "plain", Device: "mlx5_0", Port: 1, PCIAddress: "0000:3b:00.0"},
		"bridged": {Interface: "bridged", Device: "mlx5_1", Port: 1, PCIAddress: "0000:3b:00.1"},
		"sf":      {Interface: "sf", Device: "mlx5_6", Port: 1},
		"second":  {Interface: "second", Device: "two_ports", Port: 2, PCIAddress: "10000:90:00.0"},
		"third":   {Interface: "third", Device: "by_gid", Port: 3, PCIAddress: "0000:91:00.0"},
		"uplink":  uplink, "mlx5_5": uplink,
		"unseen": entered, "entered": entered, "94:00.0": entered,
		"lag": lag, "lag-a": lag, "lag-b": lag, "mlx5_bond_0": lag,
	} {
		got, err := m.find(name)
		link := must(m.byName(want.Interface))
		if public(got) != want || got.Index != link.Index || got.MTU != link.MTU || err != nil {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
		}
	}
	if got, want := m.usableInWords(), `usable here: "plain", "bridged", "lag", "uplink", "sf", "first", "second", "third", "unseen"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFindRefuses(t *testing.T) {
	fake := describedMachine(t)
	m := fake.survey()
	for name, words := range map[string][]string{
		"plain.7":       {"VLAN", `"plain" with VLAN 7`},
		"mac0":          {"macvlan", `under it, "plain"`},
		"veth0":         {"no verbs device", "macvlan", `usable here: "plain"`},
		"br0":           {"bridge", `use its port "bridged"`},
		"br1":           {"bridge", "no verbs device"},
		"split":         {`"split-a"`, `"split-b"`, "flows would be missed"},
		"split-b":       {"flows would be missed"},
		"mlx5_2":        {"flows would be missed"},
		"mixed":         {`"other"`, "flows would be missed"},
		"team-a":        {`team "team0"`, "flows would be missed"},
		"cardless":      {"no verbs device"},
		"rep-pf0vf3":    {"is a representor"},
		"rep-c1pf0sf88": {"is a representor"},
		"rep-pf0":       {"is a representor"},
		"rep-4":         {"is a representor"},
		"rep-bond":      {"is a representor"},
		"rep-virtual":   {"is a representor"},
		"port-300":      {"port 300", "devlink dev eswitch set pci/0000:7e:00.0 mode legacy"},
		"unknown":       {"several ports", "rdma link", "mode legacy"},
		"ib0":           {`"ib0" is an InfiniBand port`},
		"ib-bond":       {"InfiniBand"},
		"mlx5_7":        {"InfiniBand"},
		"mlx5_9":        {"mlx5_9 is an InfiniBand port"},
		"two_ports":     {"several ports", `"first" or "second"`},
		"elsewhere":     {"network namespace"},
		"namesake":      {"no verbs device"},
		"synthetic":     {"Azure", "further NIC"},
		"azure-vf":      {"Azure", `"synthetic"`, "cannot be detached"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := m.find(name)
			wantWords(t, err, words...)
			if err != nil && strings.Contains(err.Error(), "--") {
				t.Errorf("the library names a flag: %v", err)
			}
		})
	}
	_, err := m.find("plain.7")
	if cause, ok := errors.AsType[*SettingError](err); !ok || cause.Setting != nic.KeyVLAN || cause.Value != "7" {
		t.Errorf("%#v does not name the VLAN as its cure", err)
	}
	if _, err := m.find("veth0"); !errors.Is(err, ErrNoPort) || errors.Is(err, ErrNotReady) {
		t.Errorf("%v is not ErrNoPort alone", err)
	}

	fake.ports = nil
	_, err = m.find("uplink")
	wantWords(t, err, "neither RDMA netlink nor a GID")
	must(m.find("plain"))
	must(m.find("third"))

	cardless := newFakeMachine(t)
	cardless.add("device", "eno1")
	_, err = cardless.survey().find("eno1")
	wantWords(t, err, "modprobe", "macvlan")
	if !errors.Is(err, ErrNoDevices) {
		t.Errorf("%v is not ErrNoDevices", err)
	}
}

func TestAMemberWithoutAListedDeviceIsNoProofOfTheCardsBond(t *testing.T) {
	const first, second = "devices/0000:4c:00.0", "devices/0000:4c:00.1"
	for _, c := range []struct {
		mode  rtnl.BondMode
		files []string
		words string
	}{
		{rtnl.LACP, nil, ""},
		{rtnl.BalanceXOR, []string{first + "/mlx5_core.rdma.0"}, ""},
		{rtnl.ActiveBackup, []string{first + "/virtfn0", first + "/mlx5_core.eth-rep.0", second + "/mlx5_core.rdma-rep.1"}, ""},
		{1, nil, "its mode"},
		{rtnl.LACP, []string{second + "/mlx5_core.rdma.1"}, "0000:4c:00.1 has a verbs device of its own"},
		{rtnl.LACP, []string{second + "/infiniband_verbs/uverbs1"}, "0000:4c:00.1 has a verbs device of its own"},
		{rtnl.LACP, []string{second + "/mlx5_core.multiport.1"}, "dual-port RoCE"},
		{rtnl.LACP, []string{second + "/virtfn0"}, "VFs in legacy mode"},
	} {
		m := newFakeMachine(t)
		m.add("bond", "lag", m.addCard("mlx5_0", "0000:4c:00.0", "a"), m.addPort("b", "0000:4c:00.1", "p1")).BondMode = c.mode
		for _, file := range c.files {
			m.write("", file)
		}
		if _, err := m.survey().find("lag"); c.words != "" {
			wantWords(t, err, "flows would be missed", c.words)
		} else if err != nil {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAConnectXWithoutAVerbsDeviceGetsItsRealCure(t *testing.T) {
	const pf = "0000:3b:00.0"
	bound := func(m *fakeMachine, address, child string) {
		m.symlink("drivers/aux", "devices", address, child, "driver")
	}
	for name, c := range map[string]struct {
		address string
		spoil   func(m *fakeMachine)
		want    string
	}{
		"exclusive namespaces": {pf, func(m *fakeMachine) { m.unlist("mlx5_0"); m.exclusive = true }, "rdma dev set mlx5_0 netns"},
		"no node":              {pf, func(m *fakeMachine) { m.unlist("mlx5_0") }, "does not exist; pass it into the container"},
		"no mlx5_ib":           {pf, func(m *fakeMachine) { m.removeDevice("mlx5_0"); m.remove("module") }, "mlx5_ib is not loaded"},
		"no ib_uverbs":         {pf, func(m *fakeMachine) { m.removeDevice("mlx5_0"); m.remove("class/infiniband_verbs") }, "ib_uverbs is not loaded"},
		"unbound":              {pf, func(m *fakeMachine) { m.removeDevice("mlx5_0"); m.write("", "devices", pf, "mlx5_core.rdma.0/uevent") }, "write mlx5_core.rdma.0 to"},
		"probing":              {pf, func(m *fakeMachine) { m.removeDevice("mlx5_0"); bound(m, pf, "mlx5_core.rdma.0") }, "try again"},
		"subfunction": {pf + "/mlx5_core.sf.2", func(m *fakeMachine) { m.removeDevice("mlx5_0"); bound(m, pf+"/mlx5_core.sf.2", "mlx5_core.eth.2") },
			"devlink dev param set auxiliary/mlx5_core.sf.2 name enable_rdma"},
		"dual port": {pf, func(m *fakeMachine) { m.removeDevice("mlx5_0"); bound(m, pf, "mlx5_core.multiport.1") }, "dual-port RoCE"},
		"no sysfs": {pf, func(m *fakeMachine) {
			m.unlist("mlx5_0")
			m.remove("bus")
			m.drivers["eth0"] = [2]string{"mlx5_core", pf}
		}, "mount /sys"},
		"reloading": {pf, func(m *fakeMachine) {
			m.removeDevice("mlx5_0")
			m.remove("devices", pf, "net")
			m.links[0].Name = "gone"
		}, "reloaded"},
	} {
		for _, sibling := range []bool{false, true} {
			m := newFakeMachine(t)
			m.addCard("mlx5_0", c.address, "eth0")
			if sibling {
				m.addCard("mlx5_1", "0000:4c:00.0", "eth1")
			}
			c.spoil(m)
			_, err := m.survey().find("eth0")
			if !errors.Is(err, ErrNotReady) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "macvlan") {
				t.Errorf("%s: got %v, want %q", name, err, c.want)
			}
		}
	}
}

func TestRefreshFollowsTheFunction(t *testing.T) {
	const a, b = "0000:3b:00.0", "0000:3b:00.1"
	m := newFakeMachine(t)
	first, second := m.addCard("mlx5_0", a, "eth0"), m.addCard("mlx5_1", b, "eth1")
	location := must(m.survey().find("eth1"))
	refreshTo := func(what string, want Location) {
		t.Helper()
		got, err := m.survey().refresh(location)
		if public(got) != want || err != nil {
			t.Fatalf("%s: got %+v, %v", what, got, err)
		}
		location = got
	}

	// During a reload, another card takes the old names.
	m.removeDevice("mlx5_1")
	m.remove("devices", b, "net")
	second.Name = "gone"
	m.addCard("mlx5_1", "0000:4c:00.0", "eth1")
	if got, err := m.survey().refresh(location); !errors.Is(err, ErrNotReady) {
		t.Fatalf("during a reload: got %+v, %v", got, err)
	}
	m.addDevice("rocep59s0f1", b, 3)
	second = m.addPort("enp59s0f1", b, "p1")
	m.ports["rocep59s0f1"] = map[int]rdmanl.Port{second.Index: 3}
	refreshTo("back in switchdev mode", Location{Interface: "enp59s0f1", Device: "rocep59s0f1", Port: 3, PCIAddress: b})

	bond := m.add("bond", "bond0", second)
	refreshTo("alone in a bond", Location{Interface: "bond0", Bond: true, Device: "rocep59s0f1", Port: 3, PCIAddress: b})
	check(m.survey().check(location, *bond))
	first.Master = bond.Index
	wantWords(t, m.survey().check(location, *bond), "flows would be missed")
	m.removeDevice("rocep59s0f1")
	wantWords(t, m.survey().check(location, *bond), "now arrive on port 1 of mlx5_0")
	refreshTo("in the card's bond", Location{Interface: "bond0", Bond: true, Device: "mlx5_0", Port: 1, PCIAddress: a})
	check(m.survey().check(location, *bond))
	ofBond := must(m.survey().find("bond0"))

	second.Master = 0
	m.addDevice("mlx5_2", b, 1)
	refreshTo("released", Location{Interface: "enp59s0f1", Device: "mlx5_2", Port: 1, PCIAddress: b})
	location, first.Master, second.Master, bond.Name, bond.Kind = ofBond, 0, 0, "deleted", ""
	refreshTo("without the bond", Location{Interface: first.Name, Device: "mlx5_0", Port: 1, PCIAddress: a})
	if !location.IsBeside(must(m.survey().find(second.Name))) || location.IsBeside(location) {
		t.Error("the card's other port is not known for that")
	}
	bond.Name, bond.Kind = "bond0", "bond"
	location, first.Master, second.Master = ofBond, 0, bond.Index
	refreshTo("the bond with another member", Location{Interface: "bond0", Bond: true, Device: "mlx5_2", Port: 1, PCIAddress: b})
}

func TestLocationReadsItsCounterAndNode(t *testing.T) {
	m := describedMachine(t)
	location := must(m.survey().find("third"))
	function := location.device.function
	if _, err := location.OutOfBuffer(); err == nil || function.numaNode() >= 0 {
		t.Errorf("without the files: error %v and node %d", err, function.numaNode())
	}
	m.write("1", "devices/0000:91:00.0/numa_node")
	m.write("5", "class/infiniband/by_gid/hw_counters/out_of_buffer")
	ofDevice := must(location.OutOfBuffer())
	check(os.Rename(m.path("class/infiniband/by_gid"), m.path("class/infiniband/renamed")))
	m.write("renamed", "class/infiniband_verbs", location.Node, "ibdev")
	m.write("7", "class/infiniband/renamed/ports/3/hw_counters/out_of_buffer")
	if ofPort := must(location.OutOfBuffer()); ofDevice != 5 || ofPort != 7 || function.numaNode() != 1 {
		t.Errorf("read %d, then %d, and node %d", ofDevice, ofPort, function.numaNode())
	}
	m.symlink("devices/0000:3b:00.0", "class/infiniband_verbs", location.Node, "device")
	if count, err := location.OutOfBuffer(); !errors.Is(err, ErrGone) {
		t.Errorf("when its node was another card's it read %d, %v", count, err)
	}
}
