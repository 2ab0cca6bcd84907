// Package netavark is rdmatap's plugin for podman's network back end. The
// protocol is in plugin-API.md of github.com/containers/netavark.
package netavark

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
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
	case args[0] == "create":
		return create(input, output)
	case args[0] == "teardown":
		return teardown(input)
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
	_, err = n.parse()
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

// request is the input of setup and teardown.
type request struct {
	ContainerID   string  `json:"container_id"`
	ContainerName string  `json:"container_name"`
	Network       network `json:"network"`
	Options       struct {
		Interface string       `json:"interface_name"`
		Addresses []netip.Addr `json:"static_ips"`
		MAC       string       `json:"static_mac"`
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
	o, err := r.Network.parse()
	if err != nil {
		return err
	}
	o.MAC = r.Options.MAC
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
	daemon, addressing := container.DaemonAt(o.runDir), r.Network.addressing(leases, o)
	nic, err := daemon.Attach(ctx, container.Request{Attachment: r.attachment(), Spec: addressing.KnownTo(o.Spec), Sandbox: sandbox, Pod: r.ContainerName})
	if err != nil {
		return explain(err)
	}
	err = sandbox.Configure(r.Options.Interface, addressing)
	if err == nil {
		err = output.Encode(statusBlock{
			SearchDomains: []string{}, NameServers: []netip.Addr{},
			Interfaces: map[string]linkStatus{r.Options.Interface: {MAC: nic.MAC, Subnets: leases}},
		})
	}
	if err != nil {
		return errors.Join(err, daemon.Detach(ctx, r.attachment()))
	}
	return nil
}

// leases puts each address that podman chose together with its subnet.
func (r request) leases() ([]lease, error) {
	leases := []lease{}
	for _, address := range r.Options.Addresses {
		i := slices.IndexFunc(r.Network.Subnets, func(s subnet) bool { return s.Prefix.Contains(address) })
		if i < 0 {
			return nil, fmt.Errorf(`field "static_ips": %s is in none of the network's subnets`, address)
		}
		s := r.Network.Subnets[i]
		leases = append(leases, lease{Address: netip.PrefixFrom(address, s.Prefix.Bits()), Gateway: s.Gateway})
	}
	return leases, nil
}

// teardown removes the NIC. The addresses are left to podman, which handed them out.
func teardown(input []byte) error {
	r, err := container.Decode[request](input)
	if err != nil {
		return err
	}
	return container.DaemonAt(r.Network.Options[runDirOption]).Detach(context.Background(), r.attachment())
}
