package tap

import (
	"cmp"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/neighbour"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// maxUppers bounds the work that the TAP's user can cause, in links.
const maxUppers = 32

// Reannounce tells the network that the TAP's frames now take another way. It does what the
// kernel does for a macvlan, and cannot be asked to do for a TAP: the addresses of the TAP and of
// the links above it are announced, and their groups reported. Each MAC gets a frame too, since
// it may have no address that is known here.
func (d *Device) Reannounce(move endpoint.Move) error {
	return d.set("announce the TAP", func(conn *rtnl.Conn, tap rtnl.Summary) error {
		if tap.Flags&unix.IFF_LOWER_UP == 0 {
			return nil
		}
		socket, err := neighbour.Open(tap.Index, nil)
		if err != nil {
			return err
		}
		defer d.closePacketSocket(socket)
		above, err := linksAbove(conn, tap, move.Uppers)
		err = cmp.Or(err, d.reannounce(conn, socket, tap, move.MACs))
		vlans := []uint16{0}
		for _, link := range above {
			// A VRRP backup's link must not draw the master's frames.
			if link.Flags&unix.IFF_RUNNING != 0 && slices.Contains(move.MACs, link.MAC) {
				_ = d.reannounce(conn, socket, link, [][6]byte{link.MAC}) // it may be going down
			}
			if link.VLAN != 0 {
				vlans = append(vlans, link.VLAN)
			}
		}
		// Linux's bridge would take us for the querier, and fall silent.
		if !slices.ContainsFunc(append(above, tap), func(link rtnl.Summary) bool { return isBridged(conn, link) }) {
			d.askForGroups(move.Parent, vlans)
		}
		return err
	})
}

func isBridged(conn *rtnl.Conn, link rtnl.Summary) bool {
	if link.Master == 0 {
		return false
	}
	master, err := conn.Summary(rtnl.Query{Index: link.Master})
	return err != nil || master.Kind == "bridge"
}

func (d *Device) reannounce(conn *rtnl.Conn, socket *os.File, link rtnl.Summary, macs [][6]byte) (err error) {
	var frames [][]byte
	if speaksARP(link) {
		frames, _, err = announcementsOf(conn, link, d.mayAnnounce)
	}
	for _, mac := range macs {
		frames = append(frames, neighbour.ReverseRequest(mac[:]))
	}
	return cmp.Or(neighbour.SendOn(socket, link.Index, frames), err)
}

// askForGroups gives the TAP a switch's queries. If it refuses them, the next real ones serve.
func (d *Device) askForGroups(from [6]byte, vlans []uint16) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.closed {
		return
	}
	for _, query := range neighbour.GroupQueries(from) {
		for _, vlan := range vlans {
			_ = d.queues[0].Write([][]byte{make([]byte, HeaderSize), neighbour.Tagged(query, vlan)})
		}
	}
}

// linksAbove looks for the links in another namespace, and reads the known ones at home.
func linksAbove(conn *rtnl.Conn, tap rtnl.Summary, known []int) (above []rtnl.Summary, err error) {
	if atHome() { // which may have thousands of links
		for _, index := range known[:min(len(known), maxUppers)] {
			if link, err := conn.Summary(rtnl.Query{Index: index}); err == nil {
				above = append(above, link)
			}
		}
		return above, nil
	}
	all, err := conn.Summaries()
	above = []rtnl.Summary{tap}
	for i := 0; i < len(above); i++ {
		for _, link := range all {
			isKnown := func(other rtnl.Summary) bool { return other.Index == link.Index }
			if (link.Below() == above[i].Index || link.Index == above[i].Master) && len(above) <= maxUppers && !slices.ContainsFunc(above, isKnown) {
				above = append(above, link)
			}
		}
	}
	return above[1:], err
}
