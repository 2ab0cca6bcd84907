package tap

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// MaxPieces is the most pieces that one Write takes.
const MaxPieces = 260

const (
	fewPieces = 4
	// usualPieces is enough for 64 KiB at an MTU of 1500, also in a tunnel.
	usualPieces = 50
	// Up to shortWrite bytes, joining the pieces costs less than the kernel takes to read their list.
	shortWrite = 256
)

// Queue is one queue of a TAP. Its methods neither block nor allocate, and are
// safe for concurrent use. Every frame starts with HeaderSize bytes of virtio header.
//
// EAGAIN means that there is nothing to read, EIO that the TAP is down, EINVAL
// that the kernel rejects the frame, and EBADFD that the TAP is gone; poll then
// reports POLLERR.
type Queue struct {
	fd int
	// writeFD is fd, or that of the Device's writer.
	writeFD int
}

func newQueue(fd int) *Queue { return &Queue{fd: fd, writeFD: fd} }

// FD returns the descriptor, for poll.
func (q *Queue) FD() int { return q.fd }

// Read reads one frame, and cuts off what does not fit. On failure it returns 0.
func (q *Queue) Read(buffer []byte) (int, syscall.Errno) {
	return transfer(unix.SYS_READ, q.fd, unsafe.Pointer(unsafe.SliceData(buffer)), len(buffer))
}

// Write writes the pieces as one frame. More than MaxPieces give EMSGSIZE.
func (q *Queue) Write(pieces [][]byte) syscall.Errno {
	// An array is cleared on every call, so a single frame gets a short one.
	switch {
	case len(pieces) == 2 && len(pieces[0])+len(pieces[1]) <= shortWrite:
		var joined [shortWrite]byte
		n := copy(joined[:], pieces[0])
		n += copy(joined[n:], pieces[1])
		_, errno := transfer(unix.SYS_WRITE, q.writeFD, unsafe.Pointer(&joined), n)
		return errno
	case len(pieces) <= fewPieces:
		var vectors [fewPieces]unix.Iovec
		return q.writev(vectors[:len(pieces)], pieces)
	case len(pieces) <= usualPieces:
		var vectors [usualPieces]unix.Iovec
		return q.writev(vectors[:len(pieces)], pieces)
	case len(pieces) <= MaxPieces:
		var vectors [MaxPieces]unix.Iovec
		return q.writev(vectors[:len(pieces)], pieces)
	}
	return unix.EMSGSIZE
}

func (q *Queue) writev(vectors []unix.Iovec, pieces [][]byte) syscall.Errno {
	for i, piece := range pieces {
		vectors[i].Base = unsafe.SliceData(piece)
		vectors[i].SetLen(len(piece))
	}
	_, errno := transfer(unix.SYS_WRITEV, q.writeFD, unsafe.Pointer(unsafe.SliceData(vectors)), len(vectors))
	return errno
}

// transfer is a raw system call. It is one call less deep than syscall.RawSyscall6, and
// after the kernel's own calls each return is mispredicted. The scheduler does not see it,
// so a loop round it needs another call at which it can be preempted.
//
//go:noescape
func transfer(call uintptr, fd int, data unsafe.Pointer, length int) (n int, errno syscall.Errno)
