package rig

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

// Stream is a TCP connection that carries random bytes one way, hashed at both ends.
type Stream struct {
	rig      *Rig
	name     string
	received atomic.Int64
	finish   atomic.Bool
	sent     chan digest
	arrived  chan digest
	// hurry has a value for each pause that the sender is to leave out.
	hurry chan struct{}
}

type digest struct {
	sum []byte
	err error
}

const streamChunk = 128 << 10

// Transfer sends size bytes from one namespace to an address of another, as
// fast as it can, and fails the test unless they arrive whole.
func (r *Rig) Transfer(from, to *lab.Namespace, address string, size int64) {
	r.t.Helper()
	r.startStream(from, to, address, size, 0).verify()
}

// Stream is like [Rig.Transfer], but goes on until [Stream.Finish], in bursts
// at about 25 MB/s so that other tests get their share of the machine.
func (r *Rig) Stream(from, to *lab.Namespace, address string) *Stream {
	r.t.Helper()
	return r.PacedStream(from, to, address, 5*time.Millisecond)
}

// PacedStream is [Rig.Stream] with another pause between bursts of 128 KiB.
func (r *Rig) PacedStream(from, to *lab.Namespace, address string, pause time.Duration) *Stream {
	r.t.Helper()
	s := r.StartStream(from, to, address, pause)
	s.AwaitProgress()
	return s
}

// StartStream is [Rig.PacedStream] that does not wait for the first bursts.
func (r *Rig) StartStream(from, to *lab.Namespace, address string, pause time.Duration) *Stream {
	r.t.Helper()
	return r.startStream(from, to, address, math.MaxInt64, pause)
}

// Hurry has the sender leave out its next few pauses. So a stream can be slow,
// and cheap, except when a test waits for it.
func (s *Stream) Hurry(bursts int) {
	for range bursts - len(s.hurry) {
		select {
		case s.hurry <- struct{}{}:
		default:
		}
	}
}

// Connect returns both ends of a new TCP connection, which close with the test.
func (r *Rig) Connect(from, to *lab.Namespace, address string) (client, server *net.TCPConn) {
	r.t.Helper()
	return r.ConnectFrom(from, "", to, address)
}

// ConnectFrom is [Rig.Connect] from a source address, unless that is empty.
func (r *Rig) ConnectFrom(from *lab.Namespace, source string, to *lab.Namespace, address string) (client, server *net.TCPConn) {
	r.t.Helper()
	dialer := net.Dialer{Timeout: simtest.Patience}
	if source != "" {
		dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(source)}
	}
	var listener *net.TCPListener
	r.Must(to.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(address)})
		return err
	}))
	defer listener.Close()
	r.Must(from.Do(func() error {
		conn, err := dialer.Dial("tcp", listener.Addr().String())
		client, _ = conn.(*net.TCPConn)
		return err
	}))
	r.t.Cleanup(func() { abort(client) })
	r.Must(listener.SetDeadline(time.Now().Add(simtest.Patience)))
	server, err := listener.AcceptTCP()
	r.Must(err)
	r.t.Cleanup(func() { abort(server) })
	return client, server
}

// abort closes without lingering, which would keep the namespace alive.
func abort(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

func (r *Rig) startStream(from, to *lab.Namespace, address string, size int64, pause time.Duration) *Stream {
	r.t.Helper()
	client, server := r.Connect(from, to, address)
	return r.streamOver(client, server, address, size, pause)
}

func (r *Rig) streamOver(client, server *net.TCPConn, address string, size int64, pause time.Duration) *Stream {
	s := &Stream{rig: r, name: "the stream to " + address, sent: make(chan digest, 1), arrived: make(chan digest, 1), hurry: make(chan struct{}, 4)}
	go func() {
		random, hash, chunk := rand.NewChaCha8([32]byte{}), sha256.New(), make([]byte, streamChunk)
		var err error
		for left := size; left > 0 && err == nil && !s.finish.Load(); left -= streamChunk {
			part := chunk[:min(left, streamChunk)]
			_, _ = random.Read(part)
			hash.Write(part)
			_, err = client.Write(part)
			select {
			case <-time.After(pause):
			case <-s.hurry:
			}
		}
		s.sent <- digest{hash.Sum(nil), errors.Join(err, client.CloseWrite())}
	}()
	go func() {
		hash := sha256.New()
		_, err := io.CopyBuffer(io.MultiWriter(hash, (*progress)(&s.received)), struct{ io.Reader }{server}, make([]byte, streamChunk))
		s.arrived <- digest{hash.Sum(nil), err}
	}()
	return s
}

type progress atomic.Int64

func (p *progress) Write(b []byte) (int, error) {
	(*atomic.Int64)(p).Add(int64(len(b)))
	return len(b), nil
}

// Received is how many bytes have arrived.
func (s *Stream) Received() int64 { return s.received.Load() }

// AwaitProgress waits until more has arrived than the receiver could have had queued.
func (s *Stream) AwaitProgress() {
	s.rig.t.Helper()
	s.rig.Reach(s.name, s.Received()+4*streamChunk, s.Received)
}

// Finish ends the stream and fails the test unless it has arrived whole.
func (s *Stream) Finish() {
	s.rig.t.Helper()
	s.finish.Store(true)
	s.Hurry(1)
	s.verify()
}

func (s *Stream) verify() {
	s.rig.t.Helper()
	arrived := s.await(s.arrived)
	if sent := s.await(s.sent); !bytes.Equal(sent, arrived) {
		s.rig.t.Fatalf("%s is damaged: hash %x after %d bytes, want %x", s.name, arrived, s.Received(), sent)
	}
}

// await is patient for as long as the stream moves.
func (s *Stream) await(end <-chan digest) []byte {
	s.rig.t.Helper()
	for len(end) == 0 {
		before := s.Received()
		if !simtest.Wait(func() bool { return len(end) > 0 || s.Received() > before }) {
			s.rig.t.Fatalf("%s has stalled after %d bytes", s.name, before)
		}
	}
	d := <-end
	if d.err != nil {
		s.rig.Must(fmt.Errorf("%s: %w", s.name, d.err))
	}
	return d.sum
}
