// Package virtq is the device's side of a split virtqueue (virtio 1.2, section 2.7), over
// plain memory. That memory is a hostile guest's: each value is read once, and then checked.
// It may also vanish, so the caller must be ready for a fault in any method that touches it.
package virtq

import "errors"

type (
	// GuestAddress is a guest's physical address, as descriptors have them.
	GuestAddress uint64
	// UserAddress is a virtual address of the front end, by which it names a ring.
	UserAddress uint64
)

// Region is a piece of the guest's memory, as we have mapped it.
type Region struct {
	Guest GuestAddress
	User  UserAddress
	Bytes []byte
}

// Memory is all that a front end has shared.
type Memory []Region

// ErrNotShared means that an address leads to no region.
var ErrNotShared = errors.New("an address lies outside the memory that is shared")

// piece returns as much of a range as one region has. It is empty if none has its start.
func (m Memory) piece(at GuestAddress, length int) []byte {
	for i := range m {
		region := &m[i]
		if offset := uint64(at - region.Guest); offset < uint64(len(region.Bytes)) {
			rest := region.Bytes[offset:]
			return rest[:min(len(rest), length)]
		}
	}
	return nil
}

// read copies a range, which may lie in several regions.
func (m Memory) read(into []byte, at GuestAddress) error {
	for len(into) != 0 {
		n := copy(into, m.piece(at, len(into)))
		if n == 0 {
			return ErrNotShared
		}
		into, at = into[n:], at+GuestAddress(n)
	}
	return nil
}

// whole returns a range that one region has, or nil.
func (m Memory) whole(at UserAddress, length int) []byte {
	for _, region := range m {
		if offset := uint64(at - region.User); offset < uint64(len(region.Bytes)) && len(region.Bytes[offset:]) >= length {
			return region.Bytes[offset:][:length:length]
		}
	}
	return nil
}

// Log has a bit for each page of the guest, which is set once we have written to it. A
// migration then sends that page again. It starts on a boundary of four bytes.
type Log []byte

const logPage = 4096

var errBeyondLog = errors.New("a buffer lies beyond the migration's log")

func (l Log) mark(at GuestAddress, length int) error {
	first, last := uint64(at)/logPage, (uint64(at)+uint64(length)-1)/logPage
	if last < first || last/8 >= uint64(len(l)) {
		return errBeyondLog
	}
	for page := first; page <= last; page++ {
		setBit(l, page)
	}
	return nil
}
