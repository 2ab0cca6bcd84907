package virtq

import (
	"sync/atomic"
	"unsafe"
)

// A ring's indices have 16 bits, and package atomic has no such type. So each is reached
// through the aligned word around it, which is in the same page. Both of our architectures
// are little-endian, as virtio is.

func isAligned(b []byte, to uintptr) bool { return uintptr(unsafe.Pointer(&b[0]))%to == 0 }

// wordAround also returns how many bits of the word come before the byte.
func wordAround(b *byte) (word *atomic.Uint32, shift uintptr) {
	within := uintptr(unsafe.Pointer(b)) % 4
	return (*atomic.Uint32)(unsafe.Add(unsafe.Pointer(b), -int(within))), 8 * within
}

func load16(b []byte, at int) uint16 {
	word, shift := wordAround(&b[at])
	return uint16(word.Load() >> shift)
}

// store32 comes after all earlier writes, and before any later load16.
func store32(b []byte, value uint32) { (*atomic.Uint32)(unsafe.Pointer(&b[0])).Store(value) }

func setBit(b []byte, bit uint64) {
	word, shift := wordAround(&b[bit/8])
	word.Or(1 << (shift + uintptr(bit%8)))
}
