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

const rateColumns = "%-8s  %11s  %10s  %6s  %11s  %10s  %6s  %s\n"

// watchStats prints lines instead of redrawing, so that it also suits a file.
func watchStats(ctx context.Context, out io.Writer, dir control.Dir, before control.NamedStats, asJSON bool) error {
	const linesPerHeading = 20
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
	c := changeBetween(before, after, elapsed)
	frames := func(d nic.DirectionStats) string { return fmt.Sprintf("%.0f", c.perSecond(d.Frames)) }
	megabits := func(d nic.DirectionStats) string { return fmt.Sprintf("%.2f", c.megabits(d)) }
	return fmt.Sprintf(rateColumns, now.Format(time.TimeOnly), frames(c.rx), megabits(c.rx), perLarge(c.rx), frames(c.tx), megabits(c.tx), perLarge(c.tx), dropsInWords(c.drops))
}
