package offload

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// cardPacket is what a card's parser finds at an IP header.
type cardPacket struct {
	ip, l4, payload, checksum int
	ipv6, udp                 bool
}

// parseAsCard goes by the EtherType before ip. It refuses a packet unless its lengths are the frame's.
func parseAsCard(frame []byte, ip int) (p cardPacket, err error) {
	p = cardPacket{ip: ip, l4: ip + int(frame[ip]&0x0f)*4, ipv6: get16(frame, ip-2) == 0x86dd}
	next, end := frame[ip+9], ip+int(get16(frame, ip+2))
	if p.ipv6 {
		p.l4, next, end = ip+40, frame[ip+6], ip+40+int(get16(frame, ip+4))
	}
	switch {
	case !p.ipv6 && get16(frame, ip-2) != 0x0800, p.ipv6 != (frame[ip]>>4 == 6), next != 6 && next != 17:
		return p, fmt.Errorf("no TCP or UDP in IP at %d", ip)
	case end != len(frame), next == 17 && p.l4+int(get16(frame, p.l4+4)) != end:
		return p, fmt.Errorf("the lengths at %d are not those of one segment", ip)
	case next == 17:
		p.payload, p.checksum, p.udp = p.l4+8, p.l4+6, true
	default:
		p.payload, p.checksum = p.l4+int(frame[p.l4+12]>>4)*4, p.l4+16
	}
	return p, nil
}

func (p cardPacket) renewIP(frame []byte, number int) {
	if !p.ipv6 {
		put16(frame, p.ip+4, get16(frame, p.ip+4)+uint16(number))
		put16(frame, p.ip+10, 0)
		put16(frame, p.ip+10, ^naiveSum(frame[p.ip:p.l4]))
	}
}

// pseudoHeader is what some cards sum themselves, and others expect in the checksum field.
func (p cardPacket) pseudoHeader(frame []byte) []byte {
	addresses, protocol, length := frame[p.ip+12:p.ip+20], byte(6), len(frame)-p.l4
	if p.ipv6 {
		addresses = frame[p.ip+8 : p.ip+40]
	}
	if p.udp {
		protocol = 17
	}
	return slices.Concat(addresses, []byte{0, protocol, byte(length >> 8), byte(length)})
}

// isPartial reports whether a send is in a tunnel, or asks for LSO of UDP.
func isPartial(send Send) bool {
	if send.InnerIP != 0 || send.MSS == 0 {
		return send.InnerIP != 0
	}
	ip := send.Header[linkHeaderLen(send.Header):]
	return ip[0]>>4 == 4 && ip[9] == 17 || ip[0]>>4 == 6 && ip[6] == 17
}

// parseSendAsCard finds a tunnel's inner packet by the UDP port, and refuses offsets that disagree.
func parseSendAsCard(frame []byte, innerIP int) (outer, inner cardPacket, err error) {
	outer, err = parseAsCard(frame, linkHeaderLen(frame))
	if err != nil || innerIP == 0 {
		return outer, outer, err
	}
	start := outer.payload + 8
	if get16(frame, outer.l4+2) == 6081 {
		start += 4 * int(frame[outer.payload]&0x3f)
	}
	if !outer.udp || start+linkHeaderLen(frame[start:]) != innerIP {
		return outer, inner, fmt.Errorf("the tunnel's packet is not at %d", innerIP)
	}
	inner, err = parseAsCard(frame, innerIP)
	return outer, inner, err
}

// transmitPartial is transmit for such a send. It renews no length and no outer UDP checksum.
func transmitPartial(card Card, send Send) (wire [][]byte, err error) {
	size := len(send.Payload)
	if send.MSS != 0 {
		size = int(send.MSS)
	}
	count := len(send.Payload) / size
	outer, inner, err := parseSendAsCard(slices.Concat(send.Header, send.Payload[:size]), int(send.InnerIP))
	switch {
	case err != nil:
		return nil, err
	case !card.Checksum || !send.Checksum || send.InnerIP != 0 && !card.Tunnels || outer.ip > 18 || inner.payload > card.MaxLSOHeader:
		return nil, fmt.Errorf("a request beyond %+v", card)
	case send.MSS == 0:
	case count < 2 || count*size != len(send.Payload) || inner.payload != len(send.Header) || inner.payload+size < 60:
		return nil, errors.New("LSO needs exactly the headers, and whole segments that need no padding")
	case inner.udp && !card.UDP || len(send.Payload) > card.MaxLSOPayload:
		return nil, fmt.Errorf("LSO request beyond %+v", card)
	case !inner.udp && send.Header[inner.l4+13]&(tcpCWR|tcpSYN|tcpRST|tcpURG) != 0:
		return nil, errors.New("LSO is for plain TCP")
	}
	for i := range count {
		frame := slices.Concat(send.Header, send.Payload[i*size:][:size])
		inner.renewIP(frame, i)
		if outer != inner {
			outer.renewIP(frame, i)
		}
		if !inner.udp {
			put32(frame, inner.l4+4, get32(frame, inner.l4+4)+uint32(i*size))
			if i < count-1 {
				frame[inner.l4+13] &^= tcpFIN | tcpPSH
			}
		}
		if get16(frame, inner.checksum) != naiveSum(inner.pseudoHeader(frame)) {
			return nil, errors.New("the seed is not that of one segment")
		}
		checksum := ^naiveSum(frame[inner.l4:])
		if checksum == 0 && inner.udp {
			checksum = 0xffff
		}
		put16(frame, inner.checksum, checksum)
		wire = append(wire, frame)
	}
	return wire, nil
}

// wantAsInSoftware checks that the card's part changes nothing on the wire. In a single frame
// it may mend the outer IP checksum, and write a TCP checksum of zero in its other form.
func wantAsInSoftware(t failer, card Card, h VirtioHeader, frame []byte) {
	t.Helper()
	s, frame := NewSegmenter(card), slices.Clone(frame)
	want, _ := toWire(t, noOffloads, h, frame)
	s.Start(h, frame, largestMTU)
	var got [][]byte
	for _, send := range drain(t, s, frame) {
		frames := [][]byte{slices.Concat(send.Header, send.Payload)}
		if send.Checksum {
			var err error
			if frames, err = transmitPartial(card, send); err != nil {
				t.Fatalf("the card refuses a send: %v", err)
			}
		}
		got = append(got, frames...)
	}
	if len(want) == 1 && s.cardChecksum {
		must(parseAsCard(want[0], linkHeaderLen(want[0]))).renewIP(want[0], 0)
		if at := h.ChecksumField(); get16(got[0], at) == 0 && s.layout.proto == protoTCP {
			put16(got[0], at, 0xffff)
		}
	}
	wantFrames(t, got, want)
}

// fromSocket is fromTAP, but with an mss of 0 it is a single frame, whose outer checksum is final.
func (p tunnelSpec) fromSocket(mss int) (VirtioHeader, []byte) {
	if mss != 0 {
		return p.fromTAP(mss)
	}
	h, inner := p.inner.fromTAP(0)
	frame := p.frame()
	wrapping := len(frame) - len(inner)
	h.SetChecksumStart(h.ChecksumStart() + uint16(wrapping))
	return h, slices.Concat(frame[:wrapping], inner)
}

func TestWhatOfATunnelIsLeftToTheCard(t *testing.T) {
	lso, checksums, nothing := work{1, true, true}, work{3, false, true}, work{3, false, false}
	vxlan := func(outer, inner spec) tunnelSpec {
		return tunnelSpec{outer: outer, inner: inner, kind: VXLAN}.onItsPort()
	}
	geneve := func(words int) tunnelSpec { return tunnelSpec{kind: Geneve, optionWords: words}.onItsPort() }
	plain, tagged, twoTags, noUDP := vxlan(spec{}, spec{}), spec{vlans: []uint16{1}}, spec{vlans: []uint16{1, 2}}, fullCard
	noUDP.UDP = false
	for name, tc := range map[string]struct {
		card Card
		p    tunnelSpec
		mss  int
		want work
	}{
		"VXLAN":                  {fullCard, plain, 1000, lso},
		"a tail":                 {fullCard, vxlan(spec{}, spec{flags: tcpFIN | tcpPSH}), 700, work{2, true, true}},
		"FIN and PSH":            {fullCard, vxlan(spec{}, spec{flags: tcpFIN | tcpPSH}), 1000, lso},
		"IPv6":                   {fullCard, vxlan(spec{ipv6: true}, spec{ipv6: true}), 1000, lso},
		"a tag on each":          {fullCard, vxlan(tagged, tagged), 1000, lso},
		"inner IPv4 options":     {fullCard, vxlan(spec{}, spec{ipOptions: 10}), 1000, lso},
		"UDP":                    {fullCard, vxlan(spec{}, spec{udp: true}), 1000, lso},
		"VXLAN on another port":  {fullCard, tunnelSpec{kind: VXLAN, noChecksum: true}, 1000, lso},
		"192 bytes of headers":   {fullCard, geneve(22), 1000, lso},
		"the least MSS":          {fullCard, plain, 8, lso},
		"one frame":              {fullCard, geneve(2), 0, work{1, false, true}},
		"one whole segment":      {fullCard, plain, 2000, work{2, false, true}},
		"a smaller MSS":          {fullCard, plain, 6, work{500, false, true}},
		"CWR":                    {fullCard, vxlan(spec{}, spec{flags: tcpCWR}), 1000, checksums},
		"no LSO for UDP":         {noUDP, vxlan(spec{}, spec{udp: true}), 1000, checksums},
		"no parser":              {tcpCard, plain, 1000, nothing},
		"196 bytes of headers":   {fullCard, geneve(23), 1000, nothing},
		"Geneve on another port": {fullCard, tunnelSpec{kind: Geneve}, 1000, nothing},
		"VXLAN on Geneve's port": {fullCard, tunnelSpec{kind: VXLAN, outer: spec{dstPort: 6081}}, 1000, nothing},
		"two outer tags":         {fullCard, vxlan(twoTags, spec{}), 1000, nothing},
		"two inner tags":         {fullCard, vxlan(spec{}, twoTags), 1000, nothing},
		"outer IPv4 options":     {fullCard, vxlan(spec{ipOptions: 1}, spec{}), 1000, nothing},
		"outer extension header": {fullCard, vxlan(spec{ipv6: true, ipOptions: 1}, spec{}), 1000, nothing},
		"inner extension header": {fullCard, vxlan(spec{}, spec{ipv6: true, ipOptions: 1}), 1000, nothing},
		"inner source route":     {fullCard, vxlan(spec{}, spec{routed: true}), 1000, nothing},
		"one frame, no parser":   {tcpCard, plain, 0, work{1, false, false}},
		"one frame, long header": {fullCard, geneve(23), 0, work{1, false, false}},
	} {
		t.Run(name, func(t *testing.T) {
			tc.p.inner = tc.p.inner.with(3000)
			h, frame := tc.p.fromSocket(tc.mss)
			wire, sends := toWire(t, tc.card, h, frame)
			wantFrames(t, wire, tc.p.split(tc.mss))
			if got := (work{len(sends), sends[0].MSS != 0, sends[0].Checksum}); got != tc.want {
				t.Errorf("got %+v, want %+v", got, tc.want)
			}
		})
	}
}

func TestDatagramsThatNeedPaddingAreCutInSoftware(t *testing.T) {
	for mss, want := range map[int]bool{17: false, 18: true} {
		h, frame := spec{udp: true}.with(100).fromTAP(mss)
		if _, sends := toWire(t, fullCard, h, frame); (sends[0].MSS != 0) != want {
			t.Errorf("frames of %d bytes: want LSO to be %v", 42+mss, want)
		}
	}
}

// The tunnel's own headers put a packet in one place, and the sender names another behind it.
func TestOffsetsThatTheCardWouldOverruleStayInSoftware(t *testing.T) {
	for _, mss := range []int{0, 100} {
		p := tunnelSpec{kind: Geneve, optionWords: 17, inner: spec{}.with(300)}.onItsPort()
		h, frame := p.fromSocket(mss)
		frame[42] = 0 // no options
		copy(frame[50:], spec{}.with(len(frame) - 50 - 54).frame()[:54])
		if _, sends := toWire(t, fullCard, h, frame); sends[0].Checksum {
			t.Errorf("mss %d: the card is asked", mss)
		}
	}
}

func TestDamagedTunnelsLeaveAsFromSoftware(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := tunnelSpec{
			outer: spec{ipv6: rapid.Bool().Draw(t, "outer IPv6")}, inner: drawPlain(t).with(350),
			kind: rapid.SampledFrom([]TunnelKind{VXLAN, Geneve}).Draw(t, "kind"), optionWords: 1, noChecksum: rapid.Bool().Draw(t, "no checksum"),
		}
		h, frame := p.onItsPort().fromSocket(rapid.SampledFrom([]int{0, 50, 100}).Draw(t, "mss"))
		read := slices.Concat(h[:], frame)
		for at := range len(read) - 350 {
			damaged := slices.Clone(read)
			damaged[at] ^= 1 << ((at + int(p.inner.class)) % 8)
			h, frame := VirtioHeader(damaged), damaged[VirtioHeaderLen:]
			s := NewSegmenter(fullCard)
			if s.Start(h, slices.Clone(frame), 1500) == Accepted && isPartial(*s.Next()) {
				wantAsInSoftware(t, fullCard, h, frame)
			}
		}
	})
}
