package selftest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/rings"
)

// laps sends frames of all lengths, enough to go round the buffers several
// times and round the completions of a legacy ring twice.
func (l *loopback) laps() (string, error) {
	count := 4*l.port.Features().RxQueueSize + burstFrames
	_, err := l.exchange(l.plainProbes(count, anyFrames))
	return fmt.Sprintf("%d frames of up to %d bytes came back intact", count, l.longest()), err
}

// scatterLists checks the legacy layout that jumbo frames get. Three buffers in
// a list of four also show whether the card accepts our mark for its end.
func (t *Test) scatterLists(config mlx5.Config) (string, error) {
	const threeBuffers = 6000
	config.NoMultiSegment, config.NoStriding = false, true
	config.MaxFrame = max(threeBuffers, mlx5.LargestFrame(t.Location.MTU))
	return t.onLoopback(config, (*loopback).laps)
}

// striding checks the default geometry. If that works, later checks use striding,
// as `up` does.
func (t *Test) striding() (string, error) {
	config, err := t.direct()
	if err != nil {
		return "", err
	}
	config.NoMultiSegment, config.RxQueueSize = false, 0
	detail, err := t.onLoopback(config, func(l *loopback) (string, error) {
		if !l.port.Features().Striding {
			return "", errLacking
		}
		return l.laps()
	})
	if err == nil {
		t.working[len(t.working)-1].NoMultiSegment = false
	}
	return detail, err
}

// compression sends bursts of short frames, which a card compresses if they come
// faster than it can report them singly.
func (t *Test) compression(striding bool) (string, error) {
	config, err := t.direct()
	if err == nil && striding {
		err = t.need(checkStriding)
	}
	if err != nil {
		return "", err
	}
	config.NoCompression, config.NoMultiSegment = false, !striding
	return t.onLoopback(config, func(l *loopback) (string, error) {
		if !l.port.Features().Compression {
			return "", errLacking
		}
		// Three laps of the completions, since a run leaves stale slots behind.
		const count, spoilEvery = 24 * mlx5.MinQueueSize, 100
		probes := l.plainProbes(count, shortFrames)
		// A run shares one verdict, so a damaged frame must end it.
		trustVerdicts := t.passed(checkVerdicts)
		for i := spoilEvery; i < count && trustVerdicts; i += spoilEvery {
			probes[i] = spoil(probes[i].frame, len(probes[i].frame)-1)
		}
		arrivals, err := l.exchange(probes)
		if err == nil && trustVerdicts {
			err = judgeVerdicts(probes, arrivals)
		}
		if err != nil {
			return "", err
		}
		compressed := slices.DeleteFunc(arrivals, func(a arrival) bool { return a.flags&rings.Compressed == 0 })
		if len(compressed) == 0 {
			return "", untestable(fmt.Sprintf("%d frames came back intact, but the card compressed none: it does so only under load", count))
		}
		return fmt.Sprintf("%d of %d frames came in compressed runs, intact", len(compressed), count), nil
	})
}

// copyingRules asks for the rules without which `up` has no broadcast and no
// promiscuous mode. Only the first is made: the two differ in one bit of the
// match, and the second would copy all of the host's traffic.
func (t *Test) copyingRules() (string, error) {
	return t.onPort(plainConfig(mlx5.ModeAuto), func(port *mlx5.Port) (string, error) {
		if err := port.Steer(mlx5.Filter{Multicast: true}); errors.Is(err, mlx5.ErrUnsupported) {
			return "", fmt.Errorf("rdmatap cannot run here: %w", err)
		} else if err != nil {
			return "", err
		}
		return "the card accepts a rule that copies multicast and leaves it to the host", nil
	})
}
