// Package rig runs the real rdmatap binary on a simulated card, and makes and
// checks the traffic of the integration tests.
//
// A [Rig] has two network namespaces of its own: Host, with the port mlx0, and
// Far, the other end of the cable. It fails its test if the card saw a
// violation. Rigs share nothing, so their tests may be parallel. Call their
// methods from the test's goroutine.
//
// A test written for `rdmatap up` runs against `rdmatap serve` as well if it is
// wrapped in [BothWays].
package rig

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

// The TAP that [Rig.Up] makes. Its addresses share subnets with lab.FarIP and
// lab.FarIPv6, and not with the host's.
const (
	TAP     = "tap0"
	TAPMAC  = "02:00:00:00:01:00"
	TAPIP   = "192.0.2.1"
	TAPIPv6 = "2001:db8::1"
)

// Options describe the card and the links.
type Options = simtest.Options

// Rig is a lab in which rdmatap can run.
type Rig struct {
	*simtest.Sim
	// RunDir is the $RDMATAP_RUN_DIR of its commands.
	RunDir string
	// PingInterval, if set, slows a [Pinger] down.
	PingInterval time.Duration

	t     testing.TB
	quiet bool
	// serve is the daemon of a served rig, and added has the names of its NICs.
	serve *Process
	added []string
	// markers counts the frames that [Rig.Marker] has made.
	markers int
}

// New makes a rig that ends with the test. New links in Host skip duplicate
// address detection.
func New(t testing.TB, options Options) *Rig {
	t.Helper()
	r := Around(t, simtest.Start(t, options))
	r.quiet = options.Quiet
	r.SkipDAD(r.Host)
	if options.Quiet {
		r.Sysctl(r.Host, "ipv6/conf/default/disable_ipv6", "1")
	}
	return r
}

// Around makes a rig of a lab that exists, such as the one a test runs in.
func Around(t testing.TB, sim *simtest.Sim) *Rig {
	r := &Rig{RunDir: filepath.Join(t.TempDir(), "run"), Sim: sim, t: t}
	t.Cleanup(r.assertNoRace)
	return r
}

// ControlDir is the run directory as the test's own process reaches it.
func (r *Rig) ControlDir() control.Dir { return control.Dir(r.Host.File(r.RunDir)) }

// WriteFile writes a file that goes with the test, and returns its path.
func (r *Rig) WriteFile(name, text string, mode os.FileMode) string {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), name)
	r.Must(os.WriteFile(path, []byte(text), mode))
	return path
}
