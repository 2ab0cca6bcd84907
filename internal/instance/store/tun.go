package store

import (
	"errors"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/rtnl"
	"github.com/rdmatap/rdmatap/internal/tap"
)

func markOf(link netlink.Link) uint32 { return uint32(tap.MarkOf(link)) }

func tapRemove(link string, where tap.Namespace, mark uint32) error {
	return tap.Remove(link, where, tap.Mark(mark))
}

// tunLinks lists a peer's TUN and TAP devices without entering it; NoPeer stands
// for the calling thread's namespace.
func tunLinks(_ *rtnl.Conn, peer rtnl.PeerID) (links []netlink.Link, err error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	kind := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	kind.AddRtAttr(nl.IFLA_INFO_KIND, nl.ZeroTerminated("tun"))
	request.AddData(kind)
	if peer != rtnl.NoPeer {
		request.AddData(nl.NewRtAttr(unix.IFLA_TARGET_NETNSID, nl.Uint32Attr(uint32(peer))))
	}
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	for _, reply := range replies {
		link, err := netlink.LinkDeserialize(nil, reply)
		if err != nil {
			return nil, err
		}
		links = append(links, link)
	}
	return links, nil
}
