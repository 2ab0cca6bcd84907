package selftest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/rings"
)

const (
	// burstFrames and burstBytes fit the smallest rings, even if none is read
	// until all are sent.
	burstFrames = mlx5.MinQueueSize / 2
	burstBytes  = 128 << 10

	firstSourcePort = 40000
	// leastPayload holds a packet's serial number.
	leastPayload = 2
)

// probe is one request to the card.
type probe struct {
	frame []byte
	// headerLength bytes of frame go in a header of their own.
	headerLength int
	mss          uint16
	checksum     bool
	innerIP      uint8
	// want is the frames that must come back. No two in an exchange are alike.
	want [][]byte
	// spoiled says that a checksum is wrong on purpose.
	spoiled bool
}

// asIs makes a probe whose frame must come back unchanged.
func asIs(frame []byte) probe { return probe{frame: frame, want: [][]byte{padded(frame)}} }

// arrival is what the card said about a frame that came back.
type arrival struct {
	queue int
	flags rings.FrameFlags
	hash  uint32
}

// loopback is a port that sends, on its first queue, to itself.
type loopback struct {
	test   *Test
	port   *mlx5.Port
	queues []*mlx5.Queue
	sender *mlx5.Queue
	// kind is that of the next packets; the rules take its family.
	kind   kind
	serial uint16
	random *rand.ChaCha8
}

// onPort runs a check on queues of its own.
func (t *Test) onPort(config mlx5.Config, run func(*mlx5.Port) (string, error)) (string, error) {
	port, err := mlx5.Open(t.Location, config)
	if errors.Is(err, mlx5.ErrUnsupported) {
		return "", untestable(err.Error())
	} else if err != nil {
		return "", err
	}
	var detail string
	link, err := port.Link()
	if err == nil && !link.Up {
		err = untestable("the port is down")
	}
	if err == nil {
		detail, err = run(port)
	}
	// A failure to close outweighs a check that could not be made.
	if closeErr := port.Close(); closeErr != nil && (err == nil || isUntestable(err)) {
		err = closeErr
	}
	return detail, err
}

// needOwnMAC is nil unless frames for the interface's MAC go elsewhere.
func (t *Test) needOwnMAC() error {
	if slices.Contains(t.listed, t.mac) {
		return untestable("a NIC with --mac parent would take the test's frames")
	}
	return nil
}

func (t *Test) onLoopback(config mlx5.Config, run func(*loopback) (string, error)) (string, error) {
	if err := t.needOwnMAC(); err != nil {
		return "", err
	}
	config.HearSelf = true
	return t.onPort(config, func(port *mlx5.Port) (string, error) {
		l := &loopback{test: t, port: port, queues: port.Queues(), sender: port.Queues()[0], random: rand.NewChaCha8([32]byte{})}
		if err := l.use(udp4); err != nil {
			return "", err
		}
		return run(l)
	})
}

// use switches to another kind of packet.
func (l *loopback) use(k kind) error {
	l.kind = k
	return l.port.Steer(l.filter())
}

func (l *loopback) filter() mlx5.Filter {
	return mlx5.Filter{Unicast: []mlx5.MAC{l.test.mac}, OnlyTo: l.test.endpoints[l.kind.family].to}
}

// forEachKind names the kind in an error. One that does not fit the MTU makes the check
// untestable, unless another fails.
func (l *loopback) forEachKind(kinds []kind, run func() error) (skipped error) {
	for _, k := range kinds {
		if k.headerLength()+leastPayload > l.longest() {
			skipped = untestable("the MTU is too small for " + k.String())
			continue
		}
		if err := l.use(k); err != nil {
			return err
		}
		if err := run(); err != nil {
			return fmt.Errorf("%s: %w", k, err)
		}
	}
	return skipped
}

// longest is the longest frame that the port sends.
func (l *loopback) longest() int { return l.test.Location.MTU + ethernetLength }

// packet makes a packet of about that frame length, unlike any before it.
func (l *loopback) packet(length int) packet { return l.packetOf(l.kind, length) }

// packetOf is packet for a kind that the rules need not take.
func (l *loopback) packetOf(k kind, length int) packet {
	l.serial++
	payload := make([]byte, max(length-k.headerLength(), leastPayload))
	_, _ = l.random.Read(payload) // never fails
	be.PutUint16(payload, l.serial)
	return packet{
		kind: k, endpoints: l.test.endpoints[k.family], mac: l.test.mac,
		sourcePort: firstSourcePort, id: l.serial, sequence: uint32(l.random.Uint64()), payload: payload,
	}
}

// lengths is a range of frame lengths, of which the port's MTU may cut the top.
type lengths struct{ least, most int }

var (
	shortFrames = lengths{minFrame, 256}
	anyFrames   = lengths{44, mlx5.MaxFrameLimit}
)

// packets makes count packets of random lengths, starting with the longest and the
// shortest.
func (l *loopback) packets(count int, within lengths) []packet {
	most := min(within.most, l.longest())
	packets := []packet{l.packet(most), l.packet(within.least)}
	for len(packets) < count {
		packets = append(packets, l.packet(within.least+int(l.random.Uint64()%uint64(most-within.least+1))))
	}
	return packets[:count]
}

func (l *loopback) plainProbes(count int, within lengths) (probes []probe) {
	for _, p := range l.packets(count, within) {
		probes = append(probes, asIs(p.finished()))
	}
	return probes
}

// exchange sends the probes, in bursts, and fails unless exactly the wanted
// frames come back. It returns an arrival for each of those, in their order.
func (l *loopback) exchange(probes []probe) (arrivals []arrival, err error) {
	for len(probes) > 0 {
		count, frames, bytes := 0, 0, 0
		for _, p := range probes {
			frames, bytes = frames+len(p.want), bytes+len(p.frame)
			if count > 0 && (frames > burstFrames || bytes > burstBytes) {
				break
			}
			count++
		}
		if err := l.post(probes[:count]); err != nil {
			return nil, err
		}
		burst, err := l.collect(probes[:count])
		if err != nil {
			return nil, err
		}
		arrivals, probes = append(arrivals, burst...), probes[count:]
	}
	return arrivals, nil
}

// post sends a burst with one doorbell.
func (l *loopback) post(burst []probe) error {
	for _, p := range burst {
		payload := l.sender.Buffer(len(p.frame) - p.headerLength)
		if payload == nil {
			return mlx5.ErrFull
		}
		copy(payload, p.frame[p.headerLength:])
		if err := l.sender.Send(&mlx5.Packet{Header: p.frame[:p.headerLength], Payload: payload, MSS: p.mss, Checksum: p.checksum, InnerIP: p.innerIP}); err != nil {
			return err
		}
	}
	return l.sender.Flush()
}

func (l *loopback) awaitSent() error {
	sent, err := l.test.await(func() (bool, error) {
		_, err := l.sender.Reclaim()
		return l.sender.Pending() == 0, err
	})
	switch {
	case err != nil:
		return fmt.Errorf("sending: %w", err)
	case !sent:
		return cmp.Or(l.port.Err(), fmt.Errorf("the card did not complete %d sends", l.sender.Pending()))
	}
	return nil
}

// missingFrames is a burst that was sent, and did not all come back.
type missingFrames struct{ back, sent int }

func (m missingFrames) Error() string {
	return fmt.Sprintf("%d of %d frames came back", m.back, m.sent)
}

// collect waits for a posted burst to be sent and to come back.
func (l *loopback) collect(burst []probe) ([]arrival, error) {
	if err := l.awaitSent(); err != nil {
		return nil, err
	}
	expected := expect(burst)
	complete, err := l.test.await(func() (bool, error) {
		err := drain(l.queues, expected.match)
		return len(expected.missing) == 0, err
	})
	if err == nil && !complete {
		err = cmp.Or[error](l.port.Err(), missingFrames{len(expected.frames) - len(expected.missing), len(expected.frames)})
	}
	return expected.arrivals, err
}

// drain shows visit a ring's worth, at most, of what each queue has received.
func drain(queues []*mlx5.Queue, visit func(queue int, frame mlx5.Frame) error) error {
	var frames [mlx5.MinQueueSize]mlx5.Frame
	for i, q := range queues {
		n, err := q.Receive(frames[:])
		for _, frame := range frames[:n] {
			if err := visit(i, frame); err != nil {
				return err
			}
		}
		if err == nil {
			err = q.Release()
		}
		if err != nil {
			return fmt.Errorf("receiving: %w", err)
		}
	}
	return nil
}
