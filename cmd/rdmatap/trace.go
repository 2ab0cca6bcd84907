package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/bridge"
	control "github.com/rdmatap/rdmatap/internal/instance/legacy"
)

func traceCommand() *cobra.Command {
	const defaultCount = 20
	count, asJSON := defaultCount, false
	command := &cobra.Command{
		Use:   "trace <name>",
		Short: "Print the next frames as the driver sees them",
		Long: `Print a line for each of the next frames: direction, queue, length, addresses,
RSS hash, checksum verdict, merging or segmentation, and the reason for a drop.

A trace never slows traffic, however slowly it is read. One can run at a time.`,
		Example: `  rdmatap trace rdmatap0
  rdmatap trace rdmatap0 --count 1000 | grep drop=`,
		Args:              instanceArgument(1),
		ValidArgsFunction: completeInstance,
		RunE: func(command *cobra.Command, args []string) error {
			ctx, stop := untilSignal(command.Context())
			defer stop()
			dir, out := control.DefaultDir(), command.OutOrStdout()
			// An interrupt must also end a trace that is blocked on its output.
			result := make(chan error, 1)
			go func() {
				result <- dir.Trace(command.Context(), args[0], count, func(frame bridge.TraceRecord) error {
					if asJSON {
						return json.NewEncoder(out).Encode(frame)
					}
					_, err := io.WriteString(out, frameInWords(frame))
					return err
				})
			}()
			select {
			case err := <-result:
				return suggestInstances(ctx, dir, args[0], err)
			case <-ctx.Done():
				return nil
			}
		},
	}
	flagSet{command}.number(&count, "count", limits{least: 1, most: bridge.MaxTrace}, fmt.Sprintf("frames to print, %%s (default %d)", defaultCount))
	flagSet{command}.toggle(&asJSON, "json", "print each frame as a line of JSON")
	return command
}

func frameInWords(f bridge.TraceRecord) string {
	var line strings.Builder
	fmt.Fprintf(&line, "%s %s queue=%d length=%d", f.Time.Local().Format("15:04:05.000000"), f.Direction, f.Queue, f.Length)
	if f.Source != "" {
		fmt.Fprintf(&line, " %s > %s type=0x%04x", f.Source, f.Destination, f.EtherType)
	}
	if f.Hash != nil {
		fmt.Fprintf(&line, " hash=0x%08x", *f.Hash)
	}
	if f.Checksum != "" {
		fmt.Fprintf(&line, " checksum=%s", f.Checksum)
	}
	if f.Offload != "" {
		fmt.Fprintf(&line, " %s=%d", f.Offload, f.Segments)
	}
	if f.Drop != "" {
		fmt.Fprintf(&line, " drop=%s", f.Drop)
	}
	return line.String() + "\n"
}
