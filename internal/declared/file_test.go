package declared_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"

	"github.com/rdmatap/rdmatap/internal/declared"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func read(t *testing.T, saved string) (*declared.File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "nics.toml")
	if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
		t.Fatal(err)
	}
	return declared.Read(path)
}

// commands writes each NIC as the arguments of `add`.
func commands(t *testing.T, saved string) string {
	t.Helper()
	file, err := read(t, saved)
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, n := range file.NICs {
		lines = append(lines, n.Spec.Parent+" "+strings.Join(n.Spec.Flags(), " "))
	}
	return strings.Join(lines, "\n")
}

const (
	plain = `# Zürich, rack 4
[nic.web0]
parent = "eth0"
netns = "web"  # made
addr = ["192.0.2.10/24", "2001:db8::10/64"]
vlan = 10
private = true
max_rate_out = "100mbit"
`
	plainCommand = "eth0 --name web0 --addr 192.0.2.10/24,2001:db8::10/64 --netns web --vlan 10 --private --max-rate-out 100mbit --persist"
)

func TestEveryWayToSaveAFileGivesTheSameNIC(t *testing.T) {
	windows := strings.ReplaceAll(plain, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		saved, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
		return saved
	}
	replaced := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }
	for way, saved := range map[string]string{
		"plain": plain, "CR LF": windows, "Notepad": "\ufeff" + windows,
		"PowerShell": utf16(unicode.LittleEndian), "big-endian": utf16(unicode.BigEndian),
		"a code page":      strings.ReplaceAll(windows, "ü", "\xfc"),
		"no last line end": strings.TrimSpace(plain),
		"indented":         replaced("\n", " \n\t"),
		"texts":            replaced("= 10", "= '10'", "true", `"yes"`, `["192.0.2.10/24", "2001:db8::10/64"]`, `"192.0.2.10/24, 2001:db8::10/64"`),
		"numbers":          replaced("= 10", "= 0xa", `"100mbit"`, "100_000_000"),
		"a pasted rate":    replaced("100mbit", "100\u00a0Mbit/s", "= 10\n", "= 10.0\n"),
		"a float":          replaced(`"100mbit"`, "1e8"),
		"a list on lines":  replaced(`["`, "[\n\"", `, "`, ", # first\n\"", `"]`, "\",\n]"),
		"quoted keys":      replaced("nic.web0", ` "nic" . 'web0' `, "vlan", `"vlan"`),
		"dotted keys":      replaced("[nic.web0]\n", "[nic]\nweb0.", "\nnetns", "\nweb0.netns", "\naddr", "\nweb0.addr", "\nvlan", "\nweb0.vlan", "\npri", "\nweb0.pri", "\nmax", "\nweb0.max"),
		"inline":           `nic.web0 = {parent = "eth0", netns = "web", addr = ["192.0.2.10/24", "2001:db8::10/64"], vlan = 10, private = true, max_rate_out = "100M"}`,
		"defaults named":   plain + "allow = []\ngateway = 'none'\nno_offload = false\nmax_rate_in = 0\n",
	} {
		if got := commands(t, saved); got != plainCommand {
			t.Errorf("%s gives %s", way, got)
		}
	}
	for _, empty := range []string{"", "\ufeff", "# none\n", "[nic]\n"} {
		if got := commands(t, empty); got != "" {
			t.Errorf("%q gives %s", empty, got)
		}
	}
}

// What `show --json` prints as settings can be pasted, for each key that a file takes.
func TestSettingsOfShowAreRead(t *testing.T) {
	isOfSocket := func(key string) bool { return strings.HasPrefix(key, "vhost_user") }
	want := nic.Spec{Parent: "eth0", Name: "web0", Persist: true}
	samples := map[string]string{
		"NAME": "eth1", "MAC": "02:00:5e:10:00:01", "CIDR": "192.0.2.10/24", "IP": "192.0.2.1", "NAME|PID|PATH": "web",
		"WHAT": "router,vlan:7", "RATE": "1.5gbit", "N": "256", nic.SwitchPlaceholder: "yes",
	}
	for _, key := range slices.DeleteFunc(declared.Keys()[1:], isOfSocket) {
		setting, _ := nic.Lookup(nic.Key(key))
		sample := samples[setting.Placeholder]
		if setting.Words != nil {
			sample = setting.Words[1]
		} else if setting.Key == nic.KeyQueues {
			sample = "3"
		}
		if err := setting.Parse(&want, sample); err != nil {
			t.Fatal(key, err)
		}
	}
	checkShownIsRead(t, want)
	checkShownIsRead(t, nic.Spec{Parent: "eth0", Name: "web0", VhostUser: "/run/a b.sock", VhostUserClient: true})
	checkShownIsRead(t, nic.Spec{Parent: "eth0", Name: "web0", VhostUser: "/run/vm0.sock", VhostUserOwner: "qemu:kvm"})
}

func checkShownIsRead(t *testing.T, want nic.Spec) {
	t.Helper()
	var shown map[string]any
	text, _ := json.Marshal(want)
	if err := json.Unmarshal(text, &shown); err != nil {
		t.Fatal(err)
	}
	text, _ = toml.Marshal(shown)
	if file, err := read(t, "[nic.web0]\n"+string(text)); err != nil || !reflect.DeepEqual(file.NICs[0].Spec, want) {
		t.Errorf("%v, from:\n%s", err, text)
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	const start = "[nic.a]\nparent = 'eth0'\n"
	const second = "\n[nic.b]\nparent = 'eth0'\n"
	for saved, want := range map[string]string{
		start + "vlna = 10":                            `:3: NIC "a": unknown key "vlna"`,
		start + "known_addr = '192.0.2.1/24'":          `:3: NIC "a": unknown key "known_addr"`,
		start + "max-rate-out = 1":                     `:3: NIC "a": unknown key "max-rate-out": write max_rate_out`,
		start + "VLAN = 10":                            `:3: NIC "a": unknown key "VLAN": write vlan`,
		start + "metrics = ':9477'":                    `:3: NIC "a": metrics is no setting of one NIC: give --metrics`,
		start + "vlan = 10\n\nvlan = 10":               `:5: NIC "a": the key vlan is given twice, first on line 3`,
		start + "addr = []\n'addr' = []":               `:4: NIC "a": the key addr is given twice`,
		start + start:                                  `:3: the NIC "a" is declared twice, first on line 1`,
		"nic.a = {parent = 'eth0'}\n[nic.a]":           ":2: ",
		start + "vlan = 4095":                          `:3: NIC "a": vlan = "4095": use 0 to 4094`,
		start + "vlan = 99999999999999999999":          `:3: NIC "a": vlan = "99999999999999999999": use 0 to 4094`,
		start + "mtu = 1279\naddr = '2001:db8::1/64'":  `:3: NIC "a": mtu: IPv6 needs at least 1280`,
		start + "vlan = 1.5":                           `:3: NIC "a": vlan = "1.5": use 0 to 4094`,
		start + "vlan = 010":                           `:3: `,
		start + "vlan = [1, 2]":                        `:3: NIC "a": vlan: give one number`,
		start + "vlan = true":                          `:3: NIC "a": vlan: give one number`,
		start + "vlan = ''":                            `:3: NIC "a": vlan = "": it cannot be empty`,
		start + "vlan =":                               `:3: `,
		start + "vlan.id = 10":                         `:3: unknown key "nic.a.vlan.id"`,
		start + "max_rate_out = -1":                    `:3: NIC "a": max_rate_out = "-1": give a rate`,
		start + "max_rate_out = inf":                   `:3: NIC "a": max_rate_out = "+Inf": give a rate`,
		start + "trust = false":                        `:3: NIC "a": trust: give a word in quotes: auto, on, off`,
		start + "trust = off":                          `:3: `,
		start + "private = 'maybe'":                    `:3: NIC "a": private = "maybe": give true or false`,
		start + "addr = [['192.0.2.1/24']]":            `:3: NIC "a": addr: give a text in quotes`,
		start + "addr = ['192.0.2.1/24', 'none']":      `:3: NIC "a": addr: none cannot stand beside`,
		start + "addr = '192.0.2.1'":                   `:3: NIC "a": addr = "192.0.2.1": give an address with its prefix length`,
		start + "gateway = '192.0.2.1'":                `:3: NIC "a": gateway: cannot route through 192.0.2.1`,
		start + "name = 'b'":                           `:3: NIC "a": name = "b": a NIC has the name of its table`,
		start + "persist = false":                      `:3: NIC "a": persist = "false": a NIC of`,
		start + "netns = 4321":                         `:3: NIC "a": netns = "4321": after a reboot`,
		start + "netns = '/proc/4321/ns/net'":          `after a reboot`,
		start + "netns = '../x'":                       `:3: NIC "a": netns = "../x": give a name, or an absolute path`,
		start + "netns = 'z\xfcrich'":                  `it is not in UTF-8`,
		start + "netns = \u201cweb\u201d":              `"netns = \u201cweb\u201d": it has a typographic quote`,
		start + "vlan\u00a0= 10":                       `"vlan\u00a0= 10": it has a special space (U+00A0)`,
		start + "; vlan = 10":                          `:3: `,
		start + "addr = ['192.0.2.1/24'\n":             `write TOML`,
		strings.ReplaceAll(start, "\n", "\r"):          `:1: `,
		strings.Join(strings.Split(start, ""), "\x00"): `:1: `,
		"\n[nic.a]\nvlan = 10":                         `:2: NIC "a": a parent is required`,
		"[nic.a]\nparent = 'eth0,eth1'":                `:2: NIC "a": parent = "eth0,eth1": that is no port`,
		"vlan = 10\n" + start:                          `:1: unknown key "vlan": each NIC is a table`,
		"[nics.a]\nparent = 'eth0'":                    `:1: unknown key "nics.a"`,
		"[nic]\nparent = 'eth0'":                       `:2: unknown key "nic.parent"`,
		"[[nic]]\nname = 'a'":                          `:1: there are no lists of tables`,
		"[nic.eth0.10]":                                `:1: unknown table "nic.eth0.10"`,
		"[nic.sixteen-letters1]":                       `:1: NIC "sixteen-letters1": interface name "sixteen-letters1" is too long`,
		"[nic.'../a']":                                 `:1: NIC "../a": interface name`,
		"[nic.'']":                                     `:1: NIC "": it cannot be empty`,
		start + second + "ifname = 'a'":                `:6: NIC "b": ifname: the NIC "a" has "a" too`,
		start + "mac = '2:0:0:0:0:A'" + second + "mac = '0200.0000.000a'":  `:6: NIC "b": mac: the NIC "a" has "02:00:00:00:00:0a" too`,
		start + "addr = '192.0.2.1/24'" + second + "addr = '192.0.2.1/32'": `:6: NIC "b": addr: the NIC "a" has "192.0.2.1" too`,
	} {
		if file, err := read(t, saved); file != nil || err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "nics.toml:") {
			t.Errorf("%q\n got %v\nwant %s", saved, err, want)
		}
	}
	// The same values are fine in different places.
	commands(t, start+"addr = '192.0.2.1/24'\nifname = 'eth0'\nnetns = 'a'"+second+"addr = '192.0.2.1/24'\nifname = 'eth0'\nnetns = '/run/netns/7'\nvlan = 7")
}

func TestLimits(t *testing.T) {
	many := func(count int, line string) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, line, i)
		}
		return text.String()
	}
	const table = "[nic.n%d]\nparent = 'eth0'\n"
	full := many(nic.MaxNICs, table)
	full += strings.Repeat("#", declared.MaxSize-len(full))
	if file, err := read(t, full); err != nil || len(file.NICs) != nic.MaxNICs {
		t.Errorf("the largest file: %v", err)
	}
	for want, saved := range map[string]string{
		"the limit is 1 MiB":         full + "#",
		"the limit is 1024":          many(nic.MaxNICs+1, table),
		"there may be more mistakes": "[nic.a]\n" + many(50000, "key%d = 1\n"),
		"the list is too long":       "[nic.a]\nallow = [" + many(2000, "'vlan:%d',") + "]",
		"nested":                     "x = " + strings.Repeat("[", 500000),
		"unknown key":                strings.Repeat("nic.", 200000) + "a = 1",
	} {
		if _, err := read(t, saved); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 8000 {
			t.Errorf("want %q, got %.300v", want, err)
		}
	}
	if _, err := declared.Read("/dev/zero"); err == nil || !strings.Contains(err.Error(), "too large") {
		t.Errorf("an endless file: %v", err)
	}
}

// A file that is accepted has all that the library reads in it.
func FuzzParse(f *testing.F) {
	f.Add([]byte(plain))
	f.Add([]byte("nic = {a = {parent = 'x', vlan = 1}, b.parent = \"\"\"\ny\"\"\"}\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := declared.Parse("f", text)
		if err != nil {
			return
		}
		var all map[string]map[string]map[string]any
		if err := toml.Unmarshal(text, &all); err != nil || len(all["nic"]) != len(file.NICs) {
			t.Fatalf("%d NICs, but %v, %v", len(file.NICs), all, err)
		}
		for _, n := range file.NICs {
			if err := n.Spec.Validate(); err != nil {
				t.Error(err)
			}
		}
	})
}
