package daemon

import (
	"fmt"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/engine"
)

// applicant is a process that asks to take over. files says whether it has sent its kill switch.
type applicant struct {
	conn  *control.Conn
	files int
}

// predecessor is the old process's side of one hand-over.
type predecessor struct {
	*daemon
	successor *partner
	// killSwitch has one file, or none.
	killSwitch []*os.File
	transfers  []*transfer
}

// handOver reports whether the NICs are gone. If not, the daemon goes on as before.
func (d *daemon) handOver(to applicant) (gone bool, err error) {
	p := &predecessor{daemon: d}
	p.killSwitch, _ = to.conn.TakeFiles(to.files) // It can do without.
	p.successor = newPartner(to.conn, patience(d.Patience))
	p.successor.showProgress(d.launcher.engine.StuckFor)
	d.handler.endChanges(p.successor.advance)
	defer func() {
		closeFiles(p.killSwitch...)
		for _, t := range p.transfers {
			if closeFiles(t.files...); !gone && t.nic != nil {
				t.nic.Proceed()
			}
		}
		if !gone {
			d.handler.changes.Unlock()
		}
	}()
	ready, err := p.giveFrames()
	if err != nil {
		p.dismiss(p.takeFramesBack(err))
		return false, nil
	}

	p.seat.stopAnswering()
	final := p.retire()
	if err = p.successor.send(message{Step: stepRetired, Final: final, Workers: p.launcher.engine.Workers()}); err == nil {
		_, err = p.successor.expect(stepCommitted)
	}
	if err != nil {
		err = p.takeBack(err, final, ready.Changed)
		return err != nil, err
	}
	p.systemd.stopNotifying()
	p.successor.say(stepDone) // Hanging up says the same.
	p.successor.close()
	p.seat.leave()
	p.log.Info("handed over to a new process", zap.Int("nics", len(p.transfers)))
	return true, nil
}

// giveFrames returns the successor's word that it has them all.
func (p *predecessor) giveFrames() (ready message, err error) {
	if err := p.offer(); err != nil {
		return ready, err
	}
	if ready, err = p.successor.expect(stepJoined, stepReady); err != nil || ready.Step == stepReady {
		return ready, err
	}
	if err := sharesOf(p.transfers, p.launcher.engine).give(p.successor); err != nil {
		return ready, err
	}
	return p.successor.expect(stepReady)
}

// collectOffers describes each NIC that still runs.
func (p *predecessor) collectOffers() error {
	for _, n := range p.nics.all() {
		p.successor.advance()
		exported, err := n.Offer()
		record := n.entry.get()
		// A NIC may be on its way out. The successor then finds its record.
		if err != nil && record.Served && n.hasEnded(time.Second) {
			continue
		} else if err != nil {
			return fmt.Errorf("offer %q: %w", n.name, err)
		}
		offer := nicOffer{Name: n.name, Record: record, Resumed: n.resumed, State: exported.State, files: exported.Files}
		p.transfers = append(p.transfers, &transfer{nicOffer: offer, nic: n})
	}
	return nil
}

// offer sends all that the successor needs.
func (p *predecessor) offer() error {
	if err := p.collectOffers(); err != nil {
		return err
	}
	files, metricsAddress := p.seat.files()
	process := processOffer{
		Version: handOverVersion, NICs: len(p.transfers), Metrics: metricsAddress, Watchdog: p.systemd.watchdog, PassesFrames: true, Flags: &p.Role.flags,
		Workers: p.launcher.engine.Workers(),
	}
	err := p.successor.send(message{Step: stepProcess, Process: process}, files...)
	for i := 0; err == nil && i < len(p.transfers); i++ {
		err = p.successor.send(message{Step: stepNIC, NIC: p.transfers[i].nicOffer}, p.transfers[i].files...)
	}
	return err
}

// retire has the NICs let go of their TAPs, and returns their last words.
func (p *predecessor) retire() map[string]*engine.Final {
	finals := map[string]*engine.Final{}
	var mu sync.Mutex
	_ = forEach(p.transfers, func(t *transfer) error {
		defer p.successor.advance()
		n := t.nic
		n.handedOver.Store(true)
		n.entry.become(notOurs)
		final, err := n.Retire()
		if err != nil {
			n.log.Warn("not all was released in the hand-over", zap.Error(err))
		}
		mu.Lock()
		defer mu.Unlock()
		finals[n.name] = &final
		return nil
	})
	return finals
}
