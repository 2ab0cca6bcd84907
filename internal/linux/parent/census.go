package parent

import (
	"crypto/sha256"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// marker is an entry in the parent's multicast list by which a process tells others
// something. Unlike a lock file or a socket name, it is seen by exactly those who share the
// netdev, vanishes with its process, and cannot be set without a privilege.
type marker [6]byte

// markerKind is a marker's first byte: a locally administered prefix that IP does not use.
type markerKind byte

const (
	locking markerKind = 0x73
	// These two stand for a MAC that is claimed, and has no place in the unicast list.
	ownWaiting   markerKind = 0x77
	extraWaiting markerKind = 0x7b
	// length has the number of places that a process goes by.
	length markerKind = 0x7f
)

func (m marker) kind() markerKind { return markerKind(m[0]) }

func (k markerKind) of(mac [6]byte) marker {
	sum := sha256.Sum256(mac[:])
	sum[0] = byte(k)
	return marker(sum[:])
}

// census is one reading of a link's lists.
type census struct {
	unicast map[[6]byte]bool
	markers map[markerKind]map[marker]bool
}

func readCensus(conn *rtnl.Conn, index int) (census, error) {
	c := census{map[[6]byte]bool{}, map[markerKind]map[marker]bool{locking: {}, ownWaiting: {}, extraWaiting: {}, length: {}}}
	err := conn.LinkEntries(index, func(entry rtnl.ForwardingEntry) bool {
		if m := marker(entry.MAC); entry.Listed && !entry.Multicast() {
			c.unicast[entry.MAC] = true
		} else if entry.Listed && c.markers[m.kind()] != nil {
			c.markers[m.kind()][m] = true
		}
		return true
	})
	return c, err
}

// has reports whether anybody has listed or claimed a MAC.
func (c census) has(mac [6]byte) bool {
	return c.unicast[mac] || c.markers[ownWaiting][ownWaiting.of(mac)] || c.markers[extraWaiting][extraWaiting.of(mac)]
}
