package selftest

import (
	"errors"
	"fmt"

	"github.com/rdmatap/rdmatap/mlx5"
)

// standbyRule moves a flow from one set of rings to another, as a hand-over does.
func (t *Test) standbyRule(config mlx5.Config) (string, error) {
	return t.onLoopback(config, func(l *loopback) (detail string, err error) {
		config.HearSelf, config.Queues = true, 0
		fresh, err := l.port.Branch(config)
		if err != nil {
			return "", err
		}
		defer func() { err = errors.Join(err, fresh.Close()) }()
		filter := l.filter()
		filter.Standby = true
		if err := fresh.Steer(filter); err != nil {
			return "", err
		}
		if _, err := l.exchange(l.plainProbes(burstFrames, shortFrames)); err != nil {
			return "", fmt.Errorf("before a standby rule: %w", err)
		}
		if err := l.port.Steer(mlx5.Filter{}); err != nil {
			return "", err
		}
		// A copy of an earlier frame would show here.
		l.queues = fresh.Queues()[:1]
		if _, err := l.exchange(l.plainProbes(burstFrames, shortFrames)); err != nil {
			return "", fmt.Errorf("by a standby rule: %w", err)
		}
		return "it gets no frame until the rule before it goes, and then all", nil
	})
}
