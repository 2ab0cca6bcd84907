package nic

import (
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"
)

// CheckCharacters refuses what a web page, a word processor or an input method puts
// into a text, and what its reader cannot tell from the plain one.
func CheckCharacters(text string) error {
	for _, r := range text {
		if err := CheckCharacter(r); err != nil {
			return err
		}
	}
	return nil
}

// CheckCharacter is [CheckCharacters] for one.
func CheckCharacter(r rune) error {
	var kind, cure string
	switch {
	case r == utf8.RuneError:
		return errors.New("it is not in UTF-8: save the file so")
	case r == '\ufeff':
		kind, cure = "a byte order mark", "remove it"
	case r > unicode.MaxASCII && unicode.IsSpace(r):
		kind, cure = "a special space", "remove it, or type a plain one"
	case !unicode.IsPrint(r):
		kind, cure = "an invisible character", "remove it"
	case r >= '\u2018' && r <= '\u201f', r == '«', r == '»':
		kind, cure = "a typographic quote", "remove it, or type a straight one"
	case r >= '\u2010' && r <= '\u2015', r == '\u2212':
		kind, cure = "a typographic dash", "type - in its place"
	case r >= '\uff01' && r <= '\uff5e':
		kind, cure = "a full-width character", "type it in ASCII"
	default:
		return nil
	}
	return fmt.Errorf("it has %s (%U): %s", kind, r, cure)
}
