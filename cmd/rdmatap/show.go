package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/bridge"
	control "github.com/rdmatap/rdmatap/internal/instance/legacy"
)

func showCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "show [name]",
		Short: "List the instances, or describe one",
		Long: `Without a name, list the instances. With one, describe it: its port, the features
in use, the rules in the card, what it is not doing and why, and its last error.`,
		Example: `  rdmatap show
  rdmatap show rdmatap0
  rdmatap show rdmatap0 --json | jq -r .mac`,
		Args:              instanceArgument(0),
		ValidArgsFunction: completeInstance,
		RunE: func(command *cobra.Command, args []string) error {
			ctx, dir, out := command.Context(), control.DefaultDir(), command.OutOrStdout()
			if len(args) == 0 {
				all, err := survey(ctx, dir)
				if asJSON {
					return errors.Join(err, printJSON(out, all.inJSON()))
				}
				return errors.Join(err, printInstances(out, all))
			}
			status, err := dir.Status(ctx, args[0])
			switch {
			case err != nil:
				return suggestInstances(ctx, dir, args[0], err)
			case asJSON:
				return printJSON(out, runningJSON(status))
			}
			return printInstance(out, status)
		},
	}
	flagSet{command}.toggle(&asJSON, "json", "print JSON: an object for one instance, an array for all")
	return command
}

// instances is what a run directory holds.
type instances struct {
	running []control.Status
	stopped []stoppedInstance
}

// stoppedInstance has left a persistent TAP.
type stoppedInstance struct {
	name string
	control.Record
}

const stateStopped = "stopped"

// instanceJSON repeats those fields of Status that a stopped instance has too.
type instanceJSON struct {
	State  string `json:"state"`
	Name   string `json:"name"`
	Link   string `json:"link"`
	MAC    string `json:"mac"`
	Parent string `json:"parent"`
	*control.Status
}

func runningJSON(s control.Status) instanceJSON {
	return instanceJSON{state(s.Status), s.Name, s.Link, s.MAC, s.Parent, &s}
}

func (all instances) inJSON() []instanceJSON {
	list := []instanceJSON{}
	for _, s := range all.running {
		list = append(list, runningJSON(s))
	}
	for _, s := range all.stopped {
		list = append(list, instanceJSON{stateStopped, s.name, s.Link, s.MAC, s.Parent, nil})
	}
	return list
}

// survey asks all instances at once, so that one that hangs hides no other.
func survey(ctx context.Context, dir control.Dir) (instances, error) {
	var all instances
	names, err := dir.Names()
	if err != nil {
		return all, err
	}
	statuses, errs := make([]control.Status, len(names)), make([]error, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { statuses[i], errs[i] = dir.Status(ctx, name) })
	}
	asking.Wait()
	for i, name := range names {
		if errs[i] == nil {
			all.running = append(all.running, statuses[i])
		} else if errors.Is(errs[i], control.ErrNotRunning) {
			errs[i] = nil
			if record, ok := dir.Record(name); ok {
				all.stopped = append(all.stopped, stoppedInstance{name, record})
			}
		}
	}
	return all, errors.Join(errs...)
}

func state(s bridge.Status) string {
	switch {
	case !s.Attached:
		return "no-device"
	case !s.Up:
		return "down"
	case !s.Carrier:
		return "no-carrier"
	}
	return "up"
}

func printInstances(out io.Writer, all instances) error {
	var t table
	t.row("NAME", "LINK", "PARENT", "MAC", "STATE", "MODE", "QUEUES", "MTU", "PROBLEMS", "PID")
	for _, s := range all.running {
		t.row(s.Name, s.Link, s.Parent, s.MAC, state(s.Status), cmp.Or(s.Mode, "-"),
			strconv.Itoa(s.Queues), strconv.Itoa(s.MTU), strconv.Itoa(len(s.Problems)), strconv.Itoa(s.PID))
	}
	for _, s := range all.stopped {
		t.row(s.name, s.Link, s.Parent, s.MAC, stateStopped, "-", "-", "-", "-", "-")
	}
	return t.print(out)
}

func printInstance(out io.Writer, s control.Status) error {
	var t table
	link := s.Link
	if s.Foreign {
		link += fmt.Sprintf(", in network namespace %d", s.Namespace)
	}
	t.row("name", s.Name)
	t.row("link", link)
	t.row("state", state(s.Status))
	t.row("MAC", s.MAC)
	t.row("MTU", strconv.Itoa(s.MTU))
	t.row("flags", flagsInWords(s.Status))
	t.row("trust", s.Trust)
	t.row("parent", s.Parent)
	t.row("device", fmt.Sprintf("%s, port %d", s.Device, s.Port))
	t.row("PCI address", cmp.Or(s.PCIAddress, "none"))
	if s.Attached {
		t.row("firmware", s.Firmware)
		t.row("speed", speedInWords(s.SpeedMbps))
		t.row("mode", s.Mode)
		t.row("features", cmp.Or(strings.Join(s.Features, ", "), "none"))
		t.list("fallbacks", s.Fallbacks)
		t.row("queues", fmt.Sprintf("%d, with rings of %d to receive and %d to send", s.Queues, s.RxQueueSize, s.TxQueueSize))
		t.row("RSS", cmp.Or(strings.Join(s.RSS, ", "), "none"))
		if s.VLAN != 0 {
			t.row("VLAN", strconv.Itoa(int(s.VLAN)))
		}
		t.row("largest frame", fmt.Sprintf("%d bytes", s.MaxFrame))
		t.row("pinned memory", fmt.Sprintf("%.1f MiB", float64(s.PinnedBytes)/(1<<20)))
		t.list("rules", s.Rules)
	}
	t.list("problems", s.Problems)
	if s.LastError == "" {
		t.row("last error", "none")
	} else {
		t.row("last error", s.LastErrorTime.Local().Format(time.DateTime)+" "+s.LastError)
	}
	t.row("process", fmt.Sprintf("%d, since %s, version %s", s.PID, s.Started.Local().Format(time.DateTime), s.Version))
	return t.print(out)
}

func flagsInWords(s bridge.Status) string {
	var names []string
	for _, flag := range []struct {
		name string
		set  bool
	}{{"up", s.Up}, {"carrier", s.Carrier}, {"promiscuous", s.Promiscuous}, {"persistent", s.Persistent}} {
		if flag.set {
			names = append(names, flag.name)
		}
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

func speedInWords(mbps int) string {
	if mbps == 0 {
		return "unknown"
	}
	return fmt.Sprintf("%g Gb/s", float64(mbps)/1000)
}
