package main

import (
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/test/bench/report"
)

func TestChoosing(t *testing.T) {
	o, err := parseOptions([]string{
		"--rdmatap", "/new", "-c", "testpmd,dv", "-w", "tcp*-in,idle", "--add", "base=/old --queues 1", "--add", "spin=--busy-poll",
	}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := listOf(o.contenders)+"; "+listOf(o.workloads), "dv, testpmd, base, spin; tcp-in, tcp8-in, idle"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	want := []contender{
		{name: "base", binary: "/old", flags: []string{"--queues", "1"}, studied: true},
		{name: "spin", binary: "/new", flags: []string{"--busy-poll"}, studied: true},
	}
	if !reflect.DeepEqual(o.contenders[2:], want) {
		t.Errorf("added %#v", o.contenders[2:])
	}
}

func TestThereIsNoDefaultTarget(t *testing.T) {
	if o, err := parseOptions(nil, io.Discard); err != nil || o.port != (ownPort{iperfPort: iperfPort}) {
		t.Errorf("got %+v, %v", o.port, err)
	}
}

func TestTheGuestGetsTheSameCommandLine(t *testing.T) {
	outside, err := parseGuestOptions([]string{"-w", "geneve-*", "-r", "2"}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	inside, err := parseGuestOptions(append(outside.arguments[1:], "--inside"), io.Discard)
	outside.inside = true
	if err != nil || !reflect.DeepEqual(inside, outside) {
		t.Errorf("inside: %+v, %v\noutside: %+v", inside, err, outside)
	}
	if got, want := listOf(inside.contenders)+"; "+listOf(inside.workloads), "dv, virtio-user, testpmd, macvlan; geneve-in, geneve-out"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTestpmdGetsItsBestConfiguration(t *testing.T) {
	for workload, want := range map[string]string{"tcp-in": "striding", "tcp-out": "gro-tso", "small-out": "csum"} {
		rates := map[string]uint64{"striding": 4, "gro-tso": 3, "csum": 2}
		best, err := bestConfig(testpmdConfigs, workloadNamed(workload), func(config testpmdConfig) (report.Sample, error) {
			return report.Sample{Seconds: 1, Delivered: rates[config.name]}, nil
		})
		if err != nil || best.name != want {
			t.Errorf("%s: got %s, %v; want %s", workload, best, err, want)
		}
	}
}

func TestBadUsage(t *testing.T) {
	const port = "--interface no-such-link --addr 192.0.2.1/24 "
	for line, want := range map[string]string{
		"-w tcp":                           `"tcp" is none of tcp-in`,
		"-c [":                             "is none of dv",
		"-r 0":                             "at least 1",
		"-d 1ms":                           "at least 50ms",
		"extra":                            "unexpected argument",
		"--add a|b=--busy-poll":            "use NAME=",
		"-c ibv --add testpmd=--busy-poll": "is taken",
		"--remote 192.0.2.2":               "takes all of",
		port:                               "takes all of",
		port + "--remote 192.0.2.1":        "two different",
		port + "--remote 2001:db8::2":      "IPv4",
		port + "--remote 198.51.100.2":     "give --gateway",
		port + "--remote 192.0.2.2":        `--interface "no-such-link"`,
		port + "--remote 192.0.2.2 --gateway 198.51.100.1": "not in the subnet",
	} {
		if _, err := parseOptions(strings.Fields(line), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestParseIdle(t *testing.T) {
	cpus, idle, err := parseIdle("cpu  1 2 3 400 50 6 7 8 0 0\ncpu0 1 1 1 200 25 3 3 4 0 0\ncpu1 0 1 2 200 25 3 4 4 0 0\nintr 1 2 3 4 5 6\n")
	if cpus != 2 || idle != 4500*time.Millisecond || err != nil {
		t.Errorf("got %d CPUs, idle for %v: %v", cpus, idle, err)
	}
	if _, _, err := parseIdle(""); err == nil {
		t.Error("an empty file was accepted")
	}
}

func TestField(t *testing.T) {
	if got := field("model\t\t: 1\nmodel name\t: A: B\n", "model name"); got != "A: B" {
		t.Errorf("got %q", got)
	}
}

func TestDamagedPackets(t *testing.T) {
	const snmp = "Ip: InReceives InHdrErrors\nIp: 900 1\nUdp: InErrors InCsumErrors Other\nUdp: 500 20 7\n"
	if got := damagedPackets(snmp); got != 21 {
		t.Errorf("got %d, want 21", got)
	}
}

func TestParseFrames(t *testing.T) {
	const table = " face |bytes packets errs\n    lo: 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\nbench0:123456789 21 0 0 0 0 0 0 1386 13 0 0 0 0 0 0\n"
	if got, err := parseFrames(table, "bench0"); got != (frameCounts{received: 21, sent: 13}) || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := parseFrames(table, "bench1"); err == nil {
		t.Error("a link that is not there has counters")
	}
}

func TestBadCommandLinesOfTheGuest(t *testing.T) {
	for line, want := range map[string]string{
		"--bursts 0": "at least 1", "--burst-size 0": "from 1 to", "--burst-size 13": "overflow", "-c ibv": "is none of dv", "-w rtt": "is none of tcp-in", "extra": "unexpected",
	} {
		if _, err := parseGuestOptions(strings.Fields(line), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
