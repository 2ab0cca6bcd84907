package worker

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// shortSlice is the least that Linux grants (__setparam_fair).
const shortSlice = 100 * time.Microsecond

// slice is the thread's time slice. From Linux 6.12 a thread that wakes with a shorter one than
// the running thread's gets the CPU at once, and not at the next tick. That needs no privilege,
// and gives it no larger share. But others then cut its batches short, so bulk traffic gets the usual one.
type slice struct{ short bool }

func (s *slice) choose(short bool) {
	if short != s.short {
		s.short = short
		setSlice(short)
	}
}

// setSlice leaves alone the nice value and the policy, which are the user's. A failure costs only time.
func setSlice(short bool) {
	var attributes unix.SchedAttr // unix.SchedGetAttr would allocate
	_, _, errno := unix.RawSyscall6(unix.SYS_SCHED_GETATTR, 0, uintptr(unsafe.Pointer(&attributes)), unix.SizeofSchedAttr, 0, 0, 0)
	if errno != 0 || attributes.Policy != unix.SCHED_NORMAL {
		return
	}
	if attributes.Runtime = 0; short {
		attributes.Runtime = uint64(shortSlice)
	}
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_SETATTR, 0, uintptr(unsafe.Pointer(&attributes)), 0)
}
