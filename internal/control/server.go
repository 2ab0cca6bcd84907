package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Limits of the control socket.
const (
	maxRequest = 64 << 10
	// maxClients does not count traces, which last as long as their readers like.
	maxClients = 32
	// patience is how long a client may take to send its request, or to take a
	// reply other than a trace's.
	patience = 2 * time.Second
)

// Handler answers a request. For a trace it first sends frames on conn, and ctx
// is done when the reader goes away. Any ctx is done when the server closes.
type Handler func(ctx context.Context, conn *Conn, request Request) (Reply, error)

// Listen makes a control socket, in place of any that a dead process has left.
// Clients wait in its backlog for as long as no [Server] answers.
func Listen(path string) (*os.File, error) {
	err := os.Remove(path)
	var listener *net.UnixListener
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = withAddress(path, func(address string) (err error) {
			listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: address})
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("open the control socket %q: %w", path, err)
	}
	listener.SetUnlinkOnClose(false) // The holder of the name does that.
	defer listener.Close()
	// Whoever connects before this is turned away by their credentials.
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, fmt.Errorf("protect the control socket: %w", err)
	}
	return listener.File()
}

// Server answers on a control socket.
type Server struct {
	listener *net.UnixListener
	handler  Handler
	owner    uint32
	patience time.Duration
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Serve answers on a socket from [Listen], which stays the caller's.
func Serve(socket *os.File, handler Handler) (*Server, error) {
	return serve(socket, handler, patience)
}

func serve(socket *os.File, handler Handler, patience time.Duration) (*Server, error) {
	// Clients are told the process that listened last, and `down` waits for that one.
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { _ = unix.Listen(int(fd), unix.SOMAXCONN) })
	}
	var listener net.Listener
	if err == nil {
		listener, err = net.FileListener(socket)
	}
	if err != nil {
		return nil, fmt.Errorf("answer on the control socket: %w", err)
	}
	unixListener, ok := listener.(*net.UnixListener)
	if !ok {
		listener.Close()
		return nil, errors.New("the control socket is not a Unix socket")
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{listener: unixListener, handler: handler, owner: uint32(os.Geteuid()), patience: patience, stop: stop}
	s.running.Go(func() { s.accept(ctx) })
	return s, nil
}

// Close stops accepting, ends traces, and waits for the other replies to be sent.
func (s *Server) Close() {
	s.stop()
	s.listener.Close()
	s.running.Wait()
}

func (s *Server) accept(ctx context.Context) {
	// Clients beyond the limit wait in the kernel's backlog.
	slots := make(chan struct{}, maxClients)
	for ctx.Err() == nil {
		slots <- struct{}{}
		conn, err := s.listener.AcceptUnix()
		if err != nil { // It is closed, or out of descriptors for now.
			<-slots
			select {
			case <-ctx.Done():
			case <-time.After(100 * time.Millisecond):
			}
			continue
		}
		s.running.Go(func() {
			freeSlot := sync.OnceFunc(func() { <-slots })
			defer freeSlot()
			s.attend(ctx, &Conn{UnixConn: conn, limit: maxRequest}, freeSlot)
		})
	}
}

func (s *Server) attend(ctx context.Context, conn *Conn, freeSlot func()) {
	var reply Reply
	request, err := s.read(ctx, conn)
	switch {
	case err != nil:
	case request.Verb == VerbTrace:
		freeSlot()
		reply, err = s.trace(ctx, conn, request)
	default:
		reply, err = s.handler(ctx, conn, request)
	}
	if conn.kept {
		return
	}
	defer conn.Close()
	if err != nil {
		reply = Failure(err)
	}
	_ = conn.SetWriteDeadline(time.Now().Add(s.timeAllowed(ctx)))
	if err := Send(conn, reply); err != nil && reply.Undo != nil {
		reply.Undo()
	}
}

// timeAllowed is how long a client may take. It is shorter once the server is
// closing, so that a stalled client does not delay an exit.
func (s *Server) timeAllowed(ctx context.Context) time.Duration {
	if ctx.Err() != nil {
		return s.patience / 10
	}
	return s.patience
}

func (s *Server) read(ctx context.Context, conn *Conn) (Request, error) {
	_ = conn.SetReadDeadline(time.Now().Add(s.patience))
	stop := context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now().Add(s.timeAllowed(ctx))) })
	request, err := Receive[Request](conn)
	who, peerErr := conn.Peer()
	admitted := peerErr == nil && s.admits(who.Uid)
	if err == nil && admitted && request.Verb == VerbApply {
		conn.limit = maxDeclaration
		request.Declaration, err = Receive[Declaration](conn)
	}
	stop()
	_ = conn.SetReadDeadline(time.Time{})
	late := errors.Is(err, os.ErrDeadlineExceeded) || HungUp(err)
	switch {
	case errors.Is(err, errTooLong):
		return request, fmt.Errorf("the request is longer than %d bytes", conn.limit)
	case late:
		return request, fmt.Errorf("no whole request came in time (%w): %w", err, ErrTryAgain)
	case err != nil:
		return request, fmt.Errorf("the request is malformed: %w", err)
	case !admitted:
		return request, fmt.Errorf("permission denied: only user %d, who started this daemon, and root may use it", s.owner)
	}
	return request, nil
}

func (s *Server) admits(user uint32) bool { return user == s.owner || user == 0 }

// trace serves a trace. Its writes have no deadline, since the reader may be a
// pager. It ends when the reader goes away, even if no frame comes to show that.
func (s *Server) trace(closing context.Context, conn *Conn, request Request) (Reply, error) {
	ctx, cancel := context.WithCancel(closing)
	defer cancel()
	s.running.Go(func() {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	})
	interrupted := make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		_ = conn.SetWriteDeadline(time.Now())
		close(interrupted)
	})
	reply, err := s.handler(ctx, conn, request)
	// An interruption that came late would cut off the last reply.
	if !spare() {
		<-interrupted
	}
	if err != nil && closing.Err() != nil {
		return reply, fmt.Errorf("the daemon is ending or being replaced: %w", ErrTryAgain)
	}
	return reply, err
}
