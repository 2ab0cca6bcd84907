package main

import (
	"cmp"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/test/bench/report"
)

// commandLine is what to type to repeat a run.
func commandLine(arguments []string) string {
	command := []string{"bench"}
	for _, argument := range arguments {
		if strings.ContainsAny(argument, " *?[") {
			argument = "'" + argument + "'"
		}
		command = append(command, argument)
	}
	return strings.Join(command, " ")
}

// describe notes what a reader needs to judge the figures, or to repeat them.
func (r *compareRun) describe() {
	r.note("Command: `%s`. Rounds: %d, of %v for each figure.", commandLine(r.arguments), r.rounds, r.duration)

	cpu, kind := readText("/proc/cpuinfo"), "machine"
	if slices.Contains(strings.Fields(field(cpu, "flags")), "hypervisor") {
		kind = "virtual machine"
	}
	r.note("A %s with %d CPUs (%s), Linux %s, TCP %s, %s.", kind, runtime.NumCPU(), cmp.Or(field(cpu, "model name"), runtime.GOARCH),
		readText("/proc/sys/kernel/osrelease"), r.congestion, firstLine("iperf3", "--version"))
	switch r.card {
	case report.Simulated:
		r.note("Port: simulated by mlx5sim with its fast wire. The simulator and both endpoints share those CPUs with the forwarder; nothing is pinned.")
	case report.Real:
		r.note("Port: `%s`, against iperf3 at %v.", r.port.name, r.port.remote)
	}
	for _, c := range r.contenders {
		switch {
		case c.binary != "" && c.vhost:
			r.note("%s: `rdmatap up --vhost-user PATH %s` (%s).", c.name, strings.Join(c.flags, " "), firstLine(c.binary, "version"))
		case c.binary != "":
			r.note("%s: `%s` (%s).", c.name, strings.Join(append([]string{"rdmatap up"}, c.flags...), " "), firstLine(c.binary, "version"))
		case c.name == report.Macvlan && r.card == report.Simulated:
			r.note("%s: on a veth, with no card and no forwarder.", c.name)
		case c.name == report.Macvlan:
			r.note("%s: on the port's netdev.", c.name)
		}
	}
}

func readText(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func firstLine(name string, args ...string) string {
	output, _ := exec.Command(name, args...).Output()
	line, _, _ := strings.Cut(string(output), "\n")
	return cmp.Or(line, "version unknown")
}

// dpdkVersion goes by the library that testpmd loads, as it has no flag to ask by.
func dpdkVersion() string {
	path, _ := exec.LookPath("dpdk-testpmd")
	libraries, _ := exec.Command("ldd", path).Output()
	return cmp.Or(regexp.MustCompile(`librte_eal\.so\.[\d.]+`).FindString(string(libraries)), "version unknown")
}
