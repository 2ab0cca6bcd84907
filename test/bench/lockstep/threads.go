package lockstep

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// role says whose work a thread does.
type role int

const (
	// bystander is the benchmark itself, and all else that moves no frame.
	bystander role = iota
	forwarder
	// console is the thread of a forwarder that answers questions, and moves no frame.
	console
	vhost
	// driver is the kernel's handling of the card's interrupts.
	driver
	farEnd
	// filler spins, and so keeps all threads of a lower priority from running.
	filler
)

// priority is one of SCHED_RR, or zero for the usual scheduling. Under SCHED_FIFO, a thread
// of a Go program may spin for ever while the one that it waits for cannot run.
type priority uint32

// A forwarder that spins never gives way, so all that it wakes must outrank it.
var priorities = map[role]priority{farEnd: 1, filler: 2, forwarder: 10, vhost: 20, driver: 30, console: 45, bystander: 45}

// In the far end's turn, these two rise above the near end.
const raisedFiller, raisedFarEnd priority = 40, 41

func (p priority) give(tids ...int) error {
	attributes := unix.SchedAttr{Policy: unix.SCHED_RR, Priority: uint32(p)}
	if p == 0 {
		attributes.Policy = unix.SCHED_NORMAL
	}
	for _, tid := range tids {
		if err := unix.SchedSetAttr(tid, &attributes, 0); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("give thread %d the priority %d: %w", tid, p, err)
		}
	}
	return nil
}

type thread struct {
	pid, tid int
	name     string
	priority priority
}

// parseThread reads a stat file of proc_pid_stat(5).
func parseThread(pid int, stat string) (t thread, err error) {
	const priorityAfterName = 37
	tid, rest, _ := strings.Cut(stat, " (")
	end := strings.LastIndex(rest, ")")
	fields := strings.Fields(rest[end+1:])
	if end < 0 || len(fields) <= priorityAfterName {
		return t, fmt.Errorf("%q describes no thread", stat)
	}
	t.pid, t.name = pid, rest[:end]
	_, err = fmt.Sscan(tid+" "+fields[priorityAfterName], &t.tid, &t.priority)
	return t, err
}

// listThreads returns all threads of the guest.
func listThreads() (all []thread, err error) {
	paths, err := filepath.Glob("/proc/[0-9]*/task/*")
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		stat, err := os.ReadFile(path + "/stat")
		if err != nil {
			continue // it has ended
		}
		pid, _ := strconv.Atoi(strings.Split(path, "/")[2])
		t, err := parseThread(pid, string(stat))
		if err != nil {
			return nil, err
		}
		all = append(all, t)
	}
	return all, nil
}

// instructions is how many the thread has run, if it is not running now.
func (t thread) instructions() (count uint64, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/schedstat", t.pid, t.tid))
	if err == nil {
		_, err = fmt.Sscan(string(text), &count)
	}
	if err != nil {
		return 0, fmt.Errorf("read the clock of thread %s: %w", t.name, err)
	}
	return count, nil
}

// ownInstructions is how many the calling thread has run.
func ownInstructions() uint64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) // every thread has that clock
	return uint64(t.Nano())
}
