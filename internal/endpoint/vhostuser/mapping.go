package vhostuser

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint/vhostuser/virtq"
)

// A sparse file costs its owner nothing. These keep front ends from using up the process's addresses.
const (
	maxMemory = 4 << 40
	maxMapped = 64 << 40
)

var mapped atomic.Int64

// mapping is a part of a front end's file.
type mapping struct {
	file *file
	// bytes is the part, and whole has the pages around it.
	bytes, whole []byte
}

// mapFile takes the file, also if it fails.
func mapFile(f *file, offset, size uint64) (m *mapping, err error) {
	m = &mapping{file: f}
	defer func() {
		if err != nil {
			m.close()
			m = nil
		}
	}()
	var status unix.Stat_t
	if err := unix.Fstat(f.fd, &status); err != nil {
		return m, err
	}
	if length := uint64(status.Size); size == 0 || size > maxMemory || offset > length || size > length-offset {
		return m, fmt.Errorf("%d bytes from %d on are not in their file of %d, or are more than %d TiB", size, offset, length, maxMemory>>40)
	}
	// A file of huge pages gives their size here, and is mapped only in whole ones.
	page := max(uint64(status.Blksize), uint64(unix.Getpagesize()))
	start, end := offset/page*page, (offset+size+page-1)/page*page
	if mapped.Add(int64(end-start)) > maxMapped {
		err = fmt.Errorf("the guests of one process may have %d TiB in all", maxMapped>>40)
	} else {
		m.whole, err = unix.Mmap(f.fd, int64(start), int(end-start), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
	}
	if err != nil {
		mapped.Add(-int64(end - start))
		return m, fmt.Errorf("map the memory: %w", err)
	}
	_ = unix.Madvise(m.whole, unix.MADV_DONTDUMP) // a core of ours must not hold a tenant's memory
	m.bytes = m.whole[offset-start:][:size]
	return m, nil
}

func (m *mapping) close() {
	if m == nil {
		return
	}
	if m.whole != nil {
		_ = unix.Munmap(m.whole)
		mapped.Add(-int64(len(m.whole)))
	}
	closeFiles(m.file)
}

// guestMemory is a memory table. The zero value is empty.
type guestMemory struct {
	virtq.Memory
	mappings []*mapping
	size     uint64
}

// mapTable takes the files, also if it fails.
func mapTable(regions []region, files []*file) (g guestMemory, err error) {
	for i, r := range regions {
		var m *mapping
		switch g.size += min(r.Size, maxMemory+1); {
		case err != nil:
			closeFiles(files[i])
		case g.size > maxMemory:
			closeFiles(files[i])
			err = fmt.Errorf("the guest has more than %d TiB", maxMemory>>40)
		case uint64(r.Guest)+r.Size < r.Size || uint64(r.User)+r.Size < r.Size:
			closeFiles(files[i])
			err = errors.New("a region goes beyond the last address")
		default:
			m, err = mapFile(files[i], r.Offset, r.Size)
		}
		if m != nil {
			g.mappings, g.Memory = append(g.mappings, m), append(g.Memory, virtq.Region{Guest: r.Guest, User: r.User, Bytes: m.bytes})
		}
	}
	if err != nil {
		g.close()
		return guestMemory{}, err
	}
	return g, nil
}

func (g guestMemory) close() {
	for _, m := range g.mappings {
		m.close()
	}
}
