package traffic

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// window is how many datagrams are under way at most. It is over a
	// millisecond's worth, and fits a ring or a TAP queue of the usual 1000.
	window = 896
	batch  = 64
	nap    = 100 * time.Microsecond
	// writeOff is the silence after which all that is under way counts as lost.
	writeOff = 10 * time.Millisecond

	sinkPort     = 9000
	socketBuffer = 8 << 20
)

// windowedLoad sends datagrams as fast as they arrive. A sender that ignored the
// receiver would spend a core on frames that are dropped at the first queue,
// and on a small machine the result would measure that sender.
type windowedLoad struct {
	source, sink int
	// send sends at most a batch, and collect returns the arrivals so far.
	send, collect func() (int64, error)
	// unit is what one datagram adds to Delivered.
	unit uint64

	sent      int64
	delivered atomic.Int64
	stopping  atomic.Bool
	ended     chan struct{}
	err       error
}

// newWindowedLoad opens a socket of the given kind at from, and a UDP socket at to.
func newWindowedLoad(from, to End, domain, kind int) (_ *windowedLoad, err error) {
	p := &windowedLoad{unit: 1, ended: make(chan struct{})}
	p.source, err = from.socket(domain, kind|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open the sending socket: %w", err)
	}
	p.sink, err = to.socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		unix.Close(p.source)
		return nil, fmt.Errorf("open the receiving socket: %w", err)
	}
	return p, nil
}

// start runs the load, unless setting up its sockets has failed.
func (p *windowedLoad) start(to End, setUp error) (Load, error) {
	err := errors.Join(setUp, unix.Bind(p.sink, to.address(sinkPort)),
		enlarge(p.source, unix.SO_SNDBUFFORCE, unix.SO_SNDBUF), enlarge(p.sink, unix.SO_RCVBUFFORCE, unix.SO_RCVBUF))
	if err != nil {
		p.close()
		return nil, fmt.Errorf("set up the sockets: %w", err)
	}
	go func() {
		p.err = p.run()
		close(p.ended)
	}()
	return p, nil
}

// enlarge settles for the system's limit in a user namespace.
func enlarge(fd, forced, limited int) error {
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, socketBuffer) == nil {
		return nil
	}
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, limited, socketBuffer)
}

func (p *windowedLoad) run() error {
	var writtenOff int64
	for progress := time.Now(); ; {
		delivered, err := p.collect()
		if err != nil {
			return fmt.Errorf("receive: %w", err)
		}
		if p.delivered.Swap(delivered) != delivered {
			progress = time.Now()
		}
		writtenOff = min(writtenOff, p.sent-delivered)
		silence := time.Since(progress)
		switch {
		case p.stopping.Load():
			if delivered >= p.sent || silence > 5*writeOff {
				return nil
			}
		case p.sent-delivered-writtenOff+batch <= window:
			n, err := p.send()
			p.sent += n
			if err == nil {
				continue
			}
			if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.ENOBUFS) && !errors.Is(err, unix.EINTR) {
				return fmt.Errorf("send: %w", err)
			}
		case silence > writeOff:
			writtenOff, progress = p.sent-delivered, time.Now()
		}
		sleep(nap)
	}
}

func (p *windowedLoad) Delivered() (uint64, error) {
	select {
	case <-p.ended:
		return 0, p.err
	default:
		return uint64(p.delivered.Load()) * p.unit, nil
	}
}

func (p *windowedLoad) PIDs() []int { return nil }

func (p *windowedLoad) Stop() float64 {
	p.stopping.Store(true)
	<-p.ended
	p.close()
	return float64(max(p.sent-p.delivered.Load(), 0)) / float64(max(p.sent, 1))
}

func (p *windowedLoad) close() {
	unix.Close(p.source)
	unix.Close(p.sink)
}
