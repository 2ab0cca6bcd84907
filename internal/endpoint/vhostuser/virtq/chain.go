package virtq

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	descriptorLen = 16
	// MaxDescriptors bounds the work for one frame. It is QEMU's limit too (VIRTQUEUE_MAX_SIZE).
	MaxDescriptors = 1024
)

type descriptorFlags uint16

const (
	hasNext descriptorFlags = 1 << iota
	writable
	indirect
)

var (
	errBadIndex    = errors.New("a descriptor's number is beyond its table")
	errLongChain   = fmt.Errorf("a frame takes more than %d descriptors, or its chain is a loop", MaxDescriptors)
	errBadIndirect = errors.New("an indirect table is nested, was not agreed on, or has a bad length")
	errDirection   = errors.New("a descriptor is for the wrong direction")
	errWraps       = errors.New("a buffer goes beyond the last address")
)

// chain is a walk over the descriptors of one buffer.
type chain struct {
	index uint16
	more  bool
	// budget is how many more descriptors the frame may take.
	budget int
	// tableLen is 0 unless the walk has gone into an indirect table.
	table    GuestAddress
	tableLen int
}

func (c *chain) start(head uint16) { c.index, c.more, c.tableLen = head, true, 0 }

// step returns the next piece of the buffer, which must have that direction.
func (r *Ring) step(c *chain, direction descriptorFlags) (at GuestAddress, length int, err error) {
	for {
		var d [descriptorLen]byte
		offset := int(c.index) * descriptorLen
		switch c.budget--; {
		case c.budget < 0:
			return 0, 0, errLongChain
		case c.tableLen == 0 && offset < len(r.table):
			d = [descriptorLen]byte(r.table[offset:])
		case offset >= c.tableLen:
			return 0, 0, errBadIndex
		default:
			if err := r.memory.read(d[:], c.table+GuestAddress(offset)); err != nil {
				return 0, 0, err
			}
		}
		at, length = GuestAddress(binary.LittleEndian.Uint64(d[:])), int(binary.LittleEndian.Uint32(d[8:]))
		flags := descriptorFlags(binary.LittleEndian.Uint16(d[12:]))
		switch {
		case at+GuestAddress(length) < at:
			return 0, 0, errWraps
		case flags&indirect == 0 && flags&writable != direction:
			return 0, 0, errDirection
		case flags&indirect == 0:
			c.index, c.more = binary.LittleEndian.Uint16(d[14:]), flags&hasNext != 0
			return at, length, nil
		case !r.Indirect || c.tableLen != 0 || flags&hasNext != 0 || length == 0 || length%descriptorLen != 0:
			return 0, 0, errBadIndirect
		}
		c.index, c.table, c.tableLen = 0, at, length
	}
}
