package policy

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

func TestATAPThatCannotBeReadIsGuarded(t *testing.T) {
	for trust, want := range map[nic.Trust]nic.Guard{nic.TrustAuto: nic.GuardOn, nic.TrustOff: nic.GuardStrict, nic.TrustOn: nic.GuardOff} {
		if got := GuardFor(trust, netlinkwatch.State{}, errors.New("gone")); got != want {
			t.Errorf("under %v the guard is %v, want %v", trust, got, want)
		}
	}
}

func TestWhoseEachAddressIs(t *testing.T) {
	const port, vlan7, tapOn9, elsewhere = 1, 2, 3, 4
	ip := netip.MustParseAddr
	on := func(link int, address string) parent.OnLink { return parent.OnLink{Link: link, Address: ip(address)} }
	host := &parent.Presence{
		Addresses: map[parent.OnLink]bool{
			on(port, "192.0.2.1"): true, on(port, "fe80::1"): false, on(vlan7, "10.7.0.1"): true, on(tapOn9, "10.9.0.2"): true,
			on(elsewhere, "172.16.0.1"): true, on(elsewhere, "fe80::4"): false,
		},
		NextHops: map[parent.OnLink]bool{on(port, "192.0.2.254"): true, on(tapOn9, "10.9.0.254"): true, on(elsewhere, "172.16.0.254"): true},
	}
	residents := []nic.Resident{
		{MAC: [6]byte{2, 5: 9}, VLAN: 9, Standing: nic.Standing{Links: map[int]int{tapOn9: 9}}},
		{MAC: [6]byte{2, 5: 1}, Addresses: []netip.Addr{ip("192.0.2.10"), ip("192.0.2.1")}, Gateways: []netip.Addr{ip("192.0.2.254")}},
		{MAC: [6]byte{2, 5: 2}, VLAN: 7, Addresses: []netip.Addr{ip("10.7.0.10")}, Gateways: []netip.Addr{ip("10.7.0.254")}},
	}
	taken, hops := Taken(host, Links{port: 0, vlan7: 7}, LinksOf(residents), residents)
	for address, want := range map[string][3]guard.Holder{ // on VLANs 0, 7 and 9
		"192.0.2.1":       {guard.Host},
		"fe80::1":         {guard.Host},
		"10.7.0.1":        {1: guard.Host},
		"10.9.0.2":        {2: guard.Sibling},
		"172.16.0.1":      {guard.HostElsewhere, guard.HostElsewhere},
		"fe80::4":         {},
		"192.0.2.254":     {guard.Gateway},
		"10.7.0.254":      {1: guard.Gateway},
		"10.9.0.254":      {2: guard.Gateway},
		"172.16.0.254":    {},
		"192.0.2.10":      {guard.Sibling},
		"fe80::ff:fe00:2": {1: guard.Sibling},
	} {
		if got := [3]guard.Holder{taken.Holder(0, ip(address)), taken.Holder(7, ip(address)), taken.Holder(9, ip(address))}; got != want {
			t.Errorf("%s is held by %v, want %v", address, got, want)
		}
	}
	slices.SortFunc(hops, func(a, b guard.OnVLAN) int { return int(a.VLAN) - int(b.VLAN) })
	want := []guard.OnVLAN{{VLAN: 0, Address: ip("192.0.2.254")}, {VLAN: 7, Address: ip("10.7.0.254")}, {VLAN: 9, Address: ip("10.9.0.254")}}
	if !slices.Equal(hops, want) {
		t.Errorf("the next hops are %v, want %v", hops, want)
	}
}
