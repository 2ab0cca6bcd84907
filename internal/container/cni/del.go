package cni

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/rdmatap/rdmatap/internal/container"
)

// del is DEL. It never looks at the container's namespace or link, since either may
// be gone, renamed, or someone else's by now. Whatever is wrong with the configuration
// has failed ADD before it made anything, and is no reason to keep a pod from ending.
func del(args *skel.CmdArgs) error {
	c, _ := container.Decode[cleanupConfig](args.StdinData)
	daemon, attachment := container.DaemonAt(c.RunDir), c.attachment(args)
	if c.Name == "" {
		return checkUnattached(daemon, attachment)
	}
	// A reboot empties the ledger.
	leased := ledgerOf(daemon).mayHoldLease(attachment) || lastingLedger.has(attachment) || c.resultHas(args.IfName)
	return coded(release(context.Background(), daemon, attachment, c.ipam(args), leased))
}

// checkUnattached is DEL for a configuration that cannot be read. It fails only if one
// that could has attached the container.
func checkUnattached(daemon container.Daemon, a container.Attachment) error {
	entries, err := ledgerOf(daemon).all()
	for _, e := range entries {
		if e.Container == a.Container && e.Interface == a.Interface {
			return withCode(types.ErrDecodingFailure, fmt.Errorf("the configuration cannot be read or has no name, and the container is on the network %q: pass the configuration of ADD", e.Network))
		}
	}
	return coded(err)
}

// delGetsResult reports whether a runtime passes the result of ADD to DEL.
func (c cleanupConfig) delGetsResult() bool {
	passes, _ := version.GreaterThanOrEqualTo(c.Version, "0.4.0")
	return passes
}

// resultHas reports whether the runtime has passed the result of an ADD that made the link.
func (c cleanupConfig) resultHas(name string) bool {
	result, err := c.previousResult()
	return err == nil && indexOfLink(result, name) >= 0
}

// release frees an attachment's addresses and removes its NIC, each even if the
// other fails. The addresses go first, since DHCP returns them through the NIC.
func release(ctx context.Context, daemon container.Daemon, a container.Attachment, addresses ipam, leased bool) error {
	err := errors.Join(addresses.free(ctx, "DEL", leased), daemon.Detach(ctx, a))
	if err != nil {
		return err
	}
	return errors.Join(ledgerOf(daemon).forget(a), lastingLedger.forget(a))
}

// free carries out DEL or GC. If there is no sign of a lease, a failure counts only if it
// is temporary: a mistake in the configuration would otherwise fail every DEL, and the pod
// that it kept from starting could never be deleted.
func (p ipam) free(ctx context.Context, verb string, leased bool) error {
	err := p.call(ctx, verb)
	refusal, _ := errors.AsType[*types.Error](err)
	if err == nil || leased || refusal != nil && refusal.Code == types.ErrTryAgainLater {
		return err
	}
	fmt.Fprintln(os.Stderr, "rdmatap: ignored, since there is no lease:", keepRetrying(err.Error()))
	return nil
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
	c, _ := container.Decode[cleanupConfig](args.StdinData) // As for DEL.
	lists, err := container.Decode[gcConfig](args.StdinData)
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
		err = errors.Join(err, release(ctx, daemon, e.Attachment, c.ipam(asDel), !e.Unleased))
	}
	return coded(errors.Join(err, c.ipam(args).free(ctx, "GC", len(entries) > 0)))
}
