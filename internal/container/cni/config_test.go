package cni

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/rdmatap/rdmatap/internal/container"
)

func parse(fields, args string) (*config, error) {
	return parseConfig(&skel.CmdArgs{
		StdinData: []byte(`{"cniVersion": "1.1.0", "name": "fast", "type": "rdmatap", ` + fields + `}`),
		Args:      args,
	})
}

func TestAnErrorNamesItsField(t *testing.T) {
	for field, cases := range map[string][]string{
		"master":                              {`"master": []`, `"master": [""]`, `"master": 5`, `"master": ["eth0", 1]`, `"master": "eth["`},
		"vlan":                                {`"vlan": "ten"`, `"vlan": ""`, `"vlan": [10]`, `"vlan": 4095`, `"vlan": -1`, `"vlan": 65546`, `"vlan": 1.5`, `"vlan": 1e30`},
		"mtu":                                 {`"mtu": true`, `"mtu": 67`, `"mtu": -1500`, `"mtu": 4294968796`},
		"queues":                              {`"queues": {}`, `"queues": -1`},
		"trust":                               {`"trust": false`, `"trust": "yes"`},
		"runDir":                              {`"runDir": 1`, `"runDir": "run"`},
		"mac":                                 {`"mac": "parent"`, `"mac": "01:00:5e:00:00:01"`, `"mac": "00:00:00:00:00:00"`, `"mac": "02:00:00:00:00:00:00:01"`},
		"args.cni.mac":                        {`"args": {"cni": {"mac": "x"}}`},
		"args.cni.ips":                        {`"args": {"cni": {"ips": ["x"]}}`},
		"ipam":                                {`"ipam": "dhcp"`},
		"ipam.type":                           {`"ipam": {"type": 1}`, `"ipam": {"subnet": "192.0.2.0/24"}`, `"ipam": {"type": "rdmatap"}`},
		"dns.nameservers":                     {`"dns": {"nameservers": "192.0.2.53"}`},
		"runtimeConfig.mac":                   {`"runtimeConfig": {"mac": "x"}`, `"runtimeConfig": {"mac": 1}`},
		"runtimeConfig.ips":                   {`"runtimeConfig": {"ips": ["192.0.2.10"]}`, `"runtimeConfig": {"ips": ["224.0.0.1/4"]}`, `"runtimeConfig": {"ips": "x"}`},
		"runtimeConfig.bandwidth.ingressRate": {`"runtimeConfig": {"bandwidth": {"ingressRate": -1}}`},
		"runtimeConfig.bandwidth.egressRate":  {`"runtimeConfig": {"bandwidth": {"egressRate": "1M"}}`},
		"prevResult":                          {`"prevResult": 1`, `"prevResult": {"ips": [null]}`, `"prevResult": {"cniVersion": "9"}`, `"prevResult": {"ips": [{"address": "x"}]}`},
	} {
		for _, fields := range cases {
			_, err := parse(fields, "")
			var failure *types.Error
			if !errors.As(err, &failure) || failure.Code != types.ErrInvalidNetworkConfig || !strings.Contains(failure.Msg, fmt.Sprintf("field %q", field)) {
				t.Errorf("%s: %v", fields, err)
			}
		}
	}
}

func TestTheMostSpecificRequestWins(t *testing.T) {
	const (
		inConfig  = `"mac": "02:00:00:00:00:01"`
		inArgs    = "IgnoreUnknown=true;K8S_POD_NAME=b=c;junk;;IgnoreUnknown=1;K8S_POD_NAME=b=c;MAC=02:00:00:00:00:02;IP=192.0.2.2/24,2001:db8::2/64"
		inRuntime = `, "runtimeConfig": {"mac": "02:00:00:00:00:03", "ips": ["192.0.2.3/24"]}`
	)
	for _, c := range []struct{ fields, args, want string }{
		{inConfig, "", "02:00:00:00:00:01 [] "},
		{inConfig, inArgs, "02:00:00:00:00:02 [192.0.2.2/24 2001:db8::2/64] b=c"},
		{inConfig + `, "ipam": {"type": "", "routes": null}`, inArgs, "02:00:00:00:00:02 [192.0.2.2/24 2001:db8::2/64] b=c"},
		{inConfig + inRuntime, inArgs, "02:00:00:00:00:03 [192.0.2.3/24] b=c"},
		{inConfig + `, "ipam": {"type": "static"}`, inArgs, "02:00:00:00:00:02 [] b=c"},
	} {
		got, err := parse(c.fields, c.args)
		if err != nil || fmt.Sprintf("%s %v %s", got.settings.MAC, got.addresses, got.pod) != c.want {
			t.Errorf("%s with %q: %+v, %v; want %s", c.fields, c.args, got, err, c.want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(`"master": ["a*"], "Mode": "private", "max_tx_rate": 1e1, "capabilities": {"mac": true}, "runtimeConfig": {"bandwidth": {"egressRate": 1}}`, "")
	f.Add(`"vlan": 10, "runtimeConfig": {"ips": ["192.0.2.3/24"]}`, "MAC=02:00:00:00:00:02")
	f.Add(`"prevResult": {"cniVersion": "0.3.1", "interfaces": [{}], "ips": [{"address": "::1/64"}], "routes": [{"dst": "::/0"}]}`, "")
	f.Add(`"prevResult": {"cniVersion": "0.2.0", "ip4": {"ip": "192.0.2.1/24", "routes": [{}]}}`, "")
	f.Fuzz(func(t *testing.T, fields, args string) {
		c, err := parse(fields, args)
		if err != nil {
			return
		}
		c.settings.Parent = "eth0"
		if got := addressingOf(c.previous.IPs, c.previous.Routes); len(got.Addresses) != len(c.previous.IPs) || container.CheckSpec(c.settings) != nil {
			t.Errorf("accepted %+v", c)
		}
	})
}
