package main

import (
	_ "embed"
	"flag"
	"strings"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/container/cni"
	"github.com/rdmatap/rdmatap/internal/container/docker"
	"github.com/rdmatap/rdmatap/internal/container/netavark"
	"github.com/rdmatap/rdmatap/internal/manual"
)

//go:embed rdmatap-cni.8
var page string

// The plugins' own tables say which keys the page lists. These only describe them.
var (
	fieldHelp = map[string]string{
		"cniVersion":   "the version of the protocol (default 0.1.0)",
		"name":         "the network's name",
		"type":         `always "rdmatap"`,
		"master":       `the ConnectX port or a VLAN device of it, a pattern such as "ens*", or a list with the best first (default the obvious port)`,
		"mac":          "the link's MAC (default derived from the port's, the network, the container and the link's name)",
		"ipam":         "any IPAM plugin, which must give an address (default no addresses)",
		"ipamFields":   "a list of the keys outside ipam, and of the capabilities, that only the IPAM plugin reads",
		"dns":          "passed on in the result (default the IPAM plugin's)",
		"capabilities": "what the runtime may ask for each container: see below",
		"runDir":       runDirHelp,
	}
	capabilityHelp = map[string]string{
		"mac":       "the link's MAC; also read from args.cni.mac, and from MAC in CNI_ARGS",
		"ips":       "addresses, which the IPAM plugin must grant if there is one; also read from args.cni.ips, and from IP in CNI_ARGS",
		"bandwidth": "ingressRate and egressRate become max_rate_in and max_rate_out; where the network has a limit too, the lower wins",
		"dns":       "replaces the field dns",
		"ipRanges":  "passed to the IPAM plugin",
	}
	optionHelp = map[string]string{
		"parent":           "the ConnectX port, a pattern, or a list such as eth0,ens*f0 (default the obvious port)",
		"metric":           "the metric of the default route, and of each --route that has none (default 101 on eth0, 102 on eth1, and so on)",
		"no_default_route": "if true, add no default route through --gateway",
		"run_dir":          runDirHelp,
	}
)

const runDirHelp = "where the daemon is, as an absolute path (default $RDMATAP_RUN_DIR, or /run/rdmatap)"

// manualPage is rdmatap-cni(8), for the packages.
func manualPage() string {
	lists := map[string][]manual.Entry{
		"FIELDS":       described(cni.Fields(), fieldHelp),
		"CAPABILITIES": described(cni.Capabilities(), capabilityHelp),
		"OPTIONS":      described(netavark.Options(), optionHelp),
	}
	for _, key := range container.Options() {
		lists["SETTINGS"] = append(lists["SETTINGS"], manual.Setting(key))
	}
	dockerFlags(new(docker.Driver)).VisitAll(func(f *flag.Flag) {
		value, help := flag.UnquoteUsage(f)
		lists["DOCKER"] = append(lists["DOCKER"], manual.Entry{Key: "--" + f.Name, Value: strings.ToUpper(value), Help: help + " (default " + f.DefValue + ")"})
	})
	return manual.Fill(page, lists)
}

func described(keys []string, help map[string]string) (entries []manual.Entry) {
	for _, key := range keys {
		entries = append(entries, manual.Entry{Key: key, Help: help[key]})
	}
	return entries
}
