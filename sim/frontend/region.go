package frontend

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const cacheLine = 64

// Placement says where a region lies. [Memory.Add] chooses the addresses that are zero.
type Placement struct {
	Guest   GuestAddress
	Virtual VirtualAddress
	Size    uint64
	// Offset is where the region begins in its file.
	Offset uint64
	// AtZero says that a Guest of zero is meant.
	AtZero bool
}

// End is the first address behind the region.
func (p Placement) End() GuestAddress { return p.Guest + GuestAddress(p.Size) }

// Region is a part of the guest's memory, in a memfd of its own that has no seals.
type Region struct {
	Placement
	FD int
	// file maps all of the memfd.
	file []byte

	mu        sync.Mutex
	allocated uint64
}

// Block is a piece of a region.
type Block struct {
	Guest   GuestAddress
	Virtual VirtualAddress
	Bytes   []byte
}

func newRegion(p Placement) (*Region, error) {
	fd, file, err := sharedFile("guest", int(p.Offset+p.Size))
	if err != nil {
		return nil, err
	}
	return &Region{Placement: p, FD: fd, file: file}, nil
}

func sharedFile(name string, size int) (fd int, mapping []byte, err error) {
	fd, err = unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return -1, nil, err
	}
	err = unix.Ftruncate(fd, int64(size))
	if err == nil {
		mapping, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		unix.Close(fd)
		return -1, nil, err
	}
	return fd, mapping, nil
}

// Bytes returns all of the region.
func (r *Region) Bytes() []byte { return r.file[r.Offset:] }

// Allocate takes a block for good. It begins a cache line.
func (r *Region) Allocate(size int) (Block, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	start := roundUp(r.allocated, cacheLine)
	end := start + uint64(size)
	if end > r.Size {
		return Block{}, fmt.Errorf("the region at %#x has not %d bytes left", r.Guest, size)
	}
	r.allocated = end
	return Block{r.Guest + GuestAddress(start), r.Virtual + VirtualAddress(start), r.Bytes()[start:end:end]}, nil
}

// Truncate cuts the file to size bytes, so that the back end faults on the rest.
// This process does not: it sees private zeros there from now on.
func (r *Region) Truncate(size uint64) error {
	if kept := roundUp(size, uint64(os.Getpagesize())); kept < uint64(len(r.file)) {
		if err := mapZerosOver(r.file[kept:]); err != nil {
			return fmt.Errorf("replace the end of a region: %w", err)
		}
	}
	return unix.Ftruncate(r.FD, int64(size))
}

func (r *Region) close() error { return errors.Join(unix.Munmap(r.file), unix.Close(r.FD)) }

func roundUp[N int | uint64](n, unit N) N { return (n + unit - 1) / unit * unit }
