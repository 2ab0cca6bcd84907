package rig

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// HasAll reports whether text contains every one of the words.
func HasAll(text string, words ...string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// LinesWith returns the lines of text that contain all the words.
func LinesWith(text string, words ...string) []string {
	return slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool { return !HasAll(line, words...) })
}

// AssertContains fails the test for each wanted part that text lacks.
func AssertContains(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, part := range wanted {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Decode parses the JSON that a command has printed.
func Decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}
