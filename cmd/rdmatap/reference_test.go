package main

import (
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/rdmatap/rdmatap/internal/doctor"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// The metrics and drop reasons of the reference are checked against a running
// daemon, in test/operations.

// documented returns the table rows under a heading of the reference, by each
// piece of code in their first column.
func documented(t *testing.T, heading string) map[string]string {
	t.Helper()
	page := "reference.md"
	if strings.HasPrefix(heading, "Fields of ") {
		page = "json.md"
	}
	text, err := os.ReadFile("../../docs/" + page)
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(text), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	rows := map[string]string{}
	for line := range strings.Lines(section) {
		if cells := strings.Split(line, "|"); len(cells) > 2 {
			for _, code := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(cells[1], -1) {
				rows[code[1]] = line
			}
		}
	}
	return rows
}

func TestReferenceHasEveryCommandAndFlag(t *testing.T) {
	limits := regexp.MustCompile(`\d+ to \d+|[a-z0-9-]+(, [a-z0-9-]+)+$`)
	commands := documented(t, "Commands")
	for _, command := range rootCommand().Commands() {
		if !command.IsAvailableCommand() {
			continue
		}
		use, _, _ := strings.Cut("rdmatap "+command.Use, " [--")
		if commands[use] == "" {
			t.Errorf("`%s` is not in the reference", use)
		}
		delete(commands, use)

		rows := documented(t, command.Name())
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Hidden {
				return
			}
			row := rows["--"+flag.Name]
			// The table of up says which commands share a flag.
			if shared := documented(t, "up")["--"+flag.Name]; row == "" && shared != "" && strings.Contains(strings.Split(shared, "|")[2], command.Name()) {
				row = shared
			}
			delete(rows, "--"+flag.Name)
			stated := limits.FindString(flag.Usage)
			if kind := flag.Value.Type(); kind != "N" && kind != "WORD" && kind != "LIST" {
				stated = ""
			} else if stated == "" {
				t.Errorf("the help of --%s states no limit", flag.Name)
			}
			if row == "" || !strings.Contains(row, stated) {
				t.Errorf("%s --%s, with %q, is not in the reference", command.Name(), flag.Name, stated)
			}
		})
		if len(rows) != 0 {
			t.Errorf("%s has no %v", command.Name(), slices.Sorted(maps.Keys(rows)))
		}
	}
	if len(commands) != 0 {
		t.Errorf("there is no %v", slices.Sorted(maps.Keys(commands)))
	}
}

func jsonFields(kind reflect.Type) (names []string) {
	if kind.Kind() == reflect.Slice || kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	if kind.Kind() != reflect.Struct || kind == reflect.TypeFor[time.Time]() || kind == reflect.TypeFor[nic.Spec]() {
		return nil
	}
	for field := range kind.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous {
			names = append(names, name)
		}
		names = append(names, jsonFields(field.Type)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestReferenceHasEveryField(t *testing.T) {
	for heading, kind := range map[string]reflect.Type{
		"Fields of show":  reflect.TypeFor[nicJSON](),
		"Fields of stats": reflect.TypeFor[statsJSON](),
		"Fields of trace": reflect.TypeFor[nic.TraceRecord](),

		"Fields of doctor":   reflect.TypeFor[doctor.Report](),
		"Fields of selftest": reflect.TypeFor[selftestJSON](),
	} {
		if got, want := slices.Sorted(maps.Keys(documented(t, heading))), jsonFields(kind); !slices.Equal(got, want) {
			t.Errorf("%s\nreference: %v\n     code: %v", heading, got, want)
		}
	}
}
