package daemon

import (
	"errors"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/killswitch"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// takeFramesBack has this process move all frames again. It returns why the hand-over has failed.
func (p *predecessor) takeFramesBack(cause error) error {
	all := sharesOf(p.transfers, p.launcher.engine)
	givenBack := errors.Is(cause, errGivesBack)
	if givenBack {
		cause = all.take(p.successor, p.successor.expect, func() error { return nil })
	}
	_ = all.seize() // The rounds try again, and tell of it.
	if givenBack && cause == nil {
		_, cause = p.successor.expect()
	}
	return cause
}

// dismiss tells the successor that this process goes on, and sees to it that the other ends:
// while it has the TAPs, their MACs and the lock, none of those can be given up.
func (p *predecessor) dismiss(cause error) {
	if control.HungUp(cause) {
		cause = errors.New("the new process has ended")
	}
	p.log.Warn("the hand-over has failed; going on as before", zap.Error(cause))
	successor := p.successor
	// The connection stays open however long the other hangs: it would take a hang-up for this process's death.
	go func() {
		defer successor.close()
		for verdict := (message{Reply: control.Failure(fmt.Errorf("the running daemon goes on: %s", cause.Error()))}); ; {
			if err := successor.send(verdict); !errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
		}
		for m := range successor.inbox {
			closeFiles(m.files...)
		}
	}()
	ends := func() bool {
		select {
		case <-successor.hungUp:
			return true
		case <-time.After(successor.patience.grace()):
			return false
		}
	}
	if ends() {
		return
	}
	for _, trigger := range p.killSwitch {
		p.log.Warn("killing the new process, which has the TAPs and does not end")
		killswitch.Pull(trigger)
	}
	if len(p.killSwitch) == 0 || !ends() {
		p.log.Warn("the new process still has the TAPs: kill it, or a NIC may not come back after a reset of the card")
	}
}

// takeBack starts the NICs again from their own offers, after the successor has failed at
// the last moment, when it may have given the TAPs its changed settings. An error ends the
// daemon, as a crash would.
func (p *predecessor) takeBack(cause error, finals map[string]*engine.Final, changed map[string]*nic.Spec) error {
	p.systemd.becomeMain(0)
	err := forEach(p.transfers, func(t *transfer) (err error) {
		defer p.successor.advance()
		retired := t.nic
		t.nic, err = p.launcher.launchOffered(t.nicOffer, changed[t.Name], control.Wish{Spec: t.Record.Settings}, retired.own)
		switch {
		case err != nil && !t.Record.Served: // No record would bring it back.
			return err
		case err != nil:
			retired.log.Warn("cannot take the NIC back at once", zap.Error(err))
			p.nics.drop(retired)
		case !errors.Is(cause, errGivesBack): // Nobody moves its frames meanwhile.
			_ = shares{t.nic.Frames(), p.launcher.engine.Multicast()}.seize() // The rounds try again.
		}
		return nil
	})
	if err != nil {
		// The other one takes this for a death and goes on, unless it hangs: it would then block a restart.
		if errors.Is(cause, errSilent) {
			p.dismiss(cause)
			return err
		}
		p.seat.leave()
		p.successor.close()
		return err
	}
	cause = p.takeFramesBack(cause)
	// It may make itself the main process at any time, and must not end as that.
	p.systemd.becomeMain(0)
	p.dismiss(cause)
	p.systemd.becomeMain(0)
	_ = forEach(p.transfers, func(t *transfer) error {
		if t.nic == nil {
			return nil
		}
		if err := t.nic.commit(finals[t.nic.name]); err != nil {
			t.nic.log.Warn("the TAP has not got all its settings back", zap.Error(err))
		}
		t.nic.takeCharge()
		return nil
	})
	return p.seat.answer()
}
