// Package cni is rdmatap's plugin for the Container Network Interface, versions
// 0.1.0 to 1.1.0 (https://www.cni.dev/docs/spec/).
package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/rdmatap/rdmatap/internal/container"
)

// CommandVariable is the environment variable in which a runtime names the verb.
const CommandVariable = "CNI_COMMAND"

// STATUS's answers when ADD would fail. With the second, running containers suffer too.
const (
	codeNotAvailable        = 50
	codeLimitedConnectivity = 51
)

// firstVersion is that of a configuration that names none.
const firstVersion = "0.1.0"

var versions = version.PluginSupports(firstVersion, "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")

// Run carries out the verb in the environment, and prints its result. It also
// prints an error, as the specification asks, before it returns it.
func Run() error {
	verb := os.Getenv(CommandVariable)
	input, failure := dispatch(verb)
	if failure == nil {
		return nil
	}
	if verb == "DEL" {
		failure.Msg, failure.Details = keepRetrying(failure.Msg), keepRetrying(failure.Details)
	}
	config, _ := container.Decode[cleanupConfig](input) // the input may be what failed
	return errors.Join(failure, json.NewEncoder(os.Stdout).Encode(struct {
		Version string `json:"cniVersion"`
		*types.Error
	}{cmp.Or(config.Version, version.Current()), failure}))
}

func dispatch(verb string) (input []byte, failure *types.Error) {
	var err error
	if verb != "VERSION" {
		input, err = readConfig(os.Stdin)
	}
	switch {
	case verb == "DEL":
		err = runDel(input)
	case err == nil:
		err = runChecked(verb, input)
	}
	if err != nil && !errors.As(err, &failure) {
		failure = types.NewError(types.ErrIOFailure, err.Error(), "")
	}
	return input, failure
}

// runChecked leaves the checks of the version, the name and the environment to skel.
func runChecked(verb string, input []byte) error {
	// The specification lets STATUS come without a path, which skel does not.
	if verb == "STATUS" && os.Getenv("CNI_PATH") == "" {
		if err := os.Setenv("CNI_PATH", filepath.Dir(os.Args[0])); err != nil {
			return err
		}
	}
	if err := replaceStdin(input); err != nil {
		return err
	}
	if failure := skel.PluginMainFuncsWithError(skel.CNIFuncs{Add: add, Check: check, GC: collect, Status: status}, versions, ""); failure != nil {
		return failure
	}
	return nil
}

// runDel goes round skel, which would refuse DEL for all that it has refused ADD for.
func runDel(input []byte) error {
	args := &skel.CmdArgs{
		ContainerID: os.Getenv("CNI_CONTAINERID"), Netns: os.Getenv("CNI_NETNS"), IfName: os.Getenv("CNI_IFNAME"),
		Args: os.Getenv("CNI_ARGS"), Path: os.Getenv("CNI_PATH"), StdinData: input,
	}
	if args.ContainerID == "" || args.IfName == "" {
		return withCode(types.ErrInvalidEnvironmentVariables, errors.New("DEL needs CNI_CONTAINERID and CNI_IFNAME"))
	}
	// Otherwise the IPAM plugin opens the namespace's path, which by now may be anything.
	if err := os.Setenv("CNI_NETNS_OVERRIDE", "1"); err != nil {
		return err
	}
	return del(args)
}

var readAsSuccess = regexp.MustCompile(`(?i)not found|no such file or directory`)

// keepRetrying rewords an error of DEL. With either of these phrases in it,
// containerd takes the error for success (Remove in go-cni's cni.go), and the
// address is never freed.
func keepRetrying(message string) string { return readAsSuccess.ReplaceAllString(message, "missing") }

// withCode gives an error one of the specification's codes, and keeps all its text.
func withCode(code uint, err error) error { return types.NewError(code, err.Error(), "") }

// coded chooses the code for an error. One that an IPAM plugin chose is kept.
func coded(err error) error {
	var delegated *types.Error
	switch {
	case err == nil:
		return nil
	case errors.Is(err, container.ErrUnavailable):
		return withCode(types.ErrTryAgainLater, err)
	case errors.As(err, &delegated) && delegated.Code != types.ErrUnknown:
		return withCode(delegated.Code, err)
	}
	return withCode(types.ErrInternal, err)
}
