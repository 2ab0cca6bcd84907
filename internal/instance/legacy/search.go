package control

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/namespace"
	"github.com/rdmatap/rdmatap/internal/rtnl"
)

const namedNamespaces = "/run/netns"

// Place is a network namespace, as far as this process can tell which.
type Place struct {
	// Home is set for the process's own.
	Home bool
	// ID is 0, and Path empty, if no file that this process can open refers to it.
	ID   namespace.ID
	Path string
	// Name is its name in `ip netns`, if it has one.
	Name string
}

// Whereabouts is where a persistent TAP is now.
type Whereabouts struct {
	Link string
	Place
	mac string
}

// likeness is 0 for a TAP that cannot be the recorded one. A MAC outlasts moves
// and renames, even those that no daemon saw. A namespace's number or a link's
// name alone proves nothing: both get reused.
func (r Record) likeness(w Whereabouts) (points int) {
	for _, same := range []bool{w.Link == r.Link, w.ID == r.Namespace} {
		if same {
			points++
		}
	}
	switch {
	case w.mac == r.MAC:
		return points + 2
	case points == 2:
		return points
	}
	return 0
}

// Locate looks for the TAP that an instance left behind. It returns nil if the
// instance has no record, or the TAP is gone.
func (d Dir) Locate(name string) (*Whereabouts, error) {
	record, ok := d.Record(name)
	if !ok {
		return nil, nil
	}
	taps, err := persistentTAPs(record)
	if err != nil {
		return nil, fmt.Errorf("look for the persistent TAP of %q: %w", name, err)
	}
	names, err := d.Names()
	if err != nil {
		return nil, err
	}
	var records []Record
	for _, other := range names {
		if r, ok := d.Record(other); ok {
			records = append(records, r)
		}
	}
	return record.pick(taps, records), nil
}

// pick returns the likest TAP among those that no other record fits better.
func (r Record) pick(taps []Whereabouts, others []Record) (best *Whereabouts) {
	most := 0
	for i, candidate := range taps {
		points := r.likeness(candidate)
		for _, other := range others {
			if other.likeness(candidate) > points {
				points = 0
			}
		}
		if points > most {
			best, most = &taps[i], points
		}
	}
	return best
}

// persistentTAPs lists those at home and in every namespace that home has an id
// for, which a daemon sees to when its TAP moves. That needs only CAP_NET_ADMIN,
// and reaches containers whose processes are hidden from us.
func persistentTAPs(record Record) ([]Whereabouts, error) {
	home, err := namespace.Home()
	if err != nil {
		return nil, err
	}
	places, err := peers(home, record)
	if err != nil {
		return nil, err
	}
	places[rtnl.NoPeer] = Place{Home: true, ID: home}
	var taps []Whereabouts
	for peer, place := range places {
		links, err := linksIn(peer)
		// The namespace has died meanwhile, or belongs to a user above us.
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EACCES) && place.ID != record.Namespace {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("list links: %w", err)
		}
		for _, link := range links {
			if t, ok := link.(*netlink.Tuntap); ok && t.Mode == netlink.TUNTAP_MODE_TAP && !t.NonPersist {
				taps = append(taps, Whereabouts{Link: t.Name, Place: place, mac: t.HardwareAddr.String()})
			}
		}
	}
	return taps, nil
}

// peers returns the other namespaces by id, each with a path if it has one.
// Strangers are left out: an id dies with its namespace, so one that has merely
// inherited the recorded number has none.
func peers(home namespace.ID, record Record) (map[rtnl.PeerID]Place, error) {
	conn, err := rtnl.Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	places := map[rtnl.PeerID]Place{}
	seen := map[namespace.ID]bool{home: true}
	for _, path := range namespacePaths() {
		id, err := namespace.At(path)
		if err != nil || seen[id] {
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		place := Place{ID: id, Path: path}
		if filepath.Dir(path) == namedNamespaces {
			place.Name = filepath.Base(path)
		}
		// The TAP may have gone to a named one since the daemon ended, and the
		// daemon's ids are not ours if it ran elsewhere.
		if place.Name != "" || id == record.Namespace && home != record.Home {
			_, err = conn.Peer(file)
		}
		peer, lookupErr := netlink.GetNetNsIdByFd(int(file.Fd()))
		file.Close()
		if id == record.Namespace && errors.Is(err, unix.EPERM) {
			return nil, err
		}
		seen[id] = true
		if lookupErr == nil && rtnl.PeerID(peer) != rtnl.NoPeer {
			places[rtnl.PeerID(peer)] = place
		}
	}

	request := nl.NewNetlinkRequest(unix.RTM_GETNSID, unix.NLM_F_DUMP)
	header := nl.NewRtGenMsg()
	request.AddData(header)
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNSID)
	if err != nil {
		return nil, fmt.Errorf("list namespace ids: %w", err)
	}
	for _, message := range replies {
		attributes, err := nl.ParseRouteAttrAsMap(message[len(header.Serialize()):])
		if id := attributes[unix.NETNSA_NSID].Value; err == nil && len(id) == 4 {
			peer := rtnl.PeerID(nl.NativeEndian().Uint32(id))
			if _, known := places[peer]; !known {
				places[peer] = Place{}
			}
		}
	}
	return places, nil
}

// namespacePaths lists the files that may refer to a network namespace: those
// of `ip netns` first, then of processes, then any other mount of one.
func namespacePaths() []string {
	named, _ := filepath.Glob(namedNamespaces + "/*") // the patterns are valid
	paths, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		const root, mountPoint = 3, 4
		if fields := strings.Fields(line); len(fields) > mountPoint && strings.HasPrefix(fields[root], "net:[") {
			paths = append(paths, fields[mountPoint])
		}
	}
	return append(named, paths...)
}

// linksIn lists a peer's links without entering it; NoPeer stands for home.
func linksIn(peer rtnl.PeerID) ([]netlink.Link, error) {
	replies, err := rtnl.Consistent(func() ([][]byte, error) {
		request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
		request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
		// Only TUN and TAP devices, whose descriptions are small.
		kind := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
		kind.AddRtAttr(nl.IFLA_INFO_KIND, nl.ZeroTerminated("tun"))
		request.AddData(kind)
		if peer != rtnl.NoPeer {
			request.AddData(nl.NewRtAttr(unix.IFLA_TARGET_NETNSID, nl.Uint32Attr(uint32(peer))))
		}
		return request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	})
	links := make([]netlink.Link, len(replies))
	for i := 0; err == nil && i < len(replies); i++ {
		links[i], err = netlink.LinkDeserialize(nil, replies[i])
	}
	return links, err
}
