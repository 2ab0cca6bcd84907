package pump

import (
	"encoding/binary"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/heartbeat"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/internal/offload"
	"github.com/rdmatap/rdmatap/mlx5"
)

// fakeCard is a queue whose sends complete when the test says so.
type fakeCard struct {
	arrived [][]byte
	buffer  [readSize]byte
	// sent are the packets so far. The last pending of them have not been reclaimed.
	sent          [][]byte
	pending, room int
	stalled       bool
	sendErr       error
}

func (c *fakeCard) Receive(frames []mlx5.Frame) (int, error) {
	n := min(len(frames), len(c.arrived))
	for i := range n {
		frames[i] = mlx5.Frame{Data: c.arrived[i]}
	}
	c.arrived = c.arrived[n:]
	return n, nil
}

func (c *fakeCard) Send(p *mlx5.Packet) error {
	if c.pending == c.room {
		return mlx5.ErrFull
	}
	c.sent = append(c.sent, slices.Concat(p.Header, p.Payload))
	c.pending++
	return nil
}

func (c *fakeCard) Reclaim() (sent int, err error) {
	if !c.stalled {
		sent, c.pending = c.pending, 0
	}
	return sent, c.sendErr
}

func (c *fakeCard) ResetSend() error {
	c.pending, c.sendErr, c.stalled = 0, nil, false
	return nil
}

func (c *fakeCard) Release() error             { return nil }
func (c *fakeCard) ResetReceive() (int, error) { return 0, nil }
func (c *fakeCard) Buffer(size int) []byte     { return c.buffer[:size] }
func (c *fakeCard) Flush() error               { return nil }
func (c *fakeCard) Pending() int               { return c.pending }
func (c *fakeCard) FD() int                    { return -1 }
func (c *fakeCard) Arm(bool) (bool, error)     { return false, nil }
func (c *fakeCard) Wake() error                { return nil }

// fakeTAP holds what is to be read and what was written, each with its virtio header.
type fakeTAP struct {
	waiting, written [][]byte
	// writeTime is for a test on a fake clock.
	writeTime time.Duration
	// longest, unless 0, is the most that a write may have.
	longest int
}

func (f *fakeTAP) Read(buffer []byte) (int, syscall.Errno) {
	if len(f.waiting) == 0 {
		return 0, syscall.EAGAIN
	}
	n := copy(buffer, f.waiting[0])
	f.waiting = f.waiting[1:]
	return n, 0
}

func (f *fakeTAP) Write(pieces [][]byte) syscall.Errno {
	frame := slices.Concat(pieces...)
	if f.longest != 0 && len(frame) > f.longest {
		return syscall.ENOBUFS
	}
	f.written = append(f.written, frame)
	time.Sleep(f.writeTime)
	return 0
}

func (f *fakeTAP) FD() int { return -1 }

// fakePort is one worker's part of a port.
type fakePort struct {
	card     *fakeCard
	hardware *Hardware
	scratch  *Scratch
	sender   *Sender
	siblings Switch
	members  []*Member
	failure  error
}

func newFakePort(t *testing.T) *fakePort {
	scratch, err := NewScratch()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(scratch.Spreader.Close)
	p := &fakePort{card: &fakeCard{room: 256}, scratch: scratch}
	p.hardware = &Hardware{
		Card: p.card, Features: mlx5.Features{RxQueueSize: 256, TxQueueSize: 256},
		Log: eventlog.New(zap.NewNop(), nil), Heart: new(heartbeat.Heart), Failed: func(err error) { p.failure = err },
	}
	p.sender = NewSender(p.hardware)
	return p
}

type fakeNIC struct {
	Queue
	mac    mlx5.MAC
	tap    *fakeTAP
	reader *Reader
	// ring is nil unless it has multicast of its own.
	ring *Ring
	// wakes counts the calls for the control loop.
	wakes int
}

// add makes a NIC that is up, with the usual settings as change leaves them.
func (p *fakePort) add(change func(*Settings)) *fakeNIC {
	n := &fakeNIC{mac: mlx5.MAC{2, 0, 0, 0, byte((1 + len(p.members)) >> 8), byte(1 + len(p.members))}, tap: new(fakeTAP)}
	s := Settings{MAC: n.mac, MTU: 1500, MaxFrame: 1522, Offload: true, Merging: offload.Merging{TCP: true}}
	if change != nil {
		change(&s)
	}
	n.Queue = Queue{NIC: NewNIC(p.hardware.Log, &p.siblings, func() { n.wakes++ }), TAP: n.tap, Counters: new(Counters)}
	n.NIC.Configure(s)
	n.reader = NewReader(n.Queue, new(Backlog), p.sender, p.scratch)
	p.members = append(p.members, &Member{Queues: []Queue{n.Queue}, Filter: mlx5.Filter{Unicast: []mlx5.MAC{n.mac}, Multicast: true}, VLAN: s.VLAN, Interest: s.Interest})
	p.updateSwitch()
	return n
}

func (p *fakePort) updateSwitch() {
	p.siblings.Set(p.members, func(step func(*Scratch)) { step(p.scratch) })
}

// untrusted is a change for [fakePort.add].
func untrusted(s *Settings) {
	s.Guard = guard.New(guard.Config{MACs: []mlx5.MAC{s.MAC}, VLAN: guard.VLAN(s.VLAN), Strict: true})
}

// send has the NIC's kernel send, and its reader take one step.
func (n *fakeNIC) send(reads ...[]byte) {
	n.tap.waiting = append(n.tap.waiting, reads...)
	n.reader.Step()
}

func (n *fakeNIC) totals() (rx, tx nic.DirectionStats) {
	n.Counters.AddTo(&rx, &tx)
	return rx, tx
}

var (
	farMAC    = mlx5.MAC{2, 9, 9, 9, 9, 9}
	broadcast = mlx5.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
)

const tcpHeaders, mss = 54, 1000

// tcpFrame is a finished frame from another project's encoder.
func tcpFrame(t *testing.T, to, from mlx5.MAC, vlan uint16, sequence uint32, payload int) []byte {
	ethernet := &layers.Ethernet{DstMAC: to[:], SrcMAC: from[:], EthernetType: layers.EthernetTypeIPv4}
	ip := &layers.IPv4{Version: 4, TTL: 64, Id: uint16(sequence / mss), Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolTCP, SrcIP: net.IP{192, 0, 2, 1}, DstIP: net.IP{192, 0, 2, 2}}
	tcp := &layers.TCP{SrcPort: 1, DstPort: 2, Seq: sequence, ACK: true}
	all := []gopacket.SerializableLayer{ethernet, ip, tcp, gopacket.Payload(make([]byte, payload))}
	if vlan != 0 {
		ethernet.EthernetType = layers.EthernetTypeDot1Q
		all = slices.Insert(all, 1, gopacket.SerializableLayer(&layers.Dot1Q{VLANIdentifier: vlan, Type: layers.EthernetTypeIPv4}))
	}
	buffer := gopacket.NewSerializeBuffer()
	if err := tcp.SetNetworkLayerForChecksum(ip); err != nil {
		t.Fatal(err)
	}
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...); err != nil {
		t.Fatal(err)
	}
	return buffer.Bytes()
}

// plain is a finished frame as a TAP reads and writes it.
func plain(frame []byte) []byte { return append(make([]byte, offload.VirtioHeaderLen), frame...) }

// large is a TCP frame that is still to be cut into so many segments.
func large(t *testing.T, to, from mlx5.MAC, segments int) []byte {
	var h offload.VirtioHeader
	h.SetGSOType(offload.GSOTCPv4)
	h.SetGSOSize(mss)
	const tcpAt, checksumAt = 34, 16
	h.SetFlags(offload.NeedsChecksum)
	h.SetChecksumStart(tcpAt)
	h.SetChecksumOffset(checksumAt)
	frame := tcpFrame(t, to, from, 0, 0, segments*mss)
	// The field holds the sum of the pseudo-header: addresses, protocol and length.
	seed := 0xc000 + 0x0201 + 0xc000 + 0x0202 + 6 + len(frame) - tcpAt
	binary.BigEndian.PutUint16(frame[tcpAt+checksumAt:], uint16(seed%0xffff))
	return append(h[:], frame...)
}

// segmentsOf is what the wire carries for such a frame.
func segmentsOf(t *testing.T, to, from mlx5.MAC, vlan uint16, segments int) (frames [][]byte) {
	for i := range segments {
		frames = append(frames, tcpFrame(t, to, from, vlan, uint32(i*mss), mss))
	}
	return frames
}

func equalFrames(t *testing.T, what string, got [][]byte, want ...[]byte) {
	t.Helper()
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("%s got %d frames, want %d:\n%.60x\n%.60x", what, len(got), len(want), got, want)
	}
}
