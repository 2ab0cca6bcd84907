package bridge

import (
	"errors"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// link owns a NIC's TAP as an interface: what has been read of it, and what it has been given.
type link struct {
	tap endpoint.Link
	log *eventlog.Log
	// detail is how closely the TAP is followed.
	detail netlinkwatch.Detail
	// touched is set when someone may have changed the TAP, even if its state reads the same.
	touched atomic.Bool

	// State is the last good reading, and staleErr is set while that may be out of date.
	netlinkwatch.State
	staleErr error
	offloads endpoint.Features
	above
	// shared says that another process had a queue of the TAP in the latest round.
	shared bool

	given policy.Given
	// askedMTU is one that the next round in charge is to give.
	askedMTU int
	// arriving is set for a TAP that awaits its move, until it has been seen up.
	arriving bool
	// speed is nil before it has been given.
	speed *int
	// keep says that the TAP is to outlive the NIC. persistent is what it was last given,
	// which it may also be for the sake of its macvtaps.
	keep, persistent bool
}

// detail says how closely a TAP is followed. An untrusted TAP's address lists are
// ignored, and so are not read, unless it is allowed a MAC.
func detail(s nic.Spec) netlinkwatch.Detail {
	if s.Trust == nic.TrustOff && len(s.Allowed().MACs) == 0 {
		return netlinkwatch.Settings
	}
	return netlinkwatch.Everything
}

// record stores a reading. It fails only if the TAP is gone.
func (l *link) record(state netlinkwatch.State, stale error) error {
	if state.Gone {
		return endpoint.ErrGone
	}
	if !state.Same(l.State) {
		logLink(l.log, "the TAP changed", state)
	}
	l.State, l.staleErr = state, stale
	return nil
}

// read reads the TAP now, rather than wait for its event.
func (l *link) read() error {
	state, err := l.tap.Read()
	if err != nil {
		return err
	}
	return l.record(state, nil)
}

// setMAC gives the TAP the NIC's own address. If it has had that before, this undoes a
// change by an untrusted TAP, which a VF would have refused.
func (l *link) setMAC(mac mlx5.MAC) error {
	if l.given.MAC == mac {
		why := nic.Cure(errors.New("the TAP's MAC is pinned, since the TAP is not trusted; setting it back"), nic.KeyTrust, "off")
		l.log.Warn(l.log.Describe(why), zap.String("asked", nic.MACString(l.MAC)))
	}
	// Setting the address that an adopted TAP has would flush its neighbours.
	if l.MAC != mac || l.tap.Facts().Created {
		if err := l.tap.SetMAC(mac); err != nil {
			return err
		}
	}
	l.given.MAC, l.MAC = mac, mac
	return l.readIfSetUp()
}

// readIfSetUp spares a TAP that is being set up a reading after each step.
func (l *link) readIfSetUp() error {
	if !l.given.SetUp {
		return nil
	}
	return l.read()
}

func (l *link) setMTU(mtu, limit int) error {
	if l.MTU > limit && l.given.SetUp {
		l.log.Warn("the TAP's MTU is above the parent's, which the port cannot carry; setting it back",
			zap.Int("was", l.MTU), zap.Int("parent_mtu", limit), zap.Int("mtu", mtu))
	}
	if err := l.tap.SetMTU(mtu); err != nil {
		return err
	}
	l.given.Imposed, l.MTU = mtu, mtu
	return l.readIfSetUp()
}

// restore gives the TAP the MAC and the MTU of an earlier reading.
func (l *link) restore(to netlinkwatch.State) (err error) {
	if l.MAC != to.MAC {
		err = l.tap.SetMAC(to.MAC)
	}
	if l.MTU != to.MTU {
		err = errors.Join(err, l.tap.SetMTU(to.MTU))
	}
	return err
}

func (l *link) setOffload(on bool) error {
	err := l.tap.SetOffload(on)
	if err == nil {
		l.given.Offload = on
	}
	return err
}

func (l *link) setQueueLength() error {
	l.log.Warn("with a txqueuelen of 0 a TAP drops all that it sends; setting it back")
	if err := l.tap.RestoreQueueLength(); err != nil {
		return err
	}
	return l.read()
}

func (l *link) setUp() error {
	if err := l.harden(); err != nil {
		return err
	}
	if !l.arriving {
		if err := l.tap.SetUp(); err != nil {
			return err
		}
	}
	l.given.SetUp = true
	return l.read()
}

// harden sets the sysctls again that the kernel resets when a TAP moves.
func (l *link) harden() error {
	if l.Foreign {
		return nil
	}
	err := l.tap.Harden()
	if err != nil {
		l.touched.Store(true) // the next round tries again
	}
	return err
}

// maintain sees to the settings that a reading does not show. The speed is only displayed,
// so a failure of that is logged and not retried.
func (l *link) maintain(mbps int, touched bool) (err error) {
	if l.speed == nil || *l.speed != mbps {
		l.speed = &mbps
		if err := l.tap.SetSpeed(uint32(mbps)); err != nil {
			l.log.Warn("cannot show the port's speed on the TAP", zap.Error(err))
		}
	}
	if touched {
		err = l.harden()
	}
	// What another program may have changed is set again, while that has a queue and once more.
	wasShared := l.shared
	l.shared = l.AttachedQueues > l.tap.Facts().Descriptors
	inDoubt := l.shared || wasShared
	if inDoubt {
		err = errors.Join(err, l.tap.Reclaim())
	}
	// The kernel would delete its macvtaps with a TAP, and a running guest cannot be given new ones.
	if wanted := l.keep || l.hasMacvtap(); wanted != l.persistent || inDoubt {
		if persistErr := l.tap.SetPersist(wanted); persistErr != nil {
			return errors.Join(err, persistErr)
		}
		l.persistent = wanted
	}
	return err
}

func (l *link) readOffloads() {
	if offloads, err := l.tap.OffloadsInUse(); err == nil { // else the last good reading serves
		l.offloads = offloads
	}
}

func logLink(log *eventlog.Log, message string, s netlinkwatch.State) {
	log.Debug(message, func() []zap.Field {
		return []zap.Field{
			zap.String("link", s.Name), zap.String("mac", nic.MACString(s.MAC)), zap.Int("mtu", s.MTU),
			zap.Bool("up", s.Up), zap.Bool("carrier", s.Carrier), zap.Bool("promiscuous", s.Promiscuous),
			zap.Int("extra_macs", len(s.Unicast)), zap.Uint64("namespace", s.Namespace),
		}
	})
}
