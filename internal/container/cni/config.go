package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/types/create"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// cleanupConfig is the part of the configuration that DEL and GC read. A bad
// value elsewhere fails ADD, and must not fail the DEL that follows it.
type cleanupConfig struct {
	Version string `json:"cniVersion"`
	Name    string `json:"name"`
	Type    string `json:"type"`
	RunDir  string `json:"runDir"`
	IPAM    struct {
		Type string `json:"type"`
	} `json:"ipam"`
	PrevResult json.RawMessage `json:"prevResult"`
}

// nicConfig is the part of the configuration that several sources may give. Each
// other field is read by itself.
type nicConfig struct {
	MAC string    `json:"mac"`
	DNS types.DNS `json:"dns"`

	IPAMFields []string                   `json:"ipamFields"`
	IPAM       map[string]json.RawMessage `json:"ipam"`

	RuntimeConfig struct {
		MAC       string    `json:"mac"`
		IPs       []string  `json:"ips"`
		Bandwidth bandwidth `json:"bandwidth"`
		DNS       struct {
			Servers  []string `json:"servers"`
			Searches []string `json:"searches"`
			Options  []string `json:"options"`
		} `json:"dns"`
	} `json:"runtimeConfig"`
	Args struct {
		CNI struct {
			MAC string   `json:"mac"`
			IPs []string `json:"ips"`
		} `json:"cni"`
	} `json:"args"`
}

// config is a checked configuration, with what the runtime added for one container.
type config struct {
	cleanupConfig
	// settings lack their Parent until a port has been chosen among those of master.
	settings nic.Spec
	master   []string
	// fieldOf names the field that each setting came from.
	fieldOf map[nic.Key]string
	// ipamFields are the fields and capabilities that only the IPAM plugin reads.
	ipamFields []string
	dns        types.DNS
	// addresses are those that the runtime asks for and the link must get. With
	// an IPAM plugin they may come without a prefix length, and then have the longest.
	addresses         []netip.Prefix
	pod, podNamespace string
	previous          *types100.Result
}

func parseConfig(args *skel.CmdArgs) (*config, error) {
	common, err := container.Decode[cleanupConfig](args.StdinData)
	if err != nil {
		return nil, withCode(types.ErrInvalidNetworkConfig, err)
	}
	given, err := container.Decode[nicConfig](args.StdinData)
	if err != nil {
		return nil, withCode(types.ErrInvalidNetworkConfig, err)
	}
	switch {
	case common.RunDir != "" && !filepath.IsAbs(common.RunDir):
		return nil, badField("runDir", errors.New("it must be an absolute path"))
	case given.asksForIPAM() && common.IPAM.Type == "":
		return nil, badField("ipam.type", errors.New("it is required: name an IPAM plugin, such as host-local"))
	case common.IPAM.Type != "" && common.IPAM.Type == common.Type:
		return nil, badField("ipam.type", errors.New("this plugin hands out no addresses: name an IPAM plugin, such as host-local"))
	}
	pairs := parseArgs(args.Args)
	c := &config{
		cleanupConfig: common, dns: given.chooseDNS(), pod: pairs["K8S_POD_NAME"], podNamespace: pairs["K8S_POD_NAMESPACE"],
		fieldOf: map[nic.Key]string{nic.KeyParent: "master"}, ipamFields: given.IPAMFields,
	}
	c.settings.MAC, c.fieldOf[nic.KeyMAC] = given.chooseMAC(pairs["MAC"])
	err = c.readFields(args.StdinData)
	if err != nil {
		return nil, err
	}
	given.RuntimeConfig.Bandwidth.limit(&c.settings)
	c.addresses, err = given.chooseAddresses(pairs["IP"])
	if err != nil {
		return nil, err
	}
	c.previous, err = common.previousResult()
	return c, err
}

// parseArgs reads CNI_ARGS. Runtimes repeat keys and add their own, so nothing
// in it is an error.
func parseArgs(text string) map[string]string {
	pairs := map[string]string{}
	for pair := range strings.SplitSeq(text, ";") {
		key, value, _ := strings.Cut(pair, "=")
		pairs[key] = cmp.Or(pairs[key], value)
	}
	return pairs
}

// asksForIPAM is false for {"type": ""}, which podman 4 writes for --ipam-driver none.
func (n nicConfig) asksForIPAM() bool {
	for _, value := range n.IPAM {
		if !(field{value: value}).isZero() {
			return true
		}
	}
	return false
}

// chooseMAC takes the most specific request, in the order of the tuning plugin,
// so that the two agree in a chain.
func (n nicConfig) chooseMAC(fromArgs string) (mac, field string) {
	switch {
	case n.Args.CNI.MAC != "":
		return n.Args.CNI.MAC, "args.cni.mac"
	case n.RuntimeConfig.MAC != "":
		return n.RuntimeConfig.MAC, "runtimeConfig.mac"
	case fromArgs != "":
		return fromArgs, "CNI_ARGS MAC"
	}
	return n.MAC, "mac"
}

// chooseDNS prefers the runtime's request to the network's own.
func (n nicConfig) chooseDNS() types.DNS {
	asked := n.RuntimeConfig.DNS
	if dns := (types.DNS{Nameservers: asked.Servers, Search: asked.Searches, Options: asked.Options}); !dns.IsEmpty() {
		return dns
	}
	return n.DNS
}

// chooseAddresses returns the addresses that the runtime asks for. If there is an
// IPAM plugin, args.cni.ips and CNI_ARGS are left to that, which reads them itself.
func (n nicConfig) chooseAddresses(fromArgs string) ([]netip.Prefix, error) {
	texts, field, delegated := n.RuntimeConfig.IPs, "runtimeConfig.ips", n.asksForIPAM()
	switch {
	case len(texts) > 0 || delegated:
	case len(n.Args.CNI.IPs) > 0:
		texts, field = n.Args.CNI.IPs, "args.cni.ips"
	case fromArgs != "":
		texts, field = strings.Split(fromArgs, ","), "CNI_ARGS IP"
	}
	var addresses []netip.Prefix
	for _, text := range texts {
		address, err := netip.ParsePrefix(text)
		if bare, bareErr := netip.ParseAddr(text); bareErr == nil && delegated {
			address, err = bare.Prefix(bare.BitLen())
		}
		if ip := address.Addr(); err != nil || ip.IsMulticast() || ip.IsUnspecified() || ip.Is4In6() {
			return nil, badField(field, fmt.Errorf("%.60q is no address for a link: use one such as 192.0.2.10/24", text))
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// previousResult is empty if the runtime passed none.
func (c cleanupConfig) previousResult() (*types100.Result, error) {
	if len(c.PrevResult) == 0 || string(c.PrevResult) == "null" {
		return &types100.Result{CNIVersion: types100.ImplementedSpecVersion}, nil
	}
	result, err := decodeResult(c.PrevResult, c.Version)
	if err != nil {
		return nil, badField("prevResult", err)
	}
	return result, nil
}

// decodeResult reads a result of any version. One that names none has the
// configuration's.
func decodeResult(text []byte, configVersion string) (*types100.Result, error) {
	// The library's conversions crash on a null in one of these lists.
	outline, err := container.Decode[struct {
		Version                 string `json:"cniVersion"`
		Interfaces, IPs, Routes []json.RawMessage
	}](text)
	if err != nil {
		return nil, err
	}
	for _, list := range [][]json.RawMessage{outline.Interfaces, outline.IPs, outline.Routes} {
		for _, entry := range list {
			if string(entry) == "null" {
				return nil, errors.New("a list in the result has a null")
			}
		}
	}
	version := cmp.Or(outline.Version, configVersion, firstVersion)
	text, err = withVersion(text, version)
	if err != nil {
		return nil, err
	}
	result, err := create.Create(version, text)
	if err != nil {
		return nil, err
	}
	return types100.NewResultFromResult(result)
}

// withVersion replaces the cniVersion of a JSON object, and of the result in it.
func withVersion(text []byte, version string) ([]byte, error) {
	object, err := container.Decode[map[string]json.RawMessage](text)
	if err != nil || object == nil {
		return text, err
	}
	if previous := object["prevResult"]; previous != nil {
		object["prevResult"], err = withVersion(previous, version)
		if err != nil {
			return nil, err
		}
	}
	object["cniVersion"], err = json.Marshal(version)
	if err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

func badField(field string, err error) error {
	return withCode(types.ErrInvalidNetworkConfig, fmt.Errorf("field %.100q: %w", field, err))
}

func (c cleanupConfig) attachment(args *skel.CmdArgs) container.Attachment {
	return container.Attachment{Network: c.Name, Container: args.ContainerID, Interface: args.IfName}
}
