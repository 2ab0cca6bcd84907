package cni

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// check compares the daemon's NIC and the container's link with the result of ADD.
func check(args *skel.CmdArgs) error {
	ctx := context.Background()
	c, err := parseConfig(args)
	if err != nil {
		return err
	}
	index := indexOfLink(c.previous, args.IfName)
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
	addressing.Rank = c.rank(args.IfName)
	// A result does not say which link a route is for.
	addressing.SharedRoutes = len(ips) < len(c.previous.IPs)
	mac, err := sandbox.Verify(args.IfName, addressing)
	if err != nil {
		return coded(err)
	}
	daemon := container.DaemonAt(c.RunDir)
	running, err := daemon.Inspect(ctx, c.attachment(args))
	if err != nil {
		return coded(err)
	}
	err = c.lookBelowVLAN(&netlink.Handle{})
	if err != nil {
		return err
	}
	err = cmp.Or(checkMTU(args, sandbox, cmp.Or(c.previous.Interfaces[index].Mtu, c.settings.MTU)), c.checkConfinement(running))
	if err != nil {
		return coded(err)
	}
	want := c.previous.Interfaces[index].Mac
	for _, have := range []string{mac.String(), running.MAC} {
		if want != "" && !strings.EqualFold(have, want) {
			return coded(fmt.Errorf(`the link %q has the MAC %s, not %s. With "trust": "off" a later change is undone, `+
				`the tuning plugin's too: ask for the MAC through the mac capability`, args.IfName, have, want))
		}
	}
	return coded(c.ipam(args).call(ctx, "CHECK"))
}

func indexOfLink(result *types100.Result, name string) int {
	return slices.IndexFunc(result.Interfaces, func(link *types100.Interface) bool { return link.Name == name && link.Sandbox != "" })
}

// checkMTU passes if want is 0, since before 1.1.0 a result has no MTU.
func checkMTU(args *skel.CmdArgs, sandbox *container.Sandbox, want int) error {
	have, err := sandbox.MTU(args.IfName)
	if err != nil || want == 0 || have == want || tuningHasSetMTU(args) {
		return err
	}
	return fmt.Errorf("the container's link %q has the MTU %d, not %d", args.IfName, have, want)
}

// tuningHasSetMTU looks for the backup that the tuning plugin keeps. That plugin leaves
// the old MTU in the result, and checks the new one itself.
func tuningHasSetMTU(args *skel.CmdArgs) bool {
	text, _ := os.ReadFile(filepath.Join("/run/cni/tuning", args.ContainerID+"_"+args.IfName+".json"))
	backup, _ := container.Decode[struct{ MTU int }](text)
	return backup.MTU != 0
}

// checkConfinement fails if the NIC is not held to the VLAN, the rates and all else that the network asks for.
func (c *config) checkConfinement(running control.Status) error {
	// A daemon of the release before does not tell.
	if running.Settings.Parent == "" {
		return nil
	}
	asked := c.settings
	asked.Trust = cmp.Or(asked.Trust, nic.TrustOff)
	asked = asked.Confinement()
	// A further limit leaves the container on its network, and a VLAN does not.
	for _, key := range append(asked.Differences(nic.Spec{}), nic.KeyVLAN) {
		setting, _ := nic.Lookup(key)
		if have, want := setting.Format(running.Settings), setting.Format(asked); have != want {
			return fmt.Errorf("the NIC %s has %s %s, not %s: restart the container", running.Name, key, cmp.Or(have, "unset"), cmp.Or(want, "unset"))
		}
	}
	return nil
}
