package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func showCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "show [name]",
		Short: "List the NICs, or describe one",
		Long: `Without a name, list the NICs. With one, describe it: its port, the features
in use, the rules in the card, what it is not doing and why, and its last error.`,
		Example: `  rdmatap show
  rdmatap show rdmatap0
  rdmatap show rdmatap0 --json | jq -r .mac`,
		RunE: func(command *cobra.Command, args []string) error {
			ctx, dir, out := command.Context(), control.DefaultDir(), command.OutOrStdout()
			if len(args) == 0 {
				all, err := daemon.Survey(ctx, dir)
				for _, damage := range all.Damaged {
					fmt.Fprintln(command.ErrOrStderr(), "rdmatap: warning:", printable(damagedRecord(damage).Error()))
				}
				if asJSON {
					return errors.Join(err, printJSON(out, nicsJSON(all)))
				}
				return errors.Join(err, printNICs(out, all))
			}
			status, err := dir.Show(ctx, args[0])
			switch {
			case err != nil:
				return suggestNICs(ctx, dir, args[0], err)
			case asJSON:
				return printJSON(out, runningJSON(status))
			}
			return printNIC(out, status)
		},
	}
	flagSet{command}.toggle(&asJSON, "json", "print JSON: an object for one NIC, an array for all")
	return takesNIC(0, command)
}

// nicJSON repeats those fields of Status that a stopped NIC has too.
type nicJSON struct {
	State    string        `json:"state"`
	Name     string        `json:"name"`
	Link     string        `json:"link"`
	MAC      string        `json:"mac"`
	Parent   string        `json:"parent"`
	Owner    control.Owner `json:"owner,omitzero"`
	Declared bool          `json:"declared,omitempty"`
	*control.Status
}

func runningJSON(s control.Status) nicJSON {
	return nicJSON{s.State(), s.Name, s.Link, s.MAC, s.Parent, s.Owner, s.Declared, &s}
}

func nicsJSON(all daemon.NICs) []nicJSON {
	list := []nicJSON{}
	for _, s := range all.Running {
		list = append(list, runningJSON(s))
	}
	for _, s := range all.Stopped {
		list = append(list, nicJSON{nic.StateStopped, s.Name, s.Link, s.MAC, s.Parent, s.Owner, s.Declared, nil})
	}
	return list
}

func printNICs(out io.Writer, all daemon.NICs) error {
	rows := [][]string{{"NAME", "LINK", "PARENT", "MAC", "STATE", "MODE", "QUEUES", "MTU", "PROBLEMS", "PID", "OWNER"}}
	for _, s := range all.Running {
		rows = append(rows, []string{s.Name, cmp.Or(s.Link, s.Settings.VhostUser), s.Parent, s.MAC, s.State(), cmp.Or(s.Mode, "-"),
			strconv.Itoa(s.Queues), strconv.Itoa(s.MTU), strconv.Itoa(len(s.Problems)), strconv.Itoa(s.PID), ownerInShort(s.Owner)})
	}
	for _, s := range all.Stopped {
		rows = append(rows, []string{s.Name, cmp.Or(s.Link, s.Settings.VhostUser), s.Parent, cmp.Or(s.MAC, "-"), nic.StateStopped, "-", "-", "-", "-", "-", ownerInShort(s.Owner)})
	}
	// The last column is there only if a plugin has made a NIC.
	columns := len(rows[0]) - 1
	if slices.ContainsFunc(rows[1:], func(row []string) bool { return row[columns] != "-" }) {
		columns++
	}
	var t table
	for _, row := range rows {
		t.row(row[:columns]...)
	}
	return t.print(out)
}

func printNIC(out io.Writer, s control.Status) error {
	var t table
	link := s.Link
	if s.Foreign {
		link += fmt.Sprintf(", in network namespace %d", s.Namespace)
	}
	t.row("name", s.Name)
	if s.VhostUser != nil {
		printFrontEnd(&t, *s.VhostUser, s.Settings.VhostUserOwner)
	} else {
		t.row("link", link)
	}
	if o := s.Owner; s.Settings.AwaitsMove {
		t.row("endpoint", fmt.Sprintf("%s, on Docker's network %.12s", o.ContainerID, o.Network))
	} else if o != (control.Owner{}) {
		t.row("container", fmt.Sprintf("%s, as %s on the network %s", o.ContainerID, o.IfName, o.Network))
	}
	if s.Owner.PodName != "" {
		t.row("pod", ownerInShort(s.Owner))
	}
	t.row("state", s.State())
	t.row("MAC", s.MAC)
	t.row("MTU", strconv.Itoa(s.MTU))
	t.row("flags", flagsInWords(s))
	t.row("trust", string(s.Trust))
	printGuard(&t, s)
	if s.MaxRateIn != 0 || s.MaxRateOut != 0 {
		t.row("rate limits", fmt.Sprintf("%s in, %s out", limitInWords(s.MaxRateIn), limitInWords(s.MaxRateOut)))
	}
	if s.Settings.NoPolicyRouting {
		t.row("policy routing", "off")
	}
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
			t.row("VLAN", strconv.Itoa(s.VLAN))
		}
		t.row("largest frame", fmt.Sprintf("%d bytes", s.MaxFrame))
		t.row("pinned memory", fmt.Sprintf("%.1f MiB", float64(s.PinnedBytes)/(1<<20)))
		t.list("rules", s.Rules)
	}
	t.list("problems", s.Problems)
	var refused []string
	for _, r := range s.Refusals {
		refused = append(refused, fmt.Sprintf("%s %s: %s (%s)", r.Time.Local().Format(time.DateTime), r.Reason, r.Text, r.Flag))
	}
	t.list("refused", refused)
	if s.LastError == "" {
		t.row("last error", "none")
	} else {
		t.row("last error", s.LastErrorTime.Local().Format(time.DateTime)+" "+s.LastError)
	}
	process := strconv.Itoa(s.PID)
	if s.Served {
		process += " (serve)"
	}
	t.row("process", fmt.Sprintf("%s, since %s, version %s", process, s.Started.Local().Format(time.DateTime), s.Version))
	if s.LostLogLines != 0 {
		t.row("lost log lines", count(s.LostLogLines))
	}
	return t.print(out)
}

func printFrontEnd(t *table, v nic.VhostUser, owner string) {
	if v.Client {
		t.row("socket", v.Socket+", as a client")
	} else {
		t.row("socket", v.Socket+", for "+cmp.Or(owner, "root"))
	}
	switch v.State {
	case nic.NoFrontEnd:
		t.row("front end", "none")
	case nic.Connected:
		t.row("front end", string(v.State))
	default:
		state := fmt.Sprintf("%s; queue pairs: %d; shared memory: %d MiB", v.State, v.QueuePairs, v.MemoryBytes>>20)
		if v.Logging {
			state += "; migrating"
		}
		t.row("front end", state)
		t.row("guest's features", cmp.Or(strings.Join(v.Features, ", "), "none"))
	}
}

func printGuard(t *table, s control.Status) {
	guard := string(s.Guard)
	if allowed := strings.Join(s.Settings.Allow, ", "); allowed != "" && s.Guard == nic.GuardOff {
		guard += "; a tenant would be allowed " + allowed
	} else if allowed != "" {
		guard += "; allowed: " + allowed
	}
	t.row("guard", cmp.Or(guard, "none in this version"))
	if given := s.Settings.GivenAddresses(); len(given) != 0 && s.Guard != nic.GuardOff {
		t.row("given addresses", strings.Trim(fmt.Sprint(given), "[]"))
	}
}

func flagsInWords(s control.Status) string {
	var names []string
	for _, flag := range []struct {
		name string
		set  bool
	}{
		{"up", s.Up}, {"carrier", s.Carrier}, {"promiscuous", s.Promiscuous}, {"all-multicast", s.AllMulticast},
		{"private", s.Settings.Private}, {"persistent", s.Persistent}, {"declared", s.Declared},
	} {
		if flag.set {
			names = append(names, flag.name)
		}
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

func limitInWords(bits uint64) string {
	if bits == 0 {
		return "none"
	}
	return nic.RateInWords(bits)
}

func speedInWords(mbps int) string {
	if mbps == 0 {
		return "unknown"
	}
	return fmt.Sprintf("%g Gb/s", float64(mbps)/1000)
}
