package nic

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// MaxAllowances is the length of the longest [Spec.Allow].
const MaxAllowances = 256

// The words of [Spec.Allow].
const (
	AllowRouter     = "router"
	AllowDHCPServer = "dhcp-server"
	AllowSwitch     = "switch"
	// AllowVLAN comes before a VLAN or a range of them.
	AllowVLAN = "vlan:"
)

// Allowed is what the items of [Spec.Allow] open the guard for.
type Allowed struct {
	// Addresses may be another's. Prefixes cover only what is nobody else's.
	Addresses []netip.Addr
	Prefixes  []netip.Prefix
	MACs      [][6]byte
	VLANs     []VLANRange

	Router, DHCPServer, Switch bool
}

// VLANRange includes both its ends. VLAN 0 is a tag that holds only a priority.
type VLANRange struct{ First, Last int }

// Allowed reads the allowances of a valid Spec.
func (s Spec) Allowed() (a Allowed) {
	for _, item := range s.Allow {
		_, _ = a.add(item)
	}
	return a
}

// AllowAlso returns the value of `allow` that adds some items to the Spec's.
func (s Spec) AllowAlso(items ...string) string {
	all := slices.Clone(s.Allow)
	for _, item := range items {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return strings.Join(all, ",")
}

func parseAllowance(text string) (string, error) { return new(Allowed).add(text) }

func checkAllowances(items []string) error {
	if len(items) > MaxAllowances {
		return fmt.Errorf("give at most %d: a prefix, or a range such as vlan:10-20, counts as one", MaxAllowances)
	}
	return eachOf(func(item string) error {
		_, err := parseAllowance(item)
		return err
	})(items)
}

// add takes one item, and returns it in its usual form.
func (a *Allowed) add(text string) (string, error) {
	word := strings.ReplaceAll(asWord(text), "_", "-")
	if role, isRole := map[string]*bool{AllowRouter: &a.Router, AllowDHCPServer: &a.DHCPServer, AllowSwitch: &a.Switch}[word]; isRole {
		*role = true
		return word, nil
	}
	if vlans, isVLAN := strings.CutPrefix(word, AllowVLAN); isVLAN {
		return a.addVLANs(vlans)
	}
	if ip, err := netip.ParseAddr(word); err == nil && ip.Zone() == "" {
		return a.addPrefix(netip.PrefixFrom(ip, ip.BitLen()))
	}
	if prefix, err := netip.ParsePrefix(word); err == nil {
		return a.addPrefix(prefix)
	}
	if mac, err := parseMAC(word); err == nil {
		if mac[0]&1 != 0 || [6]byte(mac) == [6]byte{} {
			return "", fmt.Errorf("%s cannot be a frame's source: give a unicast MAC", mac)
		}
		a.MACs = append(a.MACs, [6]byte(mac))
		return mac.String(), nil
	}
	return "", fmt.Errorf("%.60q opens nothing: give an address, a prefix, a MAC, vlan:N, vlan:N-M, router, dhcp-server or switch; or none by itself", text)
}

func (a *Allowed) addPrefix(p netip.Prefix) (string, error) {
	switch ip := p.Addr(); {
	case ip.Is4In6():
		return "", fmt.Errorf("write %s as %s", ip, ip.Unmap())
	case ip.IsMulticast():
		return "", fmt.Errorf("%s cannot be a packet's source: leave it out, since any NIC may join a group and send to it", ip)
	case p.IsSingleIP():
		a.Addresses = append(a.Addresses, ip)
		return ip.String(), nil
	case p != p.Masked():
		return "", fmt.Errorf("%s could mean two things: write %s for that address, or %s for the whole prefix", p, ip, p.Masked())
	}
	a.Prefixes = append(a.Prefixes, p)
	return p.String(), nil
}

func (a *Allowed) addVLANs(text string) (string, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := vlanLimits.Parse(from)
	last, lastErr := vlanLimits.Parse(to)
	if errors.Join(firstErr, lastErr) != nil || last < first {
		return "", fmt.Errorf("give a VLAN from %s or a range of them, such as vlan:10 or vlan:10-20", vlanLimits)
	}
	a.VLANs = append(a.VLANs, VLANRange{first, last})
	if first == last {
		return fmt.Sprint(AllowVLAN, first), nil
	}
	return fmt.Sprint(AllowVLAN, first, "-", last), nil
}
