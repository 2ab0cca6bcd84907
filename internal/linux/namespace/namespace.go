// Package namespace identifies network namespaces and visits them without
// keeping them alive. "Home" is the namespace the process was started in.
package namespace

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// ID identifies a namespace while it lives: the inode number that lsns prints.
type ID uint64

// NamedDir is where `ip netns` keeps its names.
const NamedDir = "/run/netns"

const currentPath = "/proc/thread-self/ns/net"

// ErrNoEntry means that the process may not enter another namespace.
var ErrNoEntry = errors.New("entering another network namespace needs CAP_SYS_ADMIN")

// Of identifies the namespace that a file refers to.
func Of(file *os.File) (ID, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return 0, fmt.Errorf("identify a network namespace: %w", err)
	}
	return ID(stat.Ino), nil
}

// At identifies the namespace at a path, without opening it.
func At(path string) (ID, error) {
	var filesystem unix.Statfs_t
	if err := unix.Statfs(path, &filesystem); err != nil {
		return 0, &os.PathError{Op: "find namespace", Path: path, Err: err}
	}
	if filesystem.Type != unix.NSFS_MAGIC {
		return 0, fmt.Errorf("%q is not a namespace", path)
	}
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0, &os.PathError{Op: "find namespace", Path: path, Err: err}
	}
	return ID(stat.Ino), nil
}

// All yields each namespace that has a name, one of the given paths or a process.
// Each comes once, with its most lasting path: that of `ip netns`, a given one, or
// else that of the process with the lowest id.
func All(paths ...string) iter.Seq2[ID, string] {
	return func(yield func(ID, string) bool) {
		named, _ := filepath.Glob(NamedDir + "/*") // The patterns are valid.
		ofProcesses, _ := filepath.Glob("/proc/[0-9]*/ns/net")
		slices.SortStableFunc(ofProcesses, func(a, b string) int { return len(a) - len(b) })
		seen := make(map[ID]bool)
		for _, path := range slices.Concat(named, paths, ofProcesses) {
			if id, err := At(path); err == nil && !seen[id] {
				seen[id] = true
				if !yield(id, path) {
					return
				}
			}
		}
	}
}

// Current identifies the calling thread's namespace.
func Current() (ID, error) { return At(currentPath) }

var home atomic.Uint64

// Home identifies the process's own namespace.
func Home() (ID, error) {
	if id := home.Load(); id != 0 {
		return ID(id), nil
	}
	id, err := At("/proc/self/ns/net")
	home.Store(uint64(id))
	return id, err
}

// Do runs work inside a namespace; nil means home. Sockets that work opens stay
// in that namespace, and keep it alive until they are closed. Goroutines that
// it starts run at home.
func Do(target *os.File, work func() error) error {
	if target == nil {
		return work()
	}
	id, err := Of(target)
	if err != nil {
		return err
	}
	homeID, err := Home()
	if err != nil {
		return err
	}
	if id == homeID {
		return work()
	}
	return onSpareThread(func() error { return netns.Set(netns.NsHandle(target.Fd())) }, work)
}

// onSpareThread runs work in the namespace to which enter has moved its thread.
func onSpareThread(enter, work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread speaks for the process in /proc, and Go cannot discard
			// it. While it is held here, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			result <- onSpareThread(enter, work)
			return
		}
		returned, err := visit(enter, work)
		if returned {
			runtime.UnlockOSThread() // Otherwise the thread ends with this goroutine.
		}
		result <- err
	}()
	return <-result
}

// visit needs a locked thread, and reports whether that thread is home again.
func visit(enter, work func() error) (returned bool, err error) {
	origin, err := netns.GetFromPath(currentPath)
	if err != nil {
		return true, fmt.Errorf("open the current network namespace: %w", err)
	}
	defer origin.Close()
	if err := enter(); errors.Is(err, unix.EPERM) {
		return true, fmt.Errorf("%w: %w", ErrNoEntry, err)
	} else if err != nil {
		return true, fmt.Errorf("enter a network namespace: %w", err)
	}
	err = work()
	return netns.Set(origin) == nil, err
}
