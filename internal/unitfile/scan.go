package unitfile

import (
	"iter"
	"regexp"
	"strings"
	"unicode"
)

// statement is what systemd takes as one: an assignment with its further lines, or a line without "=".
type statement struct {
	line int
	// key is all of a line without "=". value still has its quotes and backslashes.
	key, value string
	assigns    bool
	// comment is the one before it, if that ends in a backslash. Before version 254, systemd
	// takes the statement for more of that comment.
	comment string
}

var (
	// Quotes count only at a value's start and after other quotes, and need not be closed.
	// The grammar is that of parse_env_file_internal in systemd's src/basic/env-file.c.
	valueSyntax  = regexp.MustCompile(`(?s)^(?:[ \t]*(?:'[^']*'?|"(?:\\.?|[^"\\])*"?))*(?:\\.?|[^\\\r\n])*`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// isVariable reports whether systemd makes a variable of it.
func (s statement) isVariable() bool { return s.assigns && variableName.MatchString(s.key) }

func (s statement) String() string {
	if s.assigns {
		return s.key + "=" + s.value
	}
	return s.key
}

// statements leaves out comments and blank lines.
func statements(text string) iter.Seq[statement] {
	return func(yield func(statement) bool) {
		for number, comment := 1, ""; text != ""; {
			line := text
			if end := strings.IndexAny(text, "\r\n"); end >= 0 {
				line = text[:end]
			}
			s, length := statement{line: number, comment: comment}, len(line)
			visible := strings.TrimFunc(line, isInvisible)
			isComment := strings.IndexAny(visible, "#;") == 0
			if visible != "" && !isComment {
				if s.key, _, s.assigns = strings.Cut(line, "="); s.assigns {
					s.value = valueSyntax.FindString(text[len(s.key)+1:])
					length = len(s.key) + 1 + len(s.value)
				}
				if s.key = strings.Trim(s.key, " \t"); !yield(s) {
					return
				}
			}
			if !strings.HasSuffix(line, `\`) || s.isVariable() {
				comment = ""
			} else if isComment && comment == "" {
				comment = visible
			}
			if length = min(length+1, len(text)); strings.HasPrefix(text[length-1:], "\r\n") {
				length++
			}
			number += countLines(text[:length])
			text = text[length:]
		}
	}
}

// isInvisible includes a byte order mark and a non-breaking space, which systemd takes for letters.
func isInvisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func countLines(text string) int {
	return strings.Count(text, "\n") + strings.Count(text, "\r") - strings.Count(text, "\r\n")
}

var punctuation = strings.NewReplacer("\\\n", "", `\`, "", `"`, "", "'", "", "=", " ")

// plain makes a value and the arguments that come of it equal.
func plain(text string) string { return strings.Join(strings.Fields(punctuation.Replace(text)), " ") }
