package worker

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// waitKeepingProcessor is epoll_wait(2) without a word to Go's scheduler. It does
// not hold up a garbage collection: the runtime's signal to preempt ends it with EINTR.
func waitKeepingProcessor(epoll int, events []unix.EpollEvent, milliseconds int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), uintptr(milliseconds), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
