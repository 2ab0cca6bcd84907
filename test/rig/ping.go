package rig

import (
	"cmp"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/sim/lab"
)

// Ping runs the real ping, with further flags, until an address has answered
// three times.
func (r *Rig) Ping(from *lab.Namespace, address string, flags ...string) {
	r.t.Helper()
	r.Run(from, "ping", append([]string{"-n", "-c", "3", "-i", "0.01", "-w", "20", address}, flags...)...)
}

// Pinger pings an IPv4 address every few milliseconds.
type Pinger struct {
	rig            *Rig
	sent, answered atomic.Int64
	stop           func()
	conn           *net.IPConn
}

// PingHost starts to ping the host's own address from the far end.
func (r *Rig) PingHost() *Pinger {
	r.t.Helper()
	return r.KeepPinging(r.Far, lab.HostIP)
}

// KeepPinging starts a pinger, and waits for its first answer. A namespace can
// have one at a time for each address.
func (r *Rig) KeepPinging(from *lab.Namespace, address string) *Pinger {
	r.t.Helper()
	var conn *net.IPConn
	r.Must(from.Do(func() (err error) {
		conn, err = net.DialIP("ip4:icmp", nil, &net.IPAddr{IP: net.ParseIP(address)})
		return err
	}))
	_ = conn.SetReadBuffer(4 << 20) // as much as the system allows
	// An echo request with identifier 0x7274, and its checksum.
	request := []byte{layers.ICMPv4TypeEchoRequest, 0, 0x85, 0x8b, 0x72, 0x74, 0, 0}

	stopping := make(chan struct{})
	var sending sync.WaitGroup
	p := &Pinger{rig: r, conn: conn, stop: sync.OnceFunc(func() { close(stopping); sending.Wait() })}
	r.t.Cleanup(func() { p.stop(); _ = conn.Close() })
	sending.Go(func() {
		for {
			p.sent.Add(1)
			_, _ = conn.Write(request) // a failure shows as a loss
			select {
			case <-stopping:
				return
			case <-time.After(cmp.Or(r.PingInterval, 4*time.Millisecond)):
			}
		}
	})
	go func() {
		for reply := make([]byte, 128); ; {
			// Until it was connected, the socket also got the answers to other pingers.
			n, source, err := conn.ReadFrom(reply)
			if err == nil && source.String() == address && n >= len(request) && reply[0] == layers.ICMPv4TypeEchoReply && string(reply[4:8]) == string(request[4:]) {
				p.answered.Add(1)
			} else if errors.Is(err, net.ErrClosed) {
				return
			}
		}
	}()
	p.AwaitAnswer()
	return p
}

// AwaitAnswer waits for one more answer.
func (p *Pinger) AwaitAnswer() {
	p.rig.t.Helper()
	before := p.answered.Load()
	p.rig.Eventually("an answer to a ping", func() bool { return p.answered.Load() > before })
}

// Counts returns the pings sent and answered so far.
func (p *Pinger) Counts() (sent, answered int64) { return p.sent.Load(), p.answered.Load() }

// Stop stops sending.
func (p *Pinger) Stop() { p.stop() }

// Finish stops, and fails the test unless each ping was answered exactly once.
func (p *Pinger) Finish() {
	p.rig.t.Helper()
	p.stop()
	defer p.conn.Close()
	defer func() {
		if sent, answered := p.Counts(); answered != sent {
			p.rig.t.Errorf("%d pings got %d answers", sent, answered)
		}
	}()
	p.rig.Reach("the answers to pings", p.sent.Load(), p.answered.Load)
}
