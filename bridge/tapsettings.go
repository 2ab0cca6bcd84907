package bridge

import (
	"net"
	"slices"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/parent"
)

// place is what makes the kernel forget a TAP's settings when it changes.
type place struct {
	namespace uint64
	hasIPv6   bool
}

const minIPv6MTU = 1280

// pinMAC undoes a change of address by an untrusted TAP, which a VF would
// have refused.
func (b *Bridge) pinMAC() error {
	if b.config.Trust != TrustOff || b.link.MAC == b.pinnedMAC {
		return nil
	}
	b.log.limited("the TAP's MAC is pinned by --trust off; setting it back", zap.Stringer("asked", net.HardwareAddr(b.link.MAC[:])))
	if err := b.tap.SetMAC(b.pinnedMAC); err != nil {
		return err
	}
	// Reading at once lets the watcher see a second change to the same value.
	return b.readTAP()
}

func (b *Bridge) limitMTU() error {
	if b.uplink == nil {
		return nil
	}
	if b.link.MTU > b.uplink.state.MTU {
		// The parent may have been raised a moment before the TAP.
		state, err := b.uplink.watch.Read()
		if err != nil || state.Gone {
			return err
		}
		b.parentChanged(state)
	}
	limit := b.uplink.state.MTU
	if b.link.MTU <= limit {
		b.applied.mtu = b.link.MTU
		return nil
	}
	if b.applied.mtu == 0 || b.applied.mtu > limit {
		b.applied.mtu = limit
	}
	b.log.limited("the TAP's MTU is above the parent's, which the port cannot carry; setting it back",
		zap.Int("was", b.link.MTU), zap.Int("parent_mtu", limit), zap.Int("mtu", b.applied.mtu))
	if err := b.tap.SetMTU(b.applied.mtu); err != nil {
		return err
	}
	return b.readTAP()
}

// settleInNamespace repeats the settings that the kernel forgets. It does so
// only then, so that in between the user's own choices stand.
func (b *Bridge) settleInNamespace() error {
	now, before := place{b.link.Namespace, b.link.MTU >= minIPv6MTU}, b.applied.place
	if now == before {
		return nil
	}
	if !b.link.Foreign {
		if err := b.tap.Harden(); err != nil {
			return err
		}
	}
	b.applied.place = now
	return nil
}

// mayLoop is true if the TAP has a master, or a device above it may have one:
// a bridge's port makes all below it promiscuous. Such a device joins and
// leaves a bridge without an event for the TAP.
func (b *Bridge) mayLoop() bool {
	return b.uplink != nil && !b.link.Foreign && (b.link.Master != 0 || b.link.Promiscuous)
}

// detectLoop notices a TAP in the parent's own bridge, where each broadcast
// would go round for ever.
func (b *Bridge) detectLoop() error {
	looped := false
	if b.mayLoop() {
		var err error
		if looped, err = b.uplink.netdev.LoopsWith(b.link.Index); err != nil {
			return err
		}
	}
	if b.applied.looped = looped; looped {
		b.log.problem("the TAP is in the same bridge as its parent, which makes a loop; it has no carrier until one of them leaves")
	}
	return nil
}

// warnAboutAddresses says, when the TAP's addresses change, how their traffic
// could end up on the parent.
func (b *Bridge) warnAboutAddresses() {
	if b.uplink == nil || b.link.Foreign {
		b.applied.addresses = nil
		return
	}
	addresses, err := b.tap.Addresses()
	if err != nil || slices.Equal(addresses, b.applied.addresses) {
		return // an error is tried again at the next tick
	}
	warnings, err := b.uplink.netdev.Warnings(parent.Guest{Addresses: addresses, MAC: b.link.MAC, VLAN: b.config.Port.VLAN})
	if err != nil {
		return
	}
	b.applied.addresses = addresses
	for _, warning := range warnings {
		b.log.limited(warning)
	}
}
