package cni

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/rdmatap/rdmatap/internal/container"
)

// del is DEL. It never looks at the container's namespace or link, since either may
// be gone, renamed, or someone else's by now.
func del(args *skel.CmdArgs) error {
	// ADD refuses a value of the wrong type before it makes anything.
	c, _ := container.Decode[cleanupConfig](args.StdinData)
	daemon, attachment := container.DaemonAt(c.RunDir), c.attachment(args)
	addresses := c.ipam(args)
	// A reboot empties the ledger. Then only the result of ADD shows that there
	// is a lease, and before 0.4.0 the runtime does not pass that.
	leased := ledgerOf(daemon).has(attachment) || c.hasPrevious()
	if c.Version == "0.3.0" || c.Version == "0.3.1" {
		_, missing := addresses.find()
		leased = leased || missing == nil
	}
	return coded(release(context.Background(), daemon, attachment, addresses, leased))
}

// release frees an attachment's addresses and removes its NIC, each even if the
// other fails. The addresses go first, since DHCP returns them through the NIC.
//
// If there is no sign of a lease, a failure of the IPAM plugin counts only if it
// is temporary: a mistake in its configuration would otherwise fail every DEL,
// and the pod that it kept from starting could never be deleted.
func release(ctx context.Context, daemon container.Daemon, a container.Attachment, addresses ipam, leased bool) error {
	ipamErr := addresses.call(ctx, "DEL")
	var refusal *types.Error
	temporary := errors.As(ipamErr, &refusal) && refusal.Code == types.ErrTryAgainLater
	if ipamErr != nil && !leased && !temporary {
		fmt.Fprintln(os.Stderr, "rdmatap: ignored, since the container has no lease:", keepRetrying(ipamErr.Error()))
		ipamErr = nil
	}
	err := errors.Join(ipamErr, daemon.Detach(ctx, a))
	if err != nil {
		return err
	}
	return ledgerOf(daemon).forget(a)
}

// gcConfig lists the attachments that are still in use.
type gcConfig struct {
	Valid []types.GCAttachment `json:"cni.dev/valid-attachments"`
	// The first text of version 1.1.0 had this name for the list.
	AlsoValid []types.GCAttachment `json:"cni.dev/attachments"`
}

// collect is GC. It releases all of the network's attachments that the runtime
// does not list, and goes on after a failure.
func collect(args *skel.CmdArgs) error {
	ctx := context.Background()
	c, commonErr := container.Decode[cleanupConfig](args.StdinData)
	lists, listErr := container.Decode[gcConfig](args.StdinData)
	err := errors.Join(commonErr, listErr)
	if err != nil {
		return withCode(types.ErrInvalidNetworkConfig, err)
	}
	valid := slices.Concat(lists.Valid, lists.AlsoValid)
	daemon := container.DaemonAt(c.RunDir)
	entries, err := ledgerOf(daemon).list(c.Name)
	for _, e := range entries {
		if slices.Contains(valid, types.GCAttachment{ContainerID: e.Container, IfName: e.Interface}) {
			continue
		}
		asDel := &skel.CmdArgs{ContainerID: e.Container, IfName: e.Interface, Args: e.Args, Path: args.Path, StdinData: args.StdinData}
		err = errors.Join(err, release(ctx, daemon, e.Attachment, c.ipam(asDel), true))
	}
	return coded(errors.Join(err, c.ipam(args).call(ctx, "GC")))
}
