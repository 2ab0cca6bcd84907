// Package killswitch lets a process give another the means to end it. Unlike kill(2),
// that works between PID namespaces, as of two pods. It also ends a process that is stopped.
package killswitch

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Arm returns a file, a write to which kills this process, until disarm is called.
// The first process of a PID namespace is immune (sig_task_ignored in Linux).
func Arm() (trigger *os.File, disarm func(), err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, nil, fmt.Errorf("make a kill switch: %w", err)
	}
	set := func(command, value int) error {
		_, err := unix.FcntlInt(uintptr(ends[0]), command, value)
		return err
	}
	// The last writer's end would send the signal too, so ours stays open while it is armed.
	trigger = os.NewFile(uintptr(ends[1]), "kill switch")
	disarm = func() {
		_ = set(unix.F_SETFL, 0) // A child that is being started may have the pipe open too.
		unix.Close(ends[0])
		trigger.Close()
	}
	if err := errors.Join(set(unix.F_SETOWN, os.Getpid()), set(unix.F_SETSIG, int(unix.SIGKILL)), set(unix.F_SETFL, unix.O_ASYNC)); err != nil {
		disarm()
		return nil, nil, fmt.Errorf("arm a kill switch: %w", err)
	}
	return trigger, disarm, nil
}

// Pull ends the process that has armed a trigger, unless that has ended or disarmed it.
func Pull(trigger *os.File) { _, _ = trigger.Write([]byte{0}) }
