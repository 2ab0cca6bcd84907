package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func statsCommand() *cobra.Command {
	var asJSON, watch bool
	command := &cobra.Command{
		Use:   "stats [name]",
		Short: "Print a NIC's counters, or watch its rates",
		Long: `Print frames, bytes and drops by reason for each queue, the faults that were
cured, and what the card and the kernel dropped. Frames count as they are on the
wire: a merged or segmented frame is LARGE, and counts once for each segment.

Without a name, print a line of totals for each NIC, or with --watch the rates of
all NICs, the busiest first.`,
		Example: `  rdmatap stats
  rdmatap stats --watch
  rdmatap stats rdmatap0
  rdmatap stats rdmatap0 --watch
  rdmatap stats rdmatap0 --json | jq '[.queues[].rx.frames] | add'`,
		RunE: func(command *cobra.Command, args []string) error {
			ctx, dir, out := command.Context(), control.DefaultDir(), command.OutOrStdout()
			if len(args) == 0 && watch {
				return untilInterrupted(ctx, func(ctx context.Context) error { return watchAll(ctx, out, command.ErrOrStderr(), dir, asJSON) })
			} else if len(args) == 0 {
				all, err := daemon.AllStats(ctx, dir)
				return errors.Join(err, printAllStats(out, all, asJSON))
			}
			stats, err := dir.Stats(ctx, args[0])
			switch {
			case err != nil:
				return suggestNICs(ctx, dir, args[0], err)
			case watch:
				return untilInterrupted(ctx, func(ctx context.Context) error { return watchStats(ctx, out, dir, stats, asJSON) })
			case asJSON:
				return printJSON(out, statsJSON{stats, time.Now()})
			}
			return printStats(out, stats.Stats)
		},
	}
	flagSet{command}.toggle(&asJSON, "json", "print JSON: an object for one NIC, an array for all; with --watch, the counters on one line each second")
	flagSet{command}.toggle(&watch, "watch", "print the rates each second, until interrupted")
	return takesNIC(0, command)
}

// statsJSON has the time, from which a saved series gives rates.
type statsJSON struct {
	control.NamedStats
	Time time.Time `json:"time"`
}

func printAllStats(out io.Writer, all []control.NamedStats, asJSON bool) error {
	var t table
	t.row("NAME", "RX FRAMES", "RX BYTES", "TX FRAMES", "TX BYTES", "DROPS")
	list, now := []statsJSON{}, time.Now()
	ports := map[string]uint64{}
	for _, s := range all {
		ports[s.Port.Parent] = max(ports[s.Port.Parent], s.Port.OutOfBuffer)
		list = append(list, statsJSON{s, now})
		sum := total(s.Stats)
		drops := dropsOf(sum.Rx, sum.Tx)
		drops["out_of_buffer"], drops["tap_dropped"] = s.OutOfBuffer, s.TAPDropped
		words := dropsInWords(drops)
		if s.OutOfBufferUnknown && s.Port.OutOfBuffer != 0 {
			words += " (out_of_buffer unknown)"
		}
		t.row(s.Name, count(sum.Rx.Frames), count(sum.Rx.Bytes), count(sum.Tx.Frames), count(sum.Tx.Bytes), words)
	}
	if asJSON {
		return printJSON(out, list)
	}
	err := t.print(out)
	for _, parent := range slices.Sorted(maps.Keys(ports)) {
		if err == nil && ports[parent] != 0 {
			_, err = fmt.Fprintf(out, "\nThe card has dropped %d frames at full receive rings on %q, for all verbs programs together.\n", ports[parent], parent)
		}
	}
	if notes := timesInWords(all); err == nil && notes != "" {
		_, err = io.WriteString(out, "\n"+notes)
	}
	return err
}

// timesInWords has a line for each NIC that a limit has held back, and for the workers of each daemon.
func timesInWords(all []control.NamedStats) string {
	var held, workers strings.Builder
	told := map[string]bool{}
	for _, s := range all {
		if s.HeldBack != (nic.HeldBack{}) {
			fmt.Fprintf(&held, "Its rate limits have held %q back for %s.\n", s.Name, heldInWords(s.HeldBack))
		}
		daemon := daemonInWords(s.Name)
		if s.Served {
			daemon = daemonInWords("")
		}
		if !told[daemon] && len(s.Workers) != 0 {
			told[daemon] = true
			fmt.Fprintf(&workers, "The workers of %s have been busy for %s.\n", daemon, busyInWords(s.Workers))
		}
	}
	return held.String() + workers.String()
}

func seconds(s float64) string { return fmt.Sprintf("%.3f s", s) }

func heldInWords(h nic.HeldBack) string {
	return seconds(h.InSeconds) + " in and " + seconds(h.OutSeconds) + " out"
}

func busyInWords(workers []nic.WorkerStats) string {
	return inWords(workers, func(w nic.WorkerStats) string { return seconds(w.BusySeconds) })
}

func inWords[T any](items []T, word func(T) string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = word(item)
	}
	return strings.Join(words, ", ")
}

// dropsOf has the drops of both directions, each reason behind its direction.
func dropsOf(rx, tx nic.DirectionStats) map[string]uint64 {
	drops := map[string]uint64{}
	for prefix, direction := range map[string]nic.DirectionStats{"rx_": rx, "tx_": tx} {
		for reason, frames := range direction.Drops {
			drops[prefix+reason] = frames
		}
	}
	return drops
}

func printStats(out io.Writer, stats nic.Stats) error {
	var queues, rest table
	row := func(queue, direction string, d nic.DirectionStats) {
		queues.row(queue, direction, count(d.Frames), count(d.Bytes), count(d.LargeFrames), perLarge(d), dropsInWords(d.Drops))
	}
	queues.row("QUEUE", "DIR", "FRAMES", "BYTES", "LARGE", "SEGMENTS/LARGE", "DROPS")
	for i, queue := range stats.Queues {
		row(strconv.Itoa(i), "rx", queue.Rx)
		row(strconv.Itoa(i), "tx", queue.Tx)
	}
	all := total(stats)
	row("all", "rx", all.Rx)
	row("all", "tx", all.Tx)

	r := stats.Recoveries
	rest.row()
	rest.row("out of buffer", countUnless(stats.OutOfBufferUnknown, stats.OutOfBuffer), "unicast for this NIC that the card dropped at its full receive ring")
	rest.row("on the port", countUnless(stats.Port.OutOfBufferUnknown, stats.Port.OutOfBuffer), "frames that the card dropped at any full receive ring, of any verbs program")
	rest.row("TAP dropped", count(stats.TAPDropped), "dropped before a worker read them: by the kernel, or for a guest without carrier")
	rest.row("filtered", count(stats.Filtered), "multicast in the NIC's own rings that did not concern it")
	rest.row("recoveries", count(r.SendResets+r.ReceiveResets+r.WatchdogResets+r.Rebuilds+r.Reopens),
		fmt.Sprintf("send resets %d, receive resets %d, watchdog resets %d, rebuilds %d, reopens %d",
			r.SendResets, r.ReceiveResets, r.WatchdogResets, r.Rebuilds, r.Reopens))
	// The last release tells none of this.
	if !stats.Since.IsZero() {
		rest.row("held back in", seconds(stats.HeldBack.InSeconds), "time in which --max-rate-in made frames wait, or dropped them")
		rest.row("held back out", seconds(stats.HeldBack.OutSeconds), "the same for --max-rate-out")
		rest.row("counted for", seconds(time.Since(stats.Since).Seconds()), "since "+stats.Since.Local().Format(time.DateTime))
	}
	for i, worker := range stats.Workers {
		rest.row(fmt.Sprint("worker ", i), seconds(worker.BusySeconds), "time in which it has moved frames, for any NIC of the daemon")
	}
	if err := queues.print(out); err != nil {
		return err
	}
	return rest.print(out)
}

func count(n uint64) string { return strconv.FormatUint(n, 10) }

func countUnless(unknown bool, n uint64) string {
	if unknown {
		return "unknown"
	}
	return count(n)
}

func perLarge(d nic.DirectionStats) string {
	if d.LargeFrames == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f", float64(d.LargeSegments)/float64(d.LargeFrames))
}

func dropsInWords(drops map[string]uint64) string {
	var words []string
	for _, reason := range slices.Sorted(maps.Keys(drops)) {
		if drops[reason] != 0 {
			words = append(words, reason+"="+count(drops[reason]))
		}
	}
	if len(words) == 0 {
		return "0"
	}
	return strings.Join(words, " ")
}

func total(stats nic.Stats) (all nic.QueueStats) {
	add := func(a, b uint64) uint64 { return a + b }
	for _, queue := range stats.Queues {
		all.Rx, all.Tx = combine(all.Rx, queue.Rx, add), combine(all.Tx, queue.Tx, add)
	}
	return all
}

// combine applies op to each pair of counters.
func combine(a, b nic.DirectionStats, op func(a, b uint64) uint64) nic.DirectionStats {
	result := nic.DirectionStats{
		Frames: op(a.Frames, b.Frames), Bytes: op(a.Bytes, b.Bytes),
		LargeFrames: op(a.LargeFrames, b.LargeFrames), LargeSegments: op(a.LargeSegments, b.LargeSegments),
		Drops: map[string]uint64{},
	}
	for reason := range b.Drops {
		result.Drops[reason] = op(a.Drops[reason], b.Drops[reason])
	}
	return result
}
