package daemon

import (
	"errors"
	"fmt"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/engine"
)

// shares are the frames of a hand-over, in the same order on both sides. Each side can give or take them.
type (
	shares     []engine.Share
	shareIndex int
)

func sharesOf(transfers []*transfer, e engine.Engine) (all shares) {
	for _, t := range transfers {
		if t.nic == nil {
			all = append(all, noFrames{})
		} else {
			all = append(all, t.nic.Frames())
		}
	}
	return append(all, e.Multicast())
}

// noFrames stands for a NIC that this process does not run.
type noFrames struct{}

func (noFrames) Give(awaitTaker func(engine.News) error) (engine.News, error) {
	return nil, awaitTaker(nil)
}

func (noFrames) Take(_ engine.News, awaitGiver func() (engine.News, error)) error {
	_, err := awaitGiver()
	return err
}

func (noFrames) Seize() error { return nil }

func (all shares) give(to *partner) error {
	for i, share := range all {
		last, err := share.Give(func(news engine.News) error {
			_ = to.send(message{Step: stepMove, Share: shareIndex(i), News: news}) // The answer shows a failure.
			_, err := to.expect(stepStandingBy)
			return err
		})
		if err != nil {
			return err
		}
		_ = to.send(message{Step: stepYielded, News: last})
	}
	to.say(stepMoved)
	return nil
}

// take calls beforeEach, and ends with its error.
func (all shares) take(from *partner, await awaiter, beforeEach func() error) error {
	from.say(stepJoined)
	for {
		m, err := await(stepMove, stepMoved)
		switch {
		case err != nil || m.Step == stepMoved:
			return err
		case m.Share < 0 || int(m.Share) >= len(all):
			return fmt.Errorf("the other process moves share %d of %d", m.Share, len(all))
		}
		if err := beforeEach(); err != nil {
			return err
		}
		err = all[m.Share].Take(m.News, func() (engine.News, error) {
			from.say(stepStandingBy)
			last, err := await(stepYielded)
			if control.HungUp(err) { // Its rules have gone with it.
				return m.News, nil
			}
			return last.News, err
		})
		if err != nil {
			return fmt.Errorf("take the frames over: %w", err)
		}
	}
}

// seize takes the shares that this process lacks, without a word.
func (all shares) seize() (err error) {
	for _, share := range all {
		err = errors.Join(err, share.Seize())
	}
	return err
}
