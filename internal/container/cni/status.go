package cni

import (
	"context"
	"errors"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/rdmatap/rdmatap/internal/container"
)

// status says whether ADD could succeed now.
func status(args *skel.CmdArgs) error {
	ctx := context.Background()
	c, err := parseConfig(args)
	if err != nil {
		return withCode(codeNotAvailable, err)
	}
	daemon := container.DaemonAt(c.RunDir)
	if err = daemon.Ready(ctx); err != nil {
		return c.unavailable(daemon, err, errors.Is(err, container.ErrNoDaemon))
	}
	if err = c.findPort(daemon); err != nil {
		return c.unavailable(daemon, err, true)
	}
	if err = c.checkPortMTU(); err != nil {
		return withCode(codeNotAvailable, err)
	}
	err = c.ipam(args).call(ctx, "STATUS")
	if refusal, ok := errors.AsType[*types.Error](err); err == nil || ok && refusal.Code == codeLimitedConnectivity {
		return coded(err)
	}
	return withCode(codeNotAvailable, err)
}

// unavailable chooses the code for a failure. cutsOff says that no frames flow while it lasts.
func (c *config) unavailable(daemon container.Daemon, err error, cutsOff bool) error {
	if attached, _ := ledgerOf(daemon).list(c.Name); cutsOff && len(attached) > 0 {
		return withCode(codeLimitedConnectivity, err)
	}
	return withCode(codeNotAvailable, err)
}
