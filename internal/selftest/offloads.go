package selftest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/rings"
)

// framesPerKind covers even and odd lengths.
const framesPerKind = 16

func (t *Test) sendChecksums(config mlx5.Config) (string, error) {
	return t.onLoopback(config, func(l *loopback) (string, error) {
		if !l.port.Features().Checksum {
			return "", errLacking
		}
		return "right for TCP and UDP over IPv4 and IPv6", l.forEachKind(allKinds, func() error {
			var probes []probe
			for i, p := range l.packets(framesPerKind, anyFrames) {
				request := probe{frame: p.unfinished(), checksum: true, want: [][]byte{padded(p.finished())}}
				if i%2 == 1 { // as after segmentation in software
					request.headerLength = p.headerLength()
				}
				probes = append(probes, request)
			}
			_, err := l.exchange(probes)
			return err
		})
	})
}

// spoil damages one byte under a checksum.
func spoil(frame []byte, at int) probe {
	frame = slices.Clone(frame)
	frame[at] ^= 0x10
	p := asIs(frame)
	p.spoiled = true
	return p
}

func (t *Test) verdicts() (string, error) {
	config, err := t.direct()
	if err != nil {
		return "", err
	}
	return t.onLoopback(config, func(l *loopback) (string, error) {
		return "sound frames were called good, and damaged ones were not", l.forEachKind(allKinds, func() error {
			probes := l.plainProbes(framesPerKind, anyFrames)
			for _, p := range l.packets(framesPerKind/4, anyFrames) {
				frame := p.finished()
				probes = append(probes, spoil(frame, len(frame)-1))
				if p.family == ipv4 {
					probes = append(probes, spoil(frame, ethernetLength+ipv4Checksum))
				}
			}
			arrivals, err := l.exchange(probes)
			if err != nil {
				return err
			}
			return judgeVerdicts(probes, arrivals)
		})
	})
}

// judgeVerdicts compares the card's checksum verdicts with probes of one frame each.
// A damaged frame called good does the most harm, and is reported first.
func judgeVerdicts(probes []probe, arrivals []arrival) (err error) {
	for i, p := range probes {
		good := arrivals[i].flags&rings.ChecksumGood != 0
		if good && p.spoiled {
			return errors.New("the card called a damaged frame good")
		}
		if !good && !p.spoiled {
			err = fmt.Errorf("the card did not call a sound frame of %d bytes good", len(p.frame))
		}
	}
	return err
}

func (t *Test) segmentation() (string, error) {
	config, err := t.direct()
	if err != nil {
		return "", err
	}
	return t.onLoopback(config, func(l *loopback) (string, error) {
		if l.port.Features().MaxLSOPayload == 0 {
			return "", errLacking
		}
		var requests, segments int
		err := l.forEachKind([]kind{tcp4, tcp6}, func() error {
			probes := l.largeProbes()
			arrivals, err := l.exchange(probes)
			requests, segments = requests+len(probes), segments+len(arrivals)
			return err
		})
		return fmt.Sprintf("%d sends of TCP over IPv4 and IPv6 became the right %d segments", requests, segments), err
	})
}

// largeProbes has the largest send, one with a tail of a byte, and one with none.
// Then come two laps of small ones, a block apart, so that a header straddles the
// end of the ring.
func (l *loopback) largeProbes() (probes []probe) {
	header := l.kind.headerLength()
	add := func(payload, mss int) {
		p := l.packet(header + payload)
		p.push = true
		probes = append(probes, probe{frame: p.unfinished(), headerLength: header, mss: uint16(mss), checksum: true, want: p.segments(mss)})
	}
	const smallMSS = 100
	most := min(l.port.Features().MaxLSOPayload, maxIPPacket+ethernetLength-header)
	mss := max(min(l.longest()-header, most/3), 1)
	for _, payload := range []int{min(most, mss*burstFrames), 2*mss + 1, 3 * mss} {
		add(payload, mss)
	}
	for range 2 {
		for range l.port.Features().TxQueueSize / 2 {
			add(2*min(mss, smallMSS), min(mss, smallMSS))
		}
		probes = append(probes, l.plainProbes(1, shortFrames)...)
	}
	return probes
}
