package nic

import (
	"strings"
	"testing"
)

func TestSavedValuesAreReadOrRefusedWithTheirCause(t *testing.T) {
	for _, c := range []struct {
		key                 Key
		text, want, refusal string
	}{
		{"max_rate_out", "1.5gbit", "1500mbit", ""},
		{"max_rate_out", "0.125G", "125mbit", ""},
		{"max_rate_out", "2.0480 Mbit/s", "2048kbit", ""},
		{"max_rate_out", "64000", "64kbit", ""},
		{"max_rate_out", "100bit", "100bit", ""},
		{"max_rate_out", "0 Mbps", "", ""},
		{"max_rate_out", "100 Mbps", "", "write 100mbit for bits, or 800mbit for bytes"},
		{"max_rate_out", "10000", "", "as in 10000mbit"},
		{"max_rate_out", "2.500 Mbit/s", "", "write 2.5 for the first, or 2500 for the second"},
		{"max_rate_out", "2.048M", "", "write 2.0480 for the first"},
		{KeyVLAN, "010\u00a0", "10", ""},
		{KeyVLAN, "10\u200b", "", "invisible character (U+200B)"},
		{KeyIfName, "1.100", "1.100", ""},
		{KeyIfName, "lan\u00ad0", "", "invisible character (U+00AD)"},
		{KeyNamespace, "zürich 1", "zürich 1", ""},
		{KeyNamespace, "web\u00a01", "", "special space"},
		{KeyNamespace, "\uff57eb", "", "full-width"},
		{KeyNamespace, "\u201cweb\u201d", "", "typographic quote"},
		{KeyVhostUser, "/run/vm0 ", "", "white space around it"},
		{KeyMAC, "02\u201100\u20115E\u201110\u201100\u201101", "", "typographic dash (U+2011)"},
		{KeyAddresses, "192.0.2.1/24,\u00a0\n192.0.2.2/24", "192.0.2.1/24,192.0.2.2/24", ""},
		{KeyAddresses, "192.0.2.1/255.255.255.0", "", "is written /24"},
		{KeyAddresses, "192.0.2.1 255.255.0.0", "", "is written /24"},
		{KeyAddresses, "192.0.2.010/24", "", "leading zeros"},
		{KeyAddresses, "192.0.2.1/24 2001:db8::1/64", "", "put a comma"},
		{KeyAddresses, "192.0.2.1/24,", "", "a comma stands only between"},
		{KeyGateways, "192.168.001.1", "", "leading zeros"},
	} {
		var spec Spec
		setting, _ := Lookup(c.key)
		err := setting.ParseSaved(&spec, c.text)
		if c.refusal == "" && (err != nil || setting.Format(spec) != c.want) || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s %q: got %q, %v; want %s%s", c.key, c.text, setting.Format(spec), err, c.want, c.refusal)
		}
	}
}
