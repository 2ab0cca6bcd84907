package daemon

import (
	"io"

	"github.com/prometheus/procfs"
	"github.com/spf13/pflag"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// A daemon of the last release does not pass its frames. The new process seizes them, with
// rules equal to the old ones, so each gets a copy until the old one retires. Nor does it tell
// its flags.

// flagsOfLastRelease reads them from its command line. Of a process that cannot be seen,
// only the address of its metrics is known.
func flagsOfLastRelease(pid int, offer processOffer) *flags {
	var f flags
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.ParseErrorsAllowlist.UnknownFlags = true
	set.IntVar(&f.Workers, "workers", 0, "")
	for _, setting := range nic.Settings {
		declare := set.Func
		if setting.IsSwitch() {
			declare = set.BoolFunc
		}
		if setting.Is(nic.OfDaemon) {
			declare(setting.Key.Flag(), "", func(text string) error { return setting.Parse(&f.Settings, text) })
		}
	}
	if process, err := procfs.NewProc(pid); err == nil {
		arguments, _ := process.CmdLine()
		_ = set.Parse(arguments) // It has accepted them.
	}
	f.Settings.Metrics = offer.Metrics
	return &f
}
