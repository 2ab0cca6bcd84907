package mlx5

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/verbs"
)

func TestValidateNamesTheLimits(t *testing.T) {
	for config, words := range map[Config]string{
		{Mode: 3}:            "auto, dv, ibv",
		{Queues: -1}:         "1 to 64",
		{Queues: 65}:         "1 to 64",
		{RxQueueSize: 128}:   "receive queue size of 128",
		{RxQueueSize: 1000}:  "power of two from 256 to 32768",
		{TxQueueSize: 65536}: "send queue size of 65536",
		{TxQueueSize: -256}:  "send queue size of -256",
		{MaxFrame: 63}:       "64 to 65531",
		{MaxFrame: 65532}:    "64 to 65531",
		{VLAN: 4095}:         "1 to 4094",
	} {
		wantWords(t, config.Validate(), words)
	}
	for _, config := range []Config{{}, {Mode: ModeVerbs, Queues: 64, RxQueueSize: 256, TxQueueSize: 32768, MaxFrame: 65531, VLAN: 4094}} {
		if err := config.Validate(); err != nil {
			t.Errorf("%+v: %v", config, err)
		}
	}
}

func TestNamesAreParsedAsTheyArePrinted(t *testing.T) {
	for name, want := range map[string]Mode{"auto": ModeAuto, "dv": ModeDirect, "ibv": ModeVerbs} {
		if got, err := ParseMode(name); got != want || err != nil || want.String() != name {
			t.Errorf("ParseMode(%q) = %v, %v", name, got, err)
		}
	}
	for name, want := range map[string]RSS{
		"ipv4": RSSIPv4, "ipv4-tcp": RSSIPv4TCP, "ipv4-udp": RSSIPv4UDP, "ipv6": RSSIPv6, "ipv6-tcp": RSSIPv6TCP,
		"ipv6-udp": RSSIPv6UDP, "inner": RSSInner, "ipv4,ipv6-udp,inner": RSSIPv4 | RSSIPv6UDP | RSSInner,
	} {
		if got, err := ParseRSS(name); got != want || err != nil || want.String() != name {
			t.Errorf("ParseRSS(%q) = %v, %v", name, got, err)
		}
	}
	_, err := ParseMode("DV")
	wantWords(t, err, `"DV"`, "auto, dv, ibv")
	_, err = ParseRSS("ipv4,sctp")
	wantWords(t, err, `"sctp"`, "ipv6-udp")
}

func TestCheckEnvironment(t *testing.T) {
	for _, test := range []struct {
		name, value string
		refused     bool
	}{
		{"MLX5_QP_SIGNATURE", "0", true}, {"MLX5_RWQ_SIGNATURE", "", true},
		{"MLX5_SINGLE_THREADED", "1", true}, {"MLX5_SINGLE_THREADED", "0", false},
		{"MLX5_FREEZE_ON_ERROR_CQE", "1", true}, {"MLX5_CQE_SIZE", "128", false},
	} {
		t.Run(test.name+"="+test.value, func(t *testing.T) {
			t.Setenv(test.name, test.value)
			if err := CheckEnvironment(); test.refused {
				wantWords(t, err, test.name, "unset it")
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestExplainAddsTheCure(t *testing.T) {
	wantWords(t, explain(fmt.Errorf("step: %w", syscall.EPERM), 0), "step", "CAP_NET_RAW")
	for _, errno := range []syscall.Errno{syscall.EIO, syscall.ENOLINK, syscall.ENXIO, syscall.ENODEV} {
		if err := explain(fmt.Errorf("step: %w", errno), 0); !errors.Is(err, ErrGone) || !errors.Is(err, errno) {
			t.Errorf("%v became %v", errno, err)
		}
	}
	if err := explain(syscall.ENOMEM, 0); err.Error() != syscall.ENOMEM.Error() {
		t.Errorf("the memlock limit is blamed though nothing is pinned: %v", err)
	}
}

func TestSpeedOf(t *testing.T) {
	for name, test := range map[string]struct{ lanes, laneMbps, interfaceMbps, want int }{
		"lanes times rate":          {4, 25_000, 1, 100_000},
		"two lanes":                 {2, 50_000, 0, 100_000},
		"one lane of 10":            {1, 10_000, 20_000, 10_000},
		"gigabit":                   {1, 2_500, 1_000, 1_000},
		"slow, and no answer":       {1, 2_500, 0, 2_500},
		"really 40":                 {4, 10_000, 40_000, 40_000},
		"unknown to the kernel":     {4, 10_000, 800_000, 800_000},
		"40, and no answer":         {4, 10_000, 0, 40_000},
		"200 a lane, old library":   {4, 100_000, 800_000, 800_000},
		"200 a lane, newer library": {4, 200_000, 0, 800_000},
		"unknown code":              {0, 25_000, 50_000, 50_000},
		"nobody knows":              {0, 0, 0, 0},
	} {
		if got := speedOf(verbs.PortState{Lanes: test.lanes, LaneMbps: test.laneMbps}, func() int { return test.interfaceMbps }); got != test.want {
			t.Errorf("%s: %d Mb/s, want %d", name, got, test.want)
		}
	}
}

func TestSplitEthernetKeepsTheTagsInline(t *testing.T) {
	for _, test := range []struct {
		types []uint16
		want  int
	}{
		{[]uint16{0x0800}, 18}, {[]uint16{0x8100, 0x0800}, 18}, {[]uint16{0x88a8, 0x8100, 0x86dd}, 22}, {[]uint16{0x8100, 0x8100, 0x8100, 0x0800}, 26},
	} {
		frame := make([]byte, 60)
		for i, kind := range test.types {
			frame[12+4*i], frame[13+4*i] = byte(kind>>8), byte(kind)
		}
		if inline, rest := splitEthernet(frame); len(inline) != test.want || len(rest) != 60-test.want {
			t.Errorf("types %x: %d bytes inline and %d behind, want %d inline", test.types, len(inline), len(rest), test.want)
		}
	}
	for _, length := range []int{60, 62, 1500} {
		tags := make([]byte, length)
		for i := 0; i < length; i += 4 {
			tags[i] = 0x81
		}
		if inline, rest := splitEthernet(tags); len(inline) > maxInline || len(inline)+len(rest) != length {
			t.Errorf("%d bytes of tags: %d inline and %d behind", length, len(inline), len(rest))
		}
	}
}
