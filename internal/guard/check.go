package guard

import "encoding/binary"

// Check judges a frame that the tenant sends. checksumAt is where an offload is still to
// write two bytes, or beyond the frame. That may not change what has been judged.
func (r *Rules) Check(port *Port, frame []byte, checksumAt int) Verdict {
	if len(frame) < ethernetLen {
		return Verdict{Reason: Malformed}
	}
	if !r.hasMAC(frame[sourceMAC:]) {
		return Verdict{Reason: ForeignMAC, at: sourceMAC}
	}
	var c check // it is filled in where it lies, since copying fields that were just written stalls the processor
	c.Rules, c.port, c.frame, c.checksumAt = r, port, frame, checksumAt
	c.read(frame)
	for at := etherTypeAt; at < c.Start-2; at += tagLen {
		if !r.MayTag(tagAt(frame, at)) {
			return Verdict{Reason: Tagged, at: int32(at)}
		}
	}
	switch {
	case !r.toSwitch && isForSwitch(frame, c.EtherType):
		return Verdict{Reason: ForSwitch}
	case c.EtherType == etherTypeIPv4:
		return c.ipv4()
	case c.EtherType == etherTypeIPv6:
		return c.ipv6()
	case c.EtherType == etherTypeARP:
		return c.arp()
	case isTag(c.EtherType), c.EtherType < firstEtherType && hidesInSNAP(frame[c.Start:]):
		return Verdict{Reason: Malformed}
	case c.EtherType < firstEtherType:
		return c.passAfter(c.Start + snapLen)
	}
	return c.passAfter(c.Start)
}

// CheckReceived judges the tags of a frame for the tenant, from an offset on. A tag that
// holds only a priority is of the untagged network.
func (r *Rules) CheckReceived(frame []byte, at int) Verdict {
	for ; r.strict && at+tagLen <= len(frame) && isTag(get16(frame, at)); at += tagLen {
		if id := tagAt(frame, at); id != 0 && !r.MayTag(id) {
			return Verdict{Reason: Tagged, at: int32(at)}
		}
	}
	return Verdict{}
}

// check is the judging of one frame.
type check struct {
	*Rules
	Tags
	port       *Port
	frame      []byte
	checksumAt int
}

// passAfter passes a frame that has been judged by its bytes before an offset.
func (c *check) passAfter(judged int) Verdict {
	if c.checksumAt < judged {
		return Verdict{Reason: Rewritten}
	}
	return Verdict{}
}

// mayUse judges an address that the frame gives as its sender's.
//
// A tagged frame is also held to the tenant's untagged network, which a switch takes its
// native VLAN for. Only a router carries that network's addresses into others.
func (c *check) mayUse(a address, at int) Verdict {
	rights, holder := c.rights.get(0, a), Nobody
	if rights&named != 0 {
		return Verdict{}
	}
	if c.Count == 0 || !c.router {
		if holder = c.port.holder(c.vlan, a); holder != Host && rights&owned != 0 {
			holder = Nobody
		}
	}
	for tag := etherTypeAt; tag < c.Start-2 && holder == Nobody; tag += tagLen {
		if id := tagAt(c.frame, tag); id != 0 {
			if holder = c.port.holder(id, a); holder == Sibling && c.rights.get(id, a)&owned != 0 {
				holder = Nobody
			}
		}
	}
	unlisted := c.bound && c.Count == 0 && rights&given == 0 && a.is4() && !c.prefixes.contains(a)
	if holder == Nobody && !unlisted {
		return Verdict{}
	}
	return Verdict{Reason: ForeignAddress, holder: holder, at: int32(at), ipv6: c.EtherType == etherTypeIPv6}
}

func (c *check) arp() Verdict {
	arp := c.frame[c.Start:]
	if len(arp) < arpLen || binary.BigEndian.Uint32(arp[arpProtocol:]) != arpForIPv4 {
		return Verdict{Reason: Malformed}
	}
	if !c.hasMAC(arp[arpSenderMAC:]) {
		return Verdict{Reason: ForeignMAC, at: int32(c.Start + arpSenderMAC)}
	}
	if sender := ipv4At(arp[arpSender:]); sender.low != mapped { // a probe has none
		if v := c.mayUse(sender, c.Start+arpSender); v.Refused() {
			return v
		}
	}
	return c.passAfter(c.Start + arpLen)
}

// packetEnd is where a packet of a length ends. What follows is padding, and must not be
// taken for a header. A large frame that is still to be cut may give no length.
func (c *check) packetEnd(from, length int) int {
	if length == 0 {
		return len(c.frame)
	}
	return from + length
}

func (c *check) ipv4() Verdict {
	ip := c.frame[c.Start:]
	if len(ip) < ipv4Len || ip[0]>>4 != 4 {
		return Verdict{Reason: Malformed}
	}
	upper, end := c.Start+int(ip[0]&0x0f)*4, c.packetEnd(c.Start, int(get16(ip, ipv4TotalLen)))
	if upper < c.Start+ipv4Len || upper > end || end > len(c.frame) {
		return Verdict{Reason: Malformed}
	}
	// A later fragment starts 8 bytes in at the least, so it cannot replace a port or a type.
	protocol, first := ip[ipv4Protocol], get16(ip, ipv4Fragment)&ipv4OffsetMask == 0
	judged, mayLackSource := upper, protocol == protoIGMP
	switch {
	case !first || protocol != protoUDP && protocol != protoICMP:
	case upper+unit > end:
		return Verdict{Reason: Malformed}
	case protocol == protoUDP:
		judged, mayLackSource = upper+portsLen, get16(c.frame, upper+udpDestination) == dhcpServerPort
		if c.servesDHCP(upper, dhcpServerPort, dhcpClientPort) {
			return Verdict{Reason: DHCPServer}
		}
	default:
		judged = upper + icmpChecksum
		if kind := c.frame[upper]; !c.router && (kind == icmpRedirect || kind == icmpRouterAdvertisement) {
			return Verdict{Reason: Router}
		}
	}
	source := ipv4At(ip[ipv4Source:])
	switch {
	case source.low != mapped:
		if v := c.mayUse(source, c.Start+ipv4Source); v.Refused() {
			return v
		}
	case !mayLackSource && c.rights.get(0, source)&named == 0:
		return Verdict{Reason: ForeignAddress, at: int32(c.Start + ipv4Source)}
	}
	return c.passAfter(judged)
}

// servesDHCP is true of a datagram to a client, and of one between a server and a relay.
func (c *check) servesDHCP(udp int, server, client uint16) bool {
	to := get16(c.frame, udp+udpDestination)
	return !c.dhcpServer && (to == client || to == server && get16(c.frame, udp) == server)
}

func (c *check) ipv6() Verdict {
	ip := c.frame[c.Start:]
	if len(ip) < ipv6Len || ip[0]>>4 != 6 {
		return Verdict{Reason: Malformed}
	}
	end := c.packetEnd(c.Start+ipv6Len, int(get16(ip, ipv6PayloadLen)))
	if end > len(c.frame) {
		return Verdict{Reason: Malformed}
	}
	if v := c.upperLayer(ip[ipv6NextHeader], c.Start+ipv6Len, end); v.Refused() {
		return v
	}
	return c.mayUse(ipv6At(ip[ipv6Source:]), c.Start+ipv6Source)
}

// upperLayer looks through IPv6's extension headers. They must all be in the first
// fragment, with the header behind them (RFC 7112).
func (c *check) upperLayer(next byte, at, end int) Verdict {
	fragmented := false
	for range maxExtensions {
		extends := countsInUnits[next] || next == protoFragment || next == protoAH
		if !extends && next != protoUDP && next != protoICMPv6 {
			if at > end {
				break
			}
			return c.passAfter(at)
		}
		if at+unit > end {
			break
		}
		length := (int(c.frame[at+1]) + 1) * unit
		switch next {
		case protoUDP:
			if c.servesDHCP(at, dhcpv6ServerPort, dhcpv6ClientPort) {
				return Verdict{Reason: DHCPServer}
			}
			return c.passAfter(at + portsLen)
		case protoICMPv6:
			return c.icmpv6(at, end, fragmented)
		case protoAH: // RFC 4302, 2.2
			length = (int(c.frame[at+1]) + 2) * 4
		case protoFragment:
			if get16(c.frame, at+2)&ipv6OffsetMask != 0 {
				return c.passAfter(at + unit)
			}
			length, fragmented = unit, true
		}
		next, at = c.frame[at], at+length
	}
	return Verdict{Reason: Malformed}
}

func (c *check) icmpv6(at, end int, fragmented bool) Verdict {
	kind := c.frame[at]
	switch {
	case !isND(kind):
		return c.passAfter(at + icmpChecksum)
	case !c.router && (kind == ndRouterAdvertisement || kind == ndRedirect):
		return Verdict{Reason: Router}
	case fragmented, at+ndLen[kind-ndRouterSolicitation] > end: // RFC 6980
		return Verdict{Reason: Malformed}
	}
	for option := at + ndLen[kind-ndRouterSolicitation]; option < end; option += int(c.frame[option+1]) * unit {
		if option+unit > end || c.frame[option+1] == 0 {
			return Verdict{Reason: Malformed}
		}
		// A redirect names the MAC of the better router.
		namesOwnMAC := c.frame[option] == optionSourceMAC || c.frame[option] == optionTargetMAC && kind != ndRedirect
		if namesOwnMAC && !c.hasMAC(c.frame[option+optionMAC:]) {
			return Verdict{Reason: ForeignMAC, at: int32(option + optionMAC)}
		}
	}
	// The source is judged next, and mostly is the target too.
	if kind == ndAdvertisement && ipv6At(c.frame[at+ndTarget:]) != ipv6At(c.frame[c.Start+ipv6Source:]) {
		if v := c.mayUse(ipv6At(c.frame[at+ndTarget:]), at+ndTarget); v.Refused() {
			return v
		}
	}
	if c.checksumAt == at+icmpChecksum {
		return Verdict{}
	}
	return c.passAfter(end)
}
