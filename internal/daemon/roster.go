package daemon

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/declared"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/internal/log/quote"
)

// roster lists a daemon's NICs. It is safe for concurrent use.
type roster struct {
	// tell is given the summary when that may have changed.
	tell func(summary string)
	// ownEnded is ready when a NIC of the command line has ended, and lost when another
	// has left a record, from which it may be brought back.
	ownEnded, lost pace.Wakeup

	mu sync.Mutex
	// running is keyed by [control.AfterJSON] of each name, which is how requests give it.
	running map[string]*runningNIC
	// starting has the NICs that are being launched, under the same keys.
	starting map[string]bool
	// waiting has the stored NICs that could not be brought back yet.
	waiting map[string]restoreFailure
	// applied is the last file of NICs, if any. mistakes are what the start has refused of it.
	applied  *declared.File
	mistakes error
}

func newRoster(tell func(string)) *roster {
	return &roster{
		tell: tell, ownEnded: pace.NewWakeup(), lost: pace.NewWakeup(),
		running: map[string]*runningNIC{}, starting: map[string]bool{}, waiting: map[string]restoreFailure{},
	}
}

// edit changes the maps.
func (r *roster) edit(change func()) {
	r.mu.Lock()
	change()
	r.mu.Unlock()
	r.tell(r.summary())
}

// expect notes that a NIC is being launched, until done is called.
func (r *roster) expect(name string) (done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.starting[control.AfterJSON(name)] = true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.starting, control.AfterJSON(name))
	}
}

func (r *roster) add(n *runningNIC) {
	r.edit(func() {
		r.running[control.AfterJSON(n.name)] = n
		delete(r.waiting, n.name)
	})
}

// drop takes a NIC that has ended off the list. One of the command line stays, for the
// daemon to close as it ends.
func (r *roster) drop(n *runningNIC) {
	if n.own {
		r.ownEnded.Raise()
		return
	}
	isStored, isDeclared := n.entry.isOurs(), n.entry.get().Declared
	r.edit(func() {
		if r.running[n.name] != n {
			return
		}
		// A declared NIC gets a new TAP, so the pause keeps a tenant who deletes each from holding up the others.
		if delete(r.running, n.name); isStored && isDeclared {
			r.waiting[n.name] = restoreFailure{cause: errTAPLost, retry: time.Now().Add(remakePause)}
		}
	})
	if isStored {
		r.lost.Raise()
	}
}

// retryNow ends the pause of a NIC that waits.
func (r *roster) retryNow(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if failure, waits := r.waiting[name]; waits {
		failure.pause, failure.retry = 0, time.Now()
		r.waiting[name] = failure
	}
}

func (r *roster) noteApplied(file *declared.File, mistakes error) {
	r.edit(func() { r.applied, r.mistakes = file, mistakes })
}

func (r *roster) lastApplied() *declared.File {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.applied
}

// all lists the running NICs, by name.
func (r *roster) all() []*runningNIC {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.running), func(a, b *runningNIC) int { return store.CompareNames(a.name, b.name) })
}

func (r *roster) named(name string) *runningNIC {
	n, _ := r.find(name)
	return n
}

// find is named, and also reports whether a NIC that does not run yet is being launched.
func (r *roster) find(name string) (n *runningNIC, isStarting bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := control.AfterJSON(name)
	return r.running[key], r.running[key] == nil && r.starting[key]
}

func (r *roster) failureOf(name string) restoreFailure {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.waiting[name]
}

// summary is the daemon's line in `systemctl status`: the state of the command line's NIC, or else a count.
func (r *roster) summary() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	unmet := r.mistakes != nil
	for _, n := range r.running {
		unmet = unmet || n.whyUnmet() != nil
		if n.own {
			s := n.Status()
			return quote.ForTerminal(fmt.Sprintf("%s on %s: %s", s.Link, s.Parent, s.State()))
		}
	}
	line := fmt.Sprintf("NICs: %d running", len(r.running))
	if len(r.waiting) > 0 {
		line += fmt.Sprintf(", %d waiting", len(r.waiting))
	}
	if unmet {
		line += "; not all are as declared: see `rdmatap apply`"
	}
	return line
}
