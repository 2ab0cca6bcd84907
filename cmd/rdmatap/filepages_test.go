package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/declared"
	"github.com/rdmatap/rdmatap/test/manpage"
	"github.com/rdmatap/rdmatap/test/unitfiles"
)

// writtenPages returns what `rdmatap manual` writes, by the files' names.
func writtenPages(t *testing.T) map[string]string {
	t.Helper()
	var output strings.Builder
	dir, pages := t.TempDir(), map[string]string{}
	if code := run([]string{"manual", dir}, &output, &output); code != 0 {
		t.Fatalf("exit %d: %s", code, &output)
	}
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil {
			t.Fatal(err)
		}
		pages[file.Name()] = string(text)
	}
	return pages
}

func TestEachPageRendersAndLeadsToPagesThatExist(t *testing.T) {
	pages := writtenPages(t)
	assertExist := func(where, text string) {
		for _, found := range regexp.MustCompile(`((?:rdmatap|nics|serve)[\w.-]*)\((\d)\)`).FindAllStringSubmatch(text, -1) {
			// The plugin writes its own.
			if name := found[1] + "." + found[2]; pages[name] == "" && name != "rdmatap-cni.8" {
				t.Errorf("%s names %s, which has no page", where, found[0])
			}
		}
	}
	for name, page := range pages {
		if target, isAlias := strings.CutPrefix(strings.TrimSpace(page), ".so man5/"); isAlias {
			page = pages[target]
		}
		seeAlso := string(manpage.Render(t, page).Below(t, "SEE ALSO"))
		assertExist(name, seeAlso)
		for _, other := range relatedPages[name] {
			if !strings.Contains(seeAlso, other) {
				t.Errorf("%s does not lead to %s", name, other)
			}
		}
	}
	units, _ := filepath.Glob("../../packaging/*.s[eo]*")
	for _, unit := range units {
		text, _ := os.ReadFile(unit)
		line := regexp.MustCompile(`(?m)^Documentation=man:.*`).Find(text)
		if line == nil {
			t.Errorf("%s names no manual page", unit)
		}
		assertExist(unit, string(line))
	}
}

func TestPageOfNICsHasEachKeyAndAGoodExample(t *testing.T) {
	page := manpage.Render(t, writtenPages(t)["nics.toml.5"])
	page.Below(t, "KEYS").AssertDescribes(t, declared.Keys()...)
	example := page.Below(t, "A tenant in a namespace, and a NIC of the host in a VLAN:")
	if file, err := declared.Parse("nics.toml", []byte(example)); err != nil || len(file.NICs) != 2 {
		t.Errorf("%v in:\n%s", err, example)
	}
}

func TestPageOfTheUnitsFilesHasEachKeyAndGoodExamples(t *testing.T) {
	page := manpage.Render(t, writtenPages(t)["rdmatap.conf.5"])
	for _, c := range []struct{ command, unit, heading string }{
		{"up", "rdmatap@.service", "For systemctl enable --now rdmatap@web0, in /etc/rdmatap/web0.conf:"},
		{"serve", "rdmatap.service", "For systemctl enable --now rdmatap, in /etc/rdmatap/serve.env:"},
	} {
		t.Run(c.command, func(t *testing.T) {
			unit, err := os.ReadFile("../../packaging/" + c.unit)
			if err != nil {
				t.Fatal(err)
			}
			sample := unitfiles.Sample{Text: string(page.Below(t, c.heading))}
			path, args := asUnit(t, sample), []string{c.command}
			// This does as systemd would with the variables of ExecStart.
			for _, variable := range regexp.MustCompile(`\$\{?(\w+)`).FindAllSubmatch(regexp.MustCompile(`ExecStart=.*`).Find(unit), -1) {
				key := string(variable[1])
				page.Below(t, "KEYS").AssertDescribes(t, key)
				_, rest, _ := strings.Cut(strings.ReplaceAll(sample.Text, "\\\n", ""), key+"=")
				value, _, _ := strings.Cut(rest, "\n")
				t.Setenv(key, value)
				args = append(args, strings.Fields(value)...)
			}
			assertAccepted(t, sample, path, args)
			command, flags, _ := rootCommand().Find(args)
			if err = command.ParseFlags(flags); err == nil {
				err = command.ValidateArgs(command.Flags().Args())
			}
			if err != nil || command.Flags().NFlag() == 0 {
				t.Errorf("%q: %v", args, err)
			}
		})
	}
}
