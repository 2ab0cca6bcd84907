package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestManualPagesSayWhatTheHelpSays(t *testing.T) {
	output := func(args ...string) string {
		var text strings.Builder
		if code := run(args, &text, &text); code != 0 {
			t.Fatalf("%v: exit %d: %s", args, code, &text)
		}
		return text.String()
	}
	dir := t.TempDir()
	output("manual", dir)
	markup := regexp.MustCompile(`\\f[BIPR]|\\&|(?m)^\.[A-Z]+$`)
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") + " " }
	for _, command := range rootCommand().Commands() {
		if !command.IsAvailableCommand() || command.HasSubCommands() {
			continue
		}
		page, err := os.ReadFile(filepath.Join(dir, "rdmatap-"+command.Name()+".8"))
		if err != nil {
			t.Fatal(err)
		}
		text := words(markup.ReplaceAllString(string(page), ""))
		_, flags, _ := strings.Cut(output(command.Name(), "--help"), "\nFlags:\n")
		if !strings.Contains(flags, "--help") {
			t.Fatalf("the help of %s lists no flags", command.Name())
		}
		for line := range strings.Lines(flags + command.UseLine() + "\n" + command.Long) {
			if !strings.Contains(text, words(line)) {
				t.Errorf("the page of %s lacks %q:\n%s", command.Name(), words(line), page)
			}
		}
	}
}
