// Package manpage lets tests read a manual page as its user sees it.
package manpage

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// Text is a formatted page, or a part of one.
type Text string

// Render formats a page for a terminal of 80 columns, without hyphenation. Any warning fails the test.
func Render(t *testing.T, page string) Text {
	t.Helper()
	var warnings strings.Builder
	groff := exec.Command("groff", "-t", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=78n", "-rHY=0")
	groff.Stdin, groff.Stderr = strings.NewReader(page), &warnings
	text, err := groff.Output()
	if err != nil || warnings.Len() > 0 {
		t.Errorf("groff: %v\n%s\nin %.200s", err, &warnings, page)
	}
	return Text(text)
}

// Below returns the lines after a heading, as far as they are indented more than it.
func (text Text) Below(t *testing.T, heading string) Text {
	t.Helper()
	found := regexp.MustCompile(`(?m)^( *)` + regexp.QuoteMeta(heading) + `\n`).FindStringSubmatchIndex(string(text))
	if found == nil {
		t.Fatalf("there is no %q in:\n%s", heading, text)
	}
	deeper := string(text[found[2]:found[3]]) + " "
	return Text(regexp.MustCompile(`^(?:(?:` + deeper + `.*)?\n)*`).FindString(string(text[found[1]:])))
}

// AssertDescribes checks that a list has an entry for each key.
func (text Text) AssertDescribes(t *testing.T, keys ...string) {
	t.Helper()
	indent := regexp.MustCompile(`(?m)^ +`).FindString(string(text))
	for _, key := range keys {
		// The description is beside the key or below it, and indented further.
		if !regexp.MustCompile(`(?m)^` + indent + regexp.QuoteMeta(key) + `( \S+)?( +\S+ \S|\n` + indent + ` +\S)`).MatchString(string(text)) {
			t.Errorf("%q is not described in:\n%s", key, text)
		}
	}
}
