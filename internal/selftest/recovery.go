package selftest

import (
	"errors"
	"fmt"

	"github.com/rdmatap/rdmatap/mlx5"
)

// recoveryRounds shows that a ring that has been reset can be reset again.
const recoveryRounds = 2

// checkTraffic sends enough frames to wrap the ring, so that an index that is off
// shows.
func (l *loopback) checkTraffic() error {
	_, err := l.exchange(l.plainProbes(mlx5.MinQueueSize+burstFrames/2, anyFrames))
	return err
}

// recovers checks that traffic flows before and after each call of disrupt.
func (t *Test) recovers(config mlx5.Config, detail string, disrupt func(*loopback) error) (string, error) {
	return t.onLoopback(config, func(l *loopback) (string, error) {
		if err := l.checkTraffic(); err != nil {
			return "", err
		}
		for range recoveryRounds {
			if err := disrupt(l); err != nil {
				return "", err
			}
			if err := l.checkTraffic(); err != nil {
				return "", fmt.Errorf("after the reset: %w", err)
			}
		}
		return detail, nil
	})
}

func (t *Test) sendRecovery(config mlx5.Config) (string, error) {
	return t.recovers(config, "a bad address stops the ring, and a reset restarts it", func(l *loopback) error {
		// This frame is not in registered memory. Those behind it must be flushed.
		frame := l.packet(shortFrames.most).finished()
		if err := l.sender.Send(&mlx5.Packet{Payload: frame}); err != nil {
			return err
		}
		if err := l.post(l.plainProbes(3, shortFrames)); err != nil {
			return err
		}
		switch err := l.awaitSent(); {
		case err == nil:
			return errors.New("the card sent from memory that is not registered")
		case !errors.Is(err, mlx5.ErrStopped):
			return fmt.Errorf("after a bad address: %w", err)
		}
		return l.sender.ResetSend()
	})
}

// receiveRecovery resets a healthy ring: nothing that a program may do makes
// the card stop one.
func (t *Test) receiveRecovery(config mlx5.Config) (string, error) {
	return t.recovers(config, "a ring that holds frames restarts after a reset", func(l *loopback) error {
		if err := l.post(l.plainProbes(8, anyFrames)); err != nil {
			return err
		}
		if err := l.awaitSent(); err != nil {
			return err
		}
		_, err := l.queues[0].ResetReceive()
		return err
	})
}
