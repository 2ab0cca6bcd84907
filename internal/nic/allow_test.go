package nic

import (
	"slices"
	"strings"
	"testing"
)

func TestABadAllowanceNamesItsCure(t *testing.T) {
	setting, _ := Lookup(KeyAllow)
	for typed, want := range map[string]string{
		"192.0.2.10/24":     "write 192.0.2.10 for that address, or 192.0.2.0/24",
		"::ffff:192.0.2.10": "as 192.0.2.10",
		"fe80::1%eth0":      "opens nothing",
		"224.0.0.18":        "any NIC may join",
		"dhcp":              "dhcp-server",
		"router,none":       "none by itself",
		"01:00:5e:00:00:01": "unicast MAC",
		"vlan:4095":         "vlan:10-20",
		"vlan:20-10":        "vlan:10-20",
		"vlan:":             "vlan:10-20",
	} {
		if err := setting.Parse(new(Spec), typed); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, which lacks %q", typed, err, want)
		}
	}
	if err := checkAllowances(slices.Repeat([]string{AllowRouter}, MaxAllowances+1)); err == nil {
		t.Error("a list past the limit was taken")
	}
}
