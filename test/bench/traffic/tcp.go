package traffic

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// TCP describes a run of iperf3, whose client is always at the near end.
type TCP struct {
	// A server is started at Far, unless that is another machine.
	Near, Far End
	Port      uint16
	Streams   int
	// Congestion names the congestion control of both ends.
	Congestion string
	// Inbound has the far end send.
	Inbound bool
	// Pace, unless empty, is iperf3's limit on each stream, such as 50M.
	Pace string
	// Limit ends the client even if this process was killed.
	Limit time.Duration
}

type tcpLoad struct {
	TCP
	near           *netlink.Handle
	client, server *Process
}

// Start returns once data flows.
func (t TCP) Start(ctx context.Context) (Load, error) {
	if _, err := exec.LookPath("iperf3"); err != nil {
		return nil, fmt.Errorf("install iperf3: %w", err)
	}
	l := &tcpLoad{TCP: t}
	err := t.Near.Namespace.Do(func() (err error) {
		l.near, err = netlink.NewHandle(unix.NETLINK_INET_DIAG)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open a socket for TCP's counters: %w", err)
	}
	if t.Far.Namespace != nil {
		err = l.listen(ctx)
	}
	if err == nil {
		err = l.connect(ctx)
	}
	if err != nil {
		l.Stop()
		return nil, err
	}
	return l, nil
}

// listen starts the server, and waits until it takes connections.
func (l *tcpLoad) listen(ctx context.Context) (err error) {
	l.server, err = Spawn(l.Far.Namespace.Command("iperf3", "--server", "--one-off", "--forceflush", "--interval", "0", "--port", strconv.Itoa(int(l.Port))))
	if err != nil {
		return err
	}
	return Await(ctx, Patience, func() (bool, error) { return strings.Contains(l.server.Output(), "listening"), l.server.Err() })
}

// connect starts the client again for as long as it is refused: a server on
// another machine may still be ending the previous run.
func (l *tcpLoad) connect(ctx context.Context) error {
	args := []string{
		"--client", l.Far.IP.String(), "--port", strconv.Itoa(int(l.Port)), "--interval", "0", "--congestion", l.Congestion,
		"--parallel", strconv.Itoa(l.Streams), "--time", strconv.Itoa(int((l.Limit + Patience).Seconds())),
	}
	if l.Inbound {
		args = append(args, "--reverse")
	}
	if l.Pace != "" {
		args = append(args, "--bitrate", l.Pace, "--length", "32K")
	}
	var refusal error
	err := Await(ctx, Patience, func() (_ bool, err error) {
		if l.client != nil && l.client.Err() != nil {
			refusal, l.client = l.client.Err(), nil
		}
		if l.client == nil {
			l.client, err = Spawn(l.Near.Namespace.Command("iperf3", args...))
			return false, err
		}
		_, flowing, err := l.read()
		return flowing >= l.Streams, err
	})
	if err != nil {
		return fmt.Errorf("no data flows to or from `iperf3 --server` at %v port %d: %w", l.Far.IP, l.Port, errors.Join(err, refusal))
	}
	return nil
}

// read asks the kernel, which counts each byte once however often it was sent.
func (l *tcpLoad) read() (delivered uint64, flowing int, err error) {
	// More than iperf3's own messages come to.
	const chatter = 4096
	sockets, err := l.near.SocketDiagTCPInfo(unix.AF_INET)
	if err != nil {
		return 0, 0, fmt.Errorf("read TCP's counters (is tcp_diag loaded?): %w", err)
	}
	for _, s := range sockets {
		if s.TCPInfo == nil || s.InetDiagMsg.State != netlink.TCP_ESTABLISHED || s.InetDiagMsg.ID.DestinationPort != l.Port {
			continue
		}
		count := s.TCPInfo.Bytes_acked
		if l.Inbound {
			count = s.TCPInfo.Bytes_received
		}
		if count > chatter {
			delivered += count
			flowing++
		}
	}
	return delivered, flowing, nil
}

func (l *tcpLoad) Delivered() (uint64, error) {
	delivered, flowing, err := l.read()
	if err == nil && flowing != l.Streams {
		err = errors.Join(fmt.Errorf("%d of %d TCP streams are left", flowing, l.Streams), l.client.Err())
	}
	return delivered, err
}

func (l *tcpLoad) PIDs() []int {
	if l.server == nil {
		return []int{l.client.PID()}
	}
	return []int{l.client.PID(), l.server.PID()}
}

func (l *tcpLoad) Stop() float64 {
	for _, p := range []*Process{l.client, l.server} {
		if p != nil {
			_ = p.Stop() // iperf3 takes being stopped for a failure
		}
	}
	l.near.Close()
	return 0
}
