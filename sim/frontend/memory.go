package frontend

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

// GuestAddress is a physical address of the guest. Descriptors and the log use these.
type GuestAddress uint64

// VirtualAddress is an address in the monitor's process, as it tells the back end. SET_VRING_ADDR uses these.
type VirtualAddress uint64

// Memory is the guest's.
type Memory struct {
	mu      sync.Mutex
	regions []*Region
	// turn counts allocations, which go round the regions.
	turn int
}

// Add makes a region. The back end learns of it by [Device.SendMemory].
func (m *Memory) Add(p Placement) (*Region, error) {
	const gap, highestVirtual, virtualSpacing = 1 << 30, 0x7f00_0000_0000, 1 << 40
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.Guest == 0 && !p.AtZero {
		for _, r := range m.regions {
			p.Guest = max(p.Guest, r.End())
		}
		p.Guest += gap
	}
	if p.Virtual == 0 { // These fall as the guest's rise, so no one offset fits two regions.
		p.Virtual = highestVirtual - VirtualAddress(len(m.regions))*virtualSpacing
	}
	r, err := newRegion(p)
	if err != nil {
		return nil, fmt.Errorf("make %d bytes of guest memory: %w", p.Size, err)
	}
	m.regions = append(m.regions, r)
	return r, nil
}

// Regions returns the regions in the order in which they were added.
func (m *Memory) Regions() []*Region {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.regions)
}

// Allocate takes a block for good, from each region in turn.
func (m *Memory) Allocate(size int) (Block, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for range m.regions {
		m.turn++
		if block, err := m.regions[m.turn%len(m.regions)].Allocate(size); err == nil {
			return block, nil
		}
	}
	return Block{}, fmt.Errorf("no region has %d bytes left", size)
}

// Write copies data to an address. It may cross into a region that adjoins.
func (m *Memory) Write(at GuestAddress, data []byte) error {
	return m.visit(at, len(data), func(part []byte) { data = data[copy(part, data):] })
}

// Read is the reverse of Write.
func (m *Memory) Read(at GuestAddress, size int) (data []byte, err error) {
	err = m.visit(at, size, func(part []byte) { data = append(data, part...) })
	return data, err
}

func (m *Memory) visit(at GuestAddress, size int, each func([]byte)) error {
	regions := m.Regions()
	for size > 0 {
		i := slices.IndexFunc(regions, func(r *Region) bool { return r.Guest <= at && at < r.End() })
		if i < 0 {
			return fmt.Errorf("no region holds %#x", at)
		}
		part := regions[i].Bytes()[at-regions[i].Guest:]
		part = part[:min(size, len(part))]
		each(part)
		at, size = at+GuestAddress(len(part)), size-len(part)
	}
	return nil
}

// Close releases all regions.
func (m *Memory) Close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.regions {
		err = errors.Join(err, r.close())
	}
	m.regions = nil
	return err
}
