//go:build kernel

package kernel

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/test/rig"
	"github.com/rdmatap/rdmatap/test/unitfiles"
)

func unitFiles(h *host) {
	h.install()
	h.undo("cd /run/systemd/system; rm -rf sample@.service rdmatap@own?.service.d /etc/rdmatap/* /run/samples; systemctl reset-failed")
	write := func(path, text string) { h.Must(os.WriteFile(path, []byte(text), 0o644)) }
	h.sh("mkdir /run/samples; cd /run/systemd/system; mkdir rdmatap@own0.service.d rdmatap@own1.service.d")
	// It records the arguments, and after a NUL the environment.
	write("/run/samples/record", `path=$1; shift; IFS='|'; printf '%s\0' "$*" >$path; export -p >>$path`)
	write("/run/systemd/system/sample@.service", `[Unit]
DefaultDependencies=no
[Service]
Type=oneshot
EnvironmentFile=-/run/samples/%i.conf
ExecStart=/bin/sh /run/samples/record /run/samples/%i.out ${PARENT} $OPTIONS
`)
	// One drop-in uses a key of its own, and the other has the unit read another file.
	write("/run/systemd/system/rdmatap@own0.service.d/own.conf", "[Service]\nRestart=no\nExecStartPost=/bin/echo ${GATEWAY}\n")
	write("/etc/rdmatap/own0.conf", "PARENT=absent0\nGATEWAY=192.0.2.1\n")
	write("/run/systemd/system/rdmatap@own1.service.d/own.conf", "[Service]\nRestart=no\nEnvironmentFile=\nEnvironmentFile=/etc/rdmatap/own0.conf\n")
	write("/etc/rdmatap/own1.conf", "export OPTIONS=--vlan 10\n")
	write("/etc/rdmatap/bad0.conf", "PARENT=mlx0\nexport OPTIONS=--vlan 10\n")
	write("/etc/rdmatap/bad1.conf", "P\x00A\x00")
	write("/etc/rdmatap/serve.env", "OPTIONS=--workers 1\n--busy-poll\n")
	h.sh("systemctl daemon-reload")

	h.assertSamplesAreTrue()

	h.sh("systemctl start rdmatap@own0 rdmatap@own1 rdmatap@bad0 rdmatap@bad1 rdmatap || true")
	for name, said := range map[string]string{
		"rdmatap@bad0": `bad0.conf:2: "export OPTIONS`, "rdmatap@bad1": "bad1.conf:1: a NUL byte", "rdmatap": `serve.env:2: "--busy-poll"`,
	} {
		service := unit{h, name}
		service.awaitJournal(said)
		// One that waits for a restart is "activating".
		if state := service.property("ExecMainStatus,ActiveState"); state != "2\nfailed" {
			h.t.Errorf("%s has ended with %q", name, state)
		}
	}
	// These two come as far as to look for their port.
	for _, name := range []string{"rdmatap@own0", "rdmatap@own1"} {
		if status := (unit{h, name}).property("ExecMainStatus"); status != "1" {
			h.t.Errorf("%s has ended with %s:\n%s", name, status, h.sh("journalctl --no-pager --identifier rdmatap"))
		}
	}
}

// assertSamplesAreTrue has systemd read each sample. From version 254 it differs
// after a comment that ends in a backslash.
func (h *host) assertSamplesAreTrue() {
	samples := slices.Concat(unitfiles.Working, unitfiles.Refused, unitfiles.RefusedByServe, []unitfiles.Sample{{}})
	var version int
	_, err := fmt.Sscanf(h.sh("systemctl --version"), "systemd %d", &version)
	h.Must(err)
	if version >= 254 {
		samples = slices.DeleteFunc(samples, func(s unitfiles.Sample) bool { return strings.Contains(s.Said, "ends the comment") })
	}
	for i, sample := range samples {
		h.Must(os.WriteFile(fmt.Sprintf("/run/samples/%d.conf", i), []byte(sample.Text), 0o644))
	}
	h.sh("systemctl start $(seq -f sample@%%g 0 %d)", len(samples)-1)
	result := func(i int) (words string, set []string) {
		words, exports, _ := strings.Cut(rig.ReadFile(h.t, fmt.Sprintf("/run/samples/%d.out", i)), "\x00")
		for _, export := range strings.Split("\n"+exports, "\nexport ")[1:] {
			name, _, _ := strings.Cut(export, "=")
			set = append(set, name)
		}
		slices.Sort(set)
		return words, set
	}
	_, always := result(len(samples) - 1)
	for i, sample := range samples {
		words, set := result(i)
		set = slices.DeleteFunc(set, func(name string) bool { return slices.Contains(always, name) })
		if words != sample.Words || strings.Join(set, " ") != sample.Set {
			h.t.Errorf("of %.200q systemd makes %q and sets %s, not %q and %s", sample.Text, words, set, sample.Words, sample.Set)
		}
	}
}
