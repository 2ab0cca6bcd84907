package vhostuser

import (
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// signaller signals a front end's eventfds. A write to one blocks while its counter is full,
// and the front end, which shares its flags, can see to both. The kernel's own signal never
// blocks. So this reads nothing from /dev/null by Linux AIO, and has the completion signalled.
type signaller struct {
	context uintptr
	null    int
}

// iocb is struct iocb of linux/aio_abi.h. Its zero opcode is IOCB_CMD_PREAD.
type iocb struct {
	_               [20]byte
	fd              uint32
	_               [32]byte
	flags, resultFD uint32
}

const (
	signalsResult = 1 // IOCB_FLAG_RESFD
	completions   = 128
)

// theSignaller serves the whole process, since the kernel takes long to destroy one.
var theSignaller struct {
	sync.Mutex
	*signaller
}

func openSignaller() (*signaller, error) {
	theSignaller.Lock()
	defer theSignaller.Unlock()
	if theSignaller.signaller != nil {
		return theSignaller.signaller, nil
	}
	null, err := unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/null: %w", err)
	}
	s := &signaller{null: null}
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, completions, uintptr(unsafe.Pointer(&s.context)), 0); errno != 0 {
		_ = unix.Close(null)
		return nil, fmt.Errorf("io_setup, which vhost-user needs: %w; allow that call, or raise the sysctl fs.aio-max-nr", errno)
	}
	theSignaller.signaller = s
	return s, nil
}

// signal is safe for concurrent use.
func (s *signaller) signal(eventFD int) {
	for tries := 0; tries < 100 && s.submit(eventFD) == unix.EAGAIN; tries++ {
		s.discardCompletions()
	}
}

func (s *signaller) submit(eventFD int) unix.Errno {
	read := iocb{fd: uint32(s.null), flags: signalsResult, resultFD: uint32(eventFD)}
	list := [1]*iocb{&read}
	_, _, errno := unix.RawSyscall(unix.SYS_IO_SUBMIT, s.context, 1, uintptr(unsafe.Pointer(&list)))
	return errno
}

func (s *signaller) discardCompletions() {
	var events [completions][32]byte
	var noWait unix.Timespec
	_, _, _ = unix.RawSyscall6(unix.SYS_IO_GETEVENTS, s.context, 0, completions, uintptr(unsafe.Pointer(&events)), uintptr(unsafe.Pointer(&noWait)), 0)
}
