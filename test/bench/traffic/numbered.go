package traffic

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Numbered is a stream of datagrams, one each millisecond, that shows which of
// them were lost, doubled, overtaken or held up.
type Numbered struct {
	source, sink *net.UDPConn
	stop         chan struct{}
	sending      sync.WaitGroup

	mu      sync.Mutex
	sentAt  []time.Time
	copies  []int
	arrived int
	longest time.Duration
	// latest is the highest number that has arrived, and overtaken counts the first copies that came behind it.
	latest, overtaken int
	err               error
}

const interval = time.Millisecond

// Tally is what became of a [Numbered] stream.
type Tally struct {
	Sent, Lost, Doubled, Reordered int
	// DoubledFor is the longest time in which all that was sent was doubled.
	DoubledFor time.Duration
	// LongestDelay is that of the slowest datagram's first copy.
	LongestDelay time.Duration
}

// Plus adds the tally of another stream.
func (t Tally) Plus(other Tally) Tally {
	return Tally{
		t.Sent + other.Sent, t.Lost + other.Lost, t.Doubled + other.Doubled, t.Reordered + other.Reordered,
		max(t.DoubledFor, other.DoubledFor), max(t.LongestDelay, other.LongestDelay),
	}
}

// StartNumbered starts a stream between ends that know each other's MAC.
func StartNumbered(from, to End) (*Numbered, error) {
	return startNumbered(from, to, &net.UDPAddr{IP: to.IP.AsSlice()}, func(address *net.UDPAddr) (*net.UDPConn, error) {
		conn, err := net.ListenUDP("udp4", address)
		if err == nil {
			*address = *conn.LocalAddr().(*net.UDPAddr)
		}
		return conn, err
	})
}

var lastGroup atomic.Uint32

// StartNumberedMulticast starts a stream to a group of its own, which the other end joins.
func StartNumberedMulticast(from, to End) (*Numbered, error) {
	number := byte(lastGroup.Add(1))
	group := &net.UDPAddr{IP: net.IPv4(239, 9, 9, number), Port: 9000 + int(number)}
	return startNumbered(from, to, group, func(group *net.UDPAddr) (*net.UDPConn, error) {
		link, err := net.InterfaceByIndex(to.Index)
		if err != nil {
			return nil, err
		}
		return net.ListenMulticastUDP("udp4", link, group)
	})
}

// startNumbered calls listen in the receiver's namespace. That may fill in the port.
func startNumbered(from, to End, address *net.UDPAddr, listen func(*net.UDPAddr) (*net.UDPConn, error)) (*Numbered, error) {
	n := &Numbered{stop: make(chan struct{})}
	err := to.Namespace.Do(func() (err error) {
		n.sink, err = listen(address)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listen for numbered datagrams: %w", err)
	}
	err = errors.Join(enlargeSink(n.sink), from.Namespace.Do(func() (err error) {
		n.source, err = net.DialUDP("udp4", &net.UDPAddr{IP: from.IP.AsSlice()}, address)
		return err
	}))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open a socket for numbered datagrams: %w", err), n.sink.Close())
	}
	go n.receive()
	n.sending.Go(n.send)
	return n, nil
}

// enlargeSink keeps a reader that waits for a CPU from losing datagrams itself.
func enlargeSink(conn *net.UDPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = enlarge(int(fd), unix.SO_RCVBUFFORCE, unix.SO_RCVBUF) })
	return errors.Join(controlErr, err)
}

func (n *Numbered) send() {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for number := uint32(0); ; number++ {
		n.mu.Lock()
		n.sentAt, n.copies = append(n.sentAt, time.Now()), append(n.copies, 0)
		n.mu.Unlock()
		if _, err := n.source.Write(binary.BigEndian.AppendUint32(nil, number)); err != nil {
			n.mu.Lock()
			n.err = err
			n.mu.Unlock()
		}
		select {
		case <-tick.C:
		case <-n.stop:
			return
		}
	}
}

func (n *Numbered) receive() {
	for datagram := make([]byte, 4); ; {
		if _, err := n.sink.Read(datagram); err != nil {
			return
		}
		number := binary.BigEndian.Uint32(datagram)
		n.mu.Lock()
		n.copies[number]++
		if n.copies[number] == 1 {
			n.arrived++
			n.longest = max(n.longest, time.Since(n.sentAt[number]))
			if n.latest = max(n.latest, int(number)); int(number) < n.latest {
				n.overtaken++
			}
		}
		n.mu.Unlock()
	}
}

// Arrived is how many different datagrams have arrived so far.
func (n *Numbered) Arrived() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.arrived
}

// Stop ends the stream, and waits for so long at most for what is under way.
func (n *Numbered) Stop(wait time.Duration) (Tally, error) {
	close(n.stop)
	n.sending.Wait()
	for start := time.Now(); n.Arrived() < len(n.sentAt) && time.Since(start) < wait; {
		time.Sleep(time.Millisecond)
	}
	err := errors.Join(n.source.Close(), n.sink.Close())

	n.mu.Lock()
	defer n.mu.Unlock()
	tally := Tally{Sent: len(n.sentAt), Lost: len(n.sentAt) - n.arrived, Reordered: n.overtaken, LongestDelay: n.longest}
	firstDoubled := 0
	for number, copies := range n.copies {
		if copies < 2 {
			firstDoubled = number + 1
			continue
		}
		tally.Doubled += copies - 1
		tally.DoubledFor = max(tally.DoubledFor, n.sentAt[number].Sub(n.sentAt[firstDoubled])+interval)
	}
	return tally, errors.Join(err, n.err)
}

// LostAt gives the times at which the first few lost datagrams were sent, to be set beside a log.
func (n *Numbered) LostAt() (times []string) {
	const few = 10
	n.mu.Lock()
	defer n.mu.Unlock()
	for number, copies := range n.copies {
		if copies == 0 && len(times) < few {
			times = append(times, n.sentAt[number].Format("15:04:05.000"))
		}
	}
	return times
}
