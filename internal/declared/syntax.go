package declared

import (
	"bytes"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/rdmatap/rdmatap/internal/nic"
)

const syntaxCure = "write TOML in UTF-8, with one key = value on each line, and text in straight quotes"

// habits are what people and programs write that is no TOML. Each pattern is for
// a line, with a line feed put in where the library has stopped.
var habits = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile(`\x00`), "it has NUL bytes, as UTF-16 without a byte order mark has, or a file after a crash: save it as UTF-8, without them"},
	{regexp.MustCompile(`\r`), "a carriage return has no line feed after it: save the file with LF or CR LF line ends"},
	{regexp.MustCompile(`\x1a`), "it has a Ctrl-Z, with which DOS ends a file: remove it"},
	{regexp.MustCompile(`\n(;|//|/\*)`), "a comment begins with #, and nothing else may follow a value"},
	{regexp.MustCompile("^\\s*```"), "that is Markdown's fence: remove both of its lines"},
	{regexp.MustCompile(`^\s*(\{|---)|^[^=]*\n:`), "that looks like JSON, YAML or rich text: write TOML as plain text, with [nic.NAME] and key = value"},
	{regexp.MustCompile(`(?i)=\s*(true|false|yes|no|on|off)\s*(#|$)`), `write true or false in lower case, and any other word in quotes, as in trust = "off"`},
	{regexp.MustCompile(`^[^\[{]*\n,`), `a comma stands only in a list, such as ["a", "b"], and not in a number or after a value`},
}

// refuseSyntax names what stands at the place where the library has stopped. It shows the
// line in ASCII, so that what a word processor has put there stands out.
func (r *reader) refuseSyntax(at offset, message string) {
	before := r.Text[bytes.LastIndexByte(r.Text[:at], '\n')+1 : at]
	after, _, _ := bytes.Cut(r.Text[at:], []byte("\n"))
	if bytes.HasPrefix(r.Text[int(at)+len(after):], []byte("\n")) {
		after = bytes.TrimSuffix(after, []byte("\r"))
	}
	line := bytes.Trim(r.Text[int(at)-len(before):int(at)+len(after)], " \t")
	if cause := causeOf(before, after); cause != "" {
		r.refuse(at, fmt.Errorf("%+.40q: %s", line, cause))
	} else {
		r.refuse(at, fmt.Errorf("%s, in %+.80q: %s", message, line, syntaxCure))
	}
}

// causeOf is empty if the library's words have to do.
func causeOf(before, after []byte) string {
	marked := fmt.Sprintf("%s\n%s", before, after)
	for _, habit := range habits {
		if habit.pattern.MatchString(marked) {
			return habit.cause
		}
	}
	if first, size := utf8.DecodeRune(after); size > 0 && first != '\t' {
		if err := nic.CheckCharacter(first); err != nil {
			return err.Error()
		}
	}
	return ""
}
