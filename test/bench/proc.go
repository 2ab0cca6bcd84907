package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

var origin = time.Now()

// machineCPU is the time that all CPUs have been busy, from an arbitrary start.
func machineCPU() (time.Duration, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	cpus, idle, err := parseIdle(string(stat))
	return time.Duration(cpus)*time.Since(origin) - idle, err
}

// parseIdle reads idle time, which a tickless kernel measures; busy time it only
// samples. What a hypervisor took counts as busy.
func parseIdle(stat string) (cpus int, idle time.Duration, err error) {
	const idleColumn, waitColumn, tick = 4, 5, 10 * time.Millisecond
	for line := range strings.Lines(stat) {
		fields := strings.Fields(line)
		switch {
		case len(fields) <= waitColumn || !strings.HasPrefix(fields[0], "cpu"):
		case fields[0] != "cpu":
			cpus++
		default:
			for _, field := range fields[idleColumn : waitColumn+1] {
				ticks, parseErr := strconv.ParseInt(field, 10, 64)
				idle, err = idle+time.Duration(ticks)*tick, errors.Join(err, parseErr)
			}
		}
	}
	if cpus == 0 {
		return 0, 0, errors.New("/proc/stat lists no CPU")
	}
	return cpus, idle, err
}

// field returns what follows "name:" on a line of a file such as /proc/cpuinfo.
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func processField(pid int, file, name string) (uint64, error) {
	path := fmt.Sprintf("/proc/%d/%s", pid, file)
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	value, err := strconv.ParseUint(strings.TrimSuffix(field(string(text), name), " kB"), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("read %s in %s: %w", name, path, err)
	}
	return value, nil
}

// damagedPackets reads /proc/net/snmp, where lines of names and of values alternate.
func damagedPackets(snmp string) (count uint64) {
	var names []string
	for line := range strings.Lines(snmp) {
		values := strings.Fields(line)
		for i, name := range names[:min(len(names), len(values))] {
			if name == "InCsumErrors" || name == "InHdrErrors" {
				n, _ := strconv.ParseUint(values[i], 10, 64)
				count += n
			}
		}
		names = values
	}
	return count
}

type frameCounts struct{ received, sent uint64 }

// parseFrames reads /proc/net/dev.
func parseFrames(table, link string) (frames frameCounts, err error) {
	const receivedColumn, sentColumn = 1, 9
	columns := strings.Fields(field(table, link))
	if len(columns) <= sentColumn {
		return frames, fmt.Errorf("%s has no counters", link)
	}
	_, err = fmt.Sscan(columns[receivedColumn]+" "+columns[sentColumn], &frames.received, &frames.sent)
	return frames, err
}
