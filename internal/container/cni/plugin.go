// Package cni is rdmatap's plugin for the Container Network Interface, versions
// 0.3.0 to 1.1.0 (https://www.cni.dev/docs/spec/).
package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/container"
)

// CommandVariable is the environment variable in which a runtime names the verb.
const CommandVariable = "CNI_COMMAND"

// STATUS's answers when ADD would fail. With the second, running containers suffer too.
const (
	codeNotAvailable        = 50
	codeLimitedConnectivity = 51
)

var versions = version.PluginSupports("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")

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
		input, err = limitStdin()
	}
	if err == nil && verb == "DEL" {
		// Otherwise skel opens the namespace's path, which by now may be anything.
		err = os.Setenv("CNI_NETNS_OVERRIDE", "1")
	}
	if err != nil {
		return nil, types.NewError(types.ErrIOFailure, err.Error(), "")
	}
	verbs := skel.CNIFuncs{Add: add, Del: del, Check: check, GC: collect, Status: status}
	return input, skel.PluginMainFuncsWithError(verbs, versions, "")
}

// limitStdin replaces the standard input, which skel would read without limit,
// by a copy that is known to be small.
func limitStdin() ([]byte, error) {
	input, err := container.ReadInput(os.Stdin)
	if err != nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("configuration", unix.MFD_CLOEXEC)
	if err == nil {
		os.Stdin = os.NewFile(uintptr(fd), "configuration")
		_, err = os.Stdin.WriteAt(input, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("copy the configuration: %w", err)
	}
	return input, nil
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
