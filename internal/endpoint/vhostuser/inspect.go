package vhostuser

import "time"

const (
	// A guest's frames wait for carrier for carrierPatience, and are then discarded every discardGap.
	carrierPatience = time.Second
	discardGap      = 20 * time.Millisecond
	// blankPatience is how long a driver may take to fill a ring that it has started.
	blankPatience = time.Second
)

// inspectRings acts on what the workers have found, and looks for memory that only seems shared.
func (d *Device) inspectRings(next *deadline) {
	s := d.session
	if err := s.collectFaults(); err != nil {
		d.hangUp(err)
		return
	}
	receive := d.receiving()
	if len(receive) == 0 || s.sawDriver {
		s.blankSince = time.Time{}
		return
	}
	if s.sawDriver = !receive[0].isBlank(); s.sawDriver {
		s.blankSince = time.Time{}
		return
	} else if s.blankSince.IsZero() {
		s.blankSince = time.Now()
	}
	next.within(blankPatience)
}

// discardWithoutCarrier does as the kernel does for a TAP. A guest would take a ring that stands still for a fault.
func (d *Device) discardWithoutCarrier(next *deadline) {
	dark := d.withoutCarrierFor()
	if dark < 0 {
		return
	}
	if dark >= carrierPatience {
		d.discarded.Add(uint64(d.discardSent()))
	}
	next.within(max(carrierPatience-dark, discardGap))
}
