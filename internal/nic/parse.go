package nic

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

func asTyped(text string) (string, error) { return text, nil }

// ParseSwitch reads on or off, in the words that people use.
func ParseSwitch(text string) (bool, error) {
	switch asWord(text) {
	case "true", "t", "1", "yes", "y", "on":
		return true, nil
	case "false", "f", "0", "no", "n", "off":
		return false, nil
	}
	return false, errors.New("give no value, or else yes or no")
}

func parseOwnMAC(text string) (string, error) {
	if asWord(text) == ParentMAC {
		return ParentMAC, nil
	}
	mac, err := parseMAC(text)
	return mac.String(), err
}

// parseMAC reads colons, hyphens, Cisco's dots or bare digits, in either case.
// Between colons or hyphens a leading zero may be left out, as ip allows.
func parseMAC(text string) (net.HardwareAddr, error) {
	text = strings.TrimSpace(text)
	digits := text
	for _, form := range []struct {
		separator string
		groups    int
	}{{":", 6}, {"-", 6}, {".", 3}, {"-", 3}} {
		groups := strings.Split(text, form.separator)
		if len(groups) != form.groups {
			continue
		}
		digits = ""
		for _, group := range groups {
			if len(group) == 1 && form.groups == 6 {
				group = "0" + group
			}
			if len(group) == 12/form.groups {
				digits += group
			}
		}
	}
	mac, err := hex.DecodeString(digits)
	if err != nil || len(mac) != 6 {
		return nil, errors.New("not a MAC address: write 02:00:5e:10:00:01, 02-00-5e-10-00-01, 0200.5e10.0001, 02005e100001 or the word parent")
	}
	return mac, nil
}

// parseAddress reads an address with its prefix length. Without one the TAP would
// reach nobody.
func parseAddress(text string) (netip.Prefix, error) {
	address, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil || address.Addr().Is4In6() {
		return address, errors.New("give an address with its prefix length (CIDR), such as 192.0.2.10/24 or 2001:db8::10/64" + addressHint(text))
	}
	return address, nil
}

// addressHabits are ways to write addresses that the example alone does not correct.
var addressHabits = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile(`[/\s]255\.\d+\.`), "; a netmask such as 255.255.255.0 is written /24"},
	{regexp.MustCompile(`(^|\.)0\d+\.|\.0\d`), "; leave out leading zeros, which some programs read as octal"},
	{regexp.MustCompile(`[.:]\S*\w[\s;]+\w+[.:]`), "; put a comma between two addresses"},
	{regexp.MustCompile(`^$`), "; a comma stands only between two addresses"},
}

func addressHint(text string) string {
	for _, habit := range addressHabits {
		if habit.pattern.MatchString(text) {
			return habit.hint
		}
	}
	return ""
}

func parseGateway(text string) (netip.Addr, error) {
	gateway, err := netip.ParseAddr(text)
	if err != nil || gateway.Is4In6() || gateway.Zone() != "" {
		return gateway, errors.New("give an address without a prefix length, such as 192.0.2.1 or fe80::1" + addressHint(text))
	}
	return gateway, nil
}

var cpuLimits = Limits{Most: MaxCPU}

// parseCPUs reads a list as taskset does, and keeps its order.
func parseCPUs(text string) ([]int, error) {
	if asWord(text) == "all" {
		return nil, nil
	}
	var cpus []int
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, firstErr := cpuLimits.Parse(from)
		last, lastErr := cpuLimits.Parse(to)
		if firstErr != nil || lastErr != nil || last < first || len(cpus)+last-first > MaxCPU {
			return nil, fmt.Errorf("use a list of CPUs from %s, such as 2,3 or 4-7", cpuLimits)
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

var hostName = regexp.MustCompile(`^[\w.-]*$`)

// parseListenAddress accepts HOST:PORT and :PORT.
func parseListenAddress(text string) (string, error) {
	if asWord(text) == "off" {
		return "", nil
	}
	ports := Limits{Least: 1, Most: 65535}
	host, portText, splitErr := net.SplitHostPort(strings.TrimSpace(text))
	port, portErr := ports.Parse(portText)
	_, addressErr := netip.ParseAddr(host)
	if splitErr != nil || portErr != nil || addressErr != nil && !hostName.MatchString(host) {
		return "", fmt.Errorf("use HOST:PORT with a port from %s, such as 127.0.0.1:9477, [::1]:9477 or :9477, or off", ports)
	}
	return net.JoinHostPort(host, strconv.Itoa(port)), nil
}

var rateForm = regexp.MustCompile(`^([0-9.]+)\p{Zs}*(?:([kmgt])(i?))?(bit|bit/s|bps)?$`)

// parseRate returns bits a second. The units are tc's, in which bps is bytes a
// second, and a bare K, M, G or T is of bits.
func parseRate(text string) (uint64, error) {
	wrong := errors.New("give a rate as tc writes it, such as 500kbit, 100mbit, 1.5gbit or 100M, or 0 for no limit")
	parts := rateForm.FindStringSubmatch(asWord(text))
	if parts == nil {
		return 0, wrong
	}
	number, prefix, binary, unit := parts[1], parts[2], parts[3], parts[4]
	rate, err := strconv.ParseFloat(number, 64)
	base := 1000.0
	if binary != "" {
		base = 1024
	}
	if prefix != "" {
		rate *= math.Pow(base, float64(1+strings.Index("kmgt", prefix)))
	}
	if unit == "bps" {
		rate *= 8
	}
	const most = 1e15
	if err != nil || rate > most || rate > 0 && rate < 1 {
		return 0, wrong
	}
	return uint64(math.Round(rate)), nil
}

// RateInWords writes bits a second as tc does, with the largest unit that is exact.
func RateInWords(bits uint64) string {
	for _, unit := range []string{"bit", "kbit", "mbit"} {
		if bits%1000 != 0 || bits == 0 {
			return fmt.Sprint(bits, unit)
		}
		bits /= 1000
	}
	return fmt.Sprint(bits, "gbit")
}

func parseName(text string) (string, error) {
	if strings.HasPrefix(text, "-") {
		return "", errors.New("that would be taken for a flag: give a name that does not start with '-'")
	}
	return text, nil
}
