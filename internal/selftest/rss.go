package selftest

import (
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/rings"
)

const (
	rssQueues = 4
	rssFlows  = 64
)

// rssKey is what the driver must have given the card: the default of DPDK's mlx5 driver.
const rssKey = "\x2c\xc6\x81\xd1\x5b\xdb\xf4\xf7\xfc\xa2\x83\x19\xdb\x1a\x3e\x94\x6b\x9e\x38\xd9" +
	"\x2c\x9c\x03\xd1\xad\x99\x44\xa7\xd9\x56\x3d\x59\x06\x3c\x25\xf3\xfc\x1f\xdc\x2a"

// flows sends one frame each of flows that differ in their source port.
func (l *loopback) flows() ([]packet, []arrival, error) {
	packets := l.packets(rssFlows, shortFrames)
	var probes []probe
	for i := range packets {
		packets[i].sourcePort += uint16(i)
		probes = append(probes, asIs(packets[i].finished()))
	}
	arrivals, err := l.exchange(probes)
	return packets, arrivals, err
}

func (t *Test) spread(config mlx5.Config) (string, error) {
	features, err := mlx5.Probe(t.Location, mlx5.Config{Mode: config.Mode})
	if err != nil {
		return "", err
	}
	if features.Queues == 1 {
		return "", errLacking
	}
	config.Queues = rssQueues
	return t.onLoopback(config, func(l *loopback) (string, error) {
		detail := fmt.Sprintf("TCP and UDP over IPv4 and IPv6 reach all %d queues, each flow one", rssQueues)
		return detail, l.forEachKind(allKinds, func() error {
			_, first, err := l.flows()
			if err != nil {
				return err
			}
			_, second, err := l.flows()
			if err != nil {
				return err
			}
			used := map[int]bool{}
			for flow, a := range first {
				used[a.queue] = true
				if second[flow].queue != a.queue {
					return fmt.Errorf("a flow moved from queue %d to queue %d", a.queue, second[flow].queue)
				}
			}
			if len(used) != rssQueues {
				return fmt.Errorf("%d flows reached %d of %d queues", rssFlows, len(used), rssQueues)
			}
			return nil
		})
	})
}

// hashes checks the RSS hashes that the card reports, which it does only in dv mode.
func (t *Test) hashes() (string, error) {
	config, err := t.direct()
	if err == nil {
		err = t.need(checkRSS)
	}
	if err != nil {
		return "", err
	}
	config.Queues = rssQueues
	return t.onLoopback(config, func(l *loopback) (string, error) {
		compared := 0
		err := l.forEachKind(allKinds, func() error {
			packets, arrivals, err := l.flows()
			for i, a := range arrivals {
				if a.flags&rings.Hashed == 0 {
					continue
				}
				if want := toeplitz(packets[i].hashInput()); a.hash != want {
					return fmt.Errorf("the card reports the hash %#08x, where Toeplitz gives %#08x", a.hash, want)
				}
				compared++
			}
			return err
		})
		if err == nil && compared == 0 {
			err = untestable("the card reports no hashes")
		}
		return fmt.Sprintf("%d reported hashes equal Toeplitz over addresses and ports", compared), err
	})
}

func (p packet) hashInput() []byte {
	return be.AppendUint16(be.AppendUint16(slices.Concat(p.from.AsSlice(), p.to.AsSlice()), p.sourcePort), discardPort)
}

// toeplitz adds up, for each set bit of the input, the 32 bits of the key that start there.
func toeplitz(input []byte) (hash uint32) {
	key := []byte(rssKey)
	for i, b := range input {
		window := uint64(be.Uint32(key[i:]))<<8 | uint64(key[i+4])
		for bit := range 8 {
			if b&(0x80>>bit) != 0 {
				hash ^= uint32(window >> (8 - bit))
			}
		}
	}
	return hash
}
