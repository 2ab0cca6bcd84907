// Package unitfiles has samples of NAME.conf and serve.env, with what systemd makes of each.
// test/kernel holds that against the real systemd, and cmd/rdmatap checks the verdicts.
package unitfiles

import (
	"strings"
	"unicode/utf16"
)

// Sample is one file.
type Sample struct {
	Text string
	// Set has the variables that systemd sets, and Words what it makes of
	// "${PARENT} $OPTIONS", with | between them.
	Set, Words string
	// Said is what rdmatap says after the file's path, with … for any text. It is empty for nothing.
	Said string
}

const (
	port = "PARENT=eth0\n"
	vlan = "OPTIONS=--vlan 10\n"
	both = "OPTIONS PARENT"
	// tagged and persistent are the words of the commonest files.
	tagged     = "eth0|--vlan|10"
	persistent = "eth0|--persist"
	bom        = "\ufeff"
)

func asUTF16(text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(bom + text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

// Working are files of rdmatap@web0 that give the NIC that they ask for, or are warned of.
var Working = []Sample{
	{port, "PARENT", "eth0", ""},
	{port + "OPTIONS=\n", both, "eth0", ""},
	{"\n  PARENT = eth0 \n\n\tOPTIONS =  --vlan=10", both, "eth0|--vlan=10", ""},
	{"PARENT=eth0\r\n\r\nOPTIONS=--vlan 10\r\n", both, tagged, ""},
	{"PARENT=eth0\rOPTIONS=--vlan 10\r", both, tagged, ""},
	{"PARENT='eth0'\nOPTIONS=\"--vlan '10'\"\n", both, tagged, ""},
	{port + "OPTIONS=--persist \\\n  --vlan 10 \\", both, persistent + "|--vlan|10", ""},
	{port + "OPTIONS='\n--persist\n--vlan=10\n'\n", both, persistent + "|--vlan=10", ""},
	{port + "OPTIONS=\"--persist \\\r\n --vlan 10\"\r\n", both, persistent + "|\r|--vlan|10", ""},
	{port + "OPTIONS=\"--vlan 10\n", both, tagged, ""},
	{port + "OPTIONS=--netns 'my ns'\n", both, "eth0|--netns|my ns", ""},
	{"# it's --mtu 1400\n ; OPTIONS=\"caf\xe9\n" + port + vlan, both, tagged, ""},
	{bom + "# PARENT=eth1\n\u00a0\n" + port + vlan, both, tagged, ""},
	{port + "#OPTIONS=--persist \\\n --mtu 1400 \\\n --vlan 20\n" + vlan, both, tagged, ""},
	{port + port + "OPTIONS=\n" + vlan + "OPTIONS=--persist --vlan=10\n", both, persistent + "|--vlan=10", ""},
	{port + "OPTIONS=--addr 192.0.2.1/24 --addr 192.0.2.2/24 --vlan 10 --vlan 10 --name web0\n", both,
		"eth0|--addr|192.0.2.1/24|--addr|192.0.2.2/24|--vlan|10|--vlan|10|--name|web0", ""},
	{port + "GOMAXPROCS=8\nGODEBUG=a=1,b=2\nMLX5_SHUT_UP_BF=1\nRDMATAP_RUN_DIR=/run/vlan\n",
		"GODEBUG GOMAXPROCS MLX5_SHUT_UP_BF PARENT RDMATAP_RUN_DIR", "eth0", ""},
	{strings.Repeat("# --vlan 20, and more of such a comment\n", 30000) + port + vlan, both, tagged, ""},

	{port + vlan + "MACHINE=fra1\n", "MACHINE " + both, tagged, ":3: MACHINE: …does not read"},
	{port + vlan + "TAG=prod\nNAME=frontend\n", "NAME " + both + " TAG", tagged, ":3: TAG: …:4: NAME"},
	{port + vlan + "VLAN=10\nMTU=\n", "MTU " + both + " VLAN", tagged, ":3: VLAN: …:4: MTU"},
	{"[Service]\nset -a\n" + port + vlan + "export PARENT OPTIONS\n", both, tagged, ":1: …:2: …:5: …passes over"},
	{port + "GOGC=50\nGOGC=60\n", "GOGC PARENT", "eth0", ":3: GOGC: …line 2"},

	{port + "OPTIONS=--max-rate-out 100Mbps\n", both, "eth0|--max-rate-out|100Mbps", ":2: OPTIONS: --max-rate-out …100mbit for bits"},
	{port + "OPTIONS=--max-rate-in=100\n", both, "eth0|--max-rate-in=100", ":2: OPTIONS: --max-rate-in …without a unit"},
	{port + "OPTIONS=--ifname lan\u200b\n", both, "eth0|--ifname|lan\u200b", ":2: OPTIONS: --ifname …U+200B"},
	{"PARENT=eth0\u200b\n", "PARENT", "eth0\u200b", ":1: PARENT: …U+200B"},
}

// Refused are files of rdmatap@web0 that do not.
var Refused = []Sample{
	{port + "export " + vlan, "PARENT", "eth0", `:2: "export OPTIONS=…remove "export"`},
	{"export " + port, "", "", `:1: "export PARENT=…remove "export"`},
	{port + "OPTIONS=--persist\n  --vlan 10\n", both, persistent, `:3: "--vlan 10"…OPTIONS…backslash`},
	{port + "OPTIONS=--persist \\ \n--vlan=10\n", both, persistent, `:3: "--vlan=10"…no space`},
	{"PARENT=eth0\r\nOPTIONS=--persist \\\r\n--vlan 10\r\n", both, persistent, `:3: "--vlan 10"…carriage return`},
	{"PARENT=eth0\rOPTIONS=--persist\r\u2013vlan 10", both, persistent, ":3: …OPTIONS"},
	{port + "OPTIONS=--persist\n# --mtu 1400 \\\n --vlan 10\n", both, persistent, `:4: "--vlan 10"`},
	{port + "OPTIONS=--persist\n192.0.2.2/24\n", both, persistent, `:3: "192.0.2.2/24"`},
	{port + "vlan 10\n", "PARENT", "eth0", `:2: "vlan 10"`},
	{port + "OPTIONS: --vlan 10\n", "PARENT", "eth0", `:2: "OPTIONS: …KEY=value`},
	{port + "OPTIONS=--persist\nOPTIONS+=--vlan 10\n", both, persistent, `:3: "OPTIONS+=…one line`},
	{bom + vlan + port, "PARENT", "eth0", ":1: …OPTIONS=…byte order mark"},
	{port + "OPTIONS\u00a0=--vlan 10\n", "PARENT", "eth0", ":2: …OPTIONS…invisible"},

	{port + vlan + "OPTIONS=--persist\n", both, persistent, ":3: OPTIONS: …line 2…once"},
	{port + vlan + "OPTIONS=\n", both, "eth0", ":3: OPTIONS: …line 2"},
	{port + vlan + "OPTIONS=\"$OPTIONS --persist\"\n", both, "eth0|$OPTIONS|--persist", ":3: OPTIONS: …line 2"},
	{"PARENT=eth1\n" + port, "PARENT", "eth0", ":2: PARENT: …line 1"},

	{port + "options=--vlan 10\n", "PARENT options", "eth0", ":2: options: …only in OPTIONS"},
	{port + "OPTOINS=\"--vlan 10\"\n", "OPTOINS PARENT", "eth0", ":2: OPTOINS: …only in OPTIONS"},
	{port + "VLAN=10\n", "PARENT VLAN", "eth0", ":2: VLAN: …--vlan in OPTIONS"},
	{port + "OPTIONS=--queues 4\nVLAN_ID=4\n", both + " VLAN_ID", "eth0|--queues|4", ":3: VLAN_ID: …--vlan in"},
	{port + "RDMATAP_MAX_RATE_IN=1G\n", "PARENT RDMATAP_MAX_RATE_IN", "eth0", ":2: RDMATAP_MAX_RATE_IN: …--max-rate-in in"},
	{"parent=eth0\n", "parent", "", ":1: parent: …in PARENT"},
	{vlan, "OPTIONS", "|--vlan|10", ": PARENT is missing"},

	{port + "# see C:\\\n" + vlan, "PARENT", "eth0", ":3: OPTIONS: …ends the comment"},
	{port + "#OPTIONS=--persist \\\nexport " + vlan, "PARENT", "eth0", `:3: "export OPTIONS=`},
	{port + "GOGC=\"50\n" + vlan, "GOGC PARENT", "eth0", ":2: GOGC: OPTIONS has become part"},
	{port + "GOGC=50 \\\n --vlan 10\n", "GOGC PARENT", "eth0", ":2: GOGC: …only in OPTIONS"},
	{"OPTIONS=--vlan 10 \\\n" + port, "OPTIONS", "|--vlan|10|PARENT=eth0", ":1: OPTIONS: PARENT has become part"},
	{asUTF16(port + vlan), "", "", ":1: …UTF-16…UTF-8"},
	{port + vlan + "SITE=caf\xe9\n", "", "", ":3: SITE: …UTF-8"},
	{port + vlan + "SITE=\uffff\n", "", "", ":1: PARENT: systemd has not passed it on"},

	{port + "OPTIONS=--vlan 10 --vlan=20\n", both, tagged + "|--vlan=20", `:2: OPTIONS: --vlan "10" is undone…once`},
	{port + "OPTIONS=--allow router --allow none\n", both, "eth0|--allow|router|--allow|none", `:2: OPTIONS: --allow "router" is undone`},
	{port + "OPTIONS=--name db0\n", both, "eth0|--name|db0", `:2: OPTIONS: --name "db0"…rename the file`},
	{port + "OPTIONS=--netns\n", both, "eth0|--netns", ":2: OPTIONS: --netns has no value"},
	{port + "OPTIONS=--detach\n", both, "eth0|--detach", ":2: OPTIONS: --detach…remove"},
	{port + "OPTIONS=--netns 'web --vlan 10\n", both, "eth0|--netns|web --vlan 10", ":2: OPTIONS: …quotes"},
	{port + "OPTIONS=--netns web\u00a0--private\n", both, "eth0|--netns|web\u00a0--private", ":2: OPTIONS: …plain spaces"},
	{port + "OPTIONS=--netns \u201cweb\u201d\n", both, "eth0|--netns|\u201cweb\u201d", ":2: OPTIONS: …plain quotes"},
	{"PARENT=${UPLINK}\n", "PARENT", "${UPLINK}", ":1: PARENT: …no shell"},

	{port + "OPTIONS=--vlan 10 # web\n", both, tagged + "|#|web", ":2: OPTIONS: …a comment needs a line"},
	{"PARENT=eth0 # uplink\n" + vlan, both, "eth0 # uplink|--vlan|10", ":1: PARENT: …a comment needs a line"},
	{port + "OPTIONS=\u2013vlan 10\n", both, "eth0|\u2013vlan|10", ":2: OPTIONS: unexpected argument"},
	{port + "OPTIONS=--vlan 5000\n", both, "eth0|--vlan|5000", ":2: OPTIONS: --vlan"},
}

// RefusedByServe are files that rdmatap.service does not take.
var RefusedByServe = []Sample{
	{port, "PARENT", "eth0", ":1: PARENT: …rdmatap add"},
	{"VLAN=10\n", "VLAN", "", ":1: VLAN: …rdmatap add"},
	{"WORKERS=2\n", "WORKERS", "", ":1: WORKERS: …--workers in OPTIONS"},
	{"OPTIONS=--workers 2 --workers 3\n", "OPTIONS", "|--workers|2|--workers|3", `:1: OPTIONS: --workers "2" is undone`},
}
