package vhostuser

import (
	"errors"
	"runtime/debug"
)

func (v *vring) takeFault() error {
	if err := v.fault.Swap(nil); err != nil {
		return *err
	}
	return nil
}

// halt leaves the ring alone, until the front end starts it again.
func (v *vring) halt(cause error) {
	v.ring, v.batch = nil, nil
	v.fault.Store(new(cause))
	v.router.ringBell()
}

var errVanished = errors.New("its memory has vanished, as when the file is truncated or has run out of huge pages")

// checkIsFault takes what recover has returned. Anything but a fault at an address is a bug of ours.
func checkIsFault(panicked any) {
	if _, isFault := panicked.(interface{ Addr() uintptr }); !isFault {
		panic(panicked)
	}
}

// survive is deferred by each method that touches the guest's memory.
func (v *vring) survive() {
	if panicked := recover(); panicked != nil {
		checkIsFault(panicked)
		v.halt(errVanished)
	}
}

// surviving is survive outside a batch.
func surviving(touch func()) (err error) {
	debug.SetPanicOnFault(true)
	defer func() {
		if panicked := recover(); panicked != nil {
			checkIsFault(panicked)
			err = errVanished
		}
	}()
	touch()
	return nil
}
