package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/declared"
)

// Config is the value of `serve --config`. The zero value is the default file, if that exists.
type Config string

// NoConfig has `serve` apply no file.
const NoConfig Config = "off"

// Path is empty for none.
func (c Config) Path() string {
	switch c {
	case NoConfig:
		return ""
	case "":
		return declared.DefaultPath
	}
	return string(c)
}

// Read returns nil if there is nothing to apply.
func (c Config) Read() (*declared.File, error) {
	if c == NoConfig {
		return nil, nil
	}
	// A pipe may never end, and is empty the next time.
	if info, err := os.Stat(c.Path()); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file: give one, or --config %s", c.Path(), NoConfig)
	}
	file, err := declared.Read(c.Path())
	if c == "" && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return file, err
}

// checkConfig fails a replacement whose file would be refused, so that a reload tells of it.
func (d *daemon) checkConfig() error {
	file, err := d.Role.flags.Config.Read()
	if file != nil {
		_, err = d.launcher.compare(file, forecast)
	} else if d.Role.inheritsConfig && errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(err, fmt.Errorf("it is the running daemon's --config: give another, or --config %s", NoConfig))
	}
	if err != nil {
		return errors.Join(err, errors.New("the running daemon goes on, and nothing has been changed"))
	}
	return nil
}

// applyConfig brings the stored NICs back as the daemon's file declares them. No
// mistake in that ends the start.
func (d *daemon) applyConfig(ctx context.Context) (again <-chan time.Time) {
	file, err := d.Role.flags.Config.Read()
	if err != nil {
		d.logEach(errors.Join(err, errors.New("the declared NICs stay as they are stored, until a good file is applied")))
		d.nics.noteApplied(nil, err)
	}
	if file == nil {
		return d.restorer.run(ctx)
	}
	unmade := file.MakeNamespaces()
	all, refusals := d.launcher.compare(file, atStart)
	if err := errors.Join(unmade, refusals); err != nil {
		d.logEach(err)
	}
	_, again = applier{d.restorer}.apply(ctx, file, all)
	d.nics.noteApplied(file, refusals)
	return again
}

func (d *daemon) logEach(mistakes error) {
	for mistake := range strings.SplitSeq(mistakes.Error(), "\n") {
		d.log.Error(mistake)
	}
}

// isApplied is nil while there has been no file. The daemon's own counts before one that a
// client has sent, and is read again, since the next reboot goes by it.
func (d *daemon) isApplied() *bool {
	file, err := d.Role.flags.Config.Read()
	if err != nil {
		return new(false)
	} else if file = cmp.Or(file, d.nics.lastApplied()); file == nil {
		return nil
	}
	records, err := store.List(d.Dir)
	records = slices.DeleteFunc(records, func(r store.Record) bool { return !r.Declared })
	differs := func(r store.Record) bool { return !d.isAsDeclared(r, file.Named(r.Name)) }
	return new(err == nil && len(records) == len(file.NICs) && !slices.ContainsFunc(records, differs))
}

// isAsDeclared also holds for a NIC that waits for its port or namespace.
func (d *daemon) isAsDeclared(record store.Record, table *declared.NIC) bool {
	if table == nil || len(record.Wanted().Differences(table.Spec)) != 0 {
		return false
	} else if n := d.nics.named(record.Name); n != nil {
		return n.whyUnmet() == nil
	}
	return isAbsence(d.nics.failureOf(record.Name).cause)
}

// application is a client's request to apply a file. The daemon's goroutine fills in the answer, and closes done.
type application struct {
	file   *declared.File
	dryRun bool

	outcome control.Outcome
	err     error
	done    chan struct{}
}

// answer returns the restorer's new channel, or else the one that it is given.
func (d *daemon) answer(ctx context.Context, a *application, again <-chan time.Time) <-chan time.Time {
	defer close(a.done)
	why := onRequest
	if a.dryRun {
		why = forecast
	}
	all, refusals := d.launcher.compare(a.file, why)
	switch a.err = d.seat.checkIntact(); {
	case a.err != nil:
	case refusals != nil:
		a.err = errors.Join(refusals, control.ErrRefused)
	case a.dryRun:
		a.outcome = outcomeOf(a.file, all)
	default:
		if a.outcome, again = (applier{d.restorer}).apply(ctx, a.file, all); ctx.Err() != nil {
			a.err = errors.New("the daemon was stopped before it had applied all of the file")
		}
		d.nics.noteApplied(a.file, nil)
	}
	return again
}

// apply has the daemon's own goroutine do the work, so that no hand-over or other apply runs beside it.
func (h *handler) apply(ctx context.Context, conn *control.Conn, sent control.Declaration) (control.Reply, error) {
	file, err := declared.Parse(sent.Path, sent.Text)
	if err != nil {
		return control.Reply{}, errors.Join(err, control.ErrRefused)
	} else if !h.launcher.role.bringsBack || conn.Abandoned() {
		return control.Reply{}, errors.New("only a waiting client of `rdmatap serve` can apply a file")
	}
	a := &application{file: file, dryRun: sent.DryRun, done: make(chan struct{})}
	if !offer(ctx, h.applications, a) {
		return control.Reply{}, errEnding
	}
	<-a.done
	return control.Reply{Outcome: &a.outcome}, a.err
}
