package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/rdmatap/rdmatap/bridge"
	"github.com/rdmatap/rdmatap/internal/tap"
	"github.com/rdmatap/rdmatap/mlx5"
)

// upOptions is what the command line of `up` asks for.
type upOptions struct {
	bridge   bridge.Config
	vlan     int
	detach   bool
	metrics  string
	logLevel zapcore.Level
	logJSON  bool
}

func upCommand() *cobra.Command {
	var o upOptions
	command := &cobra.Command{
		Use:   "up <ifname>",
		Short: "Make a virtual NIC on a port",
		Long: `Make a TAP device with its own MAC and hardware queues on the port behind
<ifname>, which is an interface, a verbs device such as mlx5_0, or a PCI address.

It runs in the foreground, and logs to standard error. SIGINT, SIGTERM, SIGHUP,
'rdmatap down' or deleting the TAP makes it clean up and exit with 0.

With --detach it prints the instance's name and returns. From then on the log is
kept only if standard error is a file.`,
		Example: `  rdmatap up enp1s0f0 --addr 192.0.2.10/24
  rdmatap up enp1s0f0 --name web0 --netns web --addr 2001:db8::10/64 --detach
  rdmatap up mlx5_0 --queues 4 --cpus 4-7 --busy-poll --metrics 127.0.0.1:9477`,
		Args:              arguments(1, 1, "the port's interface"),
		ValidArgsFunction: completePort,
		RunE: func(command *cobra.Command, args []string) error {
			o.bridge.Parent, o.bridge.Port.VLAN = args[0], uint16(o.vlan)
			if err := o.bridge.Validate(); err != nil {
				return usageError{err}
			}
			return o.run(command)
		},
	}
	command.Flags().SortFlags = false
	o.declareLink(flagSet{command})
	o.declareQueues(flagSet{command})
	o.declareProcess(flagSet{command})
	return command
}

func (o upOptions) run(command *cobra.Command) error {
	// The handlers stay until the exit: a second signal must not change its status.
	ctx, _ := untilSignal(command.Context())
	ready := func(string) error { return nil }
	if o.detach && os.Getenv(detachedVariable) == "" {
		return detach(ctx, command.OutOrStdout())
	} else if o.detach {
		ready = leaveCaller()
	}
	o.bridge.Logger, o.bridge.Cure = newLogger(command.ErrOrStderr(), o.logLevel, o.logJSON), cure
	err := runDaemon(ctx, o, ready)
	if err != nil && o.logJSON {
		o.bridge.Logger.Error("failed", zap.String("error", withCures(err)))
		return exitStatus(exitFailure)
	}
	return err
}

func (o *upOptions) declareLink(f flagSet) {
	c := &o.bridge
	f.text("name", "NAME", "the TAP's and the instance's name, up to 15 bytes (default: the first free of rdmatap0, rdmatap1, ...)",
		func(text string) error {
			if c.Name = text; strings.HasPrefix(text, "-") {
				return errors.New("that would be taken for a flag: give a name that does not start with '-'")
			}
			return tap.ValidateName(text)
		})
	f.text("mac", "MAC", "the TAP's address, or 'parent' to take over the port's (default: derived from the port's and the name)",
		func(text string) (err error) {
			c.MAC, c.TakeParentMAC = nil, strings.EqualFold(text, "parent")
			if !c.TakeParentMAC {
				c.MAC, err = parseMAC(text)
			}
			return err
		})
	f.number(&c.MTU, "mtu", limits{least: bridge.MinMTU, most: bridge.MaxMTU}, "the TAP's MTU, %s and at most the parent's (default: the parent's)")
	f.text("addr", "CIDR", "an IP address for the TAP, such as 192.0.2.10/24; repeatable", func(text string) error {
		for item := range strings.SplitSeq(text, ",") {
			address, err := parseAddress(item)
			if err != nil {
				return err
			}
			c.Addresses = append(c.Addresses, address)
		}
		return nil
	})
	f.text("netns", "NAME|PID|PATH", "the network namespace to put the TAP in", func(text string) error {
		c.Namespace = text
		_, err := tap.ParseNamespace(text)
		return err
	})
	f.number(&o.vlan, "vlan", limits{least: 1, most: mlx5.MaxVLAN}, "make the TAP an access port of this VLAN, %s")
	f.choice("trust", []string{"auto", "on", "off"}, "auto", "how far the TAP's user may steer the port", func(text string) (err error) {
		c.Trust, err = bridge.ParseTrust(text)
		return err
	})
	f.toggle(&c.Persist, "persist", "keep the TAP, with its addresses and routes, when the daemon ends")
}

func (o *upOptions) declareQueues(f flagSet) {
	p := &o.bridge.Port
	f.choice("mode", []string{"auto", "dv", "ibv"}, "auto", "who drives the rings, rdmatap (dv) or libibverbs (ibv)", func(text string) (err error) {
		p.Mode, err = mlx5.ParseMode(text)
		return err
	})
	f.number(&p.Queues, "queues", limits{least: 1, most: mlx5.MaxQueues}, fmt.Sprintf("queues, each with a worker thread, %%s (default %d)", mlx5.DefaultQueues))
	sizes := limits{least: mlx5.MinQueueSize, most: mlx5.MaxQueueSize, powerOfTwo: true}
	f.number(&p.RxQueueSize, "rx-queue-size", sizes, fmt.Sprintf("frames in each receive ring, %%s (default %d)", mlx5.DefaultQueueSize))
	f.number(&p.TxQueueSize, "tx-queue-size", sizes, fmt.Sprintf("frames in each send ring, %%s (default %d)", mlx5.DefaultQueueSize))
	f.choice("rss", []string{"ipv4", "ipv4-tcp", "ipv4-udp", "ipv6", "ipv6-tcp", "ipv6-udp", "inner"}, "",
		"what spreads frames over the queues, by default addresses and ports; repeatable", func(text string) error {
			rss, err := mlx5.ParseRSS(text)
			p.RSS |= rss
			return err
		})
	f.toggle(&p.NoStriding, "no-striding", "do not pack received frames into shared buffers")
	f.toggle(&p.NoMultiSegment, "no-multi-seg", "give each received frame a single buffer; implies --no-striding")
	f.toggle(&p.NoCompression, "no-cqe-compression", "do not let the card compress completions")
	f.number(&p.MaxFrame, "max-pktlen", limits{least: mlx5.MinFrameLimit, most: mlx5.MaxFrameLimit},
		"the longest frame that the buffers hold, %s bytes (default: the parent's largest)")
	f.toggle(&p.KeepFCS, "keep-fcs", "leave the frame check sequence on received frames")
	f.toggle(&p.EndPadding, "rx-end-padding", "have the card pad its writes to whole cache lines")
	f.toggle(&p.NoLoopback, "no-loopback", "do not turn on the port's local loopback, by which the TAP reaches the host")
	f.toggle(&o.bridge.NoOffload, "no-offload", "turn off checksum offload, segmentation and merging")
}

func (o *upOptions) declareProcess(f flagSet) {
	f.toggle(&o.bridge.BusyPoll, "busy-poll", "keep the workers spinning when idle, a core each")
	f.text("cpus", "LIST", fmt.Sprintf("pin the workers to these CPUs, 0 to %d, such as 2,3 or 4-7", bridge.MaxCPU), func(text string) (err error) {
		o.bridge.CPUs, err = parseCPUs(text)
		return err
	})
	f.toggle(&o.detach, "detach", "return once the TAP is ready, and leave the daemon running")
	f.text("metrics", "ADDR", "serve Prometheus metrics at http://ADDR/metrics, such as 127.0.0.1:9477", func(text string) error {
		o.metrics = text
		return checkListenAddress(text)
	})
	f.choice("log-level", []string{"debug", "info", "warn", "error"}, "info", "the least to log", func(text string) (err error) {
		if o.logLevel, err = zapcore.ParseLevel(text); o.logLevel > zapcore.ErrorLevel {
			return fmt.Errorf("nothing is logged at level %s", text)
		}
		return err
	})
	f.choice("log-format", []string{"console", "json"}, "console", "how to log", func(text string) error {
		if o.logJSON = text == "json"; !o.logJSON && text != "console" {
			return fmt.Errorf("unknown format %q", text)
		}
		return nil
	})
}
