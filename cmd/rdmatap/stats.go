package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/bridge"
	control "github.com/rdmatap/rdmatap/internal/instance/legacy"
)

func statsCommand() *cobra.Command {
	var asJSON, watch bool
	command := &cobra.Command{
		Use:   "stats <name>",
		Short: "Print an instance's counters, or watch its rates",
		Long: `Print frames, bytes and drops by reason for each queue, the faults that were
cured, and what the card and the kernel dropped. Frames count as they are on the
wire: a merged or segmented frame is LARGE, and counts once for each segment.`,
		Example: `  rdmatap stats rdmatap0
  rdmatap stats rdmatap0 --watch
  rdmatap stats rdmatap0 --json | jq '[.queues[].rx.frames] | add'`,
		Args:              instanceArgument(1),
		ValidArgsFunction: completeInstance,
		RunE: func(command *cobra.Command, args []string) error {
			ctx, dir, out := command.Context(), control.DefaultDir(), command.OutOrStdout()
			stats, err := dir.Stats(ctx, args[0])
			switch {
			case err != nil:
				return suggestInstances(ctx, dir, args[0], err)
			case watch:
				return watchStats(ctx, out, stats, asJSON, func(ctx context.Context) (bridge.Stats, error) { return dir.Stats(ctx, args[0]) })
			case asJSON:
				return printJSON(out, statsJSON{time.Now(), stats})
			}
			return printStats(out, stats)
		},
	}
	flagSet{command}.toggle(&asJSON, "json", "print JSON; with --watch, the counters on one line each second")
	flagSet{command}.toggle(&watch, "watch", "print the rates each second, until interrupted")
	return command
}

// statsJSON has the time, from which a saved series gives rates.
type statsJSON struct {
	Time time.Time `json:"time"`
	bridge.Stats
}

func printStats(out io.Writer, stats bridge.Stats) error {
	var queues, rest table
	row := func(queue, direction string, d bridge.DirectionStats) {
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
	rest.row("out of buffer", count(stats.OutOfBuffer), "dropped by the card at an empty receive ring, for all verbs programs on the port")
	rest.row("TAP dropped", count(stats.TAPDropped), "dropped by the kernel before a worker read them")
	rest.row("recoveries", count(r.SendResets+r.ReceiveResets+r.WatchdogResets+r.Rebuilds+r.Reopens),
		fmt.Sprintf("send resets %d, receive resets %d, watchdog resets %d, rebuilds %d, reopens %d",
			r.SendResets, r.ReceiveResets, r.WatchdogResets, r.Rebuilds, r.Reopens))
	if err := queues.print(out); err != nil {
		return err
	}
	return rest.print(out)
}

func count(n uint64) string { return strconv.FormatUint(n, 10) }

func perLarge(d bridge.DirectionStats) string {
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

func total(stats bridge.Stats) (all bridge.QueueStats) {
	add := func(a, b uint64) uint64 { return a + b }
	for _, queue := range stats.Queues {
		all.Rx, all.Tx = combine(all.Rx, queue.Rx, add), combine(all.Tx, queue.Tx, add)
	}
	return all
}

// combine applies op to each pair of counters.
func combine(a, b bridge.DirectionStats, op func(a, b uint64) uint64) bridge.DirectionStats {
	result := bridge.DirectionStats{
		Frames: op(a.Frames, b.Frames), Bytes: op(a.Bytes, b.Bytes),
		LargeFrames: op(a.LargeFrames, b.LargeFrames), LargeSegments: op(a.LargeSegments, b.LargeSegments),
		Drops: map[string]uint64{},
	}
	for reason := range b.Drops {
		result.Drops[reason] = op(a.Drops[reason], b.Drops[reason])
	}
	return result
}

// growth takes a counter that has shrunk for that of a restarted instance.
func growth(before, now uint64) uint64 {
	if now < before {
		return now
	}
	return now - before
}

const rateColumns = "%-8s  %11s  %10s  %6s  %11s  %10s  %6s  %s\n"

// watchStats prints lines instead of redrawing, so that it also suits a file.
func watchStats(ctx context.Context, out io.Writer, before bridge.Stats, asJSON bool, read func(context.Context) (bridge.Stats, error)) error {
	const linesPerHeading = 20
	ctx, stop := untilSignal(ctx)
	defer stop()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for lines, then := 0, time.Now(); ; lines++ {
		var err error
		if asJSON {
			err = json.NewEncoder(out).Encode(statsJSON{then, before})
		} else if lines%linesPerHeading == 0 {
			_, err = fmt.Fprintf(out, rateColumns, "TIME", "RX FRAMES/S", "RX MBIT/S", "MERGE", "TX FRAMES/S", "TX MBIT/S", "SPLIT", "DROPS")
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
		stats, err := read(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is how a watch ends
		}
		now := time.Now()
		if err == nil && !asJSON {
			_, err = io.WriteString(out, rates(before, stats, now, now.Sub(then)))
		}
		if err != nil {
			return err
		}
		before, then = stats, now
	}
}

func rates(before, after bridge.Stats, now time.Time, elapsed time.Duration) string {
	from, to := total(before), total(after)
	rx, tx := combine(from.Rx, to.Rx, growth), combine(from.Tx, to.Tx, growth)
	drops := map[string]uint64{"out_of_buffer": growth(before.OutOfBuffer, after.OutOfBuffer), "tap_dropped": growth(before.TAPDropped, after.TAPDropped)}
	for prefix, direction := range map[string]bridge.DirectionStats{"rx_": rx, "tx_": tx} {
		for reason, frames := range direction.Drops {
			drops[prefix+reason] = frames
		}
	}
	frames := func(d bridge.DirectionStats) string { return fmt.Sprintf("%.0f", float64(d.Frames)/elapsed.Seconds()) }
	megabits := func(d bridge.DirectionStats) string {
		return fmt.Sprintf("%.2f", float64(d.Bytes)*8/1e6/elapsed.Seconds())
	}
	return fmt.Sprintf(rateColumns, now.Format(time.TimeOnly), frames(rx), megabits(rx), perLarge(rx), frames(tx), megabits(tx), perLarge(tx), dropsInWords(drops))
}
