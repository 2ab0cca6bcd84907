package store

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/namespace"
	"github.com/rdmatap/rdmatap/internal/rtnl"
)

// persistentTAPs lists those at home, in the namespaces that have a path, and in
// those that home has an id for, which a daemon sees to when its TAP moves. An
// id needs only CAP_NET_ADMIN, and reaches containers whose processes are hidden.
func persistentTAPs(records []Record) (taps []Whereabouts, unsearched map[namespace.ID]error, err error) {
	home, err := namespace.Home()
	if err != nil {
		return nil, nil, err
	}
	conn, err := rtnl.Dial()
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	unsearched = map[namespace.ID]error{}
	note := func(place Place, links []netlink.Link, err error) {
		// EINVAL means that the namespace has died meanwhile.
		if err != nil && !errors.Is(err, unix.EINVAL) {
			unsearched[place.ID] = fmt.Errorf("list links: %w", err)
		}
		for _, link := range links {
			if found := asPersistentTAP(link, place); found != nil {
				taps = append(taps, *found)
			}
		}
	}

	peers, err := peerIDs()
	if err != nil {
		return nil, nil, err
	}
	peers[rtnl.NoPeer] = Place{Home: true, ID: home}
	for _, place := range otherPlaces(home) {
		file, err := os.Open(place.Path)
		if err != nil {
			continue
		}
		peer, err := peerOf(conn, file, place, home, records)
		switch {
		case err != nil:
			note(place, nil, err)
		case peer != rtnl.NoPeer:
			peers[peer] = place
		default:
			note(place, markedTAPsInside(file), nil)
		}
		file.Close()
	}
	for peer, place := range peers {
		links, err := tunLinks(conn, peer)
		note(place, links, err)
	}
	return taps, unsearched, nil
}

// peerOf returns NoPeer for a stranger. An id dies with its namespace, so one
// that has merely inherited a recorded number has none.
func peerOf(conn *rtnl.Conn, file *os.File, place Place, home namespace.ID, records []Record) (rtnl.PeerID, error) {
	// The TAP may have gone to a named one since the daemon ended, and the
	// daemon's ids are not ours if it ran elsewhere.
	ranElsewhere := func(r Record) bool { return r.Namespace == place.ID && r.Home != home }
	if place.Name != "" || slices.ContainsFunc(records, ranElsewhere) {
		return conn.Peer(file)
	}
	peer, err := netlink.GetNetNsIdByFd(int(file.Fd()))
	return rtnl.PeerID(peer), err
}

// markedTAPsInside looks into a stranger, where a TAP may have been moved while
// no daemon ran. Only a mark counts there. Without CAP_SYS_ADMIN it finds none.
func markedTAPsInside(stranger *os.File) (links []netlink.Link) {
	_ = namespace.Do(stranger, func() error {
		conn, err := rtnl.Dial()
		if err != nil {
			return err
		}
		defer conn.Close()
		links, err = tunLinks(conn, rtnl.NoPeer)
		return err
	})
	return slices.DeleteFunc(links, func(link netlink.Link) bool { return markOf(link) == 0 })
}

// peerIDs returns the ids that home has for other namespaces.
func peerIDs() (map[rtnl.PeerID]Place, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETNSID, unix.NLM_F_DUMP)
	header := nl.NewRtGenMsg()
	request.AddData(header)
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNSID)
	if err != nil {
		return nil, fmt.Errorf("list namespace ids: %w", err)
	}
	peers := map[rtnl.PeerID]Place{}
	for _, message := range replies {
		attributes, err := nl.ParseRouteAttrAsMap(message[len(header.Serialize()):])
		if id := attributes[unix.NETNSA_NSID].Value; err == nil && len(id) == 4 {
			peers[rtnl.PeerID(nl.NativeEndian().Uint32(id))] = Place{}
		}
	}
	return peers, nil
}

// linkAt reads one link of a place that has a path, or of home.
func linkAt(place Place, name string) (netlink.Link, error) {
	conn, err := rtnl.Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if place.Home {
		return conn.LinkByName(name)
	}
	file, err := os.Open(place.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	peer, err := conn.Peer(file)
	if err != nil {
		return nil, err
	}
	return conn.LinkInPeer(peer, name)
}

func asPersistentTAP(link netlink.Link, place Place) *Whereabouts {
	t, ok := link.(*netlink.Tuntap)
	if !ok || t.Mode != netlink.TUNTAP_MODE_TAP || t.NonPersist {
		return nil
	}
	return &Whereabouts{Link: t.Name, Place: place, Mark: markOf(t), mac: t.HardwareAddr.String()}
}
