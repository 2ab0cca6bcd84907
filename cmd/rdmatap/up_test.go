package main

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// parseUp takes words with | between them, so that a word can have a space.
func parseUp(t *testing.T, line string) nic.Spec {
	t.Helper()
	var o upOptions
	command := &cobra.Command{}
	o.declare(command)
	if err := command.ParseFlags(withoutCarriageReturns(strings.Split(line, "|"))); err != nil {
		t.Errorf("%q: %v", line, err)
	}
	return o.Spec
}

func TestEachFlagSetsItsOwnSetting(t *testing.T) {
	addresses := []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24"), netip.MustParsePrefix("2001:db8::1/64")}
	for line, want := range map[string]nic.Spec{
		"--name|web0":                     {Name: "web0"},
		"--ifname|eth0":                   {IfName: "eth0"},
		"--mac|parent|--mac|020000000009": {MAC: "02:00:00:00:00:09"},
		"--mac|PARENT":                    {MAC: nic.ParentMAC},
		"--mtu|01400":                     {MTU: 1400},
		"--addr|192.0.2.1/24|--addr|2001:db8::1/64": {Addresses: addresses},
		"--addr|192.0.2.1/24, 2001:db8::1/64":       {Addresses: addresses},
		"--gateway|fe80::1":                         {Gateways: []netip.Addr{netip.MustParseAddr("fe80::1")}},
		"--netns|web":                               {Namespace: "web"},
		"--trust|Off":                               {Trust: "off"},
		"--max-rate-in|1.5gbit":                     {MaxRateIn: 1.5e9},
		"--max-rate-out|100M":                       {MaxRateOut: 100e6},
		"--persist":                                 {Persist: true},
		"--persist=yes":                             {Persist: true},
		"--persist|--persist=Off":                   {},
		"--persist\r|\r":                            {Persist: true},
		"--no-offload":                              {NoOffload: true},
		"--busy-poll":                               {BusyPoll: true},
		"--cpus|1,1023":                             {CPUs: []int{1, 1023}},
		"--cpus|1|--cpus|all":                       {},
		"--mode|ibv":                                {Mode: "ibv"},
		"--queues=64":                               {Queues: 64},
		"--rx-queue-size|256":                       {RxQueueSize: 256},
		"--tx-queue-size|32768":                     {TxQueueSize: 32768},
		"--rss|ipv4,inner|--rss|ipv6-udp":           {RSS: []string{"ipv4", "inner", "ipv6-udp"}},
		"--rss|IPv4, IPv6":                          {RSS: []string{"ipv4", "ipv6"}},
		"--no-striding":                             {NoStriding: true},
		"--no-multi-seg":                            {NoMultiSegment: true},
		"--no-cqe-compression":                      {NoCompression: true},
		"--no-udp-lso|--no-tunnel-lso":              {NoUDPLSO: true, NoTunnelLSO: true},
		"--max-pktlen|64":                           {MaxFrame: 64},
		"--keep-fcs":                                {KeepFCS: true},
		"--rx-end-padding":                          {EndPadding: true},
		"--no-loopback":                             {NoLoopback: true},
		"--addr|192.0.2.1/24|--addr|None":           {},
		"--vlan|4094":                               {VLAN: 4094},
		"--metrics|[::1]:9477":                      {Metrics: "[::1]:9477"},
		"--metrics| :9477 \r":                       {Metrics: ":9477"},
		"--log-level|DEBUG":                         {LogLevel: "debug"},
		"--log-format|json":                         {LogFormat: "json"},
	} {
		if got := parseUp(t, line); !reflect.DeepEqual(got, want) {
			t.Errorf("%q:\n got %+v\nwant %+v", line, got, want)
		}
		// The command that a hint offers must give the same settings again.
		again := strings.NewReplacer(" ", "|", "'", "").Replace(strings.Join(want.Flags(), " "))
		if got := parseUp(t, again); !reflect.DeepEqual(got, want) {
			t.Errorf("%q is written as %q", line, again)
		}
	}
}
