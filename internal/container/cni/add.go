package cni

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	types020 "github.com/containernetworking/cni/pkg/types/020"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/internal/container"
)

// add is ADD. It makes the NIC before it asks for addresses, since the dhcp plugin
// speaks through it. If a step fails, it undoes all the others.
func add(args *skel.CmdArgs) error {
	ctx := context.Background()
	c, err := parseConfig(args)
	if err != nil {
		return err
	}
	daemon, attachment, addresses := container.DaemonAt(c.RunDir), c.attachment(args), c.ipam(args)
	_, err = addresses.find()
	if err != nil {
		return err
	}
	err = cmp.Or(c.checkAddressSource(), c.checkPortSource(), c.choosePort(daemon))
	if err != nil {
		return err
	}
	sandbox, err := openSandbox(args)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	// A repeated ADD ends here, and so leaves the first one's NIC and lease alone.
	err = sandbox.CheckFree(args.IfName)
	if err != nil {
		return withCode(types.ErrInvalidEnvironmentVariables, fmt.Errorf("CNI_IFNAME: %w", err))
	}

	ledger := ledgerOf(daemon)
	notedBefore, leasedBefore := ledger.has(attachment), ledger.mayHoldLease(attachment)
	noted := entry{Attachment: attachment, Args: args.Args, Unleased: !leasedBefore}
	err = ledger.note(noted)
	if err != nil {
		return withCode(types.ErrIOFailure, err)
	}
	nic, err := daemon.Attach(ctx, container.Request{
		Attachment: attachment, Spec: c.settings, Sandbox: sandbox, Pod: c.pod, PodNamespace: c.podNamespace,
	})
	if err != nil {
		if !notedBefore && !errors.Is(err, container.ErrUndecided) {
			err = errors.Join(err, ledger.forget(attachment))
		}
		return c.explain(err)
	}

	var lease *types100.Result
	noted.Unleased = false
	if err = ledger.note(noted); err == nil {
		lease, err = c.lease(ctx, addresses)
	}
	leased := addresses.name != "" && lease != nil && len(lease.IPs) > 0
	if leased && !c.delGetsResult() {
		_ = lastingLedger.note(noted) // Without it DEL still frees the lease, but does not insist.
	}
	if err == nil {
		addressing := addressingOf(lease.IPs, lease.Routes)
		addressing.Rank = c.rank(args.IfName)
		if err = daemon.Tell(ctx, nic, addressing); err == nil {
			err = sandbox.Configure(args.IfName, addressing)
		}
	}
	if err == nil {
		link := &types100.Interface{Name: args.IfName, Mac: nic.MAC, Sandbox: args.Netns}
		if c.Version == "1.1.0" {
			link.Mtu = nic.MTU
		}
		err = printResult(c.result(link, lease), cmp.Or(c.Version, firstVersion))
	}
	if err != nil {
		// If undo fails, DEL must not insist on a lease that was never given.
		noted.Unleased = !leased && !leasedBefore
		return coded(errors.Join(err, ledger.note(noted), undo(ctx, daemon, attachment, addresses, leased)))
	}
	return nil
}

// undo takes back a failed ADD. An IPAM plugin that gave no lease is still asked
// to release, as the specification says, but is likely to fail as it did before.
func undo(ctx context.Context, daemon container.Daemon, a container.Attachment, addresses ipam, leased bool) error {
	err := release(ctx, daemon, a, addresses, leased)
	if err != nil {
		return fmt.Errorf("and cleaning up failed, which DEL will try again: %w", err)
	}
	return nil
}

func openSandbox(args *skel.CmdArgs) (*container.Sandbox, error) {
	sandbox, err := container.OpenSandbox(args.Netns)
	if err != nil {
		return nil, withCode(types.ErrInvalidNetNS, fmt.Errorf("CNI_NETNS: %w", err))
	}
	return sandbox, nil
}

// checkAddressSource refuses ipvlan's way to get addresses, from an earlier plugin that
// makes no link in the container.
func (c *config) checkAddressSource() error {
	hasLink := slices.ContainsFunc(c.previous.Interfaces, func(link *types100.Interface) bool { return link.Sandbox != "" })
	if len(c.previous.IPs) == 0 || hasLink || c.IPAM.Type != "" || len(c.addresses) > 0 {
		return nil
	}
	return badField("ipam", fmt.Errorf("the address %s of an earlier plugin is not taken over: name an IPAM plugin here", &c.previous.IPs[0].Address))
}

// lease gets the link's addresses. It returns them also with an error, if the
// IPAM plugin handed any out.
func (c *config) lease(ctx context.Context, addresses ipam) (*types100.Result, error) {
	lease, err := addresses.add(ctx)
	if err != nil {
		return nil, err
	}
	if addresses.name != "" && len(lease.IPs) == 0 {
		return nil, badField("ipam", fmt.Errorf("the plugin %q gave no address: give it some to hand out, or ask for one through the ips capability; "+
			"for a link without addresses, remove the field", addresses.name))
	}
	for _, asked := range c.addresses {
		switch {
		case addresses.name == "":
			lease.IPs = append(lease.IPs, &types100.IPConfig{Address: *container.IPNet(asked)})
		case !slices.ContainsFunc(lease.IPs, func(ip *types100.IPConfig) bool { return container.Addr(ip.Address.IP) == asked.Addr() }):
			return lease, badField("runtimeConfig.ips", fmt.Errorf("the ipam plugin %q did not grant %s: use one that takes requests, such as static", addresses.name, asked.Addr()))
		}
	}
	return lease, nil
}

// result adds a link and its lease to the result of the plugins before this one.
func (c *config) result(link *types100.Interface, lease *types100.Result) *types100.Result {
	result := c.previous
	for _, ip := range lease.IPs {
		ip.Interface = types100.Int(len(result.Interfaces))
	}
	result.Interfaces = append(result.Interfaces, link)
	result.IPs = append(result.IPs, lease.IPs...)
	result.Routes = append(result.Routes, lease.Routes...)
	switch {
	case !c.dns.IsEmpty():
		result.DNS = c.dns
	case !lease.DNS.IsEmpty():
		result.DNS = lease.DNS
	}
	return result
}

// rank is that of the link's routes. Only podman names a pod and no namespace.
func (c *config) rank(link string) int {
	if c.pod != "" && c.podNamespace == "" {
		return container.PodmanRank(link)
	}
	return 0
}

// printResult also prints a result without addresses before 0.3.0, which the library refuses to convert.
func printResult(result *types100.Result, version string) error {
	if len(result.IPs) == 0 && (version == firstVersion || version == types020.ImplementedSpecVersion) {
		return (&types020.Result{CNIVersion: version, DNS: result.DNS}).Print()
	}
	return types.PrintResult(result, version)
}

// addressingOf converts a result. A route that names no gateway and no narrower
// scope goes through the gateway of the first address of its family that has one.
func addressingOf(ips []*types100.IPConfig, routes []*types.Route) (a container.Addressing) {
	for _, ip := range ips {
		a.Addresses = append(a.Addresses, container.Prefix(&ip.Address))
		a.Gateways = append(a.Gateways, container.Addr(ip.Gateway))
	}
	for _, r := range routes {
		route := container.Route{
			Destination: container.Prefix(&r.Dst), Gateway: container.Addr(r.GW), Metric: r.Priority, MTU: r.MTU, AdvMSS: r.AdvMSS,
		}
		if r.Table != nil {
			route.Table = *r.Table
		}
		if r.Scope != nil {
			route.Scope = netlink.Scope(*r.Scope)
		}
		if !route.Gateway.IsValid() && route.Scope < netlink.SCOPE_LINK {
			route.Gateway = gatewayFor(route.Destination, a.Gateways)
		}
		// DHCP writes a route on the link as one through 0.0.0.0 (RFC 3442).
		if route.Gateway.IsUnspecified() {
			route.Gateway = netip.Addr{}
		}
		a.Routes = append(a.Routes, route)
	}
	return a
}

func gatewayFor(destination netip.Prefix, gateways []netip.Addr) netip.Addr {
	for _, gateway := range gateways {
		if gateway.BitLen() == destination.Addr().BitLen() {
			return gateway
		}
	}
	return netip.Addr{}
}
