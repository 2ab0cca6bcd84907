package daemon

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/procfs"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
)

var errInterrupted = errors.New("interrupted before it had taken over; the running daemon goes on")

// approach gets the offers of the daemon that has the seat, or else claims that. It comes
// before the daemon is made, since the flags that are not named are the other one's.
func (p *Process) approach(ctx context.Context) (s *successor, claim *store.Claim, err error) {
	waiting, cancel := context.WithTimeout(ctx, patience(p.Patience).admission())
	defer cancel()
	s, err = control.Retry(waiting, func() (*successor, error) {
		conn, err := p.Dial(*p.Role.seat)
		if errors.Is(err, control.ErrNotRunning) || errors.Is(err, control.ErrNoDaemon) {
			if claim, err = p.Role.seat.Claim(); errors.Is(err, store.ErrRunning) {
				return nil, fmt.Errorf("the running daemon does not answer yet: %w", control.ErrTryAgain)
			}
			return nil, err
		} else if err != nil {
			return nil, err
		}
		s := &successor{awaitExit: control.WatchExit(conn), disarm: func() {}}
		s.pid = control.PeerProcess(conn)
		s.predecessor = newPartner(conn, patience(p.Patience))
		if err = s.receive(ctx, waiting, p); err == nil {
			return s, nil
		}
		if s.leave(err); control.HungUp(err) {
			err = fmt.Errorf("the running daemon has ended: %w", control.ErrTryAgain)
		}
		return nil, err
	})
	if err != nil && ctx.Err() != nil {
		err = errInterrupted
	}
	return s, claim, err
}

// receive asks for the offers.
func (s *successor) receive(ctx, waiting context.Context, p *Process) error {
	trigger, disarm, err := p.KillSwitch()
	if err != nil {
		return err
	}
	s.disarm = disarm
	_ = control.Send(s.predecessor.conn, control.Request{Verb: control.VerbHandOver, Files: 1}, trigger) // The answer shows a failure.
	m, err := s.predecessor.expectUntil(ctx, stepProcess)
	// A daemon with many clients has not even accepted the request yet.
	for errors.Is(err, errSilent) && !s.predecessor.hasSpoken.Load() && waiting.Err() == nil && !isStopped(s.pid) {
		p.NewLogger(p.Role.flags.Settings.LogFormat).Warn("waiting for the running daemon, which is busy, stopped or hung")
		m, err = s.predecessor.expectUntil(ctx, stepProcess)
	}
	if err != nil {
		return explainSilence(err)
	}
	if s.process, s.seatFiles = m.Process, m.files; s.process.Version > handOverVersion {
		return fmt.Errorf("the running daemon is of a later release, with hand-over version %d: stop it, and start this one", m.Process.Version)
	}
	if s.process.Flags == nil {
		s.process.Flags = flagsOfLastRelease(s.pid, s.process)
	}
	p.Role.inherit(*s.process.Flags)
	for range s.process.NICs {
		if m, err = s.predecessor.expectUntil(ctx, stepNIC); err != nil {
			return explainSilence(err)
		}
		m.NIC.files = m.files
		s.transfers = append(s.transfers, &transfer{nicOffer: m.NIC})
	}
	if len(s.transfers) < len(p.Role.own) {
		return errors.New("the running daemon offers no NIC")
	}
	return nil
}

func explainSilence(err error) error {
	if errors.Is(err, errSilent) {
		return fmt.Errorf("%w: if the running daemon is stopped or hung, continue or kill it", err)
	}
	return err
}

// isStopped is false for a process that cannot be seen.
func isStopped(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && (stat.State == "T" || stat.State == "t")
}
