// Package manual fills lists of keys into manual pages that are written in roff.
package manual

import (
	"strings"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// Entry describes one key, in plain text.
type Entry struct{ Key, Value, Help string }

// Setting is the entry of a row of [nic.Settings].
func Setting(key nic.Key) Entry {
	setting, _ := nic.Lookup(key)
	if setting.IsSwitch() {
		setting.Placeholder = "true|false"
	}
	return Entry{string(key), setting.Placeholder, setting.Help()}
}

// Some formatters would turn these into typographic signs, which no parser takes.
var keepASCII = strings.NewReplacer("-", `\-`, "'", `\(aq`).Replace

// Fill puts each list in place of the line "@NAME@" of a page. The page writes hyphens
// and apostrophes without escapes.
func Fill(page string, lists map[string][]Entry) string {
	for name, entries := range lists {
		var list strings.Builder
		for _, entry := range entries {
			list.WriteString(entry.roff())
		}
		page = strings.Replace(page, "@"+name+"@\n", list.String(), 1)
	}
	return keepASCII(page)
}

func (e Entry) roff() string {
	term := `\fB` + e.Key + `\fR`
	if e.Value != "" {
		term += ` \fI` + e.Value + `\fR`
	}
	return ".TP\n" + term + "\n" + `\&` + strings.ReplaceAll(e.Help, `\`, `\e`) + "\n"
}
