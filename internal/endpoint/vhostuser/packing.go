package vhostuser

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// fileNumber counts the files of an export from 1. 0 is none.
type fileNumber int

// packing collects duplicates of descriptors.
type packing struct {
	files []*os.File
	err   error
}

func (p *packing) keep(fd int, err error) fileNumber {
	if err != nil {
		p.err = fmt.Errorf("duplicate a descriptor: %w", err)
		return 0
	}
	p.files = append(p.files, os.NewFile(uintptr(fd), "vhost-user"))
	return fileNumber(len(p.files))
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

func (p *packing) add(f *file) fileNumber {
	if f == nil {
		return 0
	}
	return p.keep(duplicate(f.fd))
}

func (p *packing) addAll(files []*file) (numbers []fileNumber) {
	for _, f := range files {
		numbers = append(numbers, p.add(f))
	}
	return numbers
}

// unpacking gives out duplicates of an export's files.
type unpacking struct {
	files []*os.File
	err   error
}

// take returns nil for none, and after a failure.
func (u *unpacking) take(n fileNumber) *file {
	if n == 0 || u.err != nil {
		return nil
	} else if n < 0 || int(n) > len(u.files) {
		u.err = fmt.Errorf("it names the file %d of %d", n, len(u.files))
		return nil
	}
	fd, err := duplicate(int(u.files[n-1].Fd()))
	if u.err = err; err != nil {
		return nil
	}
	if kind, plain := plainKind(fd); plain {
		return &file{fd, kind}
	}
	return &file{fd, memoryFile} // or a socket of ours, whose kind nobody asks for
}

func (u *unpacking) takeAll(numbers []fileNumber) (files []*file) {
	for _, n := range numbers {
		files = append(files, u.take(n))
	}
	return files
}
