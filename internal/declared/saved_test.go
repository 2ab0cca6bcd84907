package declared_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/declared"
)

const firstLines = "[nic.a]\nparent = 'eth0'\n"

func TestHabitsOfOtherFormatsAreNamed(t *testing.T) {
	for line, cause := range map[string]string{
		"\x00\x00\x00":             "NUL bytes",
		"m\x00t\x00u\x00":          "UTF-16",
		"# old\rvlan = 10":         "carriage return",
		"\x1a":                     "Ctrl-Z",
		"\ufeff[nic.b]":            "byte order mark",
		"\u00a0\u00a0vlan = 10":    `"\u00a0\u00a0vlan = 10": it has a special space`,
		"max\u2013rate = 1":        "typographic dash",
		"; old":                    "a comment begins with #",
		"vlan = 10 // web":         "a comment begins with #",
		"```":                      "Markdown",
		"vlan: 10":                 "YAML",
		`{"vlan": 10}`:             "JSON",
		"private = True":           "lower case",
		"trust = off # tenant":     `trust = "off"`,
		"mtu = 1,500":              "a comma stands only in a list",
		"allow = 'router', 'none'": "a comma stands only in a list",
		"netns = web":              "text in straight quotes",
		"netns = 'web":             "text in straight quotes",
		`netns = "web`:             "text in straight quotes",
		"vlan =":                   "one key = value",
		"private":                  "one key = value",

		"vlan = 1.000":                 "1000 for the second",
		"max_rate_out = '100Mbps'":     "100mbit for bits",
		"netns = 'web\u200b'":          "U+200B",
		"netns = '${NS}'":              "no shell or template",
		"netns = '{{ ns }}'":           "no shell or template",
		`netns = "'web'"`:              "one pair of quotes",
		"[nic.'b\u200b']":              "U+200B",
		"allow = ['router', ' None ']": "none cannot stand beside",
	} {
		for _, end := range []string{"", "\n", "\r\n"} {
			_, err := read(t, firstLines+line+end)
			if said := fmt.Sprint(err); !strings.Contains(said, "nics.toml:3: ") || !strings.Contains(said, cause) {
				t.Errorf("%q: got %v, want %s", line+end, err, cause)
			}
		}
	}
	if _, err := read(t, "nic.a.parent = 'eth0\u200b'"); !strings.Contains(fmt.Sprint(err), "U+200B") {
		t.Errorf("a port that would be waited for in vain: %v", err)
	}
}

func TestANameThatLooksLikeANumberStaysAsWritten(t *testing.T) {
	const want = "eth0 --name a --ifname 0x10 --netns 1.10 --persist"
	if got := commands(t, firstLines+"netns = 1.10\nifname = 0x10"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAMissingFileThatSeemsToBeThere(t *testing.T) {
	for beside, isNamed := range map[string]bool{
		"nics.toml.txt": true, "nics.toml.toml": true, "NICS.TOML": true, "nics.txt": true, "nics.toml ": true,
		"nics.toml~": false, "nics.toml.bak": false, ".nics.toml.swp": false, "nics.toml.off": false, "nics.conf": false,
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, beside), []byte(firstLines), 0o600); err != nil {
			t.Fatal(err)
		}
		// `serve` goes without its default file only if that is plainly absent.
		_, err := declared.Read(filepath.Join(dir, "nics.toml"))
		if errors.Is(err, fs.ErrNotExist) == isNamed || strings.Contains(fmt.Sprint(err), beside+`" is not read`) != isNamed {
			t.Errorf("beside %q: %v", beside, err)
		}
	}
	link := filepath.Join(t.TempDir(), "nics.toml")
	if err := os.Symlink("moved.toml", link); err != nil {
		t.Fatal(err)
	}
	if _, err := declared.Read(link); !strings.Contains(fmt.Sprint(err), `a link to "moved.toml"`) || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a dangling link: %v", err)
	}
}
