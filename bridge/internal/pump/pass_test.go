package pump

import (
	"encoding/binary"
	"maps"
	"testing"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/internal/offload"
)

// largeWithTail is a TCP frame that is still to be cut into two full segments and a short one.
func largeWithTail(t *testing.T, to, from *fakeNIC, tail int) []byte {
	const tcpAt, checksumAt = 34, 16
	frame := tcpFrame(t, to.mac, from.mac, 0, 0, 2*mss+tail)
	seed := 0xc000 + 0x0201 + 0xc000 + 0x0202 + 6 + len(frame) - tcpAt
	binary.BigEndian.PutUint16(frame[tcpAt+checksumAt:], uint16(seed%0xffff))
	return append(large(t, to.mac, from.mac, 3)[:offload.VirtioHeaderLen], frame...)
}

func TestASiblingGetsTheSegmentsThatTheWireWouldHaveBrought(t *testing.T) {
	const tail = 46
	const full, short = tcpHeaders + mss, tcpHeaders + tail
	for name, change := range map[string]func(*Settings){
		"merging":     func(*Settings) {},
		"not merging": func(s *Settings) { s.Merging = offload.Merging{} },
		"on a VLAN":   onVLAN(7),
		"with a rate": func(s *Settings) { s.RateIn = 1e10 },
		"keeping FCS": func(s *Settings) { s.Merging, s.FCSLength, s.MaxFrame = offload.Merging{}, 4, s.MaxFrame+4 },
	} {
		for limit, want := range map[int]nic.DirectionStats{
			full:      {Frames: 3, Bytes: 2*full + short},
			full - 1:  {Frames: 1, Bytes: short, Drops: map[string]uint64{"too_long": 2}},
			short:     {Frames: 1, Bytes: short, Drops: map[string]uint64{"too_long": 2}},
			short - 1: {Drops: map[string]uint64{"too_long": 3}},
		} {
			p := newFakePort(t)
			a, b := p.add(change), p.add(func(s *Settings) { s.MaxFrame = limit; change(s) })
			a.send(largeWithTail(t, b, a, tail))
			rx, _ := b.totals()
			maps.DeleteFunc(rx.Drops, func(_ string, count uint64) bool { return count == 0 })
			if rx.Frames != want.Frames || rx.Bytes != want.Bytes || !maps.Equal(rx.Drops, want.Drops) {
				t.Errorf("%s, up to %d bytes: got %+v, want %+v", name, limit, rx, want)
			} else if want.Frames == 1 {
				equalFrames(t, name, b.tap.written, plain(tcpFrame(t, b.mac, a.mac, 0, 2*mss, tail)))
			}
		}
	}
}
