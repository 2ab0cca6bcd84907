package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/bridge"
)

// Limits of the control socket.
const (
	maxRequest = 1024
	maxClients = 32
	// patience is how long a client may take to send its request, or to take a
	// reply other than a trace's.
	patience = 2 * time.Second
)

// Instance is what a [Server] answers for.
type Instance interface {
	Status() Status
	Stats() bridge.Stats
	Trace(ctx context.Context, count int, each func(bridge.TraceRecord) error) error
	// Down returns once the instance has released everything.
	Down() error
}

// Server is an instance's control socket.
type Server struct {
	listener *net.UnixListener
	owner    uint32
	patience time.Duration
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Serve answers on the claim's socket until [Server.Close].
func (c *Claim) Serve(instance Instance) (*Server, error) {
	s := &Server{owner: uint32(os.Geteuid()), patience: patience}
	return s, s.start(c.stem+socketSuffix, instance)
}

func (s *Server) start(path string, instance Instance) error {
	err := removeIfThere(path)
	if err == nil {
		err = withAddress(path, func(address string) (err error) {
			s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: address})
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("open the control socket %q: %w", path, err)
	}
	s.listener.SetUnlinkOnClose(false) // that is the claim's job
	// Whoever connects before this is turned away by their credentials.
	if err := os.Chmod(path, 0o600); err != nil {
		s.listener.Close()
		return fmt.Errorf("protect the control socket: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() { s.accept(ctx, instance) })
	return nil
}

// Close ends traces, and waits for the other replies to be sent.
func (s *Server) Close() {
	s.stop()
	s.listener.Close()
	s.running.Wait()
}

func (s *Server) accept(ctx context.Context, instance Instance) {
	// Clients beyond the limit wait in the kernel's backlog.
	slots := make(chan struct{}, maxClients)
	for ctx.Err() == nil {
		slots <- struct{}{}
		conn, err := s.listener.AcceptUnix()
		if err != nil { // closed, or out of descriptors for now
			<-slots
			select {
			case <-ctx.Done():
			case <-time.After(100 * time.Millisecond):
			}
			continue
		}
		s.running.Go(func() {
			defer func() { <-slots }()
			defer conn.Close()
			last, err := s.answer(ctx, conn, instance)
			if err != nil {
				last = reply{Error: err.Error()}
			}
			_ = conn.SetWriteDeadline(time.Now().Add(s.farewell(ctx)))
			_ = json.NewEncoder(conn).Encode(last) // there is nobody else to tell
		})
	}
}

// farewell is the time for the last reply. A stalled reader must not delay an exit.
func (s *Server) farewell(ctx context.Context) time.Duration {
	if ctx.Err() != nil {
		return s.patience / 10
	}
	return s.patience
}

func (s *Server) answer(ctx context.Context, conn *net.UnixConn, instance Instance) (reply, error) {
	asked, err := s.read(ctx, conn)
	if err != nil {
		return reply{}, err
	}
	if who, err := peer(conn); err != nil || who.Uid != s.owner && who.Uid != 0 {
		return reply{}, fmt.Errorf("permission denied: only user %d, who started this instance, and root may use it", s.owner)
	}
	switch asked.Verb {
	case verbShow:
		return reply{Status: new(instance.Status())}, nil
	case verbStats:
		return reply{Stats: new(instance.Stats())}, nil
	case verbTrace:
		return reply{}, s.trace(ctx, conn, instance, asked.Count)
	case verbDown:
		return reply{}, instance.Down()
	}
	return reply{}, fmt.Errorf("unknown request %q: this instance knows show, stats, trace and down; restart it if rdmatap was upgraded", asked.Verb)
}

func (s *Server) read(ctx context.Context, conn *net.UnixConn) (asked request, err error) {
	_ = conn.SetReadDeadline(time.Now().Add(s.patience))
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	line, err := bufio.NewReaderSize(conn, maxRequest).ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return asked, fmt.Errorf("the request is longer than %d bytes", maxRequest)
	} else if err != nil {
		return asked, fmt.Errorf("no whole request within %v: %w", s.patience, err)
	}
	if err := json.Unmarshal(line, &asked); err != nil {
		return asked, fmt.Errorf("the request is malformed: %w", err)
	}
	return asked, nil
}

// trace waits as long as the reader likes, since a pager is slow. It ends when
// the reader goes away, even if no frame comes to show that.
func (s *Server) trace(closing context.Context, conn *net.UnixConn, instance Instance, count int) error {
	ctx, cancel := context.WithCancel(closing)
	defer cancel()
	_ = conn.SetReadDeadline(time.Time{})
	s.running.Go(func() {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	})
	defer context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now()) })()
	encoder := json.NewEncoder(conn)
	err := instance.Trace(ctx, count, func(frame bridge.TraceRecord) error { return encoder.Encode(reply{Frame: &frame}) })
	if err != nil && closing.Err() != nil {
		return errors.New("the instance has ended")
	}
	return err
}
