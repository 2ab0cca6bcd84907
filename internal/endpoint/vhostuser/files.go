package vhostuser

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// fileKind is one of those that can be used, and closed, without waiting for their sender.
type fileKind string

const (
	eventFile  fileKind = "eventfd"
	memoryFile fileKind = "file of memory"
)

// file is a front end's. An os.File would not do: Go's poller would hear each signal of an eventfd.
type file struct {
	fd   int
	kind fileKind
}

func closeFiles(files ...*file) {
	for _, f := range files {
		if f != nil {
			_ = unix.Close(f.fd)
		}
	}
}

func pathOf(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// localFileSystems serve a page fault without asking a program or another machine. ZFS has no constant in Linux.
var localFileSystems = []uint32{
	unix.RAMFS_MAGIC, unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, 0x2fc12fc1,
}

// plainKind tells the usual kinds, and never waits.
func plainKind(fd int) (kind fileKind, ok bool) {
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err == nil { // only tmpfs and hugetlbfs have seals
		return memoryFile, true
	}
	name, _ := os.Readlink(pathOf(fd))
	return eventFile, name == "anon_inode:[eventfd]"
}

// isOnLocalDisk may wait for a file's server.
func isOnLocalDisk(fd int) bool {
	var system unix.Statfs_t
	var status unix.Stat_t
	return unix.Fstatfs(fd, &system) == nil && slices.Contains(localFileSystems, uint32(system.Type)) &&
		unix.Fstat(fd, &status) == nil && status.Mode&unix.S_IFMT == unix.S_IFREG
}

var errStrangeFile = errors.New("it has sent a descriptor that is no eventfd, and no file on tmpfs, hugetlbfs or a local disk: use a memfd for the guest's memory")

// quarantine runs the calls that a front end can keep from returning, such as closing a
// file of FUSE, or a socket that lingers, or one that still has those in its queue.
type quarantine chan struct{}

const (
	// maxStuck is how many threads a NIC may lose so. It then takes no connection until one returns.
	maxStuck      = 4
	stuckPatience = time.Second
)

func newQuarantine() quarantine { return make(quarantine, maxStuck+3) } // a connection's files, itself, and the listener

func (q quarantine) isFull() bool { return len(q) >= maxStuck }

// run returns when the work has, or when it seems stuck.
func (q quarantine) run(work func()) {
	done := make(chan struct{})
	q <- struct{}{}
	go func() {
		work()
		<-q
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(stuckPatience):
	}
}

func (q quarantine) close(fd int) { q.run(func() { _ = unix.Close(fd) }) }

// admit returns the files of descriptors that have been received, or else closes them all.
func (q quarantine) admit(fds []int) ([]*file, error) {
	var files, unusual []*file
	for _, fd := range fds {
		kind, ok := plainKind(fd)
		files = append(files, &file{fd, kind})
		if !ok {
			unusual = append(unusual, files[len(files)-1])
		}
	}
	if len(unusual) == 0 {
		return files, nil
	}
	// Whoever comes second to this channel knows that the other is done.
	settled := make(chan bool, 1)
	q.run(func() {
		if !slices.ContainsFunc(unusual, func(f *file) bool { return !isOnLocalDisk(f.fd) }) {
			select {
			case settled <- true:
				return
			default:
			}
		}
		closeFiles(files...)
	})
	select {
	case settled <- false:
		return nil, errStrangeFile
	default:
	}
	for _, f := range unusual {
		f.kind = memoryFile
	}
	return files, nil
}
