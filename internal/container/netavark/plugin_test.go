package netavark

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/test/nstest"
)

const subnets = `"subnets": [{"subnet": "192.0.2.0/24", "gateway": "192.0.2.1", "lease_range": {"start_ip": "192.0.2.128"}}]`

func call(verb, input string) (string, error) {
	var output bytes.Buffer
	err := Run([]string{verb, "/nonexistent"}, "test", strings.NewReader(input), &output)
	return output.String(), err
}

func withOptions(options string) string { return subnets + `, "options": {` + options + `}` }

func withRoute(fields string) string {
	return subnets + `, "routes": [{"destination": "203.0.113.0/24"` + fields + `}]`
}

func TestCreateReturnsWhatItAccepts(t *testing.T) {
	for fields, want := range map[string]string{
		subnets + `, "dns_enabled": true`:                          `"dns_enabled":false`,
		subnets + `, "network_interface": "eth0"`:                  `"start_ip":"192.0.2.128"`,
		`"ipam_options": {"driver": "none"}, "ipv6_enabled": true`: `"driver":"none"`,
		withOptions(`"mode": "bridge", "isolate": "false"`):        `"mode":"bridge"`,
		withOptions(`"mode": "ibv", "parent": "ens*f0,eth1"`):      `"mode":"ibv"`,
		withOptions(`"metric": "4294967295", "mtu": "0"`):          `"mtu":"0"`,
		withRoute(`, "route_type": "prohibit"`):                    `"route_type":"prohibit"`,
	} {
		output, err := call("create", "{"+fields+"}")
		if err != nil || !strings.Contains(output, want) {
			t.Errorf("%s: got %s, want %s", fields, output, want)
		}
	}
}

func TestCreateRefusesByName(t *testing.T) {
	for fields, wanted := range map[string][]string{
		`"name": "fast"`: {"--subnet", "--ipam-driver none"},
		`"ipam_options": {"driver": "host-local"}`:                             {"no subnet"},
		`"ipam_options": {"driver": "dhcp"}`:                                   {"--ipam-driver dhcp"},
		subnets + `, "ipam_options": {"driver": "none"}`:                       {"--ipam-driver none", "--subnet"},
		subnets + `, "ipam_options": {"driver": "other"}`:                      {`"other"`, "host-local"},
		subnets + `, "ipam_options": {"pool": "a"}`:                            {`"pool"`},
		subnets + `, "ipv6_enabled": true`:                                     {"--ipv6", "--subnet"},
		subnets + `, "network_dns_servers": ["192.0.2.53"]`:                    {"--dns", "podman run"},
		withOptions(`"parent": "a"`) + `, "network_interface": "b"`:            {"--interface-name", "parent"},
		withOptions(`"parent": "eth["`):                                        {`option "parent"`},
		withOptions(`"mode": "private"`):                                       {`option "mode"`, "private=true"},
		withOptions(`"mode": "vepa"`):                                          {`option "mode"`, "vepa"},
		withOptions(`"mode": "fast"`):                                          {`option "mode"`, "dv"},
		withOptions(`"bclim": "1"`):                                            {`option "bclim"`, "leave it out"},
		withOptions(`"isolate": "strict"`):                                     {`option "isolate"`, "private=true"},
		withOptions(`"vrf": "red"`):                                            {`option "vrf"`, "vlan="},
		withOptions(`"com.docker.network.driver.mtu": "1400"`):                 {"driver.mtu", "-o mtu="},
		withOptions(`"max-rate-out": "1M"`):                                    {"-o max_rate_out="},
		withOptions(`"max_rate_out": "fast"`):                                  {`option "max_rate_out"`},
		withOptions(`"vhost_user": "/run/vm.sock"`):                            {`option "vhost_user"`, "max_rate_in"},
		withOptions(`"vhost_user_client": "true"`):                             {`option "vhost_user_client"`, "max_rate_in"},
		withOptions(`"vhost_user_owner": "qemu"`):                              {`option "vhost_user_owner"`, "max_rate_in"},
		withOptions(`"max_rate_in": "1Gbps"`):                                  {`option "max_rate_in"`, "1gbit for bits"},
		withOptions(`"parent": "\u201ceth0\u201d"`):                            {`option "parent"`, "typographic quote"},
		withOptions(`"netns": "a"`):                                            {`option "netns"`, "max_rate_in"},
		`"subnets": [{"subnet": "2001:db8::/64"}], "options": {"mtu": "1279"}`: {`option "mtu"`, "1280"},
		withRoute(``):                                                    {"203.0.113.0/24", "no gateway"},
		withRoute(`, "route_type": "throw"`):                             {`"throw"`, "blackhole"},
		withRoute(`, "gateway": "10.0.0.1"`):                             {"gateway 10.0.0.1 is outside", "192.0.2.0/24"},
		withRoute(`, "gateway": "192.0.2.1", "route_type": "blackhole"`): {"takes no gateway"},
	} {
		_, err := call("create", "{"+fields+"}")
		nstest.ExpectText(t, fmt.Sprint(err), wanted...)
	}
}

func TestTeardownSucceedsWhereSetupRefuses(t *testing.T) {
	input := func(network, own string) string {
		return `{"container_id": "a", "network": {` + network + `}, "network_options": {"interface_name": "eth0"` + own + `}}`
	}
	t.Setenv("RDMATAP_RUN_DIR", t.TempDir())
	const ip = `, "static_ips": ["192.0.2.9"]`
	for input, want := range map[string]string{
		input(``, ``):      "no subnet",
		input(subnets, ``): "no address",
		input(subnets, `, "static_ips": ["10.0.0.9"]`):           "10.0.0.9 is in none",
		input(`"ipam_options": {"driver": "none"}`, ip):          "192.0.2.9 is in none",
		input(subnets, `, "static_ips": ["nine"]`):               "nine",
		input(subnets, ip+`, "options": {"max_rate_out": "1M"}`): `"max_rate_out" for one container`,
		input(withOptions(`"mtu": 1400`), ip):                    "want a string",
		input(withOptions(`"run_dir": "here"`), ip):              "absolute",
		input(withRoute(`, "route_type": "blackhole"`), ip):      "/nonexistent",
		"{": "decode",
	} {
		_, err := call("setup", input)
		nstest.ExpectText(t, fmt.Sprint(err), want)
		if output, err := call("teardown", input); err != nil || output != "" {
			t.Errorf("teardown after %q: %v, %s", want, err, output)
		}
	}
}

// The kernel reads a metric of 0 as 1024 in IPv6, which would lose to the bridge's 100.
func TestAMetricOfZeroIsTheBestInIPv6Too(t *testing.T) {
	r, err := container.Decode[request]([]byte(`{"network": {"subnets": [{"subnet": "2001:db8::/64", "gateway": "2001:db8::1"}], "options": {"metric": "0"},
		"routes": [{"destination": "fd00::/8", "route_type": "blackhole", "metric": 0}]}, "network_options": {"static_ips": ["2001:db8::9"]}}`))
	nstest.Check(t, err)
	o, err := r.parse()
	nstest.Check(t, err)
	leases, err := r.leases()
	nstest.Check(t, err)
	if routes := r.Network.addressing(leases, o, "eth1").Routes; len(routes) != 2 || routes[0].Metric != 1 || routes[1].Metric != 1 {
		t.Errorf("got %+v, want two routes with the metric 1", routes)
	}
}

func TestRoutesOfANetwork(t *testing.T) {
	const two = `"subnets": [{"subnet": "192.0.2.0/24", "gateway": "192.0.2.1"}, {"subnet": "10.0.0.0/24", "gateway": "10.0.0.1"}]`
	const routes = `, "routes": [{"destination": "10.1.0.0/16", "gateway": "10.0.0.2"}, {"destination": "10.2.0.0/16", "gateway": "10.0.0.2", "metric": 0}]`
	for fields, want := range map[string]string{
		``:                                       "[0.0.0.0/0 192.0.2.1 102]",
		`, "internal": true`:                     "[]",
		`, "options": {"no_default_route": "1"}`: "[]",
		`, "options": {"no_default_route": "yes"}`:                          "[]",
		`, "options": {"no_default_route": ""}`:                             "[]",
		`, "options": {"metric": "7"}` + routes:                             "[10.1.0.0/16 10.0.0.2 7 10.2.0.0/16 10.0.0.2 0 0.0.0.0/0 192.0.2.1 7]",
		`, "routes": [{"destination": "0.0.0.0/0", "gateway": "10.0.0.2"}]`: "[0.0.0.0/0 10.0.0.2 102]",
	} {
		r, err := container.Decode[request]([]byte(`{"network": {` + two + fields + `}, "network_options": {"static_ips": ["10.0.0.9", "192.0.2.9"]}}`))
		nstest.Check(t, err)
		o, err := r.parse()
		nstest.Check(t, err)
		leases, err := r.leases()
		nstest.Check(t, err)
		var got []string
		for _, route := range r.Network.addressing(leases, o, "eth1").Routes {
			got = append(got, fmt.Sprint(route.Destination, route.Gateway, route.Metric))
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, want %s", fields, got, want)
		}
	}
}
