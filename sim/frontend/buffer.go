package frontend

import (
	"fmt"
	"math/bits"
)

// Layout says how a buffer is spread over descriptors. The zero value uses one.
type Layout struct {
	// Cuts are the offsets, in rising order and counting the virtio header, at which
	// another descriptor begins. One that is repeated makes an empty descriptor.
	Cuts []int
	// Indirect puts the descriptors into a table of their own, but for the first Direct of them.
	Indirect bool
	Direct   int
}

// inRing is how many of the ring's own descriptors the layout takes.
func (l Layout) inRing() int {
	if l.Indirect {
		return l.Direct + 1
	}
	return len(l.Cuts) + 1
}

// A fence follows each piece. It keeps the pieces apart, and shows a write past the end of one.
const (
	fence      = 0xfe0c_efe0_cefe_0cef
	fenceBytes = 8
)

// buffer is the memory of one chain.
type buffer struct {
	block  pooled
	pieces []piece
}

// piece is what one descriptor covers. Its fence is in the capacity of its bytes.
type piece struct {
	address GuestAddress
	bytes   []byte
}

func (p piece) fence() []byte { return p.bytes[len(p.bytes):][:fenceBytes] }

func (b *buffer) forget() { b.block, b.pieces = pooled{}, b.pieces[:0] }

func (b *buffer) fencesStand() bool {
	for _, p := range b.pieces {
		if le.Uint64(p.fence()) != fence {
			return false
		}
	}
	return true
}

// addBuffer adds a chain over size bytes from the pool. It returns the pieces, for the caller to fill.
func (q *Queue) addBuffer(size int, l Layout, flags DescriptorFlags) (head uint16, pieces []piece, err error) {
	count := len(l.Cuts) + 1
	if l.Direct >= count {
		return 0, nil, fmt.Errorf("%d direct descriptors leave none of %d for the table", l.Direct, count)
	}
	if l.inRing() > q.Free() {
		return 0, nil, ErrFull
	}
	block, err := q.pool.get(size + count*(fenceBytes+2*DescriptorBytes))
	if err != nil {
		return 0, nil, err
	}
	// A guest's stack has few pieces, so these arrays spare the heap.
	laid, descriptors := make([]piece, 0, 4), make([]Descriptor, 0, 4)
	start, at := 0, 0
	for i := range count {
		end := size
		if i < len(l.Cuts) {
			end = l.Cuts[i]
		}
		if end < start || end > size {
			return 0, nil, fmt.Errorf("the cuts %v do not fit %d bytes", l.Cuts, size)
		}
		p := piece{block.address + GuestAddress(at), block.bytes[at : at+end-start]}
		if q.fenced {
			le.PutUint64(p.fence(), fence)
		}
		laid, descriptors = append(laid, p), append(descriptors, Descriptor{Address: p.address, Length: uint32(len(p.bytes)), Flags: flags})
		start, at = end, at+len(p.bytes)+fenceBytes
	}
	if l.Indirect {
		at = roundUp(at, DescriptorBytes)
		table := WriteTable(Block{Guest: block.address + GuestAddress(at), Bytes: block.bytes[at:]}, descriptors[l.Direct:]...)
		descriptors = append(descriptors[:l.Direct], table)
	}
	if head, err = q.Add(descriptors...); err != nil {
		return 0, nil, err
	}
	c := &q.chains[head]
	c.buffer.block, c.buffer.pieces = block, append(c.buffer.pieces, laid...)
	if flags&DescriptorWrite != 0 {
		c.writable = uint64(size)
	}
	return head, c.buffer.pieces, nil
}

// WriteTable links descriptors into an indirect table in a block, and returns the descriptor that points to it.
func WriteTable(in Block, descriptors ...Descriptor) Descriptor {
	for i, d := range descriptors {
		if i < len(descriptors)-1 {
			d.Flags, d.Next = d.Flags|DescriptorNext, uint16(i+1)
		}
		Table(in.Bytes).Set(uint16(i), d)
	}
	return Descriptor{Address: in.Guest, Length: uint32(len(descriptors) * DescriptorBytes), Flags: DescriptorIndirect}
}

// allocator is a Memory or a Region.
type allocator interface {
	Allocate(size int) (Block, error)
}

// pool keeps blocks for reuse, by the power of two that is their size.
type pool struct {
	source allocator
	spare  [bits.UintSize][]pooled
}

type pooled struct {
	source  allocator
	address GuestAddress
	bytes   []byte
}

func sizeClass(size int) int { return bits.Len(uint(size - 1)) }

func (p *pool) get(size int) (pooled, error) {
	class := sizeClass(size)
	if spare := p.spare[class]; len(spare) > 0 {
		p.spare[class] = spare[:len(spare)-1]
		return spare[len(spare)-1], nil
	}
	// The further line keeps the blocks from all beginning in one set of the cache.
	block, err := p.source.Allocate(1<<class + cacheLine)
	if err != nil {
		return pooled{}, err
	}
	return pooled{p.source, block.Guest, block.Bytes[:1<<class]}, nil
}

// put drops a block that is not from the present source.
func (p *pool) put(block pooled) {
	if block.source == p.source {
		class := sizeClass(len(block.bytes))
		p.spare[class] = append(p.spare[class], block)
	}
}
