package routing

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/rdmatap/rdmatap/internal/rtnl"
	"github.com/rdmatap/rdmatap/internal/sysctl"
)

var (
	reversePath     = sysctl.IPv4("rp_filter")
	ignoresLinkDown = map[rtnl.Family]sysctl.Setting{
		rtnl.IPv4: sysctl.IPv4("ignore_routes_with_linkdown"),
		rtnl.IPv6: sysctl.IPv6("ignore_routes_with_linkdown"),
	}
)

// Values of rp_filter. A link has the higher of its own and that for all links.
const strict, loose = 1, 2

// changedSettings has the former values of a link's sysctls.
type changedSettings map[sysctl.Setting]int

func (l *link) applySettings(conn *rtnl.Conn, s *situation, hasDetours bool) error {
	var errs []error
	// The source of a multicast or broadcast is checked against the main table alone,
	// which names the parent.
	if s.family == rtnl.IPv4 {
		own, _ := reversePath.Read(l.summary.Name)
		all, _ := reversePath.Read(sysctl.AllLinks)
		if max(own, all) == strict {
			errs = append(errs, l.set(reversePath, loose))
		}
	}
	// Without a daemon the link has no carrier, and nobody keeps its routes behind the
	// host's. For a subnet of its own that is no danger, and ignoring its routes would
	// send its packets to the host's router.
	if s.sharesSubnet() {
		errs = append(errs, l.set(ignoresLinkDown[s.family], 1))
	} else {
		errs = append(errs, l.restore(ignoresLinkDown[s.family]))
	}
	if hasDetours && l.summary.Group == 0 {
		if err := conn.SetGroup(l.Index, linkGroup); err != nil {
			return errors.Join(append(errs, fmt.Errorf("put the link in group %d: %w", linkGroup, err))...)
		}
		l.summary.Group = linkGroup
	}
	return errors.Join(errs...)
}

func (s *situation) sharesSubnet() bool {
	return slices.ContainsFunc(s.hostAddresses, func(hosts rtnl.IPAddress) bool {
		return slices.ContainsFunc(s.addresses, func(own rtnl.IPAddress) bool {
			return own.Subnet == hosts.Subnet || own.Subnet.Overlaps(hosts.Subnet) && slices.Contains(s.HostLinks, hosts.Link)
		})
	})
}

func (l *link) set(setting sysctl.Setting, value int) error {
	former, err := setting.Read(l.summary.Name)
	if err != nil || former == value {
		return err
	}
	l.changed[setting] = former
	return setting.Write(l.summary.Name, value)
}

func (l *link) restore(setting sysctl.Setting) error {
	former, changed := l.changed[setting]
	delete(l.changed, setting)
	if !changed || l.summary.Index == 0 {
		return nil
	}
	if err := setting.Write(l.summary.Name, former); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (l *link) restoreSettings(conn *rtnl.Conn) (err error) {
	for setting := range l.changed {
		err = errors.Join(err, l.restore(setting))
	}
	if l.summary.Group == linkGroup {
		l.summary.Group = 0
		err = errors.Join(err, conn.SetGroup(l.Index, 0))
	}
	return err
}
