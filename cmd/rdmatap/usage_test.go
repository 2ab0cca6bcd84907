package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func TestBadUsageNamesWhatIsValid(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run")
	t.Setenv(control.DirVariable, dir)
	for line, want := range map[string]string{
		"":                                         "up, down, show, stats, trace",
		"upp":                                      `"upp": use up, down`,
		"upp none0 --queues 2":                     `"upp": use up, down`,
		"help upp":                                 `"upp": use up, down`,
		"completion":                               "bash, zsh, fish",
		"completion tcsh":                          "bash, zsh, fish",
		"completion bash more":                     `"more"`,
		"version more":                             `"more"`,
		"--verbose":                                "--help, --version",
		"up":                                       "up <ifname>",
		"up none0 none1":                           `"none1"`,
		"up none0 --queue 2":                       "--queues, --rx-queue-size",
		"up none0 --name --persist":                "taken for a flag",
		"up none0 -q":                              "--queues, --rx-queue-size",
		"up none0 --queues":                        "--queues",
		"up none0 --queues 0":                      "1 to 64",
		"up none0 --queues 65":                     "1 to 64",
		"up none0 --queues 0x10":                   "1 to 64",
		"up none0 --rx-queue-size 0":               "power of two from 256 to 32768",
		"up none0 --rx-queue-size 1000":            "power of two from 256 to 32768",
		"up none0 --tx-queue-size 65536":           "power of two from 256 to 32768",
		"up none0 --mtu 0":                         "68 to 65509",
		"up none0 --mtu 1" + manyZeros:             "68 to 65509",
		"up none0 --vlan 65537":                    "0 to 4094",
		"up none0 --max-pktlen 63":                 "64 to 65531",
		"up none0 --cpus 1024":                     "0 to 1023",
		"up none0 --cpus 3-1":                      "4-7",
		"up none0 --cpus 0-1023,0-1023":            "4-7",
		"up none0 --mode fast":                     "auto, dv, ibv",
		"up none0 --mode=":                         "auto, dv, ibv",
		"up none0 --trust yes":                     "auto, on, off",
		"up none0 --rss sctp":                      "ipv6-udp, inner",
		"up none0 --log-level fatal":               "debug, info, warn, error",
		"up none0 --log-format xml":                "console, json",
		"up none0 --addr 192.0.2.1":                "prefix length",
		"up none0 --addr 224.0.0.1/4":              "unicast",
		"up none0 --mac 02:00:00:00:01":            "0200.5e10.0001",
		"up none0 --mac 0100.5e00.0001":            "multicast",
		"up none0 --name=":                         "empty",
		"up none0 --name ../x":                     "'/'",
		"up none0 --name sixteen-letters0":         "15 bytes",
		"up none0 --netns ..":                      "ip netns",
		"up none0 --metrics 9477":                  "HOST:PORT",
		"up none0 --metrics :65536":                "1 to 65535",
		"up none0 --detach --queues 0":             "1 to 64",
		"down":                                     "down <name>",
		"down ../x":                                "'/'",
		"show ..":                                  "reserved",
		"stats shop/web":                           "no owner",
		"up none0 --addr 127.0.0.1/8":              "unicast",
		"up none0 --addr 192.0.2.255/24":           "unicast",
		"up none0 --addr 255.255.255.255/32":       "unicast",
		`up none0 --addr "192.0.2.1/24"`:           "quotes",
		`up "none0"`:                               "quotes",
		"up none0 # comment":                       "a line of its own",
		"up none0 --persist=maybe":                 "yes or no",
		"up none0 --gateway 192.0.2.1/24":          "without a prefix length",
		"up none0 --gateway 192.0.2.1,192.0.2.2":   "one for each",
		"up none0 --max-rate-in fast":              "100mbit",
		"up none0 --max-rate-out -1":               "100mbit",
		"up none0 --ifname a/b":                    "'/'",
		"up none0 --metrics http://localhost:9477": "HOST:PORT",
		"up none0 --metrics 'localhost:9477":       "quotes",
		"up none0 --mode dv,ibv":                   "auto, dv, ibv",
		"serve none0":                              `"none0"`,
		"serve --workers 0":                        "1 to 64",
		"add":                                      "add <ifname>",
		"add none0 --cpus 1":                       "--cpus",
		"add none0 --persist=no":                   "always persists",
		"add none0 --addr 224.0.0.1/4":             "unicast",
		"set tap0":                                 "nothing to change",
		"set tap0 --queues 2 --mac 020000000009":   "--mac cannot be changed",
		"set tap0 --metrics :1":                    "--metrics cannot be changed",
		"trace tap0 --json --pcap -":               "choose one",
		"trace tap0 --count 0":                     "1 to 65536",
		"trace tap0 --count 65537":                 "1 to 65536",
		"doctor none0 none1":                       `"none1"`,
	} {
		var stdout, stderr bytes.Buffer
		code := run(append([]string{}, strings.Fields(line)...), &stdout, &stderr)
		if code != exitUsage || stdout.Len() != 0 || !strings.Contains(stderr.String(), want) {
			t.Errorf("rdmatap %s: exit %d, want %d and %q:\n%s%s", line, code, exitUsage, want, &stdout, &stderr)
		}
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("bad usage made the run directory")
	}
}

const manyZeros = "000000000000000000000000"

func TestExamplesAreValid(t *testing.T) {
	root := rootCommand()
	for _, command := range append(root.Commands(), root) {
		if command.Example == "" && command.IsAvailableCommand() && !command.HasSubCommands() {
			t.Errorf("%s has no example", command.Name())
		}
		for line := range strings.Lines(command.Example) {
			line, _, _ = strings.Cut(line, "|")
			line, _, _ = strings.Cut(line, "#")
			words := strings.Fields(strings.TrimPrefix(strings.TrimSpace(line), "sudo "))
			if len(words) == 0 {
				continue
			}
			found, rest, err := rootCommand().Find(words[1:])
			if err == nil {
				err = found.ParseFlags(rest)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil || !found.HasParent() {
				t.Errorf("%s: %v", line, err)
			}
		}
	}
}

func TestEachCauseGetsItsFlag(t *testing.T) {
	err := errors.Join(fmt.Errorf("open: %w", nic.Cure(errors.New("too many"), nic.KeyQueues, "4")),
		errors.New("plain"), nic.Cure(errors.New("taken"), nic.KeyMAC, ""))
	if got := withCures(err); got != "open: too many (--queues 4)\nplain\ntaken (--mac)" {
		t.Errorf("got %q", got)
	}
}
