package rtnl

import (
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func linkHeader(family, index int) *nl.IfInfomsg {
	header := nl.NewIfInfomsg(family)
	header.Index = int32(index)
	return header
}

func nameAttribute(name string) *nl.RtAttr {
	return nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name))
}

// kindAttribute limits a dump to the links of one kind, such as "tun".
func kindAttribute(kind string) *nl.RtAttr {
	info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	info.AddRtAttr(nl.IFLA_INFO_KIND, nl.ZeroTerminated(kind))
	return info
}

// withoutStatistics spares the kernel adding up counters over all CPUs. It is
// RTEXT_FILTER_SKIP_STATS.
func withoutStatistics() *nl.RtAttr { return nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(1<<3)) }

// withoutOverlongNames cuts off the alternative names at the end of a very long message.
// Before Linux 5.18 there can be more of them than their attribute's length can
// say. Those kernels put them after IFLA_AF_SPEC, and newer ones may not.
func withoutOverlongNames(body []byte) []byte {
	if len(body) <= math.MaxUint16 {
		return body
	}
	end, afterAFSpec := unix.SizeofIfInfomsg, false
	for kind, value := range Attributes(body[end:]) {
		if kind == unix.IFLA_PROP_LIST && afterAFSpec {
			break
		}
		afterAFSpec = afterAFSpec || kind == unix.IFLA_AF_SPEC
		end += aligned(unix.SizeofRtAttr + len(value))
	}
	return body[:min(end, len(body))]
}

// AltNames reads a link's alternative names.
func (c *Conn) AltNames(index int) (names []string, err error) {
	request := []nl.NetlinkRequestData{linkHeader(unix.AF_UNSPEC, index), withoutStatistics()}
	err = c.exchange(unix.RTM_GETLINK, 0, unix.RTM_NEWLINK, request, func(body []byte) bool {
		for kind, value := range Attributes(AttributeValue(withoutOverlongNames(body), unix.SizeofIfInfomsg, unix.IFLA_PROP_LIST)) {
			if kind == unix.IFLA_ALT_IFNAME {
				names = append(names, text(value))
			}
		}
		return true
	})
	return names, err
}

// LinkIn reads a link of a namespace without entering it. Nil is the calling thread's.
func LinkIn(place *os.File, name string) (Summary, error) {
	return Ask(func(c *Conn) (link Summary, err error) {
		query := Query{Name: name, Elsewhere: place != nil}
		if place != nil {
			if query.Peer, err = c.Peer(place); err != nil {
				return link, err
			}
		}
		return c.Summary(query)
	})
}

// TAPs reads the tun devices of a namespace; NoPeer is the Conn's own.
// The kernel sizes a dump's buffers by the links of the Conn's namespace, so in
// another a TAP with over 30 KiB of alternative names ends the dump early.
func (c *Conn) TAPs(peer PeerID) ([]Summary, error) {
	filters := []nl.NetlinkRequestData{kindAttribute("tun")}
	if peer != NoPeer {
		filters = append(filters, targetAttribute(peer))
	}
	return dumpLinks(c, summarize, filters...)
}

// dumpLinks decodes the links that pass the filters, each once. On a busy machine no dump
// is ever free of interruption. Before Linux 6.6 an interrupted one can skip
// the link next to one that was deleted, so a second pass fills the gaps.
func dumpLinks[T any](c *Conn, decode func(body []byte) T, filters ...nl.NetlinkRequestData) (links []T, err error) {
	// With any mask the kernel sizes its buffers for the largest link
	// (rtnl_calcit); with none, one that outgrows a page ends the dump.
	request := append([]nl.NetlinkRequestData{linkHeader(unix.AF_UNSPEC, 0), withoutStatistics()}, filters...)
	seen := make(map[int]bool)
	pass := func() error {
		return c.exchange(unix.RTM_GETLINK, unix.NLM_F_DUMP, unix.RTM_NEWLINK, request, func(body []byte) bool {
			if len(body) >= unix.SizeofIfInfomsg && !seen[indexIn(body)] {
				seen[indexIn(body)], links = true, append(links, decode(body))
			}
			return true
		})
	}
	if err = pass(); errors.Is(err, netlink.ErrDumpInterrupted) {
		err = pass()
	}
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list links: %w", err)
	}
	return links, nil
}

// Move sends a link to another namespace, under a name that need only be free
// there. If that name is taken (EEXIST), the link may have moved all the same.
func (c *Conn) Move(index int, target *os.File, name string) error {
	return c.change(unix.RTM_SETLINK, 0, linkHeader(unix.AF_UNSPEC, index), uint32Attribute(unix.IFLA_NET_NS_FD, uint32(target.Fd())), nameAttribute(name))
}

// SetGroup puts a link in a group.
func (c *Conn) SetGroup(index int, group Group) error {
	return c.change(unix.RTM_SETLINK, 0, linkHeader(unix.AF_UNSPEC, index), uint32Attribute(unix.IFLA_GROUP, uint32(group)))
}

// DeleteLink is `ip link del`.
func (c *Conn) DeleteLink(index int) error {
	return c.change(unix.RTM_DELLINK, 0, linkHeader(unix.AF_UNSPEC, index))
}
