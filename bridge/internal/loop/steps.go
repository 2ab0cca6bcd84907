package loop

import (
	"errors"
	"net"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/internal/setting"
	"github.com/rdmatap/rdmatap/mlx5"
)

// world implements policy.World: it shows a NIC to package policy, and carries out
// the steps that are decided there.
type world struct{ *NIC }

func (w world) Observe() policy.Observation {
	p := w.port
	return policy.Observation{
		TAP: w.link, TAPErr: w.linkErr, Looped: w.looped, Carrier: w.carrier, MTU: w.mtu,
		TAPQueues: w.tap.Descriptors(), Steered: w.tap.Steered(), Guests: w.above.guests, Elsewhere: w.above.elsewhere,
		Attached: p.state == portAttached, Parent: p.parentLink, Linked: p.linked(),
		Queues: w.observeQueues(), Installed: w.installed, RulesInDoubt: w.rulesInDoubt, Claimed: w.claimed, Refused: w.refused,
	}
}

func (w world) Decided(plan *policy.Plan) {
	w.mtu, w.maxFrame = plan.MTU, plan.MaxFrame
	w.configurePump()
}

// SetMAC undoes a change of address by an untrusted TAP, which a VF would have refused.
func (w world) SetMAC(mac mlx5.MAC) error {
	why := setting.Cure(errors.New("the TAP's MAC is pinned, since the TAP is not trusted; setting it back"), setting.Trust, "off")
	w.log.Warn(w.log.Describe(why), zap.Stringer("asked", net.HardwareAddr(w.link.MAC[:])))
	if err := w.tap.SetMAC(mac); err != nil {
		return err
	}
	return w.readTAP()
}

func (w world) SetMTU(mtu int) error {
	if limit := w.port.parentLink.MTU; w.link.MTU > limit {
		w.log.Warn("the TAP's MTU is above the parent's, which the port cannot carry; setting it back",
			zap.Int("was", w.link.MTU), zap.Int("parent_mtu", limit), zap.Int("mtu", mtu))
	}
	if err := w.tap.SetMTU(mtu); err != nil {
		return err
	}
	w.mtu, w.link.MTU = w.mtu.Set(mtu), mtu
	return w.readTAP()
}

func (w world) SetQueueLength() error {
	w.log.Warn("with a txqueuelen of 0 a TAP drops all that it sends; setting it back")
	if err := w.tap.RestoreQueueLength(); err != nil {
		return err
	}
	return w.readTAP()
}

func (w world) NewQueues(maxFrame int, filter mlx5.Filter) error {
	err := w.repairQueues(maxFrame, filter)
	// New queues may be in a new device context, whose link has not been queried.
	return errors.Join(err, w.port.queryLink())
}

func (w world) Claim(mac mlx5.MAC) {
	if err := w.claim(mac); err != nil {
		w.refused[mac] = err
	}
}

func (w world) Steer(filter mlx5.Filter) error { return w.steer(filter) }

func (w world) Release(mac mlx5.MAC) error { return w.release(mac) }

func (w world) SetCarrier(on bool) error {
	if err := w.tap.SetCarrier(on); err != nil {
		return err
	}
	if on == w.carrier {
		return nil
	}
	w.carrier = on
	if on && w.link.Up {
		w.announce()
	}
	w.log.Carrier(on, w.port.link.Mbps)
	// If this reading fails, the link event causes another.
	_ = w.readTAP()
	return nil
}

// announce tells the neighbours where the TAP's addresses are. Without that they only learn it later.
func (n *NIC) announce() {
	if err := n.tap.Announce(); err != nil {
		n.log.Warn("cannot announce the TAP's addresses", zap.Error(err))
	}
}
