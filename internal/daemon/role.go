package daemon

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/log/quote"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Role is all that differs between `up` and `serve`.
type Role struct {
	profileFor func(flags) engine.Profile
	flags      flags
	// inherits lists the settings that a replacement takes from the running daemon, and
	// the other two are for the flags that are none.
	inherits                        []nic.Key
	inheritsWorkers, inheritsConfig bool
	// seat is nil if the daemon is to be named after the first NIC that it starts.
	seat *store.Seat
	// own are the NICs of the command line. They share the daemon's log level, get their
	// settings from it also in a hand-over, and end the daemon when they end.
	own []control.Wish
	// bringsBack has the daemon store its NICs as served, and start those that it finds so.
	bringsBack bool
}

// flags are the daemon's own. Workers is 0 for the default.
type flags struct {
	Settings nic.Spec `json:"settings,omitzero"`
	Workers  int      `json:"workers,omitempty"`
	Config   Config   `json:"config,omitempty"`
}

// Up is the role of a daemon that runs one NIC, and ends with it.
func Up(dir control.Dir, wish control.Wish) Role {
	role := Role{profileFor: func(flags) engine.Profile { return engine.ForOne() }, flags: flags{Settings: wish.Spec, Config: NoConfig}, own: []control.Wish{wish}}
	if wish.Spec.Name != "" {
		role.seat = new(store.SeatOf(dir, wish.Spec.Name))
	}
	return role
}

// Serve is the role of a daemon that runs the NICs which are stored, declared or added.
func Serve(dir control.Dir, wish control.Wish, workers int, config Config) Role {
	role := Role{
		profileFor: func(f flags) engine.Profile { return engine.ForMany(f.Workers, f.Settings.CPUs, f.Settings.BusyPoll) },
		flags:      flags{wish.Spec, workers, config}, seat: new(store.SeatOfServe(dir)), bringsBack: true,
	}
	// A unit's file or a manifest says all, also by what it leaves out.
	if isSupervised() {
		return role
	}
	role.inheritsWorkers, role.inheritsConfig = workers == 0, config == ""
	for _, setting := range nic.Settings {
		if setting.Is(nic.OfDaemon) && !slices.Contains(wish.Named, setting.Key) {
			role.inherits = append(role.inherits, setting.Key)
		}
	}
	return role
}

func (r *Role) profile() engine.Profile { return r.profileFor(r.flags) }

func (r *Role) inherit(running flags) {
	if r.flags.Settings = r.flags.Settings.With(running.Settings, r.inherits); r.inheritsWorkers {
		r.flags.Workers = running.Workers
	}
	if r.inheritsConfig {
		r.flags.Config = running.Config
	}
}

// inherited lists the flags that the command line has not named.
func (r *Role) inherited() []string {
	words := nic.Spec{}.With(r.flags.Settings, r.inherits).Flags()
	if r.inheritsWorkers && r.flags.Workers != 0 {
		words = append(words, "--workers", strconv.Itoa(r.flags.Workers))
	}
	if r.inheritsConfig && r.flags.Config != "" {
		words = append(words, "--config", quote.ForShell(string(r.flags.Config)))
	}
	return words
}

// ownWish returns the command line's wish for a NIC, if it has one.
func (r *Role) ownWish(name string) (control.Wish, bool) {
	for _, wish := range r.own {
		if control.AfterJSON(wish.Spec.Name) == control.AfterJSON(name) {
			return wish, true
		}
	}
	return control.Wish{}, false
}

// RunningDefault names the NIC that `up --replace` without a name means: the only one
// of that port with a default name and a daemon to itself. It is empty if none runs.
func RunningDefault(ctx context.Context, dir control.Dir, parent string) (name string, err error) {
	port, err := findPort(mlx5.Find, parent)
	if err != nil {
		return "", err
	}
	all, err := Survey(ctx, dir)
	if err != nil {
		return "", err
	}
	for _, s := range all.Running {
		if s.Served || s.Parent != port.Interface || !nic.IsDefaultName(s.Name) {
			continue
		}
		if name != "" {
			return "", nic.Cure(fmt.Errorf("both %q and %q run on %q: name the one to replace", name, s.Name, s.Parent), nic.KeyName, "")
		}
		name = s.Name
	}
	return name, nil
}
