package main

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// reserveCPU returns the process's last CPU, and moves all threads off it if there is another.
// Go's monitor thread would otherwise interrupt the worker every 20 µs at the start of a turn.
func reserveCPU() (cpu int, err error) {
	var others unix.CPUSet
	if err := unix.SchedGetaffinity(0, &others); err != nil {
		return 0, err
	}
	for left := others.Count(); left > 1 || !others.IsSet(cpu); cpu++ {
		if others.IsSet(cpu) {
			left--
		}
	}
	if others.Count() > 1 {
		others.Clear(cpu)
	}
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		_ = unix.SchedSetaffinity(id, &others) // it may have ended
	}
	return cpu, err
}
