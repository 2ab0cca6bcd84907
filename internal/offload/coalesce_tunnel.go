package offload

// SawUnknownTunnel reports whether the batch has a frame that would be merged if
// Merging had a tunnel on its port.
func (c *Coalescer) SawUnknownTunnel() bool { return c.sawUnknownTunnel }

// addTunnelled goes on with Add for the newest frame, a UDP datagram that is a run
// of its own so far. It returns false if the datagram is for no tunnel.
func (c *Coalescer) addTunnelled(cardVerified bool) bool {
	index, newest := len(c.frames)-1, len(c.runs)-1
	next, r := &c.frames[index], &c.runs[newest]
	kind := c.merging.Tunnels.kindAt(next.frame, &r.layout)
	if kind == 0 {
		c.sawUnknownTunnel = c.sawUnknownTunnel || looksTunnelled(next.frame, &r.layout)
		return false
	}

	for len(c.outers) <= newest {
		c.outers = append(c.outers, layout{})
	}
	slot := c.flows.slot(next.frame, &r.layout)
	outer, inner := &c.outers[newest], &r.layout
	*outer = *inner
	before := slot.run
	slot.run = newest
	if !inner.parseInner(next.frame, outer, kind) || !tunnelChecksumsGood(next.frame, outer, inner, cardVerified) {
		return true
	}
	next.integrity = intact
	if before != noRun && c.continuesTunnel(before, next.frame, outer, inner) && c.extend(&c.runs[before], index, inner) {
		slot.run = before
		c.joined(before)
		return true
	}
	r.inTunnel, r.open, r.longest = true, !endsRun(next.frame, inner), c.merging.longest(outer.ipv6)
	return true
}

// continuesTunnel follows udp_gro_receive: either all frames of a run have an
// outer checksum, or none has.
func (c *Coalescer) continuesTunnel(index int, frame []byte, outer, inner *layout) bool {
	r := &c.runs[index]
	head := c.frames[r.first].frame
	return r.open && r.inTunnel && outer.l4 == c.outers[index].l4 && r.continuedBy(head, frame, outer.payload, inner) &&
		outer.sameThroughPorts(head, frame, 0, r.count) && hasChecksum(head, outer) == hasChecksum(frame, outer)
}

// followsInTunnel checks what Follow leaves open of a frame that matches its run's pattern.
func followsInTunnel(head, frame []byte, place int, outer, inner *layout, cardVerified bool) bool {
	if !outer.idFollows(head, frame, place) || hasChecksum(head, outer) != hasChecksum(frame, outer) {
		return false
	}
	// Sound inner packets of one flow and length all have the same sum, and so the
	// same outer checksum. If the card has checked that, it has checked the inner TCP.
	field := outer.checksumField()
	if cardVerified && hasChecksum(frame, outer) && get16(frame, field) == get16(head, field) {
		return inner.ipChecksumGood(frame)
	}
	return tunnelChecksumsGood(frame, outer, inner, cardVerified)
}
