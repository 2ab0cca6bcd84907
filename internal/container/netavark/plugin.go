// Package netavark is rdmatap's plugin for podman's network back end. The
// protocol is in plugin-API.md of github.com/containers/netavark.
package netavark

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/rdmatap/rdmatap/internal/container"
)

// Verbs are the commands that podman and netavark give as the first argument.
var Verbs = []string{"info", "create", "setup", "teardown"}

// Run carries out the verb in args, and prints its result. It also prints an
// error, as the protocol asks, before it returns it.
func Run(args []string, version string, stdin io.Reader, stdout io.Writer) error {
	err := run(args, version, stdin, json.NewEncoder(stdout))
	if err != nil {
		return errors.Join(err, json.NewEncoder(stdout).Encode(map[string]string{"error": err.Error()}))
	}
	return nil
}

func run(args []string, version string, stdin io.Reader, output *json.Encoder) error {
	if args[0] == "info" {
		return output.Encode(map[string]string{"version": version, "api_version": "1.0.0"})
	}
	input, err := container.ReadInput(stdin)
	switch {
	case err != nil:
		return err
	case args[0] == "teardown":
		return teardown(input, args[1:])
	case args[0] == "create":
		return create(input, output)
	case len(args) != 2:
		return errors.New("setup takes one argument: the path of the container's network namespace")
	}
	return setup(input, args[1], output)
}

// create checks a new network, and returns it with all the fields it came with.
func create(input []byte, output *json.Encoder) error {
	n, err := container.Decode[network](input)
	if err != nil {
		return err
	}
	o, err := n.parse()
	if err == nil {
		err = n.checkNew(o)
	}
	if err != nil {
		return err
	}
	fields, err := container.Decode[map[string]json.RawMessage](input)
	if err != nil {
		return err
	}
	// Podman's name server listens on a bridge's address, and there is no bridge.
	fields["dns_enabled"] = json.RawMessage("false")
	return output.Encode(fields)
}

// request is the input of setup and teardown. Its published ports and aliases are
// the container's, and act on those of its networks that have a bridge.
type request struct {
	ContainerID   string  `json:"container_id"`
	ContainerName string  `json:"container_name"`
	Network       network `json:"network"`
	Options       struct {
		Interface string       `json:"interface_name"`
		Addresses []netip.Addr `json:"static_ips"`
		MAC       string       `json:"static_mac"`
		// Others are the words of `--network NAME:KEY=VALUE` that podman does not know.
		Others map[string]string `json:"options"`
	} `json:"network_options"`
}

func (r request) attachment() container.Attachment {
	return container.Attachment{Network: r.Network.Name, Container: r.ContainerID, Interface: r.Options.Interface}
}

// statusBlock is the result of setup.
type statusBlock struct {
	SearchDomains []string              `json:"dns_search_domains"`
	NameServers   []netip.Addr          `json:"dns_server_ips"`
	Interfaces    map[string]linkStatus `json:"interfaces"`
}

type linkStatus struct {
	MAC     string  `json:"mac_address"`
	Subnets []lease `json:"subnets"`
}

type lease struct {
	Address netip.Prefix `json:"ipnet"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
}

func setup(input []byte, path string, output *json.Encoder) error {
	ctx := context.Background()
	r, err := container.Decode[request](input)
	if err != nil {
		return err
	}
	if r.ContainerID == "" || r.Options.Interface == "" {
		return errors.New(`the fields "container_id" and "network_options.interface_name" are required`)
	}
	o, err := r.parse()
	if err != nil {
		return err
	}
	leases, err := r.leases()
	if err != nil {
		return err
	}
	sandbox, err := container.OpenSandbox(path)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	err = sandbox.CheckFree(r.Options.Interface)
	if err != nil {
		return err
	}
	daemon, addressing := container.DaemonAt(o.runDir), r.Network.addressing(leases, o, r.Options.Interface)
	o.Parent, err = container.ChoosePort(daemon, []string{o.Parent}, o.VLAN)
	if err != nil {
		return badOption("parent", err)
	}
	nic, err := daemon.Attach(ctx, container.Request{Attachment: r.attachment(), Spec: addressing.KnownTo(o.Spec), Sandbox: sandbox, Pod: r.ContainerName})
	if err != nil {
		return explain(err)
	}
	err = sandbox.Configure(r.Options.Interface, addressing)
	if err != nil {
		return errors.Join(explain(err), daemon.Detach(ctx, r.attachment()))
	}
	err = output.Encode(statusBlock{
		SearchDomains: []string{}, NameServers: []netip.Addr{},
		Interfaces: map[string]linkStatus{r.Options.Interface: {MAC: nic.MAC, Subnets: leases}},
	})
	if err != nil {
		return errors.Join(err, teardown(input, []string{path}))
	}
	return nil
}

// parse returns the network's options, with the container's MAC.
func (r request) parse() (options, error) {
	if names := slices.Sorted(maps.Keys(r.Options.Others)); len(names) > 0 {
		return options{}, fmt.Errorf("--network has no option %.40q for one container: use ip, ip6, mac or interface_name, "+
			"and give all else to `podman network create -o`", names[0])
	}
	o, err := r.Network.parse()
	o.MAC = r.Options.MAC
	return o, err
}

// leases puts each address that podman chose together with its subnet, in the subnets' order.
func (r request) leases() ([]lease, error) {
	if len(r.Options.Addresses) == 0 && r.Network.wantsAddresses() {
		return nil, errors.New(`field "static_ips": the container was given no address: give one with --ip`)
	}
	leases, left := []lease{}, slices.Clone(r.Options.Addresses)
	for _, s := range r.Network.Subnets {
		for _, address := range left {
			if s.Prefix.Contains(address) {
				leases = append(leases, lease{Address: netip.PrefixFrom(address, s.Prefix.Bits()), Gateway: s.Gateway})
			}
		}
		left = slices.DeleteFunc(left, s.Prefix.Contains)
	}
	if len(left) > 0 {
		return nil, fmt.Errorf(`field "static_ips": %s is in none of the network's subnets %v: give another --ip, `+
			"or create the network with that --subnet", left[0], r.Network.prefixes())
	}
	return leases, nil
}

// identity is what teardown needs of a request. No bad value elsewhere keeps it from being read.
type identity struct {
	ContainerID string `json:"container_id"`
	Network     struct {
		Name    string `json:"name"`
		Options struct {
			RunDir string `json:"run_dir"`
		} `json:"options"`
	} `json:"network"`
	Options struct {
		Interface string `json:"interface_name"`
	} `json:"network_options"`
}

// teardown removes the NIC, and the routes that would outlast it. The addresses are
// left to podman, which handed them out. Bad input is no error: setup has refused
// it too, and so made nothing.
func teardown(input []byte, paths []string) error {
	id, _ := container.Decode[identity](input)
	runDir := id.Network.Options.RunDir
	if id.ContainerID == "" || id.Options.Interface == "" || runDir != "" && !filepath.IsAbs(runDir) {
		return nil
	}
	var err error
	if r, bad := container.Decode[request](input); bad == nil && len(paths) > 0 {
		err = r.unblock(paths[0])
	}
	attachment := container.Attachment{Network: id.Network.Name, Container: id.ContainerID, Interface: id.Options.Interface}
	return errors.Join(err, container.DaemonAt(runDir).Detach(context.Background(), attachment))
}

func (r request) unblock(path string) error {
	routes := slices.DeleteFunc(r.Network.ownRoutes(0), func(route container.Route) bool { return route.Block == 0 })
	if len(routes) == 0 {
		return nil
	}
	sandbox, err := container.OpenSandbox(path)
	if err != nil {
		return nil //nolint:nilerr // The routes have gone with the namespace.
	}
	defer sandbox.Close()
	return sandbox.Unblock(r.Options.Interface, routes)
}
