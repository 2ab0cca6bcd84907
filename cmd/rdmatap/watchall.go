package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
)

// answerPatience is how long a round of the watch waits. A later answer counts for the next one.
const answerPatience = 500 * time.Millisecond

// answer is one reading of the NICs of a daemon, which is named after its NIC, or "" for `serve`.
type answer struct {
	daemon string
	nics   []control.NamedStats
	time   time.Time
	err    error
}

// watched is a daemon that the watch knows of.
type watched struct {
	// The last rates were from before to shown.
	before, shown, latest answer
	// asked is set while a request is under way, and fresh if one has been answered since the last round.
	// late is set once a round has gone without an answer.
	asked, fresh, late bool
}

// watcher follows all daemons of a run directory. Each has one request under way at most,
// so one that hangs neither delays the others nor has its backlog filled.
type watcher struct {
	dir     control.Dir
	daemons map[string]*watched
	answers chan answer
}

func newWatcher(dir control.Dir) *watcher {
	return &watcher{dir: dir, daemons: map[string]*watched{}, answers: make(chan answer)}
}

func (w *watcher) ask(ctx context.Context, daemon string) {
	a := answer{daemon: daemon}
	if daemon == "" {
		a.nics, a.err = control.OfServe[control.NamedStats](ctx, w.dir, control.VerbStats)
	} else {
		a.nics = make([]control.NamedStats, 1)
		a.nics[0], a.err = w.dir.Stats(ctx, daemon)
		// A killed `up` has left its socket, and `serve` has the name now.
		if a.nics[0].Served {
			a.err = control.ErrNotRunning
		}
	}
	a.time = time.Now()
	select {
	case w.answers <- a:
	case <-ctx.Done():
	}
}

func (w *watcher) take(a answer) {
	switch d := w.daemons[a.daemon]; {
	case errors.Is(a.err, control.ErrNotRunning), errors.Is(a.err, control.ErrNoDaemon):
		delete(w.daemons, a.daemon)
	case a.err != nil:
		d.asked, d.latest.err = false, a.err
	default:
		d.asked, d.fresh, d.latest = false, true, a
	}
}

// collect takes answers until the time is over, or there is enough.
func (w *watcher) collect(ctx context.Context, over <-chan time.Time, enough func() bool) {
	for !enough() {
		select {
		case a := <-w.answers:
			w.take(a)
		case <-over:
			return
		case <-ctx.Done():
			return
		}
	}
}

// poll asks each daemon, and waits a while for the answers.
func (w *watcher) poll(ctx context.Context) error {
	names, err := store.NamesWithSockets(w.dir)
	if err != nil {
		return err
	}
	for _, name := range append(names, "") {
		w.daemons[name] = cmp.Or(w.daemons[name], new(watched))
	}
	for name, d := range w.daemons {
		if !d.asked {
			d.asked = true
			go w.ask(ctx, name)
		}
	}
	w.collect(ctx, time.After(answerPatience), func() bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(w.daemons)), func(d *watched) bool { return d.asked })
	})
	return nil
}

// round sums up what has happened since the last one.
func (w *watcher) round() (b board) {
	b.time = time.Now()
	for _, name := range slices.SortedFunc(maps.Keys(w.daemons), store.CompareNames) {
		switch d := w.daemons[name]; {
		case d.fresh:
			b.add(d.shown, d.latest, answered)
			d.before, d.shown, d.fresh, d.late = d.shown, d.latest, false, false
		case !d.late && d.latest.err == nil: // One with very many NICs may miss a round.
			b.add(d.before, d.shown, repeated)
			d.late = true
		default:
			b.add(answer{}, d.shown, silent)
			b.silences = append(b.silences, cmp.Or(d.latest.err, fmt.Errorf("%s does not answer", daemonInWords(name))))
		}
	}
	slices.SortFunc(b.nics, busiestFirst)
	b.stopped = w.stopped(b.nics)
	return b
}

// stopped names the stored NICs that have no row, unless their daemon has yet to answer.
func (w *watcher) stopped(rows []boardRow) []string {
	shown := map[string]bool{}
	for _, row := range rows {
		shown[row.Name] = true
	}
	serve := w.daemons[""]
	names, _ := store.Names(w.dir) // poll has reported a failure.
	return slices.DeleteFunc(names, func(name string) bool {
		if shown[control.AfterJSON(name)] || w.daemons[name] != nil {
			return true
		}
		record, err := store.Read(w.dir, name)
		return err != nil || record.Transient || record.Served && serve != nil && serve.shown.time.IsZero()
	})
}

func daemonInWords(name string) string {
	if name == "" {
		return "`rdmatap serve`"
	}
	return fmt.Sprintf("NIC %q", name)
}

// watchAll shows all NICs each second. It outlasts the NICs and their daemons.
func watchAll(ctx context.Context, out, complaints io.Writer, dir control.Dir, asJSON bool) error {
	w, ticker := newWatcher(dir), time.NewTicker(time.Second)
	defer ticker.Stop()
	for first := true; ; first = false {
		if err := w.poll(ctx); err != nil || ctx.Err() != nil {
			return err
		}
		var err error
		switch b, size := w.round(), screenOf(out); {
		case asJSON:
			for _, silence := range b.silences {
				fmt.Fprintln(complaints, "rdmatap: warning:", printable(silence.Error()))
			}
			err = json.NewEncoder(out).Encode(b.readings())
		case size != screen{}:
			_, err = io.WriteString(out, b.onScreen(size, first))
		case !first: // which has no rates
			_, err = io.WriteString(out, b.inFull())
		}
		if err != nil {
			return err
		}
		w.collect(ctx, ticker.C, func() bool { return false })
	}
}
