package tap

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// maxGroups is the size of the TAP's multicast filter. Beyond it the TAP gets all groups,
// as from a card whose filter is full.
const maxGroups = 256

// Groups reads the multicast that the TAP asks for. Devices above it enter their groups in
// its list, or make it promiscuous.
func (d *Device) Groups() (groups endpoint.Groups, err error) {
	err = d.set("read the TAP's multicast groups", func(conn *rtnl.Conn, link rtnl.Summary) error {
		all := link.Flags&(unix.IFF_ALLMULTI|unix.IFF_PROMISC) != 0 || link.AllMulticast > 0 || link.Promiscuity > 0 || link.Master != 0
		groups = endpoint.Groups{All: all, MaybeAll: link.AllMulticast < 0}
		if link.Master != 0 { // all that a bridge has learned would come first
			return nil
		}
		entries := 0
		return conn.LinkEntries(link.Index, func(entry rtnl.ForwardingEntry) bool {
			if entries++; entries > maxGroups {
				groups.All = true
			} else if entry.Listed && entry.Multicast() {
				groups.Joined = append(groups.Joined, entry.MAC)
			}
			return entries <= maxGroups
		})
	})
	slices.SortFunc(groups.Joined, func(a, b [6]byte) int { return slices.Compare(a[:], b[:]) })
	return groups, err
}
