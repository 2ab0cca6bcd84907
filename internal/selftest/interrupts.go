package selftest

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/mlx5"
)

// interruptRounds wraps the two-bit sequence number of an arming, twice.
const interruptRounds = 9

func (t *Test) interrupts(config mlx5.Config) (string, error) {
	return t.onLoopback(config, func(l *loopback) (string, error) {
		for round := range interruptRounds {
			if err := l.interruptsOnce(); err != nil {
				return "", fmt.Errorf("frame %d: %w", round+1, err)
			}
		}
		return fmt.Sprintf("%d lone frames each raised a send and a receive event", interruptRounds), nil
	})
}

// interruptsOnce reads neither ring until both have raised their event.
func (l *loopback) interruptsOnce() error {
	const rings = 2
	if _, err := l.sender.Arm(true); err != nil {
		return err
	}
	lone := l.plainProbes(1, shortFrames)
	if err := l.post(lone); err != nil {
		return err
	}
	events := 0
	raised, err := l.test.await(func() (bool, error) {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(l.sender.FD()), Events: unix.POLLIN}}, 0)
		if ready > 0 {
			events, err = events+1, l.sender.Wake()
		} else if errors.Is(err, unix.EINTR) {
			err = nil
		}
		return events == rings, err
	})
	if err != nil {
		return err
	}
	if _, err := l.collect(lone); err != nil {
		return err
	}
	if !raised {
		return fmt.Errorf("it came back, but raised %d of %d events", events, rings)
	}
	return nil
}
