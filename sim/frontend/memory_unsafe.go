package frontend

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// shared16 is a field of a ring that the other side reads or writes at any time.
// Go has no atomic type of 16 bits, so it is reached through the word that holds it.
// Go's atomics are sequentially consistent, which gives every barrier that virtio asks for.
type shared16 struct {
	word  *atomic.Uint32
	shift uint
}

// fieldAt needs b to begin at a multiple of 4, and to hold the whole word.
func fieldAt(b []byte, offset int) shared16 {
	return shared16{wordAt(b, offset&^3), uint(offset&2) * 8}
}

func wordAt(b []byte, offset int) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer((*[4]byte)(b[offset:])))
}

func (f shared16) load() uint16 { return uint16(f.word.Load() >> f.shift) }

// store rewrites the neighbouring field, so that must have the same writer.
func (f shared16) store(value uint16) {
	f.word.Store(f.word.Load()&^(0xffff<<f.shift) | uint32(value)<<f.shift)
}

func mapZerosOver(pages []byte) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&pages[0]), uintptr(len(pages)),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED)
	return err
}
