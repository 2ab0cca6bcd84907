package parent

import (
	"hash/crc32"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"
)

// lockTimeout is how long a claim waits for another process that is claiming the
// same MAC.
const lockTimeout = time.Second

// lock excludes other processes that claim the same MAC, which the kernel would just count
// twice, or the same last place. Each puts up a marker, and goes ahead only if it then sees
// no rival's.
func (p *Parent) lock(s *stack, mac [6]byte) (unlock func(), err error) {
	hash := crc32.ChecksumIEEE(mac[:])
	for deadline := time.Now().Add(lockTimeout); ; {
		nonce := rand.Uint32()
		own := marker{byte(locking), byte(hash), byte(hash >> 8), byte(nonce), byte(nonce >> 8), byte(nonce >> 16)}
		if err := p.setMarker(own, true); err != nil {
			return nil, err
		}
		unlock = func() { _ = p.setMarker(own, false) }
		c, err := readCensus(p.conn, p.index)
		if err == nil && !hasRival(own, c.markers[locking], p.free(s, c)) {
			return unlock, nil
		}
		unlock()
		if err != nil {
			return nil, err
		}
		if time.Now().After(deadline) {
			return nil, inUse(mac, "another process that is claiming it right now")
		}
		time.Sleep(rand.N(10 * time.Millisecond))
	}
}

func hasRival(own marker, all map[marker]bool, freePlaces int) bool {
	for other := range all {
		if other != own && [3]byte(other[:3]) == [3]byte(own[:3]) {
			return true
		}
	}
	return freePlaces > 0 && freePlaces < len(all)
}

func (p *Parent) setMarker(m marker, on bool) error {
	return p.setMembership(unix.PACKET_MR_MULTICAST, m[:], on)
}
