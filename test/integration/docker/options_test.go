package docker

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	pickedSubnet = `"IPv4Data": [{"Gateway": "172.18.0.1/16", "Pool": "172.18.0.0/16"}]`
	nullIPAM     = `"IPv4Data": [{"AddressSpace": "null", "Pool": "0.0.0.0/0"}]`
)

func TestOptionsAct(t *testing.T) {
	e := newEngine(t)
	e.Serve()
	for _, c := range []struct{ options, subnets, link, driverOption, want string }{
		{``, subnet4, address4, `"max_rate_in": "1mbit"`, "--trust off --max-rate-in 1mbit eth 192.0.2.2"},
		{`"parent": "mlx0.10", "macvlan_mode": "private", "com.docker.network.driver.mtu": "1400"`, subnet4, address4, `"mtu": "1300"`,
			"--mtu 1300 --vlan 10 --trust off --private eth 192.0.2.2"},
		{`"parent": "eth9,mlx*", "macvlan_mode": "bridge", "com.docker.network.driver.mtu": "1400", "com.docker.network.container_iface_prefix": "lan"`, subnet6, address6,
			`"com.docker.network.endpoint.sysctls": "net.ipv4.conf.IFNAME.forwarding=1"`, "--mtu 1400 --trust off lan 2001:db8::2"},
		{`"trust": "auto", "allow": "router,vlan:7"`, nullIPAM, ``, `"allow": "switch"`, "--trust auto --allow router,vlan:7,switch eth"},
		{`"default_pool": "true"`, pickedSubnet, `"Address": "172.18.0.2/16"`, `"future": {}`, "--trust off eth 172.18.0.1"},
	} {
		e.accepted(e.createNetwork("fast", c.options, c.subnets))
		e.accepted(e.createEndpoint("fast", "one", c.link, c.driverOption))
		joined := e.onEndpoint("Join", "fast", "one")
		s := e.Named(joined.InterfaceName.SrcName).Status().Settings
		s.Name, s.MAC, s.Persist = "", "", false
		e.equal(c.options, strings.TrimSpace(strings.Join(append(s.Flags(), joined.InterfaceName.DstPrefix, joined.Gateway+joined.GatewayIPv6), " ")), c.want)
	}
	e.accepted(e.call("CreateNetwork", `"NetworkID": "fast", "Options": {"com.docker.network.internal": true, "com.docker.network.generic": {%s}}, %s`, onPort, subnet4))
	e.accepted(e.createEndpoint("fast", "one", address4))
	e.equal("the gateway of an internal network", e.onEndpoint("Join", "fast", "one").Gateway, "")

	// Docker picks no subnet that the host is on.
	e.IP(e.Host, "address add 172.18.3.4/16 dev mlx0")
	e.accepted(e.createNetwork("fast", onPort, pickedSubnet))
}

func TestANetworkIsRefusedByName(t *testing.T) {
	e := newEngine(t)
	for options, want := range map[string]string{
		`"parent": "eth9"`:                                `option "parent": this node has no ConnectX port that matches "eth9"`,
		`"parent": "mlx0.4095"`:                           `option "parent"`,
		`"parent": "mlx0.10", "vlan": "11"`:               `option "vlan": it contradicts the option "parent"`,
		`"macvlan_mode": "private", "private": "false"`:   `option "private": it contradicts`,
		`"mode": "bridge"`:                                "the option is macvlan_mode",
		`"macvlan_mode": "vepa"`:                          `option "macvlan_mode": got "vepa"`,
		`"ipvlan_mode": "l3"`:                             `option "ipvlan_mode"`,
		`"com.docker.network.driver.mtu": "big"`:          `option "com.docker.network.driver.mtu"`,
		`"com.docker.network.bridge.enable_icc": "0"`:     `option "com.docker.network.bridge.enable_icc": there is no such option: use parent or one of [mtu`,
		`"com.docker.network.enable_ipv6": "false"`:       `--ipv6=false`,
		`"com.docker.network.container_iface_prefix":"/"`: `container_iface_prefix`,
		`"mtu": "1000"`:                                   `option "mtu": a network with IPv6 needs`,
		`"vhost_user": "/run/vm.sock"`:                    `option "vhost_user": there is no such`,
		`"netns": "1"`:                                    `option "netns": there is no such`,
		`"vlan": 1`:                                       `want a string`,
	} {
		rig.AssertContains(t, e.createNetwork("fast", options, subnet4+","+subnet6).Err, want)
	}
	rig.AssertContains(t, e.createNetwork("fast", onPort, pickedSubnet).Err, "172.18.0.0/16", "--subnet", "default_pool")
	rig.AssertContains(t, e.createNetwork("fast", onPort, `"IPv4Data": []`).Err, "no subnet")
	rig.AssertContains(t, e.call("CreateNetwork", `"NetworkID": "fast", "Options": {"com.docker.network.internal": true}, %s`, subnet4).Err, "--internal", "-o parent")
	rig.AssertContains(t, e.createNetwork("../fast", onPort, subnet4).Err, `field "NetworkID"`)
	e.assertNoNetwork()
}

func TestAnEndpointIsRefusedByName(t *testing.T) {
	e := newEngine(t)
	e.Serve()
	e.accepted(e.createNetwork("fast", onPort, subnet4))
	for want, got := range map[string]reply{
		"got no address":                 e.createEndpoint("fast", "one", ``),
		"none of the network's subnets":  e.createEndpoint("fast", "one", `"Address": "203.0.113.1/24"`),
		"--mac-address":                  e.createEndpoint("fast", "one", address4+`, "MacAddress": "01:00:5e:00:00:01"`),
		`option "mtu"`:                   e.createEndpoint("fast", "one", address4, `"mtu": "9000"`),
		`option "speed": there is no`:    e.createEndpoint("fast", "one", address4, `"speed": "1"`),
		"container_iface_prefix":         e.createEndpoint("fast", "one", address4, `"com.docker.network.endpoint.ifname": "lan"`),
		`field "EndpointID"`:             e.createEndpoint("fast", "", address4),
		"`docker network rm other`":      e.createEndpoint("other", "one", address4),
		"start or connect the container": e.call("Join", `"NetworkID": "fast", "EndpointID": "one"`),
	} {
		rig.AssertContains(t, got.Err, want)
	}
	for text, want := range map[string]string{`{"version": 2, "settings": 1}`: "later release", `{"version": 1`: "options are lost", `{}`: "damaged"} {
		e.Must(os.WriteFile(filepath.Join(e.stateDir, "fast.json"), []byte(text), 0o600))
		rig.AssertContains(t, e.createEndpoint("fast", "one", address4).Err, "fast.json", want)
	}
	e.accepted(e.call("DeleteNetwork", `"NetworkID": "fast"`))
	e.assertNoNIC()
	e.assertNoNetwork()
}

func TestMalformedCalls(t *testing.T) {
	e := newEngine(t)
	for _, method := range []string{"CreateNetwork", "DeleteNetwork", "CreateEndpoint", "Join", "DeleteEndpoint"} {
		for _, body := range []string{"", "null", "[]", "{", `{"NetworkID": 1}`, `{"Interface": null, "Options": null, "IPv4Data": [null]}`} {
			rig.AssertContains(t, e.post("NetworkDriver."+method, strings.NewReader(body)).Err, "rdmatap: ")
		}
	}
	long := io.MultiReader(strings.NewReader(strings.Repeat(" ", container.MaxInput)), strings.NewReader("{}"))
	rig.AssertContains(t, e.post("NetworkDriver.CreateNetwork", long).Err, "too large")
	e.assertNoNetwork()
}

func TestAMACIsRefusedOnlyWhileItsContainerLives(t *testing.T) {
	const mac = `, "MacAddress": "02:00:00:00:00:0b"`
	e := newEngine(t)
	daemon := e.Serve()
	e.accepted(e.createNetwork("fast", onPort, subnet4))
	e.accepted(e.createEndpoint("fast", "one", address4+mac, `"owner": "web"`))
	box := e.moveIn(e.onEndpoint("Join", "fast", "one"))
	// The descriptors of a restarted daemon keep the namespace for a moment.
	daemon.Kill()
	e.Serve()
	rig.AssertContains(t, e.createEndpoint("fast", "two", `"Address": "192.0.2.11/24"`+mac).Err, "02:00:00:00:00:0b", `"web"`)
	e.Must(box.Kill())
	e.accepted(e.createEndpoint("fast", "two", `"Address": "192.0.2.11/24"`+mac))
}
