package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// network is what `docker network create` has said. Docker never says it again.
type network struct {
	Version int `json:"version"`
	// Settings has the user's words for the port as its Parent, which may be a list or empty.
	Settings nic.Spec `json:"settings"`
	Subnets  []subnet `json:"subnets,omitempty"`
	Internal bool     `json:"internal,omitempty"`
	// LinkPrefix starts the name of the link in a container.
	LinkPrefix string `json:"link_prefix"`
}

type subnet struct {
	Prefix  netip.Prefix `json:"subnet"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
}

func (d Driver) createNetwork(_ context.Context, r networkRequest) (nothing, error) {
	n, err := parseNetwork(r)
	if err != nil {
		return nothing{}, err
	}
	if _, err := container.FindPort(d.Daemon, []string{n.Settings.Parent}, n.Settings.VLAN); err != nil {
		return nothing{}, optionError(parentOption, err)
	}
	return nothing{}, d.networks().write(r.NetworkID, n)
}

func (d Driver) deleteNetwork(ctx context.Context, r struct{ NetworkID string }) (nothing, error) {
	// Docker forgets the network whatever the answer.
	err := d.networks().remove(r.NetworkID)
	return nothing{}, errors.Join(err, d.removeStale(ctx, "its network is gone", func(record store.Record) bool { return record.Owner.Network == r.NetworkID }))
}

func parseNetwork(r networkRequest) (network, error) {
	n := network{Internal: r.Options.Internal}
	for _, data := range slices.Concat(r.IPv4Data, r.IPv6Data) {
		// The pool of --ipam-driver null is 0.0.0.0/0.
		if data.Pool.Bits() > 0 {
			n.Subnets = append(n.Subnets, subnet{Prefix: data.Pool.Masked(), Gateway: data.Gateway.Addr()})
		}
	}
	o, err := parseOptions(r.Options.Given, n)
	if err != nil {
		return n, err
	}
	n.Settings, n.LinkPrefix = o.Spec, o.linkPrefix
	switch picked := slices.IndexFunc(n.Subnets, subnet.seemsPickedByDocker); {
	case len(r.IPv4Data)+len(r.IPv6Data) == 0:
		return n, errors.New("the network has no subnet: give --subnet, or --ipam-driver null for containers without addresses")
	case picked >= 0 && !o.defaultPool:
		return n, fmt.Errorf("%s is a subnet that Docker picks when none is given: give that of the port's network with --subnet, "+
			"or --ipam-driver null for containers without addresses; if this one is meant, add -o %s=true", n.Subnets[picked].Prefix, defaultPoolOption)
	// Without a parent, macvlan keeps such a network inside the machine.
	case n.Internal && n.Settings.Parent == "":
		return n, fmt.Errorf("--internal takes only the default route away, and the containers are still on the port's network: "+
			"name the port with -o %s, or use the bridge driver", parentOption)
	}
	return n, n.check(n.Settings)
}

// check refuses settings that no container on the network could have.
func (n network) check(s nic.Spec) error {
	if s.MTU != 0 && s.MTU < nic.MinIPv6MTU && n.has(netip.Addr.Is6) {
		return optionError(string(nic.KeyMTU), fmt.Errorf("a network with IPv6 needs at least %d", nic.MinIPv6MTU))
	}
	s.Parent = cmp.Or(s.Parent, "any")
	return explain(container.CheckSpec(s))
}

// has reports whether the network has a subnet of a family.
func (n network) has(family func(netip.Addr) bool) bool {
	return slices.ContainsFunc(n.Subnets, func(s subnet) bool { return family(s.Prefix.Addr()) })
}

// seemsPickedByDocker is true of the default pools (libnetwork/ipamutils/utils.go), since a
// driver is not told whether there was a --subnet. Docker picks none that the host is on.
func (s subnet) seemsPickedByDocker() bool {
	first := s.Prefix.Addr()
	inPool := s.Prefix.Bits() == 16 && netip.MustParsePrefix("172.16.0.0/12").Contains(first) && first.As4()[1] != 16 ||
		s.Prefix.Bits() == 20 && netip.MustParsePrefix("192.168.0.0/16").Contains(first)
	if !inPool || s.Gateway != first.Next() {
		return false
	}
	hosts, _ := net.InterfaceAddrs() // After a failure the user is asked.
	return !slices.ContainsFunc(hosts, func(a net.Addr) bool {
		own, _ := a.(*net.IPNet)
		return s.Prefix.Contains(container.Prefix(own).Addr())
	})
}

// addressing finds the gateways for a container's addresses.
func (n network) addressing(addresses ...netip.Prefix) (a container.Addressing, err error) {
	for _, address := range addresses {
		if !address.IsValid() {
			continue
		}
		i := slices.IndexFunc(n.Subnets, func(s subnet) bool { return s.Prefix.Contains(address.Addr()) })
		if i < 0 && len(n.Subnets) > 0 {
			return a, fmt.Errorf("the address %s is in none of the network's subnets", address)
		}
		a.Addresses = append(a.Addresses, address)
		if i >= 0 && n.Subnets[i].Gateway.IsValid() {
			a.Gateways = append(a.Gateways, n.Subnets[i].Gateway)
		}
	}
	if len(a.Addresses) == 0 && len(n.Subnets) > 0 {
		return a, errors.New("the container got no address from the network's IPAM driver: for containers without one, make the network with --ipam-driver null")
	}
	return a, nil
}
