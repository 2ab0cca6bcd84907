// Package testpmd runs DPDK's unmodified testpmd as a forwarder between the
// simulated port and a TAP, which is the job that rdmatap does.
package testpmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// The TAP that testpmd makes, and the one that may take the card's place.
const (
	SecondLink = "dtap1"
	Link       = "dtap0"
	MAC        = "02:00:00:00:00:d0"
)

// Device arguments that choose a receive path of the mlx5 driver.
const (
	Vector         = ""
	Scalar         = "rx_vec_en=0"
	VectorStriding = "mprq_en=1,rxqs_min_mprq=1"
	// ScalarStriding has strides so small that frames span several.
	ScalarStriding = VectorStriding + ",rx_vec_en=0,mprq_log_stride_size=8,mprq_log_stride_num=9"
)

const patience = 60 * time.Second

// Card returns config with what DPDK needs of a card. The profiles with 8 rule
// priorities will not do: DPDK, built against a recent rdma-core, assumes 16.
func Card(config simctl.Config) simctl.Config {
	config.Lenient.ShortConsumerIndex = true
	return config
}

// Options say how testpmd forwards. The zero value passes frames unchanged, on
// one queue, by the vector receive path.
type Options struct {
	// DeviceArgs are added to those of the mlx5 device.
	DeviceArgs string
	// VirtioUser reaches the TAP through the kernel's vhost-net, in place of DPDK's
	// net_tap driver. Only then can the kernel hand over frames of 64 KiB.
	VirtioUser bool
	// Vhost, for StartVhost, is the path of a vhost-user socket, and after commas any further arguments of net_vhost.
	Vhost  string
	Queues int
	// Checksums forwards with the csum engine and has the card fill them in.
	Checksums bool
	// TSO, if set, also has the card cut TCP frames at this MSS.
	TSO int
	// Megabytes, if set, is its memory.
	Megabytes int
	// Args are added to testpmd's own arguments. Commands are run while the ports
	// are stopped; port 0 is the card and port 1 the TAP.
	Args, Commands []string
}

// Forwarder is a running testpmd.
type Forwarder struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	dir    string
	exited chan struct{}
}

// Start runs testpmd on the host of a lab whose card came from Card, and returns
// once it forwards. The TAP is then in guest, up, with the given addresses.
func Start(l *lab.Lab, guest *lab.Namespace, options Options, addresses ...string) (*Forwarder, error) {
	return start(l, guest, options.card(simctl.PCIAddress), options, addresses)
}

// StartInGuest is like Start, on the first card of an emulated guest. It counts its Polls.
func StartInGuest(l *lab.Lab, near *lab.Namespace, options Options) (*Forwarder, error) {
	device, err := os.Readlink("/sys/class/net/" + simctl.HostLink + "/device")
	if err != nil {
		return nil, fmt.Errorf("find the card: %w", err)
	}
	options.Args = append(slices.Clone(options.Args), "--record-burst-stats")
	return start(l, near, options.card(filepath.Base(device)), options, nil)
}

func (o Options) card(address string) []string {
	return []string{"-a", strings.TrimSuffix(address+",dv_flow_en=0,"+o.DeviceArgs, ",")} // dv_flow_en=0 keeps it to verbs
}

// tap returns the device that makes port 1.
func (o Options) tap() string {
	if o.Vhost != "" {
		return fmt.Sprintf("net_vhost0,queues=%d,iface=%s", cmp.Or(o.Queues, 1), o.Vhost)
	}
	if o.VirtioUser {
		// With in_order, which is its default, DPDK 22.11 cuts large frames short.
		return fmt.Sprintf("virtio_user0,path=/dev/vhost-net,queues=%d,queue_size=1024,in_order=0,iface=%s,mac=%s", cmp.Or(o.Queues, 1), Link, MAC)
	}
	return "net_tap0,iface=" + Link + ",mac=" + MAC
}

// String gives the options as testpmd is told them.
func (o Options) String() string {
	return fmt.Sprintf("`%s`, with `%s`", strings.Join(slices.Concat(o.card("CARD"), []string{"--vdev", o.tap(), "--"}, o.Args), " "),
		strings.ReplaceAll(strings.TrimSpace(o.script()), "\n", "; "))
}

// StartBetweenTAPs is like Start, with SecondLink as port 0. That TAP is then in
// second, and still down.
func StartBetweenTAPs(l *lab.Lab, guest, second *lab.Namespace, options Options) (*Forwarder, error) {
	b, err := start(l, guest, []string{"--no-pci", "--vdev", "net_tap1,iface=" + SecondLink}, options, nil)
	if err != nil {
		return nil, err
	}
	if _, err := l.Host.Run("ip", "link", "set", SecondLink, "netns", strconv.Itoa(second.PID())); err != nil {
		b.Stop()
		return nil, fmt.Errorf("start testpmd: %w", err)
	}
	return b, nil
}

// spawn takes the arguments that make port 0.
func spawn(l *lab.Lab, firstPort []string, options Options) (*Forwarder, error) {
	if _, err := exec.LookPath("dpdk-testpmd"); err != nil {
		return nil, fmt.Errorf("install DPDK with its mlx5 and TAP drivers: %w", err)
	}
	dir, err := os.MkdirTemp(string(l.Dir), "testpmd")
	if err != nil {
		return nil, err
	}
	b := &Forwarder{dir: dir, exited: make(chan struct{})}
	if err := b.launch(l, firstPort, options); err != nil {
		return nil, fmt.Errorf("start testpmd: %w", err)
	}
	return b, nil
}

func start(l *lab.Lab, guest *lab.Namespace, firstPort []string, options Options, addresses []string) (*Forwarder, error) {
	b, err := spawn(l, firstPort, options)
	if err != nil {
		return nil, err
	}
	err = b.await(0, "packet forwarding - ports=2")
	if err == nil {
		_, err = l.Host.Run("ip", "link", "set", Link, "netns", strconv.Itoa(guest.PID()))
	}
	if err == nil {
		_, err = guest.Run("ip", "link", "set", Link, "up")
	}
	for _, address := range addresses {
		args := []string{"address", "add", address, "dev", Link}
		if strings.Contains(address, ":") {
			args = append(args, "nodad")
		}
		if err == nil {
			_, err = guest.Run("ip", args...)
		}
	}
	if err != nil {
		b.Stop()
		return nil, fmt.Errorf("start testpmd: %w\n%s", err, b.Output())
	}
	return b, nil
}

func (o Options) script() string {
	var lines []string
	if o.Checksums || o.TSO > 0 {
		for _, line := range []string{"csum set ip hw %d", "csum set tcp hw %d", "csum set udp hw %d", "csum mac-swap off %d"} {
			lines = append(lines, fmt.Sprintf(line, 0), fmt.Sprintf(line, 1))
		}
		lines = append(lines, "set fwd csum")
	}
	if o.TSO > 0 && o.VirtioUser {
		lines = append(lines, "port config 1 rx_offload tcp_lro on", "port config 1 rx_offload tcp_cksum on", "port config 1 rx_offload udp_cksum on", "port config 1 rx_offload scatter on")
	}
	if o.TSO > 0 {
		lines = append(lines, fmt.Sprintf("tso set %d 0", o.TSO))
	}
	return strings.Join(append(append(lines, o.Commands...), "port start all", "start", ""), "\n")
}

func (b *Forwarder) launch(l *lab.Lab, firstPort []string, o Options) error {
	script := filepath.Join(b.dir, "commands")
	if err := os.WriteFile(script, []byte(o.script()), 0o644); err != nil {
		return err
	}
	output, err := os.Create(filepath.Join(b.dir, "output"))
	if err != nil {
		return err
	}
	defer output.Close()
	cpus, err := allowedCPUs()
	if err != nil {
		return err
	}
	queues := strconv.Itoa(cmp.Or(o.Queues, 1))
	// stdbuf makes it print its progress at once.
	b.cmd = l.Host.Command("stdbuf", slices.Concat([]string{
		"-oL", "dpdk-testpmd", "--no-huge", "-m", strconv.Itoa(cmp.Or(o.Megabytes, 256)), "--no-shconf", "--no-telemetry", "--lcores", "0@" + cpus + ",1@" + cpus,
	}, firstPort, []string{
		"--vdev", o.tap(),
		"--", "--total-num-mbufs", "16384", "--rxd", "1024", "--txd", "1024", "--rxq", queues, "--txq", queues,
		"--no-mlockall", "--disable-link-check", "--disable-device-start", "-i", "--cmdline-file", script,
	}, o.Args)...)
	b.cmd.Env = append(b.cmd.Env, "XDG_RUNTIME_DIR="+b.dir)
	b.cmd.Stdout, b.cmd.Stderr = output, output
	b.input, err = b.cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := b.cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = b.cmd.Wait()
		close(b.exited)
	}()
	return nil
}

// allowedCPUs returns this process's CPUs as a set in DPDK's notation.
func allowedCPUs() (string, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return "", err
	}
	var cpus []string
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	return "(" + strings.Join(cpus, ",") + ")", nil
}

// await waits for a text in the output from an offset on.
func (b *Forwarder) await(offset int, text string) error {
	deadline := time.After(patience)
	for !strings.Contains(b.Output()[offset:], text) {
		if strings.Contains(b.Output(), "Fail to start port") {
			return errors.New("a port did not start")
		}
		select {
		case <-b.exited:
			return fmt.Errorf("it ended before it printed %q", text)
		case <-deadline:
			return fmt.Errorf("it did not print %q within %v", text, patience)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// PID returns testpmd's process.
func (b *Forwarder) PID() int { return b.cmd.Process.Pid }

// Output returns what testpmd has printed so far.
func (b *Forwarder) Output() string {
	text, _ := os.ReadFile(filepath.Join(b.dir, "output"))
	return string(text)
}

// Polls returns how often it has asked either port for frames.
func (b *Forwarder) Polls() (uint64, error) {
	earlier := len(b.Output())
	if _, err := io.WriteString(b.input, "show fwd stats all\n"); err != nil {
		return 0, fmt.Errorf("ask testpmd: %w", err)
	}
	if err := b.await(earlier, "Accumulated forward statistics"); err != nil {
		return 0, fmt.Errorf("ask testpmd: %w", err)
	}
	return parsePolls(b.Output()[earlier:])
}

var receiveBursts = regexp.MustCompile(`RX-bursts *: (\d+) `)

// parsePolls adds up the bursts of the ports. The empty ones are among them.
func parsePolls(statistics string) (polls uint64, err error) {
	for _, match := range receiveBursts.FindAllStringSubmatch(statistics, -1) {
		bursts, parseErr := strconv.ParseUint(match[1], 10, 64)
		polls, err = polls+bursts, errors.Join(err, parseErr)
	}
	if polls == 0 {
		return 0, fmt.Errorf("testpmd has counted no bursts: %s", statistics)
	}
	return polls, err
}

// Stop kills testpmd and waits for it.
func (b *Forwarder) Stop() {
	_ = b.cmd.Process.Kill()
	<-b.exited
}
