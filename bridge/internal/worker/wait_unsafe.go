package worker

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// waitKeepingProcessor is epoll_wait(2) without a word to Go's scheduler, and returns the
// number of events. It does not hold up a garbage collection: the runtime's signal to
// preempt ends it, as any signal does, with none.
func waitKeepingProcessor(epoll int, events *events, milliseconds int) int {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(events)), uintptr(len(events)), uintptr(milliseconds), 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// waitWithoutProcessor gives the processor up at once. After an ordinary system call Go's
// monitor thread would poll some sixty times before it takes that back.
//
//go:nosplit
//go:norace
func waitWithoutProcessor(epoll int, events *events, milliseconds int) int {
	entersyscallblock() // no Go code may run until exitsyscall
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(events)), uintptr(len(events)), uintptr(milliseconds), 0, 0)
	exitsyscall()
	if errno != 0 {
		return 0
	}
	return int(n)
}

// Go keeps these two for programs that link to them (go.dev/issue/67401).

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
