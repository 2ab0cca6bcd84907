package rig

import (
	"bytes"
	"errors"
	"os/exec"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/sim/simtest"
)

// Command prepares rdmatap with those arguments, in Host.
func (r *Rig) Command(args ...string) *exec.Cmd {
	r.t.Helper()
	return r.CommandThrough(nil, args...)
}

// CommandThrough is [Rig.Command] behind the words of a launcher, such as setpriv.
func (r *Rig) CommandThrough(launcher []string, args ...string) *exec.Cmd {
	r.t.Helper()
	words := slices.Concat(launcher, []string{simtest.Binary(r.t, "rdmatap")}, args)
	cmd := r.Host.Command(words[0], words[1:]...)
	cmd.Env = slices.Concat(cmd.Env, r.raceEnv(), []string{"RDMATAP_RUN_DIR=" + r.RunDir})
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// CLI runs rdmatap to its end.
func (r *Rig) CLI(args ...string) Result {
	r.t.Helper()
	return r.Finish(r.Command(args...))
}

// MustCLI is [Rig.CLI] for a command that has to succeed. It returns the standard output.
func (r *Rig) MustCLI(args ...string) string {
	r.t.Helper()
	result := r.CLI(args...)
	if result.Code != 0 {
		r.t.Fatalf("rdmatap %q: %+v", args, result)
	}
	return result.Stdout
}

// Finish runs a command to its end, for which it waits as [simtest.Wait] does.
func (r *Rig) Finish(cmd *exec.Cmd) Result {
	r.t.Helper()
	return r.FinishWithin(simtest.Patience, cmd)
}

// FinishWithin is [Rig.Finish] for a command with much more work than the usual.
func (r *Rig) FinishWithin(patience time.Duration, cmd *exec.Cmd) Result {
	r.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	r.Must(cmd.Start())
	stop := simtest.AfterPatience(patience, func() { _ = cmd.Process.Kill() })
	err := cmd.Wait()
	if exit := new(exec.ExitError); !stop() || err != nil && !errors.As(err, &exit) {
		r.t.Fatalf("%v did not end by itself: %v\n%s%s", cmd.Args, err, &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}
