package cni

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/rdmatap/rdmatap/internal/container"
)

// check compares the daemon's NIC and the container's link with the result of ADD.
func check(args *skel.CmdArgs) error {
	ctx := context.Background()
	c, err := parseConfig(args)
	if err != nil {
		return err
	}
	index := slices.IndexFunc(c.previous.Interfaces, func(link *types100.Interface) bool {
		return link.Name == args.IfName && link.Sandbox != ""
	})
	if index < 0 {
		return badField("prevResult", fmt.Errorf("it has no link %q in the container: pass the result of ADD", args.IfName))
	}
	sandbox, err := openSandbox(args)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	ips := slices.DeleteFunc(c.previous.IPs, func(ip *types100.IPConfig) bool { return ip.Interface != nil && *ip.Interface != index })
	addressing := addressingOf(ips, c.previous.Routes)
	// A result does not say which link a route is for.
	addressing.SharedRoutes = len(ips) < len(c.previous.IPs)
	mac, err := sandbox.Verify(args.IfName, addressing)
	if err != nil {
		return coded(err)
	}
	nic, err := container.DaemonAt(c.RunDir).Inspect(ctx, c.attachment(args))
	if err != nil {
		return coded(err)
	}
	want := c.previous.Interfaces[index].Mac
	for _, have := range []string{mac.String(), nic.MAC} {
		if want != "" && !strings.EqualFold(have, want) {
			return coded(fmt.Errorf(`the link %q has the MAC %s, not %s. With "trust": "off" a later change is undone, `+
				`the tuning plugin's too: ask for the MAC through the mac capability`, args.IfName, have, want))
		}
	}
	return coded(c.ipam(args).call(ctx, "CHECK"))
}

// status says whether ADD could succeed now.
func status(args *skel.CmdArgs) error {
	ctx := context.Background()
	c, err := parseConfig(args)
	if err != nil {
		return err
	}
	daemon := container.DaemonAt(c.RunDir)
	err = daemon.Ready(ctx)
	// Containers that have NICs are cut off while no daemon runs.
	if attached, _ := ledgerOf(daemon).list(c.Name); len(attached) > 0 && errors.Is(err, container.ErrNoDaemon) {
		return withCode(codeLimitedConnectivity, err)
	}
	if err != nil {
		return withCode(codeNotAvailable, err)
	}
	return coded(c.ipam(args).call(ctx, "STATUS"))
}
