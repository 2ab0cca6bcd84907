package relay

import (
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// poll may return with nothing ready. At first it blocks unknown to Go's scheduler,
// whose monitor would otherwise wake every 20 µs and compete with the contender.
func poll(watched []unix.PollFd) error {
	brief := unix.NsecToTimespec(int64(2 * time.Millisecond))
	ready, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&watched[0])), uintptr(len(watched)), uintptr(unsafe.Pointer(&brief)), 0, 0, 0)
	var err error
	if errno != 0 {
		err = errno
	} else if ready == 0 {
		_, err = unix.Ppoll(watched, nil, nil)
	}
	if errors.Is(err, unix.EINTR) {
		return nil
	}
	return err
}
