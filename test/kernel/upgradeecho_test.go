//go:build kernel && upgrade

package kernel

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
)

// echoBytes is several segments, so that they are merged and split.
const echoBytes = 4 << 10

// echo is a TCP connection on which the far end sends random bytes, and checks what comes back.
// A rig.Stream through each of several NICs would leave dpkg nothing of the emulated CPU.
type echo struct {
	h       *host
	address string
	rounds  atomic.Int64
	failure atomic.Pointer[error]
}

// startEcho returns one that runs until the check ends.
func (h *host) startEcho(place *lab.Namespace, address string) *echo {
	h.t.Helper()
	client, server := h.Connect(h.Far, place, address)
	e := &echo{h: h, address: address}
	go func() {
		_, err := io.Copy(server, server)
		e.failure.CompareAndSwap(nil, new(errors.Join(errors.New("the server has ended"), err)))
	}()
	go func() { e.failure.CompareAndSwap(nil, new(e.run(client))) }()
	return e
}

func (e *echo) run(conn net.Conn) error {
	sent, got := make([]byte, echoBytes), make([]byte, echoBytes)
	for {
		start := time.Now()
		_, _ = rand.Read(sent)
		if _, err := conn.Write(sent); err != nil {
			return err
		}
		if _, err := io.ReadFull(conn, got); err != nil {
			return err
		}
		if !bytes.Equal(got, sent) {
			return errors.New("other bytes came back")
		}
		e.rounds.Add(1)
		// The slower the machine, the longer the pause.
		time.Sleep(min(16*time.Since(start), 5*time.Second))
	}
}

// awaitRound waits for a whole round that began after that many had ended.
func (e *echo) awaitRound(after int64) {
	e.h.t.Helper()
	e.h.Eventually("the echo of "+e.address, func() bool {
		if err := e.failure.Load(); err != nil {
			e.h.t.Fatalf("the connection to %s broke after %d rounds: %v", e.address, e.rounds.Load(), *err)
		}
		return e.rounds.Load() > after+1
	})
}
