package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// growth returns a counter's increase. A counter that has shrunk is taken for that
// of a restarted NIC.
func growth(before, now uint64) uint64 {
	if now < before {
		return now
	}
	return now - before
}

const rateColumns = "%-8s  %11s  %10s  %6s  %11s  %10s  %6s  %s\n"

// watchStats prints lines instead of redrawing, so that it also suits a file.
func watchStats(ctx context.Context, out io.Writer, dir control.Dir, before control.NamedStats, asJSON bool) error {
	const linesPerHeading = 20
	ctx, stop := untilSignal(ctx)
	defer stop()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for lines, then := 0, time.Now(); ; lines++ {
		var err error
		if asJSON {
			err = json.NewEncoder(out).Encode(statsJSON{before, then})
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
		stats, err := dir.Stats(ctx, before.Name)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is how a watch ends
		}
		now := time.Now()
		if err == nil && !asJSON {
			_, err = io.WriteString(out, rates(before.Stats, stats.Stats, now, now.Sub(then)))
		}
		if err != nil {
			return err
		}
		before, then = stats, now
	}
}

func rates(before, after nic.Stats, now time.Time, elapsed time.Duration) string {
	from, to := total(before), total(after)
	rx, tx := combine(from.Rx, to.Rx, growth), combine(from.Tx, to.Tx, growth)
	drops := dropsOf(rx, tx)
	drops["out_of_buffer"], drops["tap_dropped"] = growth(before.OutOfBuffer, after.OutOfBuffer), growth(before.TAPDropped, after.TAPDropped)
	if after.OutOfBufferUnknown { // they may be this NIC's
		drops["port_out_of_buffer"] = growth(before.Port.OutOfBuffer, after.Port.OutOfBuffer)
	}
	frames := func(d nic.DirectionStats) string { return fmt.Sprintf("%.0f", float64(d.Frames)/elapsed.Seconds()) }
	megabits := func(d nic.DirectionStats) string {
		return fmt.Sprintf("%.2f", float64(d.Bytes)*8/1e6/elapsed.Seconds())
	}
	return fmt.Sprintf(rateColumns, now.Format(time.TimeOnly), frames(rx), megabits(rx), perLarge(rx), frames(tx), megabits(tx), perLarge(tx), dropsInWords(drops))
}
