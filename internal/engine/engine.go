// Package engine is what the daemon needs of package bridge beyond its public methods:
// NICs that start from what an earlier run has left, and that pass between processes.
package engine

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/card"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Engine is a bridge.Group.
type Engine interface {
	Find(parent string) (mlx5.Location, error)
	// Launch starts a NIC whose Spec has a name. After an error nothing is left behind,
	// and an adopted TAP has been changed only if the error is about one of its own settings.
	Launch(nic.Spec, Origin) (NIC, error)
	Multicast() Share
	// StuckFor returns for how long a worker or the control loop has been seen, by this
	// and earlier calls, in one piece of work. One that sleeps or resets a ring is not stuck.
	StuckFor() time.Duration
	// Workers reads their load. CarryWorkers has that go on from a predecessor's reading, which a later call replaces.
	Workers() []nic.WorkerStats
	CarryWorkers(earlier []nic.WorkerStats)
	Close() error
}

// Options describe an [Engine].
type Options struct {
	Profile
	// Logger must never block.
	Logger *zap.Logger
	// Cure, if set, adds to the text of each problem and warning.
	Cure func(error) string
	// Threads, if set, is told how many workers there are about to be.
	Threads func(int)
	// Census, if set, makes a port's.
	Census func(mlx5.Location) Census
	// Card and Endpoints are the machine's own unless both are set.
	Card      card.Card
	Endpoints endpoint.Opener
}

// Census knows the NICs of a port that are stopped, or that other processes run.
type Census interface {
	// Others must not take long. changed is false if they are as at the last call.
	Others(isOurs func(name string) bool) (others []nic.Resident, changed bool)
}

// Origin is what a NIC starts from. The zero value makes a TAP, or adopts the user's.
type Origin struct {
	// Parent, unless empty, is the port's name now. Left is where the TAP is now, if
	// an earlier run has left it.
	Parent string
	Left   *Left
	endpoint.Ownership
	// Offer is the running NIC that this one is to take over from.
	Offer *endpoint.Exported
	// Former is what the TAP was last given, and Applied what was remembered of that.
	// Only what differs is applied, so the changes of the TAP's user last. An Offer
	// has its own Applied.
	Former  nic.Spec
	Applied nic.Applied
	// Failed, if set, is what a successor may have given the TAP since the Offer, before it failed.
	Failed *nic.Spec
	// Routers are those of the last run's [nic.Standing].
	Routers []nic.Router

	// Registry and Logger may be nil.
	Registry Registry
	Logger   *zap.Logger
}

// Left is the name and the namespace of a TAP, as in a nic.Spec.
type Left struct{ Link, Namespace string }

// Registry keeps each NIC's own MAC from the tenants of other NICs, in any process,
// also while that NIC is stopped or has lost its device.
type Registry interface {
	// Reserve is called at the start, which an error ends.
	Reserve(mac [6]byte) error
	// Owner names the other NIC whose own MAC this is, or returns "". It must not block.
	Owner(mac [6]byte) string
	// Recorded is false while the NIC's Standing does not reach other processes, as in a hand-over. It must not block.
	Recorded() bool
}

// Share is frames that one process at a time moves: those of a NIC, or the multicast that
// NICs have in common. Give and Take call their function at most once, and fail with its error.
type Share interface {
	// Give delivers or sends all that this process has, and gets no more. Its function must
	// bring the news to the other process's Take, and return when that is in its own.
	Give(awaitTaker func(News) error) (last News, err error)
	// Take is the reverse. Its function must return the result of the other process's Give.
	Take(first News, awaitGiver func() (News, error)) error
	// Seize is Take without a giver. What another process gets too is doubled.
	Seize() error
}

// News is what the giver of a [Share] has learned from its frames. The next release reads it too.
type News []byte

// NIC is a bridge.Bridge, and shares that type's methods. It passes to another process so:
//
//  1. The old process calls Offer, and sends the result to the new one.
//  2. The new one launches a NIC from it, which moves no frames yet. Retire undoes this.
//  3. Once all its NICs are there, each [Share] passes. It can also pass back.
//  4. The old one calls Retire, and sends the result.
//  5. The new one calls Commit.
//  6. Whichever goes on calls Proceed, once the other has let go.
type NIC interface {
	Status() nic.Status
	Stats() nic.Stats
	Changed() <-chan struct{}
	Done() <-chan struct{}
	Trace(context.Context, nic.TraceOptions, func(nic.TraceRecord) error) error
	Close() error
	Remove() error

	// A change of Applied or Standing is one of Changed.
	Applied() nic.Applied
	Standing() nic.Standing
	// Examine reads the TAP for problems that the status does not show. It may take long.
	Examine() []string
	// Change is Reconfigure. The named settings are given to the TAP even if they are
	// as before. keep is called last, and an error of it undoes the change too.
	Change(spec nic.Spec, named []nic.Key, keep func() error) error

	// Offer changes nothing, but a vhost-user front end gets no answers until Proceed. The caller closes the files.
	Offer() (*endpoint.Exported, error)
	Frames() Share
	// Retire removes the rules, delivers all that the rings hold, and leaves the TAP as
	// it is. Its result counts also beside an error.
	Retire() (Final, error)
	// Commit puts the NIC in charge of its TAP, and gives that what had to wait. The NIC
	// runs on even after an error. final is nil if the old process has died.
	Commit(final *Final) error
	Proceed()
}

// Final is what has changed in a NIC between its offer and its end.
type Final struct {
	nic.Stats
	nic.MTU
}
