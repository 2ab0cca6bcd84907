package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/unitfile"
	"github.com/rdmatap/rdmatap/test/unitfiles"
)

// asUnit writes the file, and sets the variables that systemd would.
func asUnit(t *testing.T, sample unitfiles.Sample) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "web0.conf")
	if err := os.WriteFile(path, []byte(sample.Text), 0o600); err != nil {
		t.Fatal(err)
	}
	parent, _, _ := strings.Cut(sample.Words, "|")
	for name := range strings.FieldsSeq(sample.Set) {
		t.Setenv(name, map[string]string{"PARENT": parent}[name])
	}
	t.Setenv(unitfile.PathVariable, path)
	t.Setenv(unitfile.UnitVariable, "")
	// A daemon that is started by mistake fails, since this is no directory.
	t.Setenv(control.DirVariable, path)
	return path
}

func upLine(words string) []string {
	return slices.Concat([]string{"up"}, strings.Split(words, "|"), []string{"--name", "web0"})
}

func assertSaid(t *testing.T, sample unitfiles.Sample, path, said string) {
	t.Helper()
	want := "(?s)" + strings.ReplaceAll(regexp.QuoteMeta(path+sample.Said), "…", ".*")
	if sample.Said == "" {
		want = "^$"
	}
	if !regexp.MustCompile(want).MatchString(said) {
		t.Errorf("of %.200q it says %q, want %q", sample.Text, said, sample.Said)
	}
}

func assertAccepted(t *testing.T, sample unitfiles.Sample, path string, args []string) {
	t.Helper()
	var stderr bytes.Buffer
	if _, err := checkUnitFile(withoutCarriageReturns(args), &stderr); err != nil {
		t.Errorf("%.200q is refused: %v", sample.Text, err)
	}
	assertSaid(t, sample, path, stderr.String())
}

func assertRefused(t *testing.T, sample unitfiles.Sample, path string, args []string) {
	t.Helper()
	var output bytes.Buffer
	if code := run(args, &output, &output); code != exitUsage {
		t.Errorf("%.200q: exit %d", sample.Text, code)
	}
	assertSaid(t, sample, path, output.String())
}

func TestWorkingUnitFilesPass(t *testing.T) {
	for _, sample := range unitfiles.Working {
		t.Run("", func(t *testing.T) { assertAccepted(t, sample, asUnit(t, sample), upLine(sample.Words)) })
	}
}

func TestUnitFileThatLosesASettingIsRefused(t *testing.T) {
	for _, sample := range unitfiles.Refused {
		t.Run("up", func(t *testing.T) { assertRefused(t, sample, asUnit(t, sample), upLine(sample.Words)) })
	}
	for _, sample := range unitfiles.RefusedByServe {
		_, words, _ := strings.Cut(sample.Words, "|")
		args := strings.Fields("serve " + strings.ReplaceAll(words, "|", " "))
		t.Run("serve", func(t *testing.T) { assertRefused(t, sample, asUnit(t, sample), args) })
	}
}

// Each sample has the words of a unit that differs from the packaged one.
func TestUnitFileUnderDropInsAndLaterSystemd(t *testing.T) {
	for name, sample := range map[string]unitfiles.Sample{
		"Environment= gives the keys": {Text: "# none\n", Set: "PARENT OPTIONS", Words: "eth0|--vlan|10"},
		"ExecStart= has a default":    {Text: "OPTIONS=--mtu 1400\n", Set: "OPTIONS", Words: "eth0|--mtu|9000|--mtu|1400"},
		"a script passes a key on":    {Text: "VLAN_ID=10\nMORE=--persist\n", Set: "VLAN_ID MORE", Words: "eth0|--vlan=10|--persist", Said: ":1: VLAN_ID"},
		"a comment ends, from 254":    {Text: "# see C:\\\nOPTIONS=--vlan 10\n", Set: "OPTIONS", Words: "eth0|--vlan|10"},
	} {
		t.Run(name, func(t *testing.T) { assertAccepted(t, sample, asUnit(t, sample), upLine(sample.Words)) })
	}
}

func TestUnitFileThatCannotBeRead(t *testing.T) {
	path := asUnit(t, unitfiles.Sample{})
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(os.Truncate(path, 65<<20))
	assertRefused(t, unitfiles.Sample{Said: " is larger than the 64 MiB"}, path, []string{"serve"})
	must(os.Remove(path))
	assertRefused(t, unitfiles.Sample{Said: " does not exist"}, path, upLine("none0"))
	assertAccepted(t, unitfiles.Sample{}, path, []string{"serve"})
	must(os.WriteFile(path+".txt", nil, 0o600))
	misnamed := unitfiles.Sample{Said: ` does not exist, and …web0.conf.txt" is not read`}
	assertRefused(t, misnamed, path, upLine("none0"))
	assertAccepted(t, misnamed, path, []string{"serve"})
	must(os.Symlink("hidden", path))
	assertAccepted(t, unitfiles.Sample{Said: "…is not checked"}, path, upLine("none0"))
	must(os.Remove(path))
	must(os.Mkdir(path, 0o700))
	assertRefused(t, unitfiles.Sample{Said: " is a directory"}, path, upLine("none0"))
}

func TestExampleUnitFilesPass(t *testing.T) {
	for name, args := range map[string][]string{"example.conf": upLine("eth0"), "example.env": {"serve"}} {
		text, err := os.ReadFile("../../packaging/" + name)
		if err != nil {
			t.Fatal(err)
		}
		sample := unitfiles.Sample{Text: string(text), Set: "PARENT OPTIONS"}
		assertAccepted(t, sample, asUnit(t, sample), args)
	}
}
