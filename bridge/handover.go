package bridge

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// offerVersion changes only if a field changes its meaning. New fields need no new version.
const offerVersion = 1

// offer is what a NIC tells the one that takes over its TAP. The next release reads it too.
type offer struct {
	Version int        `json:"version"`
	NIC     offeredNIC `json:"nic"`
	Stats   nic.Stats  `json:"stats"`
}

type offeredNIC struct {
	// TAP is the endpoint's exported state.
	TAP []byte `json:"tap"`
	nic.Applied
	Carrier bool `json:"carrier"`
	// Since ranks it for a place in the address list.
	Since time.Time `json:"since,omitzero"`
	learned
}

// learned is what a NIC knows of its TAP's MACs, in part from its frames.
type learned struct {
	// ParentIndex is the interface on which the addresses in Claimed are held.
	ParentIndex int            `json:"parent_index"`
	Claimed     []mlx5.MAC     `json:"claimed"`
	Guests      []policy.Guest `json:"guests,omitempty"`
	Elsewhere   []mlx5.MAC     `json:"elsewhere,omitempty"`
	// Said is nil unless its guard has listened to the TAP's user.
	Said pump.Said `json:"said,omitzero"`
}

func (b *Bridge) learned() learned {
	l := learned{ParentIndex: b.port.location.Index, Claimed: slices.Clone(b.macs.claimed), Guests: b.link.guests, Elsewhere: b.link.elsewhere}
	if b.tenant.level == nic.GuardOn {
		l.Said = b.tenant.said.Said()
	}
	return l
}

func (b *Bridge) learn(from learned) {
	b.link.guests, b.link.elsewhere, b.link.speakers = from.Guests, from.Elsewhere, nil
	if from.ParentIndex == b.port.location.Index {
		b.macs.inherited = from.Claimed
	}
	b.tenant.said.Merge(from.Said)
	b.tenant.mayHaveMissed = from.Said == nil
}

func readOffer(state []byte) (*offer, error) {
	o := new(offer)
	if err := json.Unmarshal(state, o); err != nil {
		return nil, fmt.Errorf("read the offer: %w", err)
	}
	if o.Version != offerVersion {
		return nil, fmt.Errorf("the offer has version %d, and this release reads version %d: stop the old process first", o.Version, offerVersion)
	}
	return o, nil
}

// Offer implements [engine.NIC].
func (h hosted) Offer() (*endpoint.Exported, error) {
	if err := h.frontEnd.freeze(); err != nil {
		return nil, err
	}
	o, exported := offer{Version: offerVersion, Stats: h.Stats()}, new(endpoint.Exported)
	err := h.call(func() (err error) {
		if h.phase == joining {
			return errors.New("the NIC is still being taken over from another process")
		}
		o.NIC = offeredNIC{Applied: h.link.given.Applied, Carrier: h.link.given.Carrier, Since: h.macs.since, learned: h.learned()}
		o.NIC.TAP, exported.Files, err = h.endpoint.Export()
		return err
	})
	if err != nil {
		h.Proceed()
		return nil, err
	}
	exported.State, _ = json.Marshal(o) // it is plain data
	return exported, nil
}

// Proceed implements [engine.NIC].
func (h hosted) Proceed() { h.frontEnd.thaw() }

// inherit takes on the predecessor's state, and leaves it the frames.
func (a *assembly) inherit(from *offeredNIC) {
	l, shared := a.link, &a.port.queues.multicast
	a.queues.aside, a.macs.aside, shared.aside = true, true, shared.aside || shared.set == nil
	a.macs.since = cmp.Or(from.Since, a.macs.since)
	l.given.Carrier, l.given.Offload = from.Carrier, a.endpoint.Facts().Checksum
	if failed := a.Failed; failed != nil { // What that has set is not the user's choice.
		if mac, _ := failed.OwnMAC(); mac == l.MAC {
			l.given.MAC = mac
		}
		if failed.MTU == l.MTU {
			l.askedMTU = from.Wanted
		}
		a.addresses.given.Store(failed)
	}
	a.learn(from.learned)
}

// join has the NIC run beside its predecessor.
func (a *assembly) join() error {
	change, err := a.addresses.plan(a.wanted, nil, a.link.Up)
	switch {
	case a.Failed != nil: // These were the NIC's addresses a moment ago.
		a.cleared, err = change, nil
	case err == nil && a.wanted.VLAN == a.Former.VLAN:
		// The predecessor moves the frames of the probe. On another VLAN that has to wait for the commit.
		a.cleared, err = change, a.addresses.probe(change)
	}
	if err != nil {
		return err
	}
	if err := a.apply(a.wanted, nil, func() { a.phase = joining }); err != nil {
		return err
	}
	a.counters.carry(a.offer.Stats)
	return nil
}

// Retire implements [engine.NIC].
func (h hosted) Retire() (engine.Final, error) {
	h.end(replaced)
	err := h.wait()
	return engine.Final{Stats: h.Stats(), MTU: h.Applied().MTU}, err
}

// Commit implements [engine.NIC].
func (h hosted) Commit(final *engine.Final) error {
	h.changing.Lock()
	defer h.changing.Unlock()
	var spec nic.Spec
	err := h.call(func() error {
		if spec = h.spec; h.phase != joining {
			return errors.New("the NIC is not taking over from another")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if final != nil {
		h.counters.carry(final.Stats)
	}
	return h.apply(spec, nil, func() {
		h.phase, h.fate, h.macs.inherited = running, endpoint.EndsUnlessPersistent, nil
		// A hand-over undoes a persistence that it is not asked for, unless the TAP is the user's.
		h.link.keep = h.link.keep && (spec.Persist || !h.endpoint.Facts().Ours)
		// The predecessor may have lowered the MTU since its offer.
		if final != nil && final.Wanted != 0 {
			h.link.given.MTU = final.MTU
		}
		h.link.shared = true // with the predecessor, until now
	})
}
