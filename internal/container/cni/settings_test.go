package cni

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func describe(c *config) string { return strings.Join(append(c.master, c.settings.Flags()...), " ") }

func assertRefused(t *testing.T, what string, err error, name, cure string) {
	t.Helper()
	failure, _ := errors.AsType[*types.Error](err)
	if failure == nil || failure.Code != types.ErrInvalidNetworkConfig ||
		!strings.HasPrefix(failure.Msg, fmt.Sprintf("field %q", name)) || !strings.Contains(failure.Msg, cure) {
		t.Errorf("%s: got %v, want a refusal of %s with %s", what, err, name, cure)
	}
}

func TestFieldsThatAct(t *testing.T) {
	for fields, want := range map[string]string{
		// macvlan, ipvlan and vlan
		`"master": "eth1", "mode": "bridge", "linkInContainer": false, "bcqueuelen": 0, "mtu": 0, "ipam": {}`: "eth1",
		`"master": "", "mode": "l2", "mtu": 9000, "ipam": {"type": "whereabouts", "range": "192.0.2.0/24"}`:   "--mtu 9000",
		`"mode": "private"`: "--private", `"mode": "private", "private": true`: "--private", `"mode": ""`: "",
		`"master": "eth1", "vlanId": 100`: "eth1 --vlan 100", `"vlanId": 7, "vlan": 7`: "--vlan 7",
		`"Master": "eth1", "MTU": 1400, "vlanID": 5, "Mode": "private"`:        "eth1 --mtu 1400 --vlan 5 --private",
		`"ipMasq": false, "isGateway": false, "promisc": false, "sysctl": { }`: "",

		// sriov, also as its operator and its own Go type write it
		`"vlan": 0, "vlanQoS": 0, "spoofchk": "on", "trust": "off", "link_state": "auto", "min_tx_rate": 0, "max_tx_rate": 0`: "--trust off",
		`"vlan": null, "vlanQoS": null, "vlanProto": null, "max_tx_rate": null, "deviceID": "", "logFile": "", "trust": ""`:   "",
		`"vlan": 100, "vlanProto": "802.1Q", "max_tx_rate": 10, "logLevel": "warning"`:                                        "--vlan 100 --max-rate-out 10mbit --log-level warn",
		`"LogLevel": "debug"`: "--log-level debug", `"logLevel": "panic"`: "--log-level error", `"log_level": "WARNING"`: "--log-level warn",

		// What runtimes add, and what is meant for others
		`"master": "eth1", "deviceID": "0", "pciBusID": "0", "runtimeConfig": {"deviceID": "0", "CNIDeviceInfoFile": "/x"}`:             "eth1",
		`"cniVersions": ["1.0.0"], "disableCheck": true, "cni.dev/valid-attachments": [], "_note": 1, "//": "a", "//": "b"`:             "",
		`"args": {"cni": {"vlan": 5, "trust": "on", "mtu": 1300}, "labels": {}}`:                                                        "",
		`"capabilities": {"portMappings": true, "ips": true, "x": false}, "runtimeConfig": {"portMappings": [], "aliases": ["a"]}`:      "",
		`"runtimeConfig": {"cgroupPath": "/a", "io.kubernetes.cri.pod-annotations": {"a": "1", "A": "2"}}`:                              "",
		`"ipam": {"type": "host-local"}, "runtimeConfig": {"ipRanges": [[{"subnet": "192.0.2.0/24"}]]}`:                                 "",
		`"ipam": {"type": "calico-ipam"}, "datastore_type": "kubernetes", "kubernetes": {"kubeconfig": "/x"}`:                           "",
		`"ipam": {"type": "mine"}, "ipamFields": ["pool"], "pool": "a", "capabilities": {"pool": true}, "runtimeConfig": {"pool": "b"}`: "",

		// Our own, as people write them
		`"master": "eth0", "trust": "on"`: "eth0 --trust on", `"trust": "auto", "vlanQoS": 0`: "--trust auto",
		`"master": ["eth0", "ens*"]`: "eth0 ens*", `"vlan": 5, "vlan": 5`: "--vlan 5",
		`"vlan": "10", "mtu": 1400.0, "private": "yes", "no_udp_lso": true, "no_offload": false`: "--mtu 1400 --vlan 10 --private --no-udp-lso",
		`"max_rate_in": 1e9, "max_rate_out": "1.5M", "mode": "IBV"`:                              "--max-rate-in 1gbit --max-rate-out 1500kbit --mode ibv",
		`"allow": ["router", "vlan:10"], "rss": "ipv4,ipv6"`:                                     "--allow router,vlan:10 --rss ipv4,ipv6",
		`"allow": "router", "rss": []`:                                                           "--allow router",

		// A container can lower the network's limits, and cannot lift them.
		`"max_tx_rate": 10, "max_rate_in": "10M", "runtimeConfig": {"bandwidth": {"ingressRate": 5000000, "egressRate": 50000000}}`:         "--max-rate-in 5mbit --max-rate-out 10mbit",
		`"max_rate_out": "10M", "runtimeConfig": {"bandwidth": {"IngressRate": 200000000000, "IngressBurst": 2147483647, "EgressRate": 0}}`: "--max-rate-in 200gbit --max-rate-out 10mbit",
	} {
		if c, err := parse(fields, ""); err != nil {
			t.Errorf("%s: %v", fields, err)
		} else if got := describe(c); got != want {
			t.Errorf("%s: got %q, want %q", fields, got, want)
		}
	}
}

func TestFieldsThatAreRefused(t *testing.T) {
	for _, c := range []struct{ fields, name, cure string }{
		{`"mode": "vepa"`, "mode", `"private"`},
		{`"mode": "passthru"`, "mode", `"bridge"`},
		{`"mode": "l3s"`, "mode", "does not route"},
		{`"mode": "brigde"`, "mode", `"bridge"`},
		{`"mode": "private", "private": false`, "private", `"mode"`},
		{`"linkInContainer": true`, "linkInContainer", `"master"`},
		{`"bcqueuelen": 1000`, "bcqueuelen", `"rx_queue_size"`},
		{`"vlan": 5, "vlanId": 6`, "vlanId", `"vlan"`},
		{`"vlanId": 4095`, "vlanId", "4094"},
		{`"vlan": 5, "vlanProto": "802.1ad"`, "vlanProto", `"allow"`},
		{`"vlan": 5, "vlanQoS": 3`, "vlanQoS", "priority"},
		{`"min_tx_rate": 10`, "min_tx_rate", `"max_rate_out"`},
		{`"max_tx_rate": "10G"`, "max_tx_rate", "Mbit/s"},
		{`"max_tx_rate": -1`, "max_tx_rate", "Mbit/s"},
		{`"max_rate_out": "1G", "max_tx_rate": 10`, "max_tx_rate", `"max_rate_out"`},
		{`"link_state": "enable"`, "link_state", `"auto"`},
		{`"link_state": "disable"`, "link_state", `"auto"`},
		{`"spoofchk": "off"`, "spoofchk", `"allow"`},
		{`"spoofchk": false`, "spoofchk", `"allow"`},
		{`"master": "eth0", "trust": "on", "spoofchk": "on"`, "trust", "host's frames"},
		{`"master": "eth0", "spoofchk": "off", "Trust": "ON"`, "Trust", "host's frames"},
		{`"master": "eth0", "trust": "on", "vlanQoS": 0`, "trust", `"vlanQoS"`},
		{`"master": "eth0", "trust": "on", "logLevel": "info"`, "trust", `"logLevel"`},
		{`"master": "eth0", "trust": "on", "deviceID": "0000:03:02.0", "pciBusID": "0000:03:02.0"`, "trust", `"deviceID"`},
		{`"trust": "on", "vlan": 100`, "trust", `"master"`},
		{`"trust": "auto", "spoofchk": "on"`, "spoofchk", `"trust": "off"`},
		{`"logFile": "/tmp/log"`, "logFile", `"log_level"`},
		{`"logLevel": "loud"`, "logLevel", "debug"},
		{`"master": "eth0", "deviceID": "0000:03:02.0"`, "deviceID", `"master"`},
		{`"deviceID": "0000:03:02.0", "pciBusID": "0000:03:02.0"`, "deviceID", `"master"`},
		{`"runtimeConfig": {"deviceID": "0000:03:02.0"}`, "runtimeConfig.deviceID", `"master"`},
		{`"device": "eth1"`, "device", `"master"`},
		{`"sysctl": {"net.core.somaxconn": "500"}`, "sysctl", "tuning"},
		{`"isDefaultGateway": true`, "isDefaultGateway", `"routes"`},
		{`"egressRate": 1000`, "egressRate", `"max_rate_out"`},
		{`"kubernetes": {"kubeconfig": "/x"}`, "kubernetes", "ipamFields"},
		{`"netns": "other"`, "netns", "no such field"},
		{`"vhost_user": "/run/vm.sock"`, "vhost_user", "no such field"},
		{`"vhost_user_client": true`, "vhost_user_client", "no such field"},
		{`"vhost_user_owner": "qemu"`, "vhost_user_owner", "no such field"},
		{`"vlanQoS": 3, "vlan": 5, "min_tx_rate": 10`, "vlanQoS", `; field "min_tx_rate"`},
		{`"vlna": 10`, "vlna", "vlan"},
		{`"maxRateOut": "1M"`, "maxRateOut", `write "max_rate_out"`},
		{`"run_dir": "/run"`, "run_dir", `write "runDir"`},
		{`"vlan": 10, "vlan": 0`, "vlan", "twice"},
		{`"vlan": 10, "VLAN": 20`, "VLAN", "twice"},
		{`"ipam": {"type": "a", "Type": "b"}`, "ipam.Type", "twice"},
		{`"vlan": 1.000`, "vlan", "1000 for the second"},
		{`"max_rate_out": "100 Mbps"`, "max_rate_out", "100mbit for bits"},
		{`"max_rate_in": 100`, "max_rate_in", "100mbit"},
		{`"allow": ["router", "none"]`, "allow", "none cannot stand beside"},
		{`"master": "eth0\u200b"`, "master", "U+200B"},
		{`"master": ["eth0", "ens1f0\u2013a*"]`, "master", "typographic dash"},
		{`"max\u2011rate\u2011out": "1M"`, "max\u2011rate\u2011out", "typographic dash"},
		{`"private": ""`, "private", "empty"},
		{`"allow": [1]`, "allow", "list of strings"},
		{`"dns": {"nameserver": ["192.0.2.53"]}`, "dns.nameserver", "nameservers"},
		{`"capabilities": {"MAC": true}`, "capabilities.MAC", `write "mac"`},
		{`"capabilities": {"bandwidths": true}`, "capabilities.bandwidths", "bandwidth"},
		{`"capabilities": {"mac": "true"}`, "capabilities.mac", "true or false"},
		{`"capabilities": ["mac"]`, "capabilities", "an object"},
		{`"runtimeConfig": {"vlan": 5}`, "runtimeConfig.vlan", "no such field"},
		{`"runtimeConfig": {"portMappings": [{"hostPort": 80}]}`, "runtimeConfig.portMappings", "own address"},
		{`"runtimeConfig": {"dns": {"nameservers": ["192.0.2.53"]}}`, "runtimeConfig.dns.nameservers", "servers, searches"},
		{`"runtimeConfig": {"ipRanges": [[{}]]}`, "runtimeConfig.ipRanges", "host-local"},
		{`"runtimeConfig": {"bandwidth": {"shapedSubnets": ["10.0.0.0/8"]}}`, "runtimeConfig.bandwidth.shapedSubnets", "egressRate"},
	} {
		_, err := parse(c.fields, "")
		assertRefused(t, c.fields, err, c.name, c.cure)
	}
}

func TestEveryOptionIsAField(t *testing.T) {
	for _, key := range container.Options() {
		setting, _ := nic.Lookup(key)
		values := append([]string{"true", "1024", "2", "1M", "router"}, setting.Words...)
		taken := false
		for _, value := range values {
			var want nic.Spec
			if container.SetOption(&want, key, value) != nil {
				continue
			}
			taken = true
			if c, err := parse(fmt.Sprintf(`"master": "eth0", %q: %q`, key, value), ""); err != nil || len(c.settings.Differences(want)) > 0 {
				t.Errorf("%s %s: %+v, %v", key, value, c, err)
			}
		}
		if !taken {
			t.Errorf("add a value for %s", key)
		}
	}
}

func TestTheRuntimesDNSWins(t *testing.T) {
	c, err := parse(`"dns": {"nameservers": ["192.0.2.1"]}, "runtimeConfig": {"dns": {"Servers": ["192.0.2.2"], "Searches": ["example.org"]}}`, "")
	if err != nil || fmt.Sprint(c.dns.Nameservers, c.dns.Search) != "[192.0.2.2] [example.org]" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestAddressesOfAnEarlierPluginAreNotLostInSilence(t *testing.T) {
	c, err := parse(`"prevResult": {"interfaces": [{"name": "eth1"}], "ips": [{"address": "192.0.2.10/24"}]}`, "")
	if err != nil {
		t.Fatal(err)
	}
	assertRefused(t, "ipvlan's chain", c.checkAddressSource(), "ipam", "192.0.2.10/24")
	if c.previous.Interfaces[0].Sandbox = "/run/netns/a"; c.checkAddressSource() != nil {
		t.Error("the address of another link in the container was refused")
	}
}

// fakeLinks has each link at its index.
type fakeLinks []netlink.Link

func (l fakeLinks) LinkByIndex(index int) (netlink.Link, error) { return l[index], nil }

func (l fakeLinks) LinkByName(name string) (netlink.Link, error) {
	for _, link := range l {
		if link.Attrs().Name == name {
			return link, nil
		}
	}
	return nil, errors.New("no such link")
}

func TestAMasterThatIsAVLANDevice(t *testing.T) {
	vlan := func(name string, below, mtu, namespace int, protocol netlink.VlanProtocol) netlink.Link {
		return &netlink.Vlan{LinkAttrs: netlink.LinkAttrs{Name: name, ParentIndex: below, MTU: mtu, NetNsID: namespace}, VlanId: 100, VlanProtocol: protocol}
	}
	const q, ad = netlink.VLAN_PROTOCOL_8021Q, netlink.VLAN_PROTOCOL_8021AD
	host := fakeLinks{
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "eth0", MTU: 9000}},
		vlan("eth0.100", 0, 9000, -1, q), vlan("small", 0, 1500, -1, q), vlan("outer", 0, 9000, -1, ad), vlan("inner", 1, 9000, -1, q), vlan("lent", 0, 9000, 0, q),
	}
	for fields, want := range map[string]string{
		`"master": "eth0.100"`: "eth0 --vlan 100", `"master": "small"`: "eth0 --mtu 1500 --vlan 100", `"master": ["a*", "eth0"]`: "a* eth0",
		`"master": "outer"`: "other tags", `"master": "inner"`: "other tags", `"master": "lent"`: "another namespace",
		`"master": "small", "mtu": 1501`: "MTU of 1500", `"master": "small", "vlanId": 5`: "second tag", `"master": "eth1, small"`: `"vlan": 100`,
	} {
		c, err := parse(fields, "")
		if err != nil {
			t.Fatal(err)
		}
		if err = c.lookBelowVLAN(host); err == nil && describe(c) != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %q, %v; want %s", fields, describe(c), err, want)
		}
	}
}

func TestInputAsEditorsSaveIt(t *testing.T) {
	for input, want := range map[string]string{
		"\xff\xfe{\x00}\x00": "UTF-16", "\xfe\xff\x00{\x00}": "UTF-16", "{\x00}\x00": "UTF-16", " \r\n": "empty", "[]": "not a JSON object",
		"{\r\n// mine\r\n}": "line 2", "{\n\"a\": 1,\n}": "line 3", "{“a”: 1}": "curly quotes", "{": "line 1",
		"\uFEFF\r\n{\r\n\t\"a\": 1\r\n}\r\n": "<nil>",
	} {
		if _, err := readConfig(strings.NewReader(input)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", input, err, want)
		}
	}
}
