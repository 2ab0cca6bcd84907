package uverbs

import (
	"fmt"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// service answers simctl.Client, which documents each call.
type service struct {
	nic.Service
	d *Device
}

func (s service) Counters(none simctl.None, counters *simctl.Counters) error {
	var lost uint64
	s.d.presence.Lock()
	for _, n := range s.d.netdevs {
		lost += n.Lost(s.d.links)
	}
	s.d.presence.Unlock()
	err := s.Service.Counters(none, counters)
	counters.Port.Lost += lost
	return err
}

func (s service) SetSpeed(speed simctl.Speed, _ *simctl.None) error {
	if err := speed.Validate(); err != nil {
		return err
	}
	s.d.presence.Lock()
	defer s.d.presence.Unlock()
	for _, n := range s.d.netdevs {
		if err := n.setSpeed(speed); err != nil {
			return err
		}
	}
	s.Card.Lock()
	defer s.Card.Release()
	s.Card.Config.Speed = speed
	if s.Card.Port().Up {
		s.d.raisePortEvent(eventPortActive)
	}
	return nil
}

func (s service) DeviceFatal(_ simctl.None, _ *simctl.None) error {
	s.Card.Lock()
	defer s.Card.Release()
	s.d.failContexts()
	return nil
}

func (s service) KillFirmware(_ simctl.None, _ *simctl.None) error {
	s.Card.Lock()
	defer s.Card.Release()
	if s.d.node == nil {
		return errNoDevice
	}
	s.d.firmwareDead = true
	s.d.failContexts()
	return nil
}

func (s service) HangCommand(name string, _ *simctl.None) error {
	if !s.d.HasCommand(name) {
		return fmt.Errorf("there is no command %q", name)
	}
	s.Card.Lock()
	defer s.Card.Unlock()
	if s.d.hangs.names == nil {
		s.d.hangs.names = map[string]bool{}
	}
	s.d.hangs.names[name] = true
	return nil
}

func (s service) ReleaseCommands(_ simctl.None, _ *simctl.None) error {
	s.Card.Lock()
	defer s.Card.Unlock()
	s.d.releaseCommands()
	return nil
}

func (s service) RenameDevice(name string, _ *simctl.None) error { return s.d.sysfs.rename(name) }

func (s service) RemoveDevice(_ simctl.None, _ *simctl.None) error { return s.d.removeDevice() }

func (s service) RestoreDevice(number int, _ *simctl.None) error { return s.d.insertDevice(number) }

// Count implements nic.FrontEnd.
func (d *Device) Count(counters *simctl.Counters) {
	// Whoever reads the counters may compare them with sysfs next.
	if d.card.OutOfBuffer != d.shownOutOfBuffer {
		d.showStatistics()
	}
	counters.Hanging, counters.CQsByVector = d.countHanging(), map[int]int{}
	counters.CutAddresses = d.cutAddresses()
	for _, p := range d.processes {
		counters.PinnedBytes += p.pinned
	}
	for _, cl := range d.clients {
		cl.countObjects(&counters.Objects)
		for _, cq := range cl.cqs {
			counters.CQsByVector[cq.vector]++
		}
	}
}

func (cl *client) countObjects(o *simctl.Objects) {
	if cl.uar == nil {
		return
	}
	cl.pruneChannels()
	o.Contexts++
	o.PDs += len(cl.pds)
	o.MRs += len(cl.mrs)
	o.Channels += len(cl.channels)
	o.CQs += len(cl.cqs)
	o.WQs += len(cl.wqs)
	o.Tables += len(cl.tables)
	o.Flows += len(cl.flows)
	o.FlowCounters += len(cl.counters)
	for _, qp := range cl.qps {
		if qp.table != nil {
			o.RSSQPs++
		} else {
			o.RawQPs++
		}
		if qp.selfLoopback() {
			o.SelfLoopbackQPs++
		}
		if qp.tir.Tunnel {
			o.TunnelQPs++
		}
	}
}
