package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

type traceOptions struct {
	nic.TraceOptions
	asJSON bool
	pcap   string
}

func traceCommand() *cobra.Command {
	const defaultCount = 20
	o := traceOptions{TraceOptions: nic.TraceOptions{Count: defaultCount}}
	command := &cobra.Command{
		Use:   "trace <name>",
		Short: "Print the next frames as the driver sees them",
		Long: `Print a line for each of the next frames: direction, queue, length, addresses,
VLAN, RSS hash, checksum verdict, merging or segmentation, and the reason for a drop.

A trace never slows traffic, however slowly it is read. One can run at a time for
each NIC.`,
		Example: `  rdmatap trace rdmatap0
  rdmatap trace rdmatap0 --drops
  rdmatap trace rdmatap0 --count 1000 --pcap - | tshark -r - -T fields -e frame.comment`,
		RunE: func(command *cobra.Command, args []string) error {
			if o.asJSON && o.pcap != "" {
				return usageError{errors.New("--json and --pcap are two forms of output: choose one")}
			}
			return untilInterrupted(command.Context(), func(ctx context.Context) error {
				return suggestNICs(ctx, control.DefaultDir(), args[0], o.run(command, args[0]))
			})
		},
	}
	f := flagSet{command}
	f.number(&o.Count, "count", nic.Limits{Least: 1, Most: nic.MaxTrace}, fmt.Sprintf("frames to print, %%s (default %d)", defaultCount))
	f.toggle(&o.DropsOnly, "drops", "only frames that are dropped")
	f.toggle(&o.asJSON, "json", "print each frame as a line of JSON")
	f.text("pcap", "FILE", "write the frames as pcapng, with each one's line as its comment; - is standard output", func(text string) error {
		o.pcap = text
		return nil
	})
	return takesNIC(1, command)
}

func (o traceOptions) run(command *cobra.Command, name string) (err error) {
	ctx, dir, out := command.Context(), control.DefaultDir(), command.OutOrStdout()
	each := func(frame nic.TraceRecord) error {
		if o.asJSON {
			return json.NewEncoder(out).Encode(frame)
		}
		_, err := io.WriteString(out, frame.Time.Local().Format("15:04:05.000000 ")+frameInWords(frame)+"\n")
		return err
	}
	if o.pcap != "" {
		// A mistyped name must not cost an earlier capture.
		if _, err := dir.Show(ctx, name); err != nil {
			return err
		}
		o.Snap = wholeFrames
		capture, openErr := newCapture(o.pcap, out, name)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, capture.close()) }()
		each = capture.write
	}
	return dir.Trace(ctx, name, o.TraceOptions, each)
}

func frameInWords(f nic.TraceRecord) string {
	var line strings.Builder
	fmt.Fprintf(&line, "%s queue=%d length=%d", f.Direction, f.Queue, f.Length)
	if f.Source != "" {
		fmt.Fprintf(&line, " %s > %s type=0x%04x", f.Source, f.Destination, f.EtherType)
	}
	if f.VLAN != nil {
		fmt.Fprintf(&line, " vlan=%d", *f.VLAN)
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
	if f.SourceIP != "" {
		fmt.Fprintf(&line, " %s > %s", f.SourceIP, f.DestinationIP)
	}
	return line.String()
}
