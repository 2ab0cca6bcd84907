//go:build qemu

package qemu

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/sim/simtest"
)

// echoBurst is all that a stream has under way. The guest's receive ring holds
// that, so a guest that stands still loses no frame.
const echoBurst = 256 << 10

// echo is a TCP stream of random bytes from the far end, which the guest sends back.
type echo struct {
	h         *host
	bursts    atomic.Int64
	finishing atomic.Bool
	ended     chan error
}

// startEcho returns once data has come back.
func (h *host) startEcho() *echo {
	h.t.Helper()
	var conn net.Conn
	h.Eventually("the guest to accept a connection", func() bool {
		return h.Far.Do(func() (err error) {
			conn, err = net.DialTimeout("tcp", guestIP+":7", simtest.Patience)
			return err
		}) == nil
	})
	h.t.Cleanup(func() { conn.Close() })
	e := &echo{h: h, ended: make(chan error, 1)}
	go func() {
		defer conn.Close()
		e.ended <- e.run(conn)
	}()
	e.awaitProgress()
	return e
}

func (e *echo) run(conn net.Conn) error {
	random, sent, back := rand.NewChaCha8([32]byte{}), make([]byte, echoBurst), make([]byte, echoBurst)
	for !e.finishing.Load() {
		_, _ = random.Read(sent)
		_ = conn.SetDeadline(time.Now().Add(simtest.Patience))
		written := make(chan error, 1)
		go func() {
			_, err := conn.Write(sent)
			written <- err
		}()
		if _, err := io.ReadFull(conn, back); err != nil {
			return fmt.Errorf("after %d bursts: %w", e.bursts.Load(), err)
		}
		if err := <-written; err != nil {
			return err
		}
		if !bytes.Equal(sent, back) {
			return fmt.Errorf("burst %d has come back damaged", e.bursts.Load())
		}
		e.bursts.Add(1)
	}
	return nil
}

// awaitProgress waits until a few more bursts have come back whole.
func (e *echo) awaitProgress() {
	e.h.t.Helper()
	goal := e.bursts.Load() + 4
	e.h.Eventually("the echo to move", func() bool {
		if len(e.ended) > 0 {
			e.h.t.Fatalf("the echo has ended: %v", <-e.ended)
		}
		return e.bursts.Load() >= goal
	})
}

// finish fails the test unless the stream still moves, and all of it has come back whole.
func (e *echo) finish() {
	e.h.t.Helper()
	e.awaitProgress()
	e.finishing.Store(true)
	e.h.Must(<-e.ended)
}
