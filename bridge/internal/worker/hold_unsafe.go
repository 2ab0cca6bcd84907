package worker

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// sleepForHold sleeps for holdTime, without a word to Go's scheduler.
func sleepForHold() {
	length := unix.NsecToTimespec(holdTime.Nanoseconds())
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0)
}
