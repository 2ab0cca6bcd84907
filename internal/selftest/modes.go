package selftest

import (
	"errors"
	"fmt"
	"strings"

	"github.com/rdmatap/rdmatap/mlx5"
)

// errSilent means either a port without loopback, or a receive ring that does not
// work.
var errSilent = errors.New("the card sent the frames, but none came back")

const (
	errNoLoopback untestable = "the port loops no frame back, as in switchdev mode or with Socket Direct"
	errNoMode     untestable = "needs ibv or dv mode"
	errLacking    untestable = "the card lacks it"
)

// plainConfig asks for the least that a mode can do.
func plainConfig(mode mlx5.Mode) mlx5.Config {
	return mlx5.Config{
		Mode: mode, Queues: 1, RxQueueSize: mlx5.MinQueueSize, TxQueueSize: mlx5.MinQueueSize,
		NoMultiSegment: true, NoCompression: true,
	}
}

// bestConfig is for a check that may pass on a port which does not loop its own MAC's frames back.
func (t *Test) bestConfig() (mlx5.Config, error) {
	switch {
	case len(t.working) > 0:
		return t.working[len(t.working)-1], nil
	case t.ended(checkVerbs, Failed) || t.ended(checkDirect, Failed):
		return mlx5.Config{}, errNoMode // silence would be blamed on something else
	}
	return plainConfig(mlx5.ModeAuto), nil
}

// modes checks both modes before judging either: silence is a failure only if
// the other mode has shown that the port loops frames back.
func (t *Test) modes() []Result {
	modes := [...]mlx5.Mode{mlx5.ModeVerbs, mlx5.ModeDirect}
	var details [2]string
	var errs [2]error
	for i, mode := range modes {
		details[i], errs[i] = t.firstFrames(plainConfig(mode))
		if errs[i] == nil {
			t.working = append(t.working, plainConfig(mode))
		}
	}
	var results []Result
	for i, name := range [...]string{checkVerbs, checkDirect} {
		c, err := check{name: name}, errs[i]
		if errs[1-i] == nil {
			c.workaround = "--mode " + modes[1-i].String()
		} else if errors.Is(err, errSilent) {
			err = errNoLoopback
		}
		results = append(results, c.judge(details[i], err))
	}
	return results
}

// firstFrames checks a mode. It starts with only a few frames, since without
// loopback they leave the port.
func (t *Test) firstFrames(config mlx5.Config) (string, error) {
	return t.onLoopback(config, func(l *loopback) (string, error) {
		const few = 4
		droppedBefore, counted := t.Location.OutOfBuffer()
		_, err := l.exchange(l.plainProbes(few, shortFrames))
		if missing, ok := errors.AsType[missingFrames](err); ok && missing.back == 0 {
			// All verbs programs share the counter, so only an exact match is ours.
			if dropped, err := t.Location.OutOfBuffer(); counted == nil && err == nil && dropped-droppedBefore == few {
				return "", errors.New("the card dropped the frames: it finds no buffer in the receive ring")
			}
			return "", errSilent
		}
		if err != nil {
			return "", err
		}
		return l.laps()
	})
}

// direct is the working setting of dv mode.
func (t *Test) direct() (mlx5.Config, error) {
	if err := t.need(checkDirect); err != nil {
		return mlx5.Config{}, err
	}
	return t.working[len(t.working)-1], nil
}

// inEachMode makes one check of a function's runs in all modes that work. If it
// fails in only one, the other is the workaround.
func (t *Test) inEachMode(run func(mlx5.Config) (string, error)) func() (string, error) {
	return func() (string, error) {
		var passed []string
		var detail string
		var failure, skipped error = nil, errNoMode
		for _, config := range t.working {
			seen, err := run(config)
			switch {
			case err == nil:
				passed, detail = append(passed, config.Mode.String()), seen
			case isUntestable(err):
				skipped = err
			default:
				failure = fmt.Errorf("in %s mode: %w", config.Mode, err)
			}
		}
		switch {
		case failure != nil && len(passed) > 0:
			return "", avoidable{failure, "--mode " + passed[0]}
		case failure != nil:
			return "", failure
		case len(passed) == 0:
			return "", skipped
		}
		return fmt.Sprintf("%s (%s)", detail, strings.Join(passed, ", ")), nil
	}
}
