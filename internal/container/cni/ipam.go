package cni

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
)

// ipam is the plugin that hands out a network's addresses. Without a name there
// is none, and every call succeeds.
type ipam struct {
	name, version string
	// args are passed on to it.
	args skel.CmdArgs
}

func (c cleanupConfig) ipam(args *skel.CmdArgs) ipam {
	if c.IPAM.Type == c.Type {
		return ipam{} // This plugin would call itself without end. ADD refuses that.
	}
	p := ipam{name: c.IPAM.Type, version: c.Version, args: *args}
	// Only DEL comes here with another version, which may have been written since ADD.
	if c.Version != "" && !slices.Contains(versions.SupportedVersions(), c.Version) {
		if input, err := withVersion(args.StdinData, "1.0.0"); err == nil {
			p.version, p.args.StdinData = "1.0.0", input
		}
	}
	return p
}

// find returns the plugin's path, which is empty if there is to be none.
func (p ipam) find() (string, error) {
	if p.name == "" {
		return "", nil
	}
	path, err := invoke.FindInPath(p.name, filepath.SplitList(p.args.Path))
	if err != nil {
		return "", badField("ipam.type", err)
	}
	return path, nil
}

func (p ipam) add(ctx context.Context) (*types100.Result, error) {
	if p.name == "" {
		return &types100.Result{}, nil
	}
	output, version, err := p.exchange(ctx, "ADD")
	if err != nil {
		return nil, err
	}
	result, err := decodeResult(output, version)
	if err != nil {
		return nil, fmt.Errorf("the result of the ipam plugin %q: %w", p.name, err)
	}
	return result, nil
}

// call carries out a verb that has no result.
func (p ipam) call(ctx context.Context, verb string) error {
	if p.name == "" {
		return nil
	}
	_, _, err := p.exchange(ctx, verb)
	return err
}

// exchange runs the plugin, and returns its output and the version it spoke.
//
// Distributions still ship plugins that stop at 1.0.0. Version 1.1.0 added only
// STATUS, GC and optional fields, so those are asked again in the older version.
func (p ipam) exchange(ctx context.Context, verb string) (output []byte, version string, err error) {
	path, err := p.find()
	if err != nil {
		return nil, "", err
	}
	version = p.version
	output, err = p.execute(ctx, path, verb, p.args.StdinData)
	if err != nil && version == "1.1.0" && stopsAt100(ctx, path, err) {
		if verb == "STATUS" || verb == "GC" {
			return nil, "", nil
		}
		version = "1.0.0"
		var input []byte
		input, err = withVersion(p.args.StdinData, version)
		if err == nil {
			output, err = p.execute(ctx, path, verb, input)
		}
	}
	if err != nil {
		return nil, "", fmt.Errorf("%s of the ipam plugin %q: %w", verb, p.name, err)
	}
	return output, version, nil
}

// stopsAt100 reports whether a plugin failed because it is older than 1.1.0. Such
// a plugin refuses the version, or a verb that it does not know.
func stopsAt100(ctx context.Context, path string, failure error) bool {
	var refusal *types.Error
	if errors.As(failure, &refusal) && refusal.Code == types.ErrIncompatibleCNIVersion {
		return true
	}
	info, err := invoke.GetVersionInfo(ctx, path, nil)
	return err == nil && !slices.Contains(info.SupportedVersions(), "1.1.0")
}

func (p ipam) execute(ctx context.Context, path, verb string, input []byte) ([]byte, error) {
	environment := invoke.Args{
		Command: verb, ContainerID: p.args.ContainerID, NetNS: p.args.Netns,
		IfName: p.args.IfName, PluginArgsStr: p.args.Args, Path: p.args.Path,
	}
	return (&invoke.RawExec{Stderr: os.Stderr}).ExecPlugin(ctx, path, input, environment.AsEnv())
}
