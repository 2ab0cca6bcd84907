//go:build compat

package compat

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

const unitFile = "packaging/rdmatap@.service"

// settings reads the KEY=value lines of a unit or a conf file.
func (v version) settings(path string) map[string]string {
	values := map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^(\w+)=(.*)$`).FindAllStringSubmatch(v.file(path), -1) {
		values[match[1]] = match[2]
	}
	return values
}

// A user has the release's conf file, and either today's unit or a copy of the release's.
func TestConfFileAndUnit(t *testing.T) {
	eachRelease(t, func(t *testing.T, release, today version) {
		if was, is := release.settings(unitFile)["EnvironmentFile"], today.settings(unitFile)["EnvironmentFile"]; strings.TrimPrefix(was, "-") != strings.TrimPrefix(is, "-") {
			t.Errorf("the unit reads %s, and read %s", is, was)
		}
		conf := release.settings("packaging/example.conf")
		conf["PARENT"] = parent
		r := newRig(t)
		for _, v := range []version{release, today} {
			var read, given []string
			start := os.Expand(v.settings(unitFile)["ExecStart"], func(key string) string {
				read = append(read, key)
				return conf[key]
			})
			for key := range conf {
				given = append(given, key)
			}
			assertKept(t, "the keys of NAME.conf", given, read)

			_, line, _ := strings.Cut(strings.ReplaceAll(start, "%i", rig.TAP), " ")
			d := r.Launch(rig.TAP, today.command(r, line))
			r.AwaitCarrier(r.Host, rig.TAP, true)
			r.Ping(r.Far, "192.0.2.10")
			today.expect(r, "down tap0", 0)
			d.Wait()
		}
	})
}
