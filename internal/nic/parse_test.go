package nic

import (
	"reflect"
	"testing"
)

func TestMACsAsPeopleTypeThem(t *testing.T) {
	for _, text := range []string{"02:00:5e:1a:00:0f", "02-00-5E-1A-00-0F", "0200.5e1A.000f", "0200-5e1a-000f", "02005E1a000F", "2:0:5e:1a:0:f", " 02005e1a000f "} {
		if mac, err := parseMAC(text); err != nil || mac.String() != "02:00:5e:1a:00:0f" {
			t.Errorf("%q: %v, %v", text, mac, err)
		}
	}
	for _, text := range []string{"", "02:00:5e:1a:00", "02:00:5e:1a:00:0f:00:00", "02:00-5e:1a:00:0f", "020:0:5e:1a:00:0f", "02::5e:1a:00:0f", "200.5e1a.000f", "02005e1a000g", "02005e1a000f00"} {
		if mac, err := parseMAC(text); err == nil {
			t.Errorf("%q was read as %v", text, mac)
		}
	}
}

func TestCPUListsKeepTheirOrder(t *testing.T) {
	if cpus, err := parseCPUs("7, 2-4,0"); err != nil || !reflect.DeepEqual(cpus, []int{7, 2, 3, 4, 0}) {
		t.Errorf("got %v, %v", cpus, err)
	}
}

func TestRatesAsTCWritesThem(t *testing.T) {
	for text, want := range map[string]uint64{
		"0": 0, "800": 800, "100mbit": 100e6, "100M": 100e6, "1.5Gbit": 1.5e9, "64 kbit/s": 64e3, "100\u00a0Mbit/s": 100e6, "1mbps": 8e6, "2Kibit": 2048, "1t": 1e12,
	} {
		if got, err := parseRate(text); got != want || err != nil {
			t.Errorf("%q: %d, %v", text, got, err)
		}
		if got, err := parseRate(RateInWords(want)); got != want || err != nil {
			t.Errorf("%d is written as %s", want, RateInWords(want))
		}
	}
	for _, text := range []string{"", "m", "1.2.3m", "0.1", "1e9", "100mb", "9999999t", "50%"} {
		if got, err := parseRate(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

func TestOnlyAnMTUAboveTheParentsIsRefused(t *testing.T) {
	for asked, flag := range map[int]string{0: "", 1500: "", 1501: "--mtu 1500"} {
		if err := CheckMTU(asked, "eth0", 1500); (err != nil) != (flag != "") || FlagFor(err) != flag {
			t.Errorf("%d: %v", asked, err)
		}
	}
}
